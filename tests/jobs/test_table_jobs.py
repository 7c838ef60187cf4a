import pickle

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.model_selection import cross_val_score

import oarlock as ok
from oarlock import nn
from oarlock.errors import DataError, JobError
from oarlock.features import Category
from oarlock.jobs.tables import TableJob, train_table
from oarlock.jobs.tables.estimators import TableClassifier, TableRegressor
from oarlock.runtime import Engine
from oarlock.train.checkpoints import CheckpointStore
from tests.features.rows import visits

REFERENCE = {"engine": Engine("reference"), "progress": False}


def own_model(fields, outputs, hidden=4):
    return nn.MLP([hidden, outputs], name="mine")(fields.flat(3))


def test_weights_several_labels_and_a_users_model():
    table, random = visits(1000), np.random.default_rng(0)
    spend = table["click"].to_numpy() * 100 + random.normal(500, 5, 1000)
    table = table.append_column("spend", [spend]).append_column("w", [weights := random.uniform(0, 9, 1000)])
    options = {"model": own_model, "model_options": {"hidden": 8}, "learning_rate": 0.02, "epochs": 5}
    trained = train_table(TableJob(table, ["click", "spend"], weight="w", test=table, **options), **REFERENCE)
    scores = trained.model.score(table.drop_columns(["click", "spend", "w"]))
    assert trained.metrics["click/auc"] == pytest.approx(
        roc_auc_score(table["click"], scores["score_click"], sample_weight=weights)
    )
    assert trained.metrics["spend/mae"] == pytest.approx(
        mean_absolute_error(spend, scores["score_spend"], sample_weight=weights), 1e-5
    )
    assert trained.metrics["click/auc"] > 0.8
    assert trained.metrics["spend/rmse"] < 0.9 * spend.std()


def test_weights_move_the_optimum():
    data = {"x": ["a"] * 400, "y": [0, 1] * 200, "w": [1, 3] * 200}
    job = TableJob(data, "y", weight="w", model="lr", validation=0, learning_rate=0.02, epochs=20, average=0.95)
    assert train_table(job, **REFERENCE).model.score({"x": ["a"]})["score"] == pytest.approx(0.75, abs=0.02)


def test_a_models_own_loss_is_trained_on():
    def model(fields, outputs):
        logits = ok.models.ZOO["lr"](fields, outputs)
        fields.add_loss(2 * nn.softplus(-logits[:, 0]))  # As if each row came twice more, with the label 1.
        return logits

    data = {"x": ["a"] * 400, "y": [0, 1] * 200}
    job = TableJob(data, "y", model=model, validation=0, learning_rate=0.02, epochs=20, average=0.95)
    assert train_table(job, **REFERENCE).model.score({"x": ["a"]})["score"] == pytest.approx(5 / 6, abs=0.02)


def test_the_best_epoch_is_kept():
    job = TableJob(
        visits(300),
        "click",
        validation=visits(200, 1),
        model=own_model,
        learning_rate=0.05,
        patience=3,
        embedding_l2=0,
        average=0,
    )
    trained = train_table(job, **REFERENCE)
    losses = [epoch.validation["loss"] for epoch in trained.epochs]
    assert np.argmin(losses) == len(losses) - 4
    assert trained.validation["loss"] == min(losses)


def test_a_resumed_run_ends_bit_identical(tmp_path, monkeypatch):
    job = TableJob(visits(500), "click", model=own_model, epochs=3, batch_size=32)
    train_table(job, tmp_path / "whole", **REFERENCE)
    save = CheckpointStore.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "save", save_and_stop)
        train_table(job, tmp_path / "broken", save_every=20, **REFERENCE)
    assert ok.load(tmp_path / "broken.checkpoints/step-20").reads_tables
    assert train_table(job, tmp_path / "broken", resume=True, **REFERENCE).epochs[0].epoch == 1
    for file in set((tmp_path / "whole").iterdir()) - {tmp_path / "whole/report.html", tmp_path / "whole/about.json"}:
        assert file.read_bytes() == (tmp_path / "broken" / file.name).read_bytes()


def test_pretrained_vectors_start_their_rows(tmp_path):
    vectors = pyarrow.table({"name": ["Lima", "Atlantis"], "a": [1, 7], "b": [2, 8], "c": [3, 9]})
    pyarrow.csv.write_csv(vectors, tmp_path / "cities.csv")
    options = {"features": [Category("city", vectors=str(tmp_path / "cities.csv"))], "learning_rate": 1e-9, "epochs": 1}
    model = train_table(TableJob(visits(200), "click", model=own_model, **options), **REFERENCE).model
    row = 2 + model.encoder.vocabularies["city"].keys.to_pylist().index("Lima")
    table = model.executor.scope["id_vectors.weight"]
    np.testing.assert_allclose(table[row], [1, 2, 3], 1e-5)
    assert np.count_nonzero(abs(table) > 0.5) == 3
    with pytest.raises(DataError, match=r"model\.width=3"):
        train_table(TableJob(visits(200), "click", **options), **REFERENCE)


def test_mistakes_are_named():
    with pytest.raises(JobError, match=r"logits of shape \(batch, 1\)"):
        train_table(TableJob(visits(50), "click", model=lambda fields, outputs: fields.linear()), **REFERENCE)
    with pytest.raises(DataError, match="only the value '1'"):
        train_table(TableJob({"x": [1, 2], "y": [1, 1]}, "y"), **REFERENCE)


def test_the_classifier_in_cross_validation_and_after_pickling():
    x, y = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    classifier = TableClassifier(threads=1, epochs=40, model_options={"deep": [32]}, learning_rate=0.01)
    assert cross_val_score(classifier, x, names, cv=2).min() > 0.85
    frame = visits(500).to_pandas()
    fitted = clone(classifier).set_params(epochs=3).fit(frame, clicks := frame.pop("click"))
    assert roc_auc_score(clicks, fitted.predict_proba(frame)[:, 1]) > 0.7
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(frame), fitted.predict_proba(frame))


def test_the_regressor_beats_a_line():
    x, y = make_friedman1(2500, 5, random_state=0)
    x = pd.DataFrame(x)
    ours, line = (
        each.fit(x[:2000], y[:2000]).score(x[2000:], y[2000:])
        for each in (TableRegressor(epochs=15, threads=1), LinearRegression())
    )
    assert ours > line + 0.1
