"""Behaviour, multi-task and retrieval models, from raw rows."""

import csv

import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import JobError
from oarlock.features import Category, History
from oarlock.jobs.tables import TableJob, evaluate_table, predict_table, train_table
from oarlock.runtime import Engine

FEATURES = [History("seen", of="item")]


def events(count, seed):
    """Each user keeps to one of six brands, which have three items each."""
    generator = np.random.default_rng(seed)
    brands = generator.integers(6, size=count)
    items = [[f"{brand}-{place}" for place in generator.integers(3, size=4)] for brand in brands]
    return {"seen": [each[1:] for each in items], "item": [each[0] for each in items], "item_brand": brands.astype(str)}


def train(data, label, out=None, **options):
    job = TableJob(data, label, epochs=6, learning_rate=0.01, embedding_l2=0, average=0, **options)
    return train_table(job, out, engine=Engine("reference"), progress=False)


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        ("two_tower", {"features": [*FEATURES, Category("item_brand", side="item")]}),
        ("two_tower", {}),
        ("mind", {}),
        ("ncf_retrieval", {}),
    ],
)
def test_a_saved_model_names_items_from_the_users_columns_alone(tmp_path, model, extra):
    options = {"features": FEATURES, "infer": False, "model": model, "model_options": {"top": 3}} | extra
    trained = train(events(600, 0), "item", tmp_path / "model", test=events(100, 1), **options)
    assert trained.metrics["recall@3"] == 1

    saved, users = ok.load(tmp_path / "model", backend="reference"), {"seen": [["2-0", "2-1"], ["5-2"], []]}
    found = saved.score(users)
    assert [sorted(each) for each in found["items"][:2]] == [["2-0", "2-1", "2-2"], ["5-0", "5-1", "5-2"]]
    assert np.isfinite(found["scores"]).all()
    predict_table(saved, users, tmp_path / "found.csv", progress=False)
    with (tmp_path / "found.csv").open(encoding="utf-8") as file:
        assert [row["items_0"] for row in csv.DictReader(file)] == found["items"][:, 0].tolist()

    chosen = {"item": [found["items"][0, 0], found["items"][1, 2], "new"], "item_brand": ["2", "5", "1"]}
    metrics = evaluate_table(saved, users | chosen, progress=False).metrics
    assert metrics == pytest.approx({"recall@3": 2 / 3, "ndcg@3": (1 + 1 / 2) / 3, "mrr@3": (1 + 1 / 3) / 3})


@pytest.mark.parametrize(
    ("label", "features", "message"),
    [(["item", "item_brand"], [], "takes one label"), ("item", [Category("item", hash_buckets=9)], "a vocabulary")],
)
def test_items_that_cannot_be_named_are_refused(label, features, message):
    with pytest.raises(JobError, match=message):
        train(events(50, 0), label, model="two_tower", features=features)
