import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import stats
from sklearn import metrics as sklearn
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import oarlock as ok
from oarlock.features import Category, History, Label
from oarlock.features.declared import Cross
from oarlock.jobs.reports import page
from oarlock.jobs.reports.comparison import compare
from oarlock.jobs.reports.details import evaluate_in_detail
from oarlock.jobs.reports.importance import importance
from oarlock.jobs.reports.sample import Sample
from oarlock.jobs.tables import TableJob, evaluate_table, train_table
from oarlock.runtime import Engine
from tests.features.rows import visits
from tests.jobs.small_job import SCHEMA

REFERENCE = "--backend", "reference"
TEST = visits(500, seed=1)
CLICKS = TEST["click"].to_numpy()


def train(data, label, out=None, **options):
    job = TableJob(data, label, **{"model": "lr", "epochs": 3, "learning_rate": 0.03, "average": 0} | options)
    return train_table(job, out, engine=Engine("reference"), progress=False).model


def scores_of(path):
    return ok.load(path, backend="reference").score(TEST)["score"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    pyarrow.csv.write_csv(TEST, folder / "test.csv")
    train(visits(2000), "click", folder / "full")
    train(visits(2000), "click", folder / "blind", ignore=["city"])
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data)


def expected_metrics(rows, scores, k):
    labels, scores, users = CLICKS[rows], scores[rows], TEST["item_id"].to_numpy()[rows]
    groups = [(labels[users == user], scores[users == user]) for user in set(users)]
    mixed = [each for each in groups if 0 < each[0].mean() < 1]
    ranked = [own[np.lexsort((own, -score))] for own, score in groups if own.any()]
    padded = [np.pad(own, (0, 1)) for own in ranked]
    return {
        "auc": sklearn.roc_auc_score(labels, scores),
        "logloss": sklearn.log_loss(labels, scores),
        "pr_auc": sklearn.average_precision_score(labels, scores),
        "calibration": scores.mean() / labels.mean(),
        "group_auc": np.average([sklearn.roc_auc_score(*it) for it in mixed], weights=[len(it[0]) for it in mixed]),
        f"recall@{k}": np.mean([own[:k].sum() / own.sum() for own in ranked]),
        f"ndcg@{k}": np.mean([sklearn.ndcg_score([own], [-np.arange(len(own))], k=k) for own in padded]),
        f"mrr@{k}": np.mean([own[:k].max() / (own.argmax() + 1) for own in ranked]),
    }


def test_evaluate_by_group_and_slice_matches_scikit_learn(oarlock, folder, backend):
    command = "evaluate", folder / "full", folder / "test.csv", "--group", "item_id", "--slice", "city", "--k", 3
    found, scores = oarlock.json(*command, "--backend", backend), scores_of(folder / "full")
    assert found["metrics"] == pytest.approx(expected_metrics(slice(None), scores, 3), abs=1e-6)
    assert sum(each["rows"] for each in found["slices"]) == 500
    assert len(found["calibration_curves"]["click"]) == 10
    for each in found["slices"]:
        rows = TEST["city"].to_numpy() == each["value"]
        assert each["metrics"] == pytest.approx(expected_metrics(rows, scores, 3), abs=1e-6)
    assert "東京" in oarlock.run(*command, *REFERENCE).out


def test_slices_with_one_label_or_no_value(oarlock, folder):
    command = "evaluate", folder / "full", folder / "test.csv", *REFERENCE, "--slice"
    assert [each["metrics"]["auc"] for each in oarlock.json(*command, "click")["slices"]] == [None, None]
    assert [each["value"] for each in oarlock.json(*command, "tags")["slices"]].count(None) == 1


def test_compare_pairs_the_rows(oarlock, folder):
    command = "compare", folder / "full", folder / "blind", folder / "full", "--data", folder / "test.csv", *REFERENCE
    _, blind, same = oarlock.json(*command)["models"]
    scores = np.array([scores_of(folder / name) for name in ("full", "blind")], float)
    change = np.diff(-np.log(np.where(CLICKS, scores, 1 - scores)), axis=0)[0]
    found = blind["differences"]["logloss"]
    assert (found["low"], found["high"]) == pytest.approx(stats.norm.interval(0.95, change.mean(), stats.sem(change)))
    assert blind["metrics"]["auc"]["value"] == pytest.approx(sklearn.roc_auc_score(CLICKS, scores[1]))
    assert same["differences"]["auc"] == {"value": 0, "low": 0, "high": 0}
    text = oarlock.run(*command).out
    assert (text.count("worse"), text.count("no clear difference")) == (2, 2)
    sampled = oarlock.json(*command, "--rows", 100)
    assert (sampled["rows"], sampled["rows_read"]) == (100, 500)
    assert sampled["models"][2]["differences"] == same["differences"]


def test_importance_equals_shuffling_the_raw_column():
    model = train(visits(2000), "click", features=[Cross("both", of=("city", "price"))])
    found = importance(model, TEST, repeats=3, seed=4, progress=False)
    assert next(iter(found.columns)) == "city"
    assert set(list(found.columns)[:3]) == {"city", "price", "tags"}
    for place, column in enumerate(["city", "price", "tags"]):
        orders = [np.random.default_rng([4, repeat]).permutation(500) for repeat in (1, 2, 3)]
        tables = [TEST, *(TEST.set_column(place, column, TEST[column].take(order)) for order in orders)]
        plain, *losses = [sklearn.log_loss(CLICKS, model.score(table)["score"]) for table in tables]
        harm = found.columns[column]["logloss"]
        assert (harm.mean, harm.deviation) == pytest.approx((np.mean(losses) - plain, np.std(losses, ddof=1)), abs=1e-5)


def test_importance_is_seeded_and_bounded(oarlock, folder):
    command = "importance", folder / "full", folder / "test.csv", *REFERENCE, "--rows", 200, "--metric", "auc"
    found = oarlock.json(*command)
    assert found == oarlock.json(*command) != oarlock.json(*command, "--seed", 1)
    assert (found["rows"], found["ranked_by"]) == (200, "auc")
    assert oarlock.run(*command).out.splitlines()[2].split()[0] == "city"


@pytest.mark.parametrize("kind", ["several", "retrieval"])
def test_every_kind_of_task_agrees_with_plain_evaluation(kind, tmp_path):
    data = visits(600).drop_columns("price")
    data = data.append_column("cost", [np.arange(600) / 7]).append_column("w", [np.arange(600) % 3])
    if kind == "several":
        model = train(data, ["click", "city", "cost"], tmp_path / "m", weight="w")
    else:
        features = [Category("city"), History("item_history", of="item_id")]
        model = train(data, "item_id", tmp_path / "m", model="two_tower", features=features, infer=False, weight="w")
        assert "recall@2" in evaluate_in_detail(model, data, k=2, progress=False).metrics
    expected = evaluate_table(model, data, progress=False).metrics
    details = evaluate_in_detail(model, data, slice_by="w", progress=False)
    (compared,) = compare([("m", model)], data, progress=False).models
    assert {name: details.metrics[name] for name in expected} == pytest.approx(expected)
    assert {name: each.value for name, each in compared.metrics.items()} == pytest.approx(expected)
    assert importance(model, data, repeats=2, progress=False).metrics == pytest.approx(expected)
    assert "Learning curves" in Page(tmp_path / "m/report.html").texts


def test_models_of_slot_text_are_compared_and_their_slots_ranked(oarlock, job):
    oarlock.run("train", "-m", job, *REFERENCE)
    data = job.parent / "test"
    (rows,) = ok.data.SlotReader(data, SCHEMA, 100)

    def loss(epoch, feeds):
        (scores,) = ok.load(f"output/{epoch}", backend="reference").predict(feeds).values()
        return sklearn.log_loss(rows["label"], scores)

    oarlock.run(
        "train", "--data", job.parent / "train", "--label", "click", "--out", "table", "--epochs", 1, *REFERENCE
    )
    compared = oarlock.json("compare", "output/0", "output/1", "table", "--data", data, *REFERENCE)["models"]
    assert compared[1]["differences"]["logloss"]["value"] == pytest.approx(loss(1, rows) - loss(0, rows), abs=1e-6)
    assert compared[2]["differences"].keys() == {"auc", "logloss"}

    columns = oarlock.json("importance", "output", data, "--repeats", 2, *REFERENCE)["columns"]
    assert columns.keys() == {"1", "2", "3", "dense_feature:0", "dense_feature:1"}
    for name, feed in (("2", "ids"), ("dense_feature:1", "dense")):
        harms = []
        for repeat in (1, 2):
            shuffled = rows[feed].copy()
            shuffled[:, 1] = shuffled[np.random.default_rng([0, repeat]).permutation(40), 1]
            harms.append(loss(1, rows | {feed: shuffled}) - loss(1, rows))
        assert columns[name]["logloss"]["mean"] == pytest.approx(np.mean(harms), abs=1e-6)
    for command in ("importance", "evaluate"):
        assert "reading a table" in oarlock.error(command, "output", data, "--no-header", *REFERENCE)


def test_mistakes_are_named(oarlock, folder):
    model, data = folder / "full", folder / "test.csv"
    pyarrow.csv.write_csv(visits(1200), "long.csv")
    train(TEST, "city", "other")
    train(TEST, Label("click", positive="0"), "flipped")
    for *command, message in (
        ("evaluate", model, data, "--k", 3, "--group"),
        ("evaluate", model, data, "--group", "nobody", "nobody"),
        ("evaluate", model, "long.csv", "--slice", "when", "over 1,000 values"),
        ("evaluate", "other", data, "--group", "tags", "binary label"),
        ("compare", model, "other", "--data", data, "cannot be compared"),
        ("compare", model, "flipped", "--data", data, "positive"),
        ("importance", model, data, "--metric", "f1", "choose from auc, logloss"),
        ("train", "--data", data, "--label", "click", "--out", "m", "--tensorboard", "m/events", "elsewhere"),
        ("train", "--data", data, "--label", "click", "--out", "m", "--tensorboard", data, "cannot be written"),
    ):
        assert message in oarlock.error(*command, *REFERENCE)


def test_a_sample_is_fair_and_independent_of_the_batches():
    found = []
    for parts in 1, 37:
        sample = Sample(1000)
        for part in np.array_split(np.arange(50_000), parts):
            sample.add(part)
        found.append(sample.rows().tolist())
    assert found[0] == found[1] == sorted(set(found[0]))
    assert len(found[0]) == 1000
    assert stats.kstest(found[0], stats.uniform(0, 50_000).cdf).pvalue > 0.01


def test_markup_in_the_data_stays_text_in_the_report(tmp_path):
    column, label, value = "<script>alert(1)</script>", '</title></svg><img src=x onerror="a()">', "<b>&amp;</b>"
    data = pa.table({column: TEST["city"], label: np.where(CLICKS, value, "<i>"), "<u>": CLICKS})
    train(data, [Label(label, positive=value), "<u>"], tmp_path / "a&lt;b")
    report = Page(tmp_path / "a&lt;b/report.html")
    assert not {"script", "img", "b", "i", "u", "link", "a"} & {*report.tags}
    assert not {"src", "href", "onerror"} & report.attributes
    assert {column, f"{label}/auc", "Training report: a&lt;b", "ROC", "Calibration"} <= {*report.texts}
    assert any(value in text for text in report.texts)


def test_a_report_never_harms_its_model(folder, tmp_path, monkeypatch, capsys):
    path = shutil.copytree(folder / "full", tmp_path / "m")
    (path / "report.html").write_text("edited", encoding="utf-8")
    assert np.array_equal(scores_of(path), scores_of(folder / "full"))

    def fail(*arguments):
        raise OSError("the disk is full")

    monkeypatch.setattr(page, "render", fail)
    train(TEST, "click", path)
    assert "could not be written: the disk is full" in capsys.readouterr().err
    assert not list(path.glob("*report*"))
    assert np.isfinite(scores_of(path)).all()


@pytest.mark.parametrize("kind", ["table", "paddlerec"])
def test_a_run_leaves_a_report_and_event_files(oarlock, folder, job, kind):
    data = folder / "test.csv"
    table = "--data", data, "--test", data, "--label", "click", "--out", "m", "--model", "lr", "--epochs", 4
    found = oarlock.json("train", *(table if kind == "table" else ("-m", job)), "--tensorboard", "events", *REFERENCE)
    (path,) = Path().rglob("report.html")
    assert {f"{found['metrics']['auc']:.4f}", "ROC", "Calibration", "Features", "loss"} <= {*Page(path).texts}
    ok.load(path.parent)
    events = EventAccumulator("events", {"tensors": 0}).Reload()
    assert {"loss/training", "auc/training"} <= {*events.Tags()["tensors"]}
    if kind == "table":
        losses = [float(make_ndarray(each.tensor_proto)) for each in events.Tensors("loss/validation")]
        assert (len(losses), min(losses)) == (4, pytest.approx(found["validation"]["loss"]))
        assert [each.step for each in events.Tensors("loss/steps")] == [100]
