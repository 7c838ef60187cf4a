"""Small training steps that have what a GPU finds hard, and their runs on the reference."""

import numpy as np

import oarlock as ok
from oarlock import nn, optim

ROWS = 50


def clicks():
    ids, labels = ok.input("ids", ("batch", 4), "int64"), ok.input("labels", ("batch",))
    fields = nn.Embedding(ROWS, 8, name="table")(ids)
    logits = nn.CIN([3, 3], name="cin")(fields) + nn.MLP([16, 1], name="deep")(fields.flatten(1))[:, 0]
    return nn.binary_cross_entropy_with_logits(logits, labels).mean(), optim.Adam(0.01, eps=0.1, name="adam")


def images():
    x, labels = ok.input("images", ("batch", 16, 8, 8)), ok.input("labels", ("batch",))
    x = nn.BatchNorm(name="norm")(nn.Conv2d(16, 3, padding=1, bias=False, name="first")(x))
    x = nn.Conv2d(16, 3, 2, 1, name="second")(nn.max_pool(nn.relu(x), 3, 2, 1))
    return ((x.mean([1, 2, 3]) - labels) ** 2).mean(), optim.SGD(0.01, 0.9, name="sgd")


def batch(seed, rows=6):
    generator = np.random.default_rng(seed)
    return {
        "ids": generator.integers(1 + seed % 3 * 20, size=(rows, 4)),  # From one distinct id to nearly all.
        "images": generator.normal(size=(rows, 16, 8, 8)).astype("float32"),
        "labels": generator.integers(2, size=rows).astype("float32"),
    }


def trainer(model, backend="torch", **options):
    return ok.Trainer(*model(), backend=backend, progress=False, **options)


def assert_as_reference(trained, model, batches):
    expected = trainer(model, "reference")
    expected.fit(batches)
    for name in expected.scope:
        np.testing.assert_allclose(trained.scope[name], expected.scope[name], 1e-4, 1e-5, err_msg=name)
