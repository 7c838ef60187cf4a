import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from safetensors.numpy import load_file

import oarlock as ok
from oarlock.errors import DataError, JobError, ModelFileError
from oarlock.features import Category, Cross
from oarlock.jobs.tables import Reading, TableJob, evaluate_table, recipe, train_table
from oarlock.runtime import Engine
from oarlock.train import folders
from oarlock.train.about import About
from oarlock.train.checkpoints import CheckpointStore
from tests.features.rows import feeds_of, visits
from tests.jobs.test_table_jobs import REFERENCE, own_model

STILL = {"learning_rate": 1e-30, "epochs": 1, **REFERENCE}


def trained(path, data=None, **options):
    options = {"model": "fm", "epochs": 2, "validation": 0, "batch_size": 50} | options
    train_table(TableJob(visits(300) if data is None else data, "click", **options), path, **REFERENCE)
    return path


def with_city(table, name, count):
    cities = [name] * count + table["city"].to_pylist()[count:]
    return table.set_column(0, "city", [cities])


def scores(path, data):
    return ok.load(path, backend="reference").score(data)["score"]


def contents(folder):
    return {file: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_five_days_of_criteo_end_near_training_on_all(shared, tmp_path):
    """A fifth of the rows and a linear model; benchmarks/updates.py has the whole sample and the default model."""
    lines = gzip.decompress((shared / "data/criteo/train.tsv.gz").read_bytes()).splitlines(keepends=True)[:30_000]
    for day in range(5):
        (tmp_path / f"day-{day}.tsv").write_bytes(b"".join(lines[6000 * day :][:6000]))
    quiet = {"engine": Engine(threads=1), "progress": False}
    options = {"model": "lr", "reading": Reading(header=False)}
    test = shared / "data/criteo/test.tsv.gz"
    whole = train_table(TableJob(tmp_path / "day-*.tsv", "c0", test=test, **options), **quiet).metrics["auc"]
    first = train_table(TableJob(tmp_path / "day-0.tsv", "c0", test=test, **options), tmp_path / "m", **quiet)
    for day in range(1, 5):
        updated = ok.update(tmp_path / "m", tmp_path / f"day-{day}.tsv", **quiet)
    daily = evaluate_table(ok.load(tmp_path / "m", threads=1), test, progress=False).metrics["auc"]
    assert first.metrics["auc"] + 0.01 < daily > whole - 0.005
    assert sum(change.added for change in updated.keys.values()) > 100


def test_a_new_id_gets_a_row_and_learns_while_the_old_version_stays_whole(tmp_path):
    model = trained(tmp_path / "m", learning_rate=0.05, average=0.5, embedding_l2=0, linear_l2=0)
    before, day = contents(model), with_city(visits(300, 1), "Quito", 100)
    day = day.set_column(6, "click", [[1] * 100 + day["click"].to_pylist()[100:]])
    updated = ok.update(model, day, **REFERENCE)
    assert (updated.path, updated.keys["city"].added, contents(model)) == (model / "1", 1, before)
    unseen = with_city(day, "Nowhere", 100)[:100]
    assert np.array_equal(scores(model / "0", day[:100]), scores(model / "0", unseen))
    assert scores(model, day[:100]).mean() > scores(model, unseen).mean() + 0.1


@pytest.mark.parametrize("average", [0, 0.9])
@pytest.mark.parametrize("dense_below", [(0, 0), (0, 1 << 19), (1 << 19, 0)])
def test_growing_and_expiring_change_no_other_score(tmp_path, monkeypatch, average, dense_below):
    """Also where a table crosses the size from which it is updated lazily."""
    monkeypatch.setattr(recipe, "_DENSE_BELOW", dense_below[0])
    features = [Cross("pair", of=("item_id", "price"), hash_buckets=50)]
    model = trained(tmp_path / "m", with_city(visits(300), "Aden", 100), average=average, features=features)
    monkeypatch.setattr(recipe, "_DENSE_BELOW", dense_below[1])
    day = with_city(visits(100, 1), "Quito", 20)
    change = ok.update(model, day, expire_after=1, **STILL).keys["city"]
    assert (change.added, change.expired) == (1, 1)
    # The weights stand still, and their average, now of 14 steps and not 12, moves on toward them.
    means, last = load_file(model / "weights.safetensors"), load_file(model / "optimizer.safetensors")
    share = (1 - average**2) / (1 - average**14)
    moved = {name: mean + share * (last.get(name, mean) - mean) for name, mean in means.items()}
    old = ok.load(model / "0", backend="reference")
    expected = ok.Executor("reference", scope=ok.Scope(moved)).run(old.program, feeds_of(old.encoder, day))["score"]
    np.testing.assert_allclose(scores(model, day), expected, atol=1e-6)


def test_old_ids_keep_their_optimiser_state(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "_DENSE_BELOW", 0)
    model = trained(tmp_path / "m", first := with_city(visits(300), "Aden", 15), ignore=["tags", "item_history"])
    ok.update(model, with_city(visits(100, 1), "Quito", 20), **REFERENCE)
    old, new = (load_file(each / "optimizer.safetensors") for each in (model, model / "1"))
    was, now = (feeds_of(ok.load(model / each).encoder, first)["ids"][0, 0] for each in "01")
    by_row = [name for name in old if "id_vectors" in name and old[name].ndim]
    assert len(by_row) == 4  # The last weights, two moments, and the step of the last penalty.
    for name in by_row:
        assert np.any(old[name][was])
        assert np.array_equal(new[name][now], old[name][was])
    (steps,) = (name for name in old if name.endswith("/steps"))
    assert (old[steps], new[steps]) == (12, 16)


@pytest.mark.parametrize("kind", ["table", "deepfm"])
def test_a_stopped_update_resumes_to_the_same_bits(tmp_path, monkeypatch, kind):
    frozen, save = Path(__file__).parents[1] / "formats/version-1" / kind, CheckpointStore.save
    data = frozen / ("later.csv" if kind == "table" else "test")
    model = shutil.copytree(frozen / "model", tmp_path / "m")
    whole = ok.update(model, data, tmp_path / "whole", epochs=3, **REFERENCE)

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "save", save_and_stop)
        ok.update(model, data, epochs=3, save_every=1, **REFERENCE)
    assert folders.versions(model) == [model]
    resumed = ok.update(model, data, epochs=3, resume=True, **REFERENCE)
    assert 0 < resumed.report.rows < whole.report.rows
    assert resumed.metrics["before_update"] == whole.metrics["before_update"]
    assert [each.name for each in model.iterdir() if each.is_dir()] == ["1"]
    assert folders.resolve(resumed.path).checksums == folders.resolve(whole.path).checksums
    assert About.read(resumed.path).trainings[-1].epochs == About.read(whole.path).trainings[-1].epochs


def test_the_same_rows_twice_are_noticed(tmp_path):
    pyarrow.csv.write_csv(visits(300), tmp_path / "day0.csv")
    pyarrow.csv.write_csv(day := visits(100, 1), tmp_path / "day1.csv")
    model = trained(tmp_path / "m", tmp_path / "day0.csv")
    with pytest.raises(DataError, match=r"day0\.csv: .* already, in its first training"):
        ok.update(model, tmp_path / "day*.csv", **STILL)
    ok.update(model, tmp_path / "day1.csv", **STILL)
    pyarrow.parquet.write_table(day.take(np.arange(100)[::-1]), tmp_path / "other.parquet")
    for again in (tmp_path / "day1.csv", tmp_path / "other.parquet", day):
        with pytest.raises(DataError, match="already, in update 1"):
            ok.update(model, again, **STILL)
    assert ok.update(model, day, again=True, **STILL).path == model / "2"


def test_a_users_model_must_be_given_again(tmp_path):
    model = trained(tmp_path / "m", model=own_model, model_options={"hidden": np.int64(5)})
    with pytest.raises(JobError, match="pass model="):
        ok.update(model, visits(50, 1), **STILL)
    with pytest.raises(ModelFileError, match=r"mine\.linear_0\.\w+.* has the shape"):
        ok.update(model, visits(50, 1), model=own_model, model_options={}, **STILL)
    assert ok.update(model, visits(50, 1), model=own_model, **STILL).path.is_dir()


@pytest.mark.parametrize("features", [[], [Category("kind", side="item", min_count=1)]])
def test_a_retrieval_model_finds_new_items(tmp_path, features):
    def choices(users):
        return pa.table({name: [f"{name}{each}" for each in users] * 20 for name in ("user", "item", "kind")})

    options = {"model": "two_tower", "model_options": {"top": 1}, "ignore": [] if features else ["kind"]}
    job = TableJob(choices(range(6)), "item", features=features, validation=0, epochs=15, average=0.5, **options)
    train_table(job, tmp_path / "m", **REFERENCE)
    ok.update(tmp_path / "m", choices(range(3, 9)), **REFERENCE)
    found = ok.load(tmp_path / "m", backend="reference").score(choices(range(3, 9))[:6])["items"]
    assert found[:, 0].tolist() == [f"item{each}" for each in range(3, 9)]


def test_nothing_is_replaced_and_faults_are_named(tmp_path):
    model, day = trained(tmp_path / "m"), visits(50, 1)
    for out in (model, model / "0"):
        with pytest.raises(ModelFileError, match="holds a model already"):
            ok.update(model, day, out, **STILL)
    with pytest.raises(DataError, match="city"):
        ok.update(model, day.drop_columns("city"), **STILL)
    with pytest.raises(DataError, match="no rows"):
        ok.update(model, day.set_column(6, "click", [[7] * 50]), on_bad_row="skip", **STILL)
    (model / "optimizer.safetensors").write_bytes(b"")
    assert scores(model, day).shape == (50,)
    with pytest.raises(ModelFileError, match=r"optimizer\.safetensors: the file is truncated"):
        ok.update(model, day, **STILL)
    (model / "sightings.safetensors").unlink()
    with pytest.raises(ModelFileError, match="only what scoring needs"):
        ok.update(model, day, **STILL)
    assert not (model / "1").exists()
