import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import oarlock as ok
from oarlock.jobs.tables import TableJob, train_table
from tests.features.rows import visits

QUICK = ("--model", "lr", "--epochs", 2, "--backend", "reference")
TEST = visits(300, seed=1)


def write(table, path, **options):
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(**options))
    return path


def read(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("点击 log") / "model"
    train_table(TableJob(write(visits(2000), path.with_name("visits.csv")), "click", epochs=6), path, progress=False)
    return path


def test_train_evaluate_and_predict_agree_with_scikit_learn(oarlock):
    options = "--data", write(visits(2000), "train.csv"), "--test", write(TEST, "test.csv"), "--label", "click"
    out, err = oarlock.run("train", *options, "--out", "m", "--epochs", 6, "--json")
    trained = json.loads(out)
    assert all(name in err for name in [*TEST.column_names, "history of item_id"])
    assert sorted(path.name for path in Path().iterdir()) == ["m", "test.csv", "train.csv"]
    oarlock.run("predict", "m", "test.csv", "--out", "scores.csv")
    scores, clicks = [float(row["score"]) for row in read("scores.csv")], TEST["click"].to_numpy()
    expected = pytest.approx({"auc": roc_auc_score(clicks, scores), "logloss": log_loss(clicks, scores)}, abs=1e-6)
    evaluated = oarlock.json("evaluate", "m", "test.csv")["metrics"]
    assert trained["metrics"] == expected == {name: evaluated[name] for name in trained["metrics"]}
    assert trained["metrics"]["auc"] > 0.85


def test_a_row_scores_the_same_alone_in_any_batch_and_in_any_format(model, tmp_path):
    saved = ok.load(model)
    scores = saved.score(TEST)["score"]
    assert "" in TEST["item_history"].to_pylist()[:20]
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(
        [saved.score(TEST[row : row + 1])["score"][0] for row in range(20)], scores[:20], atol=1e-6
    )
    np.testing.assert_allclose(saved.score(TEST, batch_size=7)["score"], scores, atol=1e-6)
    pyarrow.parquet.write_table(TEST, tmp_path / "test.parquet")
    padded = TEST.set_column(4, "item_history", [[f"||{each}| |" for each in TEST["item_history"].to_pylist()]])
    reordered = write(TEST.select(TEST.column_names[-2::-1]), tmp_path / "reordered.csv")
    for data in tmp_path / "test.parquet", padded, reordered:
        assert np.array_equal(saved.score(data)["score"], scores)


def test_a_new_process_gives_the_same_scores(model):
    data = write(TEST, model.with_name("test.csv"))
    command = [sys.executable, "-m", "oarlock", "predict", model, data, "--out", out := model.with_name("scores.npy")]
    subprocess.run(command, check=True, capture_output=True)
    assert np.array_equal(np.load(out), ok.load(model).score(TEST)["score"])


def test_a_missing_feature_is_named_and_unseen_values_are_reported(oarlock, model):
    assert "'price'" in oarlock.error("predict", model, write(TEST.drop_columns("price"), "a.csv"), "--out", "s.csv")
    moved = write(TEST.set_column(0, "city", [["Oslo", "Atlantis", "Lima"] * 100]), "b.csv")
    assert oarlock.json("evaluate", model, moved)["data"]["unseen"]["city"] == pytest.approx(1 / 3)
    assert "city 33.3%" in oarlock.run("predict", model, moved, "--out", "s.csv").err


@pytest.mark.parametrize("threads", [1, 2])
def test_prediction_i_is_for_row_i(oarlock, model, threads):
    rows = np.random.default_rng(0).integers(0, len(TEST), 5000)
    Path("parts").mkdir()
    for number, part in enumerate(np.array_split(rows, 5)):
        write(TEST.take(part).append_column("n", [part]), f"parts/{number}.csv")
    oarlock.run("predict", model, "parts", "--out", "s.parquet", "--keep", "n", "--threads", threads)
    written = pyarrow.parquet.read_table("s.parquet")
    assert written["n"].to_pylist() == list(map(str, rows))
    np.testing.assert_allclose(written["score"], ok.load(model).score(TEST)["score"][rows], atol=1e-6)


def test_kept_text_stays_text(oarlock, model):
    notes = ["=1+1", "@SUM(A1)", "-5", "007", 'a,"b"']
    data = write(TEST[:5].append_column("=note", [notes]), "notes.csv")
    for out in "s.csv", "s.jsonl":
        oarlock.run("predict", model, data, "--out", out, "--keep", "=note")
    assert [row["'=note"] for row in read("s.csv")] == ["'=1+1", "'@SUM(A1)", *notes[2:]]
    assert [json.loads(line)["=note"] for line in Path("s.jsonl").read_bytes().splitlines()] == notes
    assert "will not be overwritten" in oarlock.error("predict", model, data, "--out", data)


def test_without_a_header_the_label_may_be_absent(oarlock):
    table = TEST.select(["click", "city", "price"])
    write(table, "a.csv", include_header=False), write(table.drop_columns("click"), "b.csv", include_header=False)
    oarlock.run("train", "--data", "a.csv", "--no-header", "--label", "c0", "--out", "m", *QUICK)
    saved = ok.load("m", backend="reference")
    assert np.array_equal(saved.score("a.csv")["score"], saved.score("b.csv")["score"])
    wide = write(table.append_column("more", TEST["price"]), "c.csv", include_header=False)
    assert "has 4 columns without names" in oarlock.error("predict", "m", wide, "--out", "s.csv")


def test_dirty_rows_are_located_or_counted(oarlock):
    lines = ["price,city,click", *(f"{row},c{row % 3},{row % 2}" for row in range(300))]
    lines[50], lines[60] = "cheap,c1,0", "5,c1,"
    Path("dirty.csv").write_text("\n".join(lines), encoding="utf-8")
    train = "train", "--data", "dirty.csv", "--label", "click", "--out", "m", *QUICK
    assert "dirty.csv line 51, column 'price': 'cheap'" in oarlock.error(*train)
    Path("dirty.csv").write_text("\n".join([*lines, "1,2,3,4"]), encoding="utf-8")
    for command in train, ("evaluate", "m", "dirty.csv", "--backend", "reference"):
        counts = oarlock.json(*command, "--skip-bad-rows")["data"]
        assert (counts["rows_read"], counts["rows_used"], counts["rows_rejected"]) == (301, 298, 3)
    predict = "predict", "m", "dirty.csv", "--out", "s.csv", "--backend", "reference"
    Path("dirty.csv").write_text("\n".join([*lines[:9], "1,2,3,4", *lines[9:20]]), encoding="utf-8")
    assert all("with --keep" in oarlock.error(*predict, *skip) for skip in ([], ["--skip-bad-rows"]))
    assert oarlock.json(*predict, "--skip-bad-rows", "--keep", "price")["data"]["rows_rejected"] == 1
    assert [row["price"] for row in read("s.csv")] == [str(row) for row in range(19)]


def test_classes_get_a_column_each(oarlock):
    oarlock.run("train", "--data", write(TEST, "a.csv"), "--label", "city", "--label", "click", "--out", "m", *QUICK)
    oarlock.run("predict", "m", "a.csv", "--out", "s.csv", "--backend", "reference")
    row = read("s.csv")[0]
    chances = {name.removeprefix("score_city_"): float(row[name]) for name in row if name.startswith("score_city_")}
    assert chances.keys() == set(TEST["city"].to_pylist())
    assert (sum(chances.values()), max(chances, key=chances.get)) == (pytest.approx(1), row["class_city"])
    assert 0 < float(row["score_click"]) < 1


def test_the_job_that_init_writes_trains_the_same_model(oarlock):
    table = TEST.append_column("a.b: c", [["x y z", "y", "z x"] * 100])
    options = "--data", write(table, "a.csv"), "--label", "click", "-o", "features.a.b: c=multi"
    options += (
        "-o",
        "features.a.b: c.separator=space",
        "-o",
        "features.pair.kind=cross",
        "features.pair.of=[city, when]",
    )
    oarlock.run("init", *options, "--out", "jobs/job.yaml")
    assert "exists already" in oarlock.error("init", *options, "--out", "jobs/job.yaml")
    direct = oarlock.json("train", *options, "--out", "m", *QUICK)
    assert oarlock.json("train", "-m", "jobs/job.yaml", "--out", "n", *QUICK)["metrics"] == direct["metrics"]
    assert ok.load("n").encoder.vocabularies["a.b: c"].keys.to_pylist() == ["x", "z", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {epoch: 3}", "line 3: there is no key training.epoch; did you mean training.epochs?"),
        ("features: {price: numeric}", "line 3: the kind of price must be one of"),
        ("features: {price: {kind: number, min_count: 3}}", "price has no option min_count"),
        ("features: {price: {kind: number, quantiles: many}}", "quantiles must be a whole number"),
        ("features: {tags: history}", "`of` is not set"),
        ("features: {prise: number}", "did you mean 'price'?"),
        ("model: deepfn", "did you mean deepfm?"),
        ("model: {name: dnn, depth: 3}", "its options: width, deep"),
    ],
)
def test_mistakes_in_a_job_are_named(oarlock, text, message):
    Path("job.yaml").write_text(f"data: {{train: {write(TEST, 'a.csv')}}}\nlabels: click\n{text}", encoding="utf-8")
    assert message in oarlock.error("train", "-m", "job.yaml", "--out", "m")


def test_check_finds_leaks_and_drift(oarlock):
    table = visits(2000)
    paid = table["click"].to_numpy() * np.random.default_rng(0).lognormal(size=2000)
    table = table.append_column("paid", [paid]).append_column("visit_id", [np.arange(2000)])
    later = write(table.set_column(0, "city", pa.repeat("Atlantis", 2000)), "later.csv")
    found = oarlock.json("check", "--data", write(table, "a.csv"), "--label", "click", "--test", later, *QUICK)
    assert [leak["feature"] for leak in found["leaks"]] == ["paid"]
    assert any(warning.startswith("city is unseen in 100%") for warning in found["warnings"])
    assert found["features"]["price"]["missing"] == table["price"].null_count / 2000
    assert found["labels"][0]["counts"] == np.bincount(table["click"]).tolist()
    assert "visit_id" not in found["features"]
