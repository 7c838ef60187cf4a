"""Branches, loops and sizes from data, where they meet one another."""

import itertools

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.graph.ops.sources import size_value

X, FLAG = ok.input("x", ("batch", 3)), ok.input("flag", (), "bool")
ROWS = np.arange(12, dtype="float32").reshape(4, 3) - 3.5
FEEDS = {"x": ROWS, "flag": True}


def run(backend, values):
    return ok.Executor(backend, threads=1).run(values, FEEDS)


def with_slope(y):
    return [y, *ok.gradients(y.sum(), [X])]


def test_dropout_can_stand_in_a_branch(backend):
    y, slope = with_slope(ok.cond(FLAG, lambda: nn.Dropout(0.5)(X), lambda: X))
    found = run(backend, ok.Program({"y": y, "slope": slope}, training=True))
    assert set(found["slope"].ravel()) == {0, 2}
    np.testing.assert_array_equal(found["y"], ROWS * found["slope"])


def test_a_branch_leaves_earlier_loops_outside(backend):
    ramp, sums = ok.cumsum(ok.constant([1.0, 2, 3])), ok.cumsum(X * 2)
    found = run(backend, ok.cond(FLAG, lambda: X * 2 + sums + ramp, lambda: X))
    np.testing.assert_array_equal(found, 2 * ROWS + 2 * ROWS.cumsum(1) + [1, 3, 6])


@pytest.mark.parametrize(
    ("branch", "expected"),
    [
        (lambda: ok.cond(size_value(X.shape[0]) > 2, lambda: X * X, lambda: X).sum(), 2 * ROWS),
        (lambda: (X.T[ok.nonzero(ok.arange(3) > 0)] ** 2).sum(), 2 * ROWS * [0, 1, 1]),
    ],
    ids=["cond", "nonzero"],
)
def test_a_branch_that_finds_a_size_from_constants_has_a_gradient(backend, branch, expected):
    np.testing.assert_array_equal(run(backend, with_slope(ok.cond(FLAG, branch, X.sum)))[1], expected)


def test_a_count_is_found_where_only_its_size_is_used(backend):
    def step(total, row):
        return total + ok.head(row, ok.cumsum(row > 0)[-1]).sum(), None

    _, slope = run(backend, with_slope(ok.scan(step, ok.constant(0.0), X)[0]))
    assert slope.tolist() == [[0, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]


def later_places(row):
    """1 to n - 1, for n positive numbers. Simplified, it needs the first `nonzero` for its size alone."""
    places = ok.nonzero(row > 0)
    return ok.nonzero(ok.concat([places, 2 * ok.arange(places.shape[0])])[places.shape[0] :] > 0)


def test_a_size_is_found_before_another_that_needs_it(backend):
    total, _ = ok.scan(lambda total, row: (total + later_places(row).sum(), None), ok.constant(0, "int64"), X)
    places, total = run(backend, [later_places(X[:, 1]), total])
    assert (places.tolist(), total) == ([1, 2], 7)


def test_empty_results_have_their_shapes(backend):
    empty = ok.tanh(X[:, :0] + X[:, :1])
    found = run(backend, [X[ok.nonzero(X[:, 0] > 0)][:, :0], empty * empty + empty, ok.exp(empty)])
    assert [each.shape for each in found] == [(2, 0), (4, 0), (4, 0)]


def test_a_size_is_found_before_one_that_knows_it_only_by_shape(backend):
    kept = ok.nonzero(ok.input("x", ("batch",)) > 0)
    found = ok.Executor(backend).run([ok.nonzero(ok.arange(kept.shape[0]) > 0), kept], {"x": [1, 0, 2, 3]})
    assert [each.tolist() for each in found] == [[1, 2], [0, 2, 3]]


def test_a_loop_finds_distinct_ids_whose_values_it_does_not_use(backend):
    def step(total, row):
        distinct = ok.unique(row)[0]
        ones = ok.where(ok.constant(True), ok.full(distinct.shape, 1, "int64"), distinct)
        return total + ones.sum(), None

    total, _ = ok.scan(step, ok.constant(0), ok.input("ids", ("time", 3), "int64"))
    assert ok.Executor(backend).run(total, {"ids": [[1, 1, 2], [3, 4, 5]]}) == 5


def in_a_scan(function):
    return ok.scan(lambda total, _: (function(total[0, 0] * 0 + 1), None), X, X)[0]


def in_a_while_loop(function):
    return ok.while_loop(lambda c: c[0] < 1, lambda c: ([c[0] + 1, function(c[0] + 1)], None), [X[0, 0] * 0, X], 4)[0][
        1
    ]


def in_a_ragged_loop(function):
    def step(h, row):
        return h * 0 + function(row.max() * 0 + 1).flatten(), None

    last, _ = ok.ragged_scan(step, ok.zeros_like(X) @ ok.full((3, X.type.size), 0), STEPS)
    return last[0].reshape(X.shape)


STEPS = ok.Ragged.from_dense(X)
PLACES = {
    "cond": lambda function: ok.cond(FLAG, lambda: function(ok.constant(1.0)), lambda: X),
    "scan": in_a_scan,
    "while": in_a_while_loop,
    "ragged": in_a_ragged_loop,
    "composite": lambda function: in_a_scan(lambda one: ok.composite("inner", function, one)),
}
SUMS_OF_SQUARES = {
    "scan": lambda: ok.scan(lambda total, row: (total + (row * row).sum(), None), ok.constant(0.0), X)[0],
    "cond": lambda: ok.cond(FLAG, lambda: (X * X).sum(), X.sum),
    "nested": lambda: ok.scan(lambda total, row: (total + ok.cumsum(row * row)[-1], None), ok.constant(0.0), X)[0],
    "ragged": lambda: ok.ragged_scan(lambda total, x: (total + x * x, None), X[:, 0] * 0, STEPS)[0].sum(),
    "while": lambda: ok.while_loop(
        lambda c: c[0] < 4, lambda c: ([c[0] + 1, c[1] + (X[c[0]] ** 2).sum()], None), [ok.constant(0), X[0, 0] * 0], 4
    )[0][1],
}


@pytest.mark.parametrize(
    ("place", "loop"),
    [
        (place, loop)
        for place, loop in itertools.product(PLACES, SUMS_OF_SQUARES)
        if place != "composite" or loop != "while"  # Its gradient finds a size, which a composite cannot.
    ],
)
def test_an_outer_loop_can_be_differentiated_inside_another(backend, place, loop):
    total = SUMS_OF_SQUARES[loop]()
    program = ok.Program({"slope": PLACES[place](lambda one: ok.gradients(total * one, [X])[0])})
    np.testing.assert_array_equal(run(backend, ok.from_json(ok.to_json(program)))["slope"], 2 * ROWS)


def test_a_composite_in_a_loop_can_use_an_outer_loop_over_constants(backend):
    ramp = ok.cumsum(ok.constant([1.0, 2, 3]))
    _, y = ok.scan(lambda carry, row: (carry, ok.composite("ramped", lambda x: x * x * ramp, row)), [], X)
    found, slope = run(backend, with_slope(y))
    np.testing.assert_array_equal(found, ROWS**2 * [1, 3, 6])
    np.testing.assert_array_equal(slope, 2 * ROWS * [1, 3, 6])


def test_a_size_that_leaves_a_loop_can_also_be_found_in_a_branch(backend):
    def positives():
        return X[ok.nonzero(X[:, 0] > 0)].sum()

    total, _ = ok.scan(lambda total, row: (total + positives(), None), ok.constant(0.0), X)
    assert run(backend, total + ok.cond(FLAG, positives, X.sum)) == 5 * ROWS[2:].sum()


def test_a_size_of_the_users_may_be_called_as_a_loops_is(backend):
    x = ok.input("x", ("step_1", 3))
    np.testing.assert_array_equal(run(backend, ok.cumsum(x, 1)), ROWS.cumsum(1))


DROPPING = {
    "scan": lambda drop: ok.scan(lambda carry, row: (carry, drop(row)), [], X)[1],
    "nested": lambda drop: ok.scan(lambda c, row: (c, ok.scan(lambda c, x: (c, drop(x)), [], row)[1]), [], X)[1],
    "while": lambda drop: ok.while_loop(lambda c: FLAG, lambda x: (drop(x), None), X, 2)[0],
    "cond": lambda drop: ok.cond(FLAG, lambda: drop(X), lambda: X),
    "ragged": lambda drop: ok.ragged_scan(lambda c, x: (c, drop(x)), [], STEPS)[1].rows.reshape(X.shape),
    "composite": lambda drop: ok.composite("dropped", drop, X),
}


@pytest.mark.parametrize("place", DROPPING)
def test_evaluating_leaves_out_what_only_training_reads(backend, place):
    def drop(x):
        return ok.by_mode((nn.dropout(x)[..., None] @ ok.input("noise", (1, 2))).sum(-1), x)

    y = DROPPING[place](drop)
    training, evaluating = (ok.Program({"y": y}, training=mode) for mode in (True, False))
    assert list(training.updates) == ["random/counter"] and not evaluating.variables
    np.testing.assert_array_equal(run(backend, evaluating)["y"], ROWS)
