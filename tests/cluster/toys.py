"""Small models for training on a cluster."""

import numpy as np

import oarlock as ok
from oarlock import nn, optim


def click_rows(count, seed=0):
    generator = np.random.default_rng(seed)
    ids, x = generator.integers(0, 50, (count, 3)), generator.normal(size=(count, 4)).astype(np.float32)
    return {"ids": ids, "x": x, "y": ((ids[:, 0] % 2 + x[:, 0] + generator.normal(size=count)) > 0.5).astype(np.int64)}


def click_model(dropout=0.3):
    """Two tables at the same ids, one of them looked up twice, and a folded CIN."""
    with ok.namespace():
        ids, x = ok.input("ids", ("batch", 3), "int64"), ok.input("x", ("batch", 4))
        labels = ok.input("y", ("batch",))
        table, scalars = nn.Embedding(50, 4, name="table"), nn.Embedding(50, 1, name="scalars")
        features = nn.Dropout(dropout)(ok.concat([table(ids).flatten(1), table(ids[:, 0]), x], 1))
        logits = nn.MLP([8, 1])(features)[:, 0] + scalars(ids).sum((1, 2)) + nn.CIN([9, 9, 9])(table(ids))
        return nn.binary_cross_entropy_with_logits(logits, labels).mean(), nn.sigmoid(logits), labels


def click_trainer(optimizer=None, **options):
    loss, score, labels = click_model()
    optimizer = optimizer or optim.Adam(0.01, clip_norm=0.5)
    options = {"backend": "reference", "threads": 1, "progress": False} | options
    return ok.Trainer(loss, optimizer, [ok.metrics.AUC(score, labels)], outputs={"score": score}, **options)


def tally_trainer(rows):
    """Each use of row i adds 1 to `uses[i]` and to `all_uses`, where every row is fed its batch's size."""
    ids, sizes = ok.input("ids", ("batch",), "int64"), ok.input("sizes", ("batch",))
    uses, everything = (ok.Parameter(*each, nn.init.constant(0)) for each in [("uses", (rows,)), ("all_uses", ())])
    loss = -((uses[ids] + everything) * sizes).mean()
    return ok.Trainer(loss, optim.SGD(1.0), backend="reference", threads=1, progress=False)


def tally_batches(rows, size):
    parts = np.split(np.arange(rows), range(size, rows, size))
    return [{"ids": ids, "sizes": np.full(len(ids), len(ids), np.float32)} for ids in parts]


def assert_same_state(trainer, reference, tolerance=1e-5):
    assert set(trainer.scope) == set(reference.scope)
    for name in reference.scope:
        np.testing.assert_allclose(trainer.scope[name], reference.scope[name], 0, tolerance, err_msg=name)
