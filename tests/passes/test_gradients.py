import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn
from oarlock.errors import GraphError
from oarlock.graph import Rows
from oarlock.graph.node import rewrite
from oarlock.passes import sparse_gradients

X = ok.input("x", ("batch", 3), "float64")
IDS = ok.input("ids", ("batch", 2), "int64")
TABLE = ok.input("table", (6, 3), "float64")
generator = np.random.default_rng(0)
FEEDS = {"x": generator.normal(size=(4, 3)), "ids": [[4, 1], [4, 4], [0, 1], [1, 4]]}
FEEDS["table"] = generator.normal(size=(6, 3))


def twice_looked_up():
    return (ok.tanh(TABLE[IDS]).sum(1) * X + TABLE[IDS[:, 0]] ** 2).sum()


def recurrent(state, ids):
    return ok.tanh(state * TABLE[ids[0]] + TABLE[ids].sum(0)), None


def in_a_loop():
    return ok.scan(recurrent, X[0], IDS)[0].sum()


def in_nested_loops():
    def outer(state, ids):
        return ok.scan(lambda inner, i: (ok.tanh(inner + TABLE[i]), None), state, ids, reverse=True)

    return ok.scan(outer, X[0], IDS)[0].sum() + TABLE[IDS].mean()


@pytest.mark.parametrize("build", [twice_looked_up, in_a_loop, in_nested_loops])
def test_a_sparse_gradient_equals_the_dense_one(backend, build):
    loss = build()
    (rows,) = sparse_gradients(loss, [TABLE])
    assert isinstance(rows, Rows)
    distinct, merged = rows.merged()
    # Reading the table through a product makes its gradient dense.
    source = ok.input("source", TABLE.shape, "float64")
    (dense,) = ok.gradients(rewrite([loss], replacing={TABLE.key: source * 1})[0], [source])
    feeds = FEEDS | {"source": FEEDS["table"]}
    distinct, merged, spread, dense = ok.Executor(backend).run([distinct, merged, rows.dense(), dense], feeds)
    assert sorted(distinct) == [0, 1, 4]
    np.testing.assert_allclose(merged, dense[distinct], 1e-12, 1e-12)
    np.testing.assert_allclose(spread, dense, 1e-12, 1e-12)


def test_a_loop_equals_its_unrolled_form(backend):
    state = X[0]
    for place in range(4):
        state, _ = recurrent(state, IDS[place])
    values = [each for loss in (in_a_loop(), state.sum()) for each in (loss, *ok.gradients(loss, [X, TABLE]))]
    results = ok.Executor(backend).run(values, FEEDS)
    for looped, unrolled in zip(results[:3], results[3:], strict=True):
        np.testing.assert_allclose(looped, unrolled, 1e-12, 1e-12)


def test_a_table_that_is_also_used_whole_has_a_dense_gradient():
    assert isinstance(sparse_gradients(TABLE[IDS].sum() + TABLE.sum(), [TABLE])[0], ok.Value)


def test_a_source_without_influence_gets_none_or_zeros(backend):
    loss = (ok.stop_gradient(TABLE).sum() + ok.floor(TABLE).sum() + (TABLE > 0).sum()) * X.sum()
    assert sparse_gradients(loss, [TABLE]) == [None]
    np.testing.assert_array_equal(ok.Executor(backend).run(ok.gradients(loss, [TABLE])[0]), np.zeros((6, 3)))


def test_inner_values_and_casts(backend):
    hidden = (2 * X).astype("float32")
    to_hidden, to_x = ok.Executor(backend).run(ok.gradients((hidden**2).sum(), [hidden, X]), FEEDS)
    np.testing.assert_allclose(to_hidden, (4 * FEEDS["x"]).astype("float32"), 1e-6, strict=True)
    np.testing.assert_allclose(to_x, 8 * FEEDS["x"], 1e-6, strict=True)


def test_a_composite_uses_its_own_gradient(backend):
    rounded = ok.composite("straight_through", ok.floor, X, gradient=lambda g, y, x: [g])
    (gradient,) = ok.gradients((rounded**2).sum(), [X])
    np.testing.assert_array_equal(ok.Executor(backend).run(gradient, FEEDS), 2 * np.floor(FEEDS["x"]))


def test_ties_and_kinks_follow_pytorch(backend):
    points = [[0.0, 1.0, 1.0], [-1.0, 0.0, 0.0]]
    loss = X.max(1).sum() + 2 * ok.maximum(X, 1).sum() + 4 * abs(X).sum() + 8 * nn.relu(X).sum()
    loss += 16 * ok.clip(X, 0, 1).sum() + (X ** ok.full((), 2, "float64")).sum()
    x = torch.tensor(points, requires_grad=True)
    total = x.amax(1).sum() + 2 * x.maximum(torch.ones(())).sum() + 4 * x.abs().sum() + 8 * x.relu().sum()
    (total + 16 * x.clamp(0, 1).sum() + (x**2).sum()).backward()
    np.testing.assert_allclose(ok.Executor(backend).run(ok.gradients(loss, [X])[0], {"x": points}), x.grad)


def test_second_order_through_a_loop_and_composites(backend):
    last, _ = ok.scan(lambda h, item: (nn.sigmoid(h * item) + nn.softmax(h), None), X[0], X)
    (first,) = ok.gradients((last**2).sum(), [X])
    (second,) = ok.gradients((first**2).sum(), [X])

    x = torch.tensor(FEEDS["x"], requires_grad=True)
    h = x[0]
    for item in x:
        h = (h * item).sigmoid() + h.softmax(0)
    (torch.autograd.grad((h**2).sum(), x, create_graph=True)[0] ** 2).sum().backward()
    np.testing.assert_allclose(ok.Executor(backend).run(second, FEEDS), x.grad, 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("loss", "source", "message"),
    [(X, X, "wants a float scalar"), (IDS.sum(), X, "wants a float scalar"), (X.sum(), IDS, "only floats")],
)
def test_what_has_no_gradient_is_refused(loss, source, message):
    with pytest.raises(GraphError, match=message):
        ok.gradients(loss, [source])


def test_a_product_in_a_while_loop_inside_another_loop(backend):
    weight = ok.input("weight", (3, 3), "float64")

    def step(h, item):
        def inner(carries):
            return [carries[0] + 1, ok.tanh(carries[1] @ weight + item)], None

        return ok.while_loop(lambda carries: carries[0] < 2, inner, [ok.constant(0, "int64"), h], 4)[0][1], None

    (found,) = ok.gradients(ok.scan(step, X[0], X)[0].sum(), [weight])
    x, w = torch.tensor(FEEDS["x"]), torch.tensor(np.arange(9).reshape(3, 3) / 9 - 0.5, requires_grad=True)
    h = x[0]
    for item in x.repeat_interleave(2, 0):
        h = (h @ w + item).tanh()
    h.sum().backward()
    np.testing.assert_allclose(ok.Executor(backend).run(found, FEEDS | {"weight": w.detach().numpy()}), w.grad, 1e-9)


@pytest.mark.parametrize("place", ["alone", "in a loop", "in a composite", "on a table"])
def test_a_gradient_through_dropout_draws_numbers_only_in_training(backend, place):
    rows = ok.arange(X.shape[0])
    dropped = {
        "alone": lambda: nn.dropout(X),
        "in a loop": lambda: ok.scan(lambda h, item: (h, nn.dropout(item)), X[0], X)[1],
        "in a composite": lambda: ok.composite("dropped", nn.dropout, X),
        "on a table": lambda: ok.by_mode(nn.dropout(X[rows]), X[rows]),
    }[place]()
    outputs = {"y": dropped, "slope": ok.gradients((dropped**2).sum(), [X])[0]}
    evaluating, training = (ok.Program(outputs, training=mode) for mode in (False, True))
    assert not evaluating.variables
    np.testing.assert_allclose(ok.Executor(backend).run(evaluating, FEEDS)["slope"], 2 * FEEDS["x"])
    found = ok.Executor(backend).run(training, FEEDS)
    assert 0 < np.count_nonzero(found["y"]) < found["y"].size
    np.testing.assert_allclose(found["slope"], 4 * found["y"])
