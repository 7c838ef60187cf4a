import pytest

import oarlock as ok
from oarlock import models, nn
from oarlock.features import Fields
from oarlock.graph import ops
from oarlock.passes.mixing import mixes_rows
from tests.models import test_beyond_ranking, test_zoo

X, IDS = ok.input("x", ("batch", 3)), ok.input("ids", ("batch",), "int64")
WORDS = ok.ragged_input("words", (3,))

MIXING = {
    "mean": lambda: X - X.mean(0),
    "softmax": lambda: nn.softmax(X, 0),
    "attention": lambda: (X @ X.T) @ X,
    "first row": lambda: X + X[0],
    "row by id": lambda: X[IDS],
    "sums by id": lambda: ops.segment_sum(X, IDS, 5)[IDS],
    "ranks": lambda: ops.argsort(X, 0),
    "running sums": lambda: ops.cumsum(X, 0),
    "flip": lambda: X[::-1],
    "all steps": lambda: WORDS.sum() / WORDS.rows.max(),
    "in a loop": lambda: ok.ragged_scan(lambda h, x: (h + x - x.mean(0),) * 2, X, WORDS)[0],
}
APART = {
    "layers": lambda: nn.softmax(nn.BatchNorm()(nn.MLP([4, 4])(X))) + nn.Embedding(5, 4)(IDS),
    "along a row": lambda: ops.top_k(ops.cumsum(X), 2)[0],
    "one at a time": lambda: ok.scan(lambda idle, row: (idle, nn.softmax(row)), ok.constant(0.0), X)[1],
    "images": lambda: models.lenet(ok.input("images", ("batch", 1, 28, 28))),
    "pooled": lambda: WORDS.softmax().shifted(1).reversed().max() + WORDS.last() + WORDS.mean(),
    "recurrent": lambda: ok.ragged_scan(lambda h, x: (ops.tanh(h + x),) * 2, X, WORDS)[0],
}


@pytest.mark.parametrize("name", MIXING | APART)
def test_work_across_rows_is_found(name):
    assert mixes_rows(ok.Program({"y": (MIXING | APART)[name]()}), "batch") == (name in MIXING)


@pytest.mark.parametrize("name", models.ZOO)
def test_the_zoo_keeps_rows_apart(name):
    sizes = (test_zoo.SIZES | test_beyond_ranking.SIZES)[name]
    logits = models.ZOO[name](Fields(test_beyond_ranking.layout_for(name)), 1 + (name == "esmm"), **sizes)
    assert not mixes_rows(ok.Program({"y": logits}), "batch")
