"""Checkpoints at a URL, and tables in parts."""

import uuid
from unittest.mock import Mock

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import oarlock as ok
from oarlock.data import ArrayBatches
from oarlock.errors import ModelFileError
from oarlock.train import Checkpoints, Notice, folders, row_files
from oarlock.train.tensors import write_tensors
from tests.cluster.toys import assert_same_state, click_rows, click_trainer

MEMORY = fsspec.filesystem("memory")


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path):
    return f"memory://{uuid.uuid4().hex}" if request.param == "memory" else f"file://{tmp_path.as_posix()}/store"


def fitted(epochs, checkpoints=None):
    trainer, notices = click_trainer(), []
    trainer.on(Notice, lambda event: notices.append(event.text))
    trainer.fit(ArrayBatches(click_rows(40), 10, shuffle=True), epochs, checkpoints=checkpoints)
    return trainer, " ".join(notices)


def listed(url):
    storage, root = fsspec.core.url_to_fs(url)
    return sorted(name.rpartition("/")[2] for name in storage.ls(root, detail=False))


def test_a_run_resumes_from_a_url_which_keeps_two_checkpoints(url):
    fitted(1, Checkpoints(url, 3))
    assert listed(url) == ["step-3", "step-4"]
    resumed, said = fitted(2, Checkpoints(url, 3, resume=True))
    assert f"Resuming from {url}/step-4" in said
    assert_same_state(resumed, fitted(2)[0], 0)
    assert listed(url) == ["step-6", "step-8"]
    assert "earlier-1" in fitted(1, Checkpoints(url, 2))[1]
    assert listed(url) == ["earlier-1", "step-4", "step-4.1"]
    assert listed(f"{url}/earlier-1") == ["step-6", "step-8"]


@pytest.mark.parametrize("uploads", range(5, 10))
def test_a_checkpoint_that_is_cut_short_is_never_loaded(uploads, monkeypatch):
    url, upload, count = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.put_file, iter(range(99))

    def failing(storage, source, target):
        if next(count) == uploads:
            storage.pipe_file(target, b"{")
            raise OSError("the connection broke")
        upload(storage, source, target)

    with monkeypatch.context() as patch, pytest.raises(ModelFileError, match="the connection broke"):
        patch.setattr(MemoryFileSystem, "put_file", failing)
        fitted(1, Checkpoints(url, 1))
    resumed, said = fitted(1, Checkpoints(url, 9, resume=True))
    assert "after step 1." in said
    assert_same_state(resumed, fitted(1)[0], 0)


def test_a_damaged_one_is_passed_over():
    fitted(1, Checkpoints(url := f"memory://{uuid.uuid4().hex}", 3))
    MEMORY.pipe_file(f"{url}/step-4/{folders.WEIGHTS}", b"")
    assert "after step 3" in fitted(1, Checkpoints(url, 3, resume=True))[1]


def test_unknown_storage_is_refused_before_training():
    with pytest.raises(ModelFileError, match="nowhere://bucket: cannot keep checkpoints there"):
        fitted(1, Checkpoints("nowhere://bucket"))


def test_storage_that_refuses_without_a_word_is_called_read_only(monkeypatch):
    monkeypatch.setattr(
        "fsspec.implementations.memory.MemoryFileSystem.pipe_file", Mock(side_effect=NotImplementedError)
    )
    with pytest.raises(ModelFileError, match="there: it is read-only"):
        fitted(1, Checkpoints("memory://read-only"))


@pytest.mark.parametrize(("rows", "shards"), [(100, 3), (2, 3), (7, 1)])
def test_a_table_comes_back_from_its_parts_unless_one_is_damaged(tmp_path, monkeypatch, rows, shards):
    monkeypatch.setattr(row_files, "BLOCK_BYTES", 80)
    monkeypatch.setattr(row_files, "_MAPPED_BYTES", 100)
    table, path = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2), tmp_path / "step-1"

    def parts(folder):
        written = (row_files.write_rows(folder, {"t": table[n::shards]}, ["t"], n, shards) for n in range(shards))
        return {name: checksum for each in written for name, checksum in each.items()}

    writers = dict.fromkeys([folders.GRAPH, folders.WEIGHTS], lambda file: write_tensors(ok.Scope(), [], file))
    folders.write_folder(path, writers, parts)
    np.testing.assert_array_equal(row_files.read_whole(folders.verified_files(path), folders.WEIGHTS)["t"], table)
    (part := path / f"weights-0-{shards}-0.safetensors").write_bytes(part.read_bytes()[:-1])
    with pytest.raises(ModelFileError, match="truncated or damaged"):
        folders.resolve(path)
