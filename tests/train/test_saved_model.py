import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.data import SlotSchema
from oarlock.data.tables import open_table
from oarlock.errors import GraphError, ModelFileError, NonFiniteError
from oarlock.features import Label, Number
from oarlock.features.declared import Spec
from oarlock.features.fitting import fit
from tests.train.toy import Toy, batched, rows

DATA = rows(9)


def scores(path):
    return ok.load(path, backend="reference").predict(DATA)["score"].tolist()


@pytest.fixture
def model(tmp_path):
    Toy().trainer(schema=SlotSchema()).save(tmp_path / "我的 model")
    return tmp_path / "我的 model"


def test_a_model_holds_only_what_its_outputs_need(tmp_path, backend):
    toy = Toy()
    trainer = toy.trainer(backend=backend)
    trainer.fit(batched(DATA, 4))
    trainer.save(tmp_path / "model")
    loaded = ok.load(tmp_path / "model", backend=backend)
    assert list(loaded.program.inputs) == ["x"]
    assert set(loaded.executor.scope) == {parameter.name for parameter in ok.parameters(toy.score)}
    assert np.array_equal(loaded.predict(DATA)["score"], trainer.executor.run(toy.score, DATA))


def test_strided_and_scalar_weights_survive(tmp_path):
    table, scale = ok.Parameter("table", (3, 2)), ok.Parameter("scale", ())
    interleaved = np.arange(18, dtype=np.float32).reshape(3, 6)
    scope = ok.Scope({"scale": np.float32(2)})
    scope.move("table", interleaved[:, :2])
    ok.Trainer((table * scale).sum(), ok.optim.SGD(), scope=scope).save(tmp_path / "m", {"y": table * scale})
    assert np.array_equal(ok.load(tmp_path / "m", backend="reference").predict({})["y"], 2 * interleaved[:, :2])


def test_the_schema_is_saved(model):
    assert ok.load(model).schema == SlotSchema()


def test_saving_needs_outputs(tmp_path):
    with pytest.raises(GraphError, match="outputs="):
        Toy().trainer(outputs=None).save(tmp_path / "model")


def test_an_earlier_model_is_replaced_whole(model):
    before = scores(model)
    Toy().trainer(seed=1).save(model)
    assert scores(model) != before
    assert not (model / "features.json").exists()
    assert list(model.parent.iterdir()) == [model]


def test_other_peoples_files_are_never_overwritten(model, tmp_path):
    (tmp_path / "theirs").mkdir()
    for file in (model / "notes.txt", model / ".env", tmp_path / "theirs" / "graph.json"):
        file.write_bytes(b"mine")
        with pytest.raises(ModelFileError, match=f"holds {file.name}, which Oarlock did not write"):
            Toy().trainer().save(file.parent)
        with pytest.raises(ModelFileError, match="is a file"):
            Toy().trainer().save(file)
        assert file.read_bytes() == b"mine"


def test_weights_that_are_not_finite_are_not_saved(model):
    before = scores(model)
    trainer = Toy().trainer(scope=ok.Scope({"net.linear_1.bias": np.float32([np.inf])}))
    with pytest.raises(NonFiniteError, match=r"net\.linear_1\.bias"):
        trainer.save(model)
    assert scores(model) == before


def test_a_full_disk_leaves_the_earlier_model(model, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = scores(model)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelFileError, match="No space left"):
        Toy().trainer(seed=1).save(model)
    assert scores(model) == before
    assert list(model.parent.iterdir()) == [model]


def test_a_kill_at_any_moment_of_a_save_leaves_a_whole_model(model, tmp_path_factory, monkeypatch):
    snapshots = []

    def with_snapshot(function):
        def call(*arguments):
            snapshots.append(shutil.copytree(model.parent, tmp_path_factory.mktemp("kill") / "disk") / model.name)
            return function(*arguments)

        return call

    old = scores(model)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", with_snapshot(os.fsync))
        patch.setattr(Path, "replace", with_snapshot(Path.replace))
        Toy().trainer(seed=1).save(model)
    new = scores(model)
    assert any(not snapshot.exists() for snapshot in snapshots)
    for snapshot in snapshots:
        assert scores(snapshot) in (old, new)
        Toy().trainer(seed=1).save(snapshot)
        assert scores(snapshot) == new
        assert list(snapshot.parent.iterdir()) == [snapshot]


@pytest.mark.parametrize("name", ["oarlock.json", "graph.json", "features.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_damage_is_found_and_the_file_named(model, name, damage):
    contents = bytearray((model / name).read_bytes())
    (model / name).unlink()
    contents[-3] ^= 1
    if damage != "delete":
        (model / name).write_bytes(contents[: len(contents) // 2] if damage == "cut" else contents)
    with pytest.raises(ModelFileError, match=name):
        ok.load(model)


def test_a_newer_format_asks_for_an_upgrade(model):
    (model / "oarlock.json").write_text(json.dumps({"format": 2}), encoding="utf-8")
    with pytest.raises(ModelFileError, match="upgrade"):
        ok.load(model)


@pytest.mark.parametrize(("items", "rows"), [(10, 1024), (1_000_000, 32)])
def test_a_table_is_scored_in_batches_that_fit_in_memory(items, rows):
    encoder = fit(open_table(table := {"x": np.arange(2000), "y": [0, 1] * 1000}), Spec((Number("x"),), (Label("y"),)))
    best = (ok.input("dense", ("batch", 1)) * ok.arange(items)).max(1)
    model = ok.train.SavedModel(ok.Program({"best": best}), ok.Executor("reference"), encoder)
    assert len(next(iter(model.batches(table)))["dense"]) == rows
    assert len(next(iter(model.batches(table, batch_size=7)))["dense"]) == 7
