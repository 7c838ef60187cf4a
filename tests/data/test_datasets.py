import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from oarlock.data import archive_files, datasets, downloads, read_cifar, read_idx
from oarlock.errors import DataError

pytestmark = pytest.mark.usefixtures("no_real_downloads")
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3072), np.uint8)


def idx(array, code=0x08):
    return struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape) + array.tobytes()


def tar_of(files, mode="w:gz"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as tar:
        for name, contents in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(contents)
            tar.addfile(entry, io.BytesIO(contents))
    return stream.getvalue()


def test_mnist_has_the_published_checksums(shared):
    test = datasets.mnist("test", shared / "data" / "mnist")
    assert (test["images"].shape, test["labels"].dtype) == ((10_000, 1, 28, 28), np.int64)
    assert hashlib.md5(idx(test["images"][:, 0])).hexdigest() == "2646ac647ad5339dbf082846283269ea"
    assert hashlib.md5(idx(test["labels"].astype(np.uint8))).hexdigest() == "27ae3e4e09519cfbb04c329615203637"


def test_idx_is_big_endian(tmp_path):
    (path := tmp_path / "a").write_bytes(idx(np.array([[1.5, -2]], ">f4"), 0x0D))
    np.testing.assert_array_equal(read_idx(path), np.float32([[1.5, -2]]), strict=True)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a", idx(PIXELS)[:-1], "has only"),
        ("a", idx(PIXELS) + b"x", "has more"),
        ("a", idx(PIXELS)[:6], "inside its header"),
        ("a", b"\0\0\x08\x02" + b"\xff" * 8, "over the limit"),
        ("a", b"\0\0\x08\x01" + b"\xff" * 4, "has only 0"),
        ("a", b"<html>", "not an IDX file"),
        ("a", gzip.compress(idx(PIXELS)), "holds gzip"),
        ("a.gz", gzip.compress(idx(PIXELS))[:-30], "truncated"),
    ],
    ids=range(8),
)
def test_bad_idx(name, contents, message, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DataError, match=message):
        read_idx(tmp_path / name)


def test_a_download_happens_once_and_is_checked(publish, tmp_path, monkeypatch):
    labels = gzip.compress(idx(np.uint8([3, 1])))
    publish("t10k-images-idx3-ubyte.gz", gzip.compress(idx(np.ones((2, 28, 28), np.uint8))))
    served = publish("t10k-labels-idx1-ubyte.gz", labels)
    kept = tmp_path / "cache" / "mnist" / served.name
    served.write_bytes(labels + b"x")
    with pytest.raises(DataError, match="MD5"):
        datasets.mnist("test")
    assert [path.name for path in kept.parent.iterdir()] == ["t10k-images-idx3-ubyte.gz"]
    served.write_bytes(labels)
    with monkeypatch.context() as patch, pytest.raises(DataError, match="over the limit"):
        patch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 5)
        datasets.mnist("test")
    assert datasets.mnist("test")["labels"].tolist() == [3, 1]
    served.unlink()
    assert datasets.mnist("test")["labels"].tolist() == [3, 1]
    kept.write_bytes(b"damaged")
    with pytest.raises(DataError, match="404"):
        datasets.mnist("test")


def test_a_folder_is_never_replaced_by_a_download(tmp_path):
    with pytest.raises(DataError, match="has no train-images"):
        datasets.mnist("train", tmp_path)
    with pytest.raises(DataError, match="second argument"):
        datasets.mnist(tmp_path)


def test_real_cifar_records(shared):
    found = read_cifar(shared / "data" / "cifar10" / "test_first1000.bin.gz")
    assert found["images"].shape == (1000, 3, 32, 32)
    assert found["labels"][:6].tolist() == [3, 8, 8, 0, 6, 6]


def test_both_forms_of_cifar10(publish, tmp_path):
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    pickled = {}
    for n in reversed(range(5)):
        (folder / f"data_batch_{n + 1}.bin").write_bytes(bytes([n]) + PIXELS[n].tobytes())
        pickled[f"py/data_batch_{n + 1}"] = pickle.dumps({"data": PIXELS[n : n + 1], "labels": [n]}, 2)
    publish("cifar-10-python.tar.gz", tar_of(pickled))
    for found in datasets.cifar10(), datasets.cifar10("train", tmp_path):
        np.testing.assert_array_equal(found["images"], PIXELS.reshape(5, 3, 32, 32))
        assert found["labels"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match="has no test_batch"):
        datasets.cifar10("test")


def test_both_forms_of_cifar100(publish, tmp_path):
    batch = {"data": PIXELS[:1], "fine_labels": [99], "coarse_labels": [19]}
    publish("cifar-100-python.tar.gz", tar_of({"py/test": pickle.dumps(batch, 2)}))
    (tmp_path / "cifar-100-binary.tar.gz").write_bytes(tar_of({"b/test.bin": bytes([19, 99]) + PIXELS[0].tobytes()}))
    for found in datasets.cifar100("test"), datasets.cifar100("test", tmp_path):
        assert (found["labels"].tolist(), found["coarse_labels"].tolist()) == ([99], [19])
        assert found["images"].tobytes() == PIXELS[0].tobytes()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a", pickle.dumps(os.getcwd, 2), "only NumPy arrays"),
        ("a", pickle.dumps({"data": PIXELS, "labels": [1]}, 2), "1 labels"),
        ("a", b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40), "ends early"),
        ("a", b"\x80\x05\x96" + struct.pack("<Q", 1 << 40), "KeyError"),
        ("a.bin", bytes(3072), "whole records"),
        ("a.bin", bytes([10]) * 3073, "from 0 to 9"),
    ],
    ids=range(6),
)
def test_bad_cifar(name, contents, message, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DataError, match=message):
        read_cifar(tmp_path / name)


def test_archives_are_read_in_memory_and_within_a_limit(tmp_path):
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in" / "a.tar").write_bytes(tar_of({"../escape": b"x"}, "w"))
    assert list(archive_files(path)) == [{"name": "../escape", "bytes": b"x"}]
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]
    entry = tarfile.TarInfo("huge")
    entry.size = 1 << 32
    path.write_bytes(entry.tobuf())
    with pytest.raises(DataError, match="over the limit"):
        list(archive_files(path))


def test_housing(publish, tmp_path):
    table = np.random.default_rng(0).uniform(size=(10, 14))
    np.savetxt(text := io.BytesIO(), table)
    publish("housing.data", text.getvalue())
    scaled = (table - table.mean(0)) / (table.max(0) - table.min(0))
    for split, rows in ("train", slice(8)), ("test", slice(8, 10)):
        np.testing.assert_allclose(datasets.uci_housing(split)["features"], scaled[rows, :13], atol=1e-6)
        np.testing.assert_allclose(datasets.uci_housing(split)["price"], table[rows, 13:], rtol=1e-6)
    (tmp_path / "housing.data").write_bytes(text.getvalue() + b"1 2 3\n")
    with pytest.raises(DataError, match="line 11"):
        datasets.uci_housing("test", tmp_path)


def test_movielens(publish, tmp_path):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(
            "ml-1m/movies.dat", "7::Café (1999)::Action|Western\n2::B: C (2000)::Comedy\n".encode("latin-1")
        )
        archive.writestr("ml-1m/users.dat", "1::F::18::10::48067\n5::M::56::3::70072-1\n")
        archive.writestr("ml-1m/ratings.dat", "".join(f"1::7::5::{2 * n}\n5::2::1::{2 * n + 1}\n" for n in range(500)))
        archive.extractall(tmp_path)
    publish("ml-1m.zip", stream.getvalue())
    train, test = datasets.movielens(), datasets.movielens("test", tmp_path)
    assert sorted([*train["timestamp"], *test["timestamp"]]) == list(range(1000))
    assert 70 < len(test["rating"]) < 130
    rows = np.column_stack([train[name] for name in ("user", "gender", "age", "job", "movie", "rating")])
    assert rows[:2].tolist() == [[1, 1, 1, 10, 7, 5], [5, 0, 6, 3, 2, 1]]
    assert np.argwhere(train["genres"][:2]).tolist() == [[0, 0], [0, 17], [1, 4]]
    assert datasets.movielens_movies()["title"].tolist() == ["Café (1999)", "B: C (2000)"]
    (tmp_path / "ml-1m" / "ratings.dat").write_bytes(b"1::3::5::0\n")
    with pytest.raises(DataError, match=r"ratings\.dat, line 1"):
        datasets.movielens("test", tmp_path)
