"""The files that the migration tables find under `old/`."""

import pickle
import tarfile

import numpy as np
from PIL import Image

from oarlock.data import write_shards
from tests.data.test_datasets import idx
from tests.data.test_text_datasets import TEXT_FILES
from tests.interop.old_files import paddle_bytes, write_checkpoint


def write_old_folder(folder):
    weight, bias, pixels = np.ones((2, 4), np.float32), np.ones(2, np.float32), np.zeros((1, 3072), np.uint8)
    for name, contents in {
        "lines.txt": b"one\ntwo\n",
        "train-images-idx3-ubyte": idx(np.zeros((128, 28, 28), np.uint8)),
        "train-labels-idx1-ubyte": idx(np.zeros(128, np.uint8)),
        "cifar-10-batches-py/test_batch": pickle.dumps({"data": pixels, "labels": [0]}, 2),
        "cifar-100-binary/test.bin": bytes(3074),
        "housing.data": (b"1 " * 14 + b"\n") * 5,
        "ml-1m/movies.dat": b"1::Film (2000)::Drama\n",
        "ml-1m/users.dat": b"1::F::18::0::0\n",
        "ml-1m/ratings.dat": b"1::1::5::0\n",
        "pass-00000/_fc1.w0": paddle_bytes(weight),
        "pass-00000/_fc1.wbias": paddle_bytes(bias),
        "words.txt": b"one 7\ntwo 5\n",
        **TEXT_FILES,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    Image.new("RGB", (60, 40)).save(folder / "photo.png")
    with tarfile.open(folder / "photos.tar", "w") as tar:
        tar.add(folder / "photo.png", "photo.png")
    write_shards({"y": np.arange(4)}, folder / "part", 2)
    arrays = {"fc1_weight": weight, "fc1_bias": bias}
    write_checkpoint(folder / "mlp", [("FullyConnected", "fc1", {"num_hidden": 2}, ["data", *arrays])], arrays)
