"""For each parser, valid files and what a user would do with them."""

import gzip
import io
import json
import pickle
import shutil
import struct
import subprocess
import tarfile
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock import interop
from oarlock.data import SlotReader, read_idx, read_letor
from oarlock.data.files import checksum
from oarlock.data.tables import open_table
from oarlock.errors import ModelFileError
from oarlock.interop.c.weights_file import HEADER_BYTES
from oarlock.interop.paddle import read_pdparams
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.tables import train_table
from oarlock.jobs.tables.job_file import read_job
from oarlock.runtime import Scope
from oarlock.train import folders
from oarlock.train.row_files import write_rows
from oarlock.train.tensors import read_tensors, write_tensors
from tests.formats import freeze
from tests.interop.c import programs
from tests.interop.old_files import paddle_bytes, write_checkpoint
from tests.jobs.small_job import SCHEMA

FROZEN = Path(__file__).with_name("version-1")
ARRAY = np.arange(12, dtype=np.float32).reshape(3, 4) / 8


@dataclass(frozen=True)
class Target:
    """`write` fills a folder, `damaged` matches the files to mutate, and `use` gets the folder and the mutated file."""

    write: Callable
    damaged: str
    use: Callable


def files(**contents):
    """A name's last _ stands for a dot."""

    def write(folder):
        for name, each in contents.items():
            (folder / ".".join(name.rsplit("_", 1))).write_bytes(each() if callable(each) else each)

    return write


def frozen(*kinds):
    return lambda folder: [shutil.copytree(FROZEN / kind, folder / kind) for kind in kinds]


def reseal(file):
    """So that the damage gets past the checksum."""
    if file.name not in (folders.MANIFEST, folders.ABOUT):
        manifest = json.loads(file.with_name(folders.MANIFEST).read_bytes())
        manifest["sha256"][file.name] = checksum(file)
        folders.write_json(manifest, file.with_name(folders.MANIFEST))


def score(folder, file, backend="reference"):
    reseal(file)
    freeze.scores(file.parent, file.relative_to(folder).parts[0], folder, backend=backend)


def inspect(folder, file):
    reseal(file)
    ok.inspection.describe_saved(file.parent)


def resume(folder, file):
    reseal(file)
    if (kind := file.relative_to(folder).parts[0]) == "deepfm":
        freeze.fit_slots(folder / kind, folder / kind)
    else:
        freeze.fit_network(kind, folder / kind / "checkpoints")


def update(folder, file):
    reseal(file)
    freeze.update(file.relative_to(folder).parts[0], folder, folder / "updated")


def write_sharded(folder):
    frozen("deepfm")(folder)
    model = folder / "deepfm/model"
    graph, features = ((model / name).read_bytes() for name in (folders.GRAPH, folders.FEATURES))
    weights = read_tensors(model / folders.WEIGHTS)
    table = weights.pop(name := "id_vectors.weight")

    def parts(aside):
        first, second = (write_rows(aside, {name: table[shard::2]}, [name], shard, 2) for shard in range(2))
        return first | second

    writers = {folders.GRAPH: lambda to: to.write_bytes(graph), folders.FEATURES: lambda to: to.write_bytes(features)}
    folders.write_folder(model, writers | {folders.WEIGHTS: partial(write_tensors, Scope(weights), weights)}, parts)


def run_paddlerec_job(folder, file):
    """A job file may name any path and any number of epochs, so this chooses them."""
    job = PaddleRecJob(file, ["runner.train_data_dir=train"])
    assert job.remarks() and job.epochs and job.save_path and job.data_path("test")
    trainer = job.task.trainer(job.optimizer, Scope(seed=job.seed), freeze.REFERENCE)
    trainer.fit([next(iter(job.reader("train")))])


def run_table_job(folder, file):
    job = read_job(file, data=file.with_name("later.csv"), test=None, validation=0)
    train_table(replace(job, epochs=1), engine=freeze.REFERENCE, progress=False)


def read_slots(folder, file):
    list(SlotReader(file, SCHEMA, 5))


def read_table(folder, file):
    (table := open_table(file, format=file.stem)).find_all_columns()
    list(table.chunks())


def tar():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, contents in {"_fc.w0": paddle_bytes(ARRAY), "_fc.w0.protobuf": b"\n\x06_fc.w0H\x03H\x04"}.items():
            (member := tarfile.TarInfo(name)).size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return stream.getvalue()[: 5 * 512]


def write_mxnet(folder):
    layers = [
        ("Convolution", "c", {"kernel": (3, 3), "num_filter": 2, "pad": (1, 1)}, ["data", "c_weight", "c_bias"]),
        ("BatchNorm", "b", {"eps": 0.001}, ["c", "b_gamma", "b_beta"]),
        ("Activation", "a", {"act_type": "relu"}, ["b"]),
        ("Pooling", "p", {"kernel": (2, 2), "stride": (2, 2), "pool_type": "max"}, ["a"]),
        ("Reshape", "r", {"shape": (0, -1)}, ["p"]),
        ("FullyConnected", "f", {"num_hidden": 3, "no_bias": True}, ["r", "f_weight"]),
        ("SoftmaxOutput", "softmax", {}, ["f", "softmax_label"]),
    ]
    shapes = dict.fromkeys(["c_bias", "b_gamma", "b_beta", "b_moving_mean", "b_moving_var"], 2)
    shapes |= {"c_weight": (2, 1, 3, 3), "f_weight": (3, 8)}
    write_checkpoint(folder / "net", layers, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})


def use_mxnet(folder, file):
    model = interop.import_mxnet(folder / "net-0001.params", {"data": (1, 4, 4)}, backend="reference")
    model.predict({"data": np.ones((2, 1, 4, 4))})


def write_library(folder):
    ok.export(FROZEN / "table/model", library := folder.with_name("c"), "c", data=FROZEN / "table/test.csv")
    programs.build(
        library, library / "example_rows.c", "host", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    )
    shutil.copy(library / "model.weights", folder)


def use_library(folder, file):
    contents = file.read_bytes()
    seal = struct.pack("<I", zlib.crc32(contents[HEADER_BYTES:]))
    file.write_bytes(contents[: HEADER_BYTES - len(seal)] + seal + contents[HEADER_BYTES:])
    rows = b"1.5\ti1\tx\tt1|t2\t1|2\ti1|i9\t2024-03-01\n0.2\ti77\t\t\t\ti2|i3|i4|i5\t\n"
    done = subprocess.run([folder.with_name("c-example_rows"), file], input=rows, capture_output=True, timeout=10)
    assert done.returncode in (0, 1) and b"Sanitizer" not in done.stderr and b"runtime error" not in done.stderr, (
        done.stderr
    )
    if done.returncode:
        raise ModelFileError(done.stderr)


def pdparams(protocol):
    state = OrderedDict(w=ARRAY, pair=("name", ARRAY[0]), **{"big@@.0": ARRAY[0], "big@@.1": ARRAY[1]})
    state["UnpackBigParamInfor@@"] = {"big": {"OriginShape": (2, 4), "slices": ["big@@.0", "big@@.1"]}}
    return pickle.dumps(state, protocol)


SLOTS = b"".join((FROZEN / "deepfm/test/part-0").read_bytes().splitlines(keepends=True)[:6])
IDX = struct.pack(">4B2I", 0, 0, 0x0D, 2, 3, 4) + ARRAY.tobytes()
LIBSVM = b"1 qid:1 1:0.5 3:2 # a\n0 qid:1 2:1e-3\n2 qid:2 1:-1 2:4 3:7\n"
ALL = frozen("deepfm", "table", "images", "words")
TARGETS = {
    "slot-text": Target(files(a_txt=SLOTS, a_gz=gzip.compress(SLOTS, mtime=0)), "*", read_slots),
    "sparse-text": Target(
        files(libsvm_txt=LIBSVM, libffm_txt=b"1 0:3:1 1:7:0.5\n0 0:4:1 2:9:1\n", slots_txt=SLOTS), "*", read_table
    ),
    "letor": Target(files(a_txt=LIBSVM), "*", lambda folder, file: read_letor(file)),
    "paddlerec-job": Target(frozen("deepfm"), "*/config.yaml", run_paddlerec_job),
    "table-job": Target(frozen("table"), "*/config.yaml", run_table_job),
    "graph": Target(ALL, f"**/{folders.GRAPH}", partial(score, backend="cpu")),
    "features": Target(frozen("deepfm", "table"), f"*/model/{folders.FEATURES}", score),
    "vocabularies": Target(frozen("table"), f"*/model/{folders.VOCABULARIES}", score),
    "weights": Target(ALL, f"**/{folders.WEIGHTS}", score),
    "shards": Target(write_sharded, "*/model/weights-*", score),
    "inspect": Target(frozen("deepfm", "table"), "*/*/**/*.json", inspect),
    "checkpoint": Target(frozen("deepfm", "images", "words"), "*/checkpoints/*/[tow]*", resume),
    "update": Target(frozen("deepfm", "table"), "*/model/[frsow]*", update),
    "pdparams": Target(files(a_2=pdparams(2), a_4=pdparams(4)), "*", lambda folder, file: read_pdparams(file)),
    "paddle-v2": Target(
        files(a_tar=tar, a_tgz=gzip.compress(tar(), mtime=0)), "*", lambda _, file: interop.read_paddle_parameters(file)
    ),
    "mxnet": Target(write_mxnet, "*", use_mxnet),
    "idx": Target(files(a_idx=IDX, a_gz=gzip.compress(IDX, mtime=0)), "*", lambda folder, file: read_idx(file)),
    "word2vec": Target(
        files(a_txt=b"2 3\nking 0.5 1 -2e-1\nqueen 1 2 3\n", a_bin=b"2 2\nking \0\0\0?\0\0\0@\nqueen \0\0@@\0\0\0\0\n"),
        "*",
        lambda _, f: interop.read_word2vec(f),
    ),
    "paddle-vectors": Target(
        files(a_txt=b"0,4,6\n1,2\n3,4\n5,0.5\n", a_bin=paddle_bytes(ARRAY)),
        "*",
        lambda folder, file: interop.read_paddle_vectors(file, ["a", "b", "c"]),
    ),
    "c-weights": Target(write_library, "*", use_library),
}
