import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import onnx
import pyarrow.csv
import pytest
from safetensors.numpy import load_file

import oarlock as ok
from oarlock.data.synthetic import write_clicks
from oarlock.train.about import source_name
from tests.features.rows import visits
from tests.jobs.small_job import SCHEMA
from tests.train.toy import Toy, batched, rows

QUICK = ("--backend", "reference")


@pytest.fixture
def days(oarlock):
    Path("private").mkdir()
    for day in range(3):
        pyarrow.csv.write_csv(visits(300, day), f"private/day{day}.csv")
    return [Path(f"private/day{day}.csv").absolute() for day in range(3)]


def train(oarlock, data, *more):
    return oarlock.json("train", "--data", data, "--label", "click", "--epochs", 2, "--out", "m", *QUICK, *more)


def test_a_table_is_updated_and_inspected(oarlock, days):
    first = train(oarlock, days[0], "--test", days[2])
    second = oarlock.json("update", "m", "--data", days[1], "--test", days[2], "--save-every=2", "--resume", *QUICK)
    assert (second["path"], second["metrics_from"]) == (str(Path("m/1")), "test")
    assert second["metrics"]["auc"] == oarlock.json("evaluate", "m", days[2], *QUICK)["metrics"]["auc"]
    assert "already, in update 1" in oarlock.error("update", "m", "--data", days[1], *QUICK)
    facts = oarlock.json("inspect", "m")
    assert (facts["versions"], facts["model"], facts["updatable"]) == (["0", "1"], "wide_deep", True)
    assert [(each["data"], each["rows"]) for each in facts["trainings"]] == [("day0.csv", 300), ("day1.csv", 300)]
    assert [each["metrics"]["test"] for each in facts["trainings"]] == [first["metrics"], second["metrics"]]
    assert facts["features"]["city"] == {"kind": "category", "keys": 5, "min_count": 2}
    assert facts["numbers"] == sum(each.size for each in load_file("m/1/weights.safetensors").values())
    assert "day1.csv, 300 rows" in oarlock.run("inspect", "m").out
    check = "import sys, oarlock; oarlock.inspection.describe_saved('m'); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_model_names_no_folder_and_no_rare_key(oarlock, days):
    table = visits(300)
    pyarrow.csv.write_csv(table.set_column(0, "city", [["rare@example.org", *table["city"].to_pylist()[1:]]]), days[0])
    with fsspec.open("memory://private/vectors.csv", "w") as file:
        file.write("key,a,b\nLima,1,2\n")
    pairs = ("features.city=category", "features.city.vectors=memory://private/vectors.csv", "model.width=2")
    train(oarlock, days[0], "-o", *pairs)
    oarlock.run("update", "m", "--data", days[1], *QUICK)
    for file in filter(Path.is_file, Path("m").rglob("*")):
        assert b"private" not in file.read_bytes(), file
        assert b"rare@" not in file.read_bytes(), file


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("/home/ann/logs/day.csv", "day.csv"),
        ("https://ann:secret@host/secret/day.csv.gz?signature=secret/x.csv#secret", "https://.../day.csv.gz"),
        ("s3://key:se/cr.et?x@bucket/day.csv", "s3://..."),
        ("https://host/download/secret", "https://..."),
        ("https://secret.example.org", "https://..."),
        ("zip://a.csv::ftp://ann:secret@host/b.zip", "zip://.../b.zip"),
        ({"x": ["secret"]}, "(in memory)"),
    ],
)
def test_a_source_is_named_without_its_secrets(source, name):
    assert source_name(source) == name


def test_updating_a_paddlerec_model_equals_training_on(oarlock, job):
    oarlock.run("train", "-m", job, *QUICK)
    oarlock.run("train", "-m", job, "-o", "runner.epochs=1", "runner.model_save_path=short", *QUICK)
    assert "already" in oarlock.error("update", "short", "--data", job.parent / "train", *QUICK)
    job.unlink()
    oarlock.run("update", "short/0", "--data", job.parent / "train", "--again", *QUICK)
    for name in ("weights.safetensors", "optimizer.safetensors"):
        assert Path("short/1", name).read_bytes() == Path("output/1", name).read_bytes()
    write_clicks(Path("new"), 30, SCHEMA, seed=5)
    assert "no id can expire" in oarlock.error("update", "output", "--data", "new", "--expire-after", 2)
    assert oarlock.json("update", "output", "--data", "new", *QUICK)["path"] == str(Path("output/2"))
    facts = oarlock.json("inspect", "output")
    assert [(each["data"], each["rows"], each["epochs"]) for each in facts["trainings"]] == [
        ("train", 100, 2),
        ("new", 30, 1),
    ]
    assert "which reads slot text" in oarlock.run("inspect", "output/0").out
    assert "A checkpoint, after step 14" in oarlock.run("inspect", "output/checkpoints/step-14").out


def test_a_trainers_model_is_inspected_without_its_weights(oarlock):
    (trainer := Toy().trainer(backend="reference")).fit(batched(rows(8), 4), 3)
    trainer.save("m")
    (training,) = oarlock.json("inspect", "m")["trainings"]
    assert (training["rows"], training["epochs"]) == (8, 3)
    assert "only what scoring needs" in oarlock.error("update", "m", "--data", "none")
    assert "no table to shrink" in oarlock.error("shrink", "m", "--out", "small")
    Path("m/about.json").write_text('{"model": "\\u001b[2J", "trainings": [], "notes": []}', encoding="utf-8")
    assert "\x1b" not in oarlock.run("inspect", "m").out
    Path("m/about.json").write_text("[", encoding="utf-8")
    assert "is not recorded" in oarlock.run("inspect", "m").out
    Path("m/weights.safetensors").write_bytes(b"\0" * 4)
    assert "truncated or damaged" in oarlock.error("inspect", "m")


def test_shrinking_reports_the_change_that_predict_shows(oarlock, days):
    train(oarlock, days[0], "--model", "fm")
    shrunk = oarlock.json("shrink", "m", "--out", "small", "--test", days[1])
    change = abs(ok.load("m").score(days[1])["score"] - ok.load("small").score(days[1])["score"])
    assert 0 < change.max() < 1e-3
    np.testing.assert_allclose([shrunk["largest_change"], shrunk["mean_change"]], [change.max(), change.mean()], 0.02)
    assert shrunk["bytes_after"] < 0.4 * shrunk["bytes_before"]
    assert shrunk["metrics"]["after"]["auc"] == oarlock.json("evaluate", "small", days[1])["metrics"]["auc"]
    assert not oarlock.json("inspect", "small")["updatable"]
    assert "holds a model already" in oarlock.error("shrink", "m", "--out", "m")
    assert "int8 or float16" in oarlock.error("shrink", "m", "--out", "other", "--tables", "int4")


@pytest.mark.parametrize("tables", ["int8", "float16"])
def test_an_export_with_smaller_tables_replays(oarlock, days, tables):
    train(oarlock, days[0], "--model", "fm")
    exported = oarlock.json("export", "m", "--format", "onnx", "--out", "m.onnx", "--tables", tables)
    assert exported["replay"]["difference"] < 1e-6
    assert exported["shrunk"]["largest_change"] > 0
    kinds = {each.data_type for each in onnx.load("m.onnx").graph.initializer}
    assert (onnx.TensorProto.UINT8 if tables == "int8" else onnx.TensorProto.FLOAT16) in kinds


def test_the_c_library_takes_smaller_tables(oarlock, days):
    train(oarlock, days[0], "--model", "fm")
    exported = oarlock.json("export", "m", "--format", "c", "--out", "library", "--tables", "int8")
    assert exported["replay"]["difference"] < 1e-6 < exported["shrunk"]["largest_change"]
