"""The trainer, `predict` and the server give the same scores, alone and among 1,000."""

from functools import cache

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.data import SlotReader
from oarlock.features import Category, History, Multi, Number, Time
from oarlock.features.streaming import TableBatches
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.tables import TableJob
from oarlock.jobs.tables.tasks import build_task
from oarlock.models import RETRIEVERS, ZOO
from oarlock.models.digits import lenet
from oarlock.runtime.feeds import sequences_of
from tests.features.rows import fitted, visits
from tests.jobs.test_recipes_beyond_ranking import JOBS
from tests.models.test_zoo import SIZES
from tests.serve.serving import predicted, random_model, served

FEATURES = (
    Category("city", side="user"),
    Multi("tags", side="user"),
    Category("item_id", side="item", min_count=1),
    History("item_history", of="item_id", side="user"),
    Time("when", side="user"),
)
MULTITASK = {"shared_bottom", "mmoe", "ple", "esmm"}
WIDER = {"gatenet": {"deep": (32, 32)}}  # A few gated units give every row nearly the same score.


@cache
def table(count, seed):
    rows = visits(count, seed)
    return rows.append_column("bought", [rows["click"].to_numpy() * (np.arange(count) % 2)])


@cache
def encoder_for(retrieves, multitask, numbers):
    features = [*FEATURES, Number("price", side="user", scale="auto" if numbers else "omit")]
    if retrieves:
        return fitted(table(300, 0), *features, item="item_id")
    return fitted(table(300, 0), *features, labels=["click", "bought"] if multitask else ["click"])


def by_output(entries, names):
    return {name: np.array([each[name] for each in entries] if len(names) > 1 else entries) for name in names}


def assert_served_as(expected, client, rows):
    assert client.get("/model").json()["batches_requests"]
    for count in (1, len(rows)):
        found = by_output(predicted(client, rows[:count])["scores"], list(expected))
        for name, array in expected.items():
            assert_same(found[name], array[:count])


def assert_same(found, expected):
    if expected.dtype.kind == "U":
        assert (found == expected).mean() > 0.99  # Two items' scores can be within rounding of each other.
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", [*ZOO, *RETRIEVERS])
def test_a_zoo_model(name, tmp_path):
    encoder = encoder_for(name in RETRIEVERS, name in MULTITASK, "ncf" not in name)
    task = build_task(
        TableJob({}, "click", model=name, model_options=SIZES.get(name, {}) | WIDER.get(name, {})), encoder
    )
    options = {"outputs": task.outputs, "schema": encoder, "backend": "reference", "progress": False}
    trainer = ok.Trainer(task.loss, ok.optim.Adam(0.02), **options)
    trainer.fit(batches := list(TableBatches(encoder, table(300, 0), 100)))
    predictor = trainer.predictor()
    for batch in batches if task.finish else ():
        predictor.run(task.finish, batch)
    ok.train.SavedModel(ok.Program(task.outputs), predictor, encoder).save(tmp_path / "model")
    (batch,) = TableBatches(encoder, rows := table(1000, 1), labelled=False)
    expected = encoder.with_item_keys(predictor.run(task.outputs, batch))
    assert all(np.ptp(array) > 1e-3 for array in expected.values() if array.dtype.kind == "f")

    model = ok.load(tmp_path / "model", threads=1)
    for count in (1, 1000):
        for output, array in model.score(rows[:count]).items():
            assert_same(array, expected[output][:count])
    with served(tmp_path / "model", "cpu") as client:
        assert_served_as(expected, client, rows.to_pylist())


def images(generator):
    pixels = generator.random((1000, 1, 28, 28)).round(2)
    return lenet(ok.input("x", ("batch", 1, 28, 28))), pixels.tolist()


def sentences(generator):
    words = ok.ragged_input("x", (), "int64").map(nn.Embedding(50, 8))
    lists = [generator.integers(50, size=length).tolist() for length in [5, *generator.integers(12, size=999)]]
    return nn.Linear(10)(nn.LSTM(16)(words)[0].last()), lists


@pytest.mark.parametrize("network", [images, sentences])
def test_lenet_and_an_lstm(network, tmp_path):
    logits, entries = network(np.random.default_rng(0))
    loss, outputs = nn.cross_entropy(logits, ok.input("y", ("batch",), "int64")).mean(), {"p": nn.softmax(logits)}
    trainer = ok.Trainer(loss, ok.optim.SGD(0.05), outputs=outputs, threads=1, progress=False)
    trainer.fit([{"x": entries[:20], "y": np.arange(20) % 10}])
    trainer.save(tmp_path / "model")
    expected = trainer.predictor().run(outputs, {"x": entries})
    for count in (1, 1000):
        assert_same(ok.load(tmp_path / "model", threads=1).predict({"x": entries[:count]})["p"], expected["p"][:count])
    with served(tmp_path / "model", "cpu") as client:
        assert_served_as(expected, client, [{"x": each} for each in entries])


def paddlerec(shared, folder, tmp_path, overrides):
    narrow = [f"hyper_parameters.{pair}" for pair in overrides.split()]
    job = PaddleRecJob(shared / "paddlerec" / "models" / folder / "config.yaml", narrow)
    (model := random_model(job.task.outputs, job.task.schema)).save(tmp_path / "model")
    return job, model


def test_a_slot_text_job_by_slots_and_by_lines(shared, tmp_path):
    job, model = paddlerec(shared, "rank/deepfm", tmp_path, "sparse_feature_dim=2 fc_sizes=[4]")
    (file,) = (reader := job.reader("test")).files
    assert isinstance(reader, SlotReader)
    expected = {"score": np.concatenate([model.predict(batch)["score"] for batch in reader])}
    lines, rows = file.read_text(encoding="utf-8").splitlines(), []
    for pairs in ([word.split(":") for word in line.split()] for line in lines):
        dense = [float(value) for name, value in pairs if name == "dense_feature"]
        rows.append({name: int(value) for name, value in pairs if name.isdigit()} | {"dense_feature": dense})
    with served(tmp_path / "model", absent_is_missing=True) as client:
        assert_served_as(expected, client, lines)
        assert_served_as(expected, client, rows)


OTHER_JOBS = {folder: overrides for folder, (overrides, _) in JOBS.items()}
OTHER_JOBS |= {"rank/logistic_regression": "", "rank/autoint": "embedding_dim=2"}


@pytest.mark.parametrize("folder", OTHER_JOBS)
def test_a_job_of_another_line_format_by_its_named_inputs(shared, tmp_path, folder):
    job, model = paddlerec(shared, folder, tmp_path, OTHER_JOBS[folder])
    expected = model.predict(batch := next(iter(job.reader("test"))))
    with served(tmp_path / "model") as client:
        fields = client.get("/model").json()["fields"]
        columns = [batch[name] if name in batch else sequences_of(batch, name) for name in fields]
        rows = [
            {name: each.tolist() for name, each in zip(fields, row, strict=True)} for row in zip(*columns, strict=True)
        ]
        others = {"shared": {"places": batch["places"].tolist()}} if "places" in batch else {}
        found = by_output(predicted(client, rows, **others)["scores"], list(expected))
    for name, array in expected.items():
        assert_same(found[name], array)
