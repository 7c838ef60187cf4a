"""What all formats share, tried with a format that is a saved model under another name."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.errors import ExportError
from oarlock.features import Number
from oarlock.interop.replay import replay, take_samples
from oarlock.jobs import export as job
from oarlock.jobs.tables import TableJob, train_table
from oarlock.runtime import Engine
from oarlock.train import SavedModel
from tests.features.rows import visits


def model_of(**outputs):
    return SavedModel(ok.Program(outputs), ok.Executor("reference"), None)


@pytest.fixture
def model():
    return model_of(score=nn.sigmoid(nn.Linear(1)(ok.input("x", ("batch", 3))))[:, 0])


@pytest.fixture
def copy(monkeypatch):
    """The format "copy". Its `error` is added to the last score of a large batch."""

    def scorer(path, target):
        def score(feeds):
            scores = ok.load(path, backend="reference").predict(feeds)["score"].copy()
            scores[999:] += module.error
            return {"score": scores}

        return nullcontext(None if target else score)

    module = SimpleNamespace(write=lambda model, path, target: model.save(path), scorer=scorer, error=0)
    monkeypatch.setitem(sys.modules, "copy_format", module)
    monkeypatch.setitem(job.FORMATS, "copy", "copy_format")
    return module


@pytest.mark.parametrize("error", [2e-5, np.nan])
def test_one_differing_score_keeps_the_earlier_export(model, copy, tmp_path, error):
    exported = ok.export(model, tmp_path / "out", "copy")
    assert (exported.paths, exported.replay.batch_sizes) == ([tmp_path / "out"], [1, 1000])
    before = (tmp_path / "out").stat().st_ino
    copy.error = error
    with pytest.raises(ExportError, match="nothing was written: at batch 1,000, the export's score differs"):
        ok.export(model, tmp_path / "out", "copy")
    assert [(each.name, each.stat().st_ino) for each in tmp_path.iterdir()] == [("out", before)]
    copy.error = 5e-6
    assert ok.export(model, tmp_path / "out", "copy").replay.difference == pytest.approx(5e-6, 0.05)
    assert ok.export(model, tmp_path / "out", "copy", target="elsewhere").replay is None


def test_nothing_of_the_users_is_overwritten(model, copy, tmp_path):
    ok.export(model, tmp_path / "out", "copy")
    (tmp_path / "out/graph.json").write_text("edited")
    model.save(tmp_path / "saved")
    (tmp_path / "file").write_text("mine")
    for name, fault in [("out", "holds graph.json"), ("saved", "not be overwritten"), ("saved/x", "inside a saved")]:
        with pytest.raises(ExportError, match=fault):
            ok.export(model, tmp_path / name, "copy")
    with pytest.raises(ExportError, match="is a file, and this export is a folder"):
        ok.export(model, tmp_path / "file", "copy")
    assert [(tmp_path / name).read_text() for name in ("out/graph.json", "file")] == ["edited", "mine"]


def test_made_up_ids_and_offsets_are_valid_and_varied():
    words = ok.ragged_input("words", (), "int64", levels=2)
    weights = ok.ragged_input("weights", like=words)
    tags = ok.input("tags", ("batch", "length"), "int32")
    pooled = words.with_rows(nn.Embedding(5000, 2)(words.rows) * weights.rows[:, None]).merged().sum()
    one, many = take_samples(model_of(score=pooled + nn.Embedding(3, 2)(tags).sum(1)))
    assert (one.rows, many.outputs["score"].shape) == (1, (1000, 2))
    assert (many.feeds["words.rows.rows"].max(), many.feeds["tags"].max()) == (pytest.approx(4999, abs=5), 2)
    assert 0 in np.diff(many.feeds["words.offsets"])


def test_the_large_batch_shrinks_for_large_inputs(monkeypatch):
    monkeypatch.setattr("oarlock.interop.replay._MOST_ELEMENTS", 10_000)
    assert [each.rows for each in take_samples(model_of(score=ok.input("x", ("n", 100)).sum(1)))] == [1, 62]


def test_a_model_that_refuses_made_up_inputs_asks_for_real_ones(tmp_path):
    x = ok.input("x", ("batch",))
    model = model_of(score=ok.where(ok.require(x > 5, "too small"), x, 0))
    with pytest.raises(ExportError, match=r"too small.*--data"):
        take_samples(model)
    np.save(tmp_path / "x.npy", np.arange(6, 20))
    assert [each.rows for each in take_samples(model, tmp_path / "x.npy")] == [1, 14]


def test_raw_rows_go_through_the_models_encoder():
    table = visits(300).append_column("pair", [[[row, 0.5] for row in range(300)]])
    job = TableJob(table, "click", features=[Number("second", column="pair", place=1)], model="lr", epochs=1)
    model = train_table(job, engine=Engine("reference"), progress=False).model
    one, many = take_samples(model)
    assert (one.rows, many.rows) == (1, 1000)
    assert len(np.unique(many.feeds["ids"])) > model.encoder.layout.table_rows / 2
    np.testing.assert_allclose(take_samples(model, table)[1].outputs["score"], model.score(table)["score"], 1e-6)


def test_whole_numbers_may_differ_only_rarely():
    samples = take_samples(model_of(best=ok.input("x", ("batch", 3)).argmax()))[1:]

    def wrong_in(count):
        return lambda feeds: {"best": feeds["x"].argmax(1) + (np.arange(1000) < count)}

    assert replay(samples, wrong_in(2), 1e-5).tipped == 2
    with pytest.raises(ExportError, match="in 6 of 1,000 places"):
        replay(samples, wrong_in(6), 1e-5)
    assert replay(samples, wrong_in(6), 0.01).tipped == 6


def test_a_model_loaded_in_mixed_precision_is_held_to_its_float32_scores(copy, tmp_path):
    model_of(score=nn.Linear(32)(ok.input("x", ("batch", 32)))).save(tmp_path / "model")
    mixed = ok.load(tmp_path / "model", backend="reference", precision="bfloat16")
    assert ok.export(mixed, tmp_path / "out", "copy").replay.difference == 0


def test_saving_and_shrinking_keep_a_models_state_and_its_update(tmp_path):
    y, total = nn.Embedding(9, 8)(ok.input("ids", ("batch",), "int64")).sum(1), ok.Variable("total", ())
    model = model_of(score=ok.accrue(y + total, total, y.sum()))
    model.executor.scope["total"] = np.float32(0)
    model.save(tmp_path / "model")
    assert ok.shrink(tmp_path / "model", tmp_path / "small").largest_change < 0.05
    small = ok.load(tmp_path / "small", backend="reference")
    assert small.executor.scope["total"] == 0
    first, second = (small.predict({"ids": [3]})["score"] for _ in range(2))
    assert second == 2 * first != 0


def test_a_huge_score_does_not_excuse_the_others():
    x = ok.input("x", ("batch", 4))
    samples = take_samples(model_of(masked=ok.where(ok.arange(4) == 0, x, -1e9), large=x * 1e6 - 5e5))

    def off_by(error):
        return lambda feeds: {
            "masked": np.where(np.arange(4) == 0, feeds["x"] + error, -1e9),
            "large": (feeds["x"].astype(float) * 1e6 - 5e5).astype(np.float32),
        }

    assert 0 < replay(samples, off_by(0), 1e-5).difference < 1e-6
    with pytest.raises(ExportError, match="masked differs"):
        replay(samples, off_by(2e-5), 1e-5)
