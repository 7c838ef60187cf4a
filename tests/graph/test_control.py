"""Ragged loops, while loops and branches, against Python loops in PyTorch."""

import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn
from oarlock.errors import FeedError, GraphError
from oarlock.graph import Rows
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.reductions import Einsum
from oarlock.passes import simplify, sparse_gradients

F = "float64"
X, MEMORY = ok.ragged_input("x", (3,), F), ok.ragged_input("memory", (4,), F)
FIRST, SCALE = (ok.input(name, ("batch", 4), F) for name in ("first", "scale"))
W, U, V = ok.input("w", (3, 4), F), ok.input("u", (4, 4), F), ok.input("v", (4, 5), F)
SOURCES = {"x": X.rows, "memory": MEMORY.rows, "first": FIRST, "scale": SCALE, "w": W, "u": U, "v": V}


def decoder_step(h, x, static):
    scale, memory = static
    weights = memory.with_rows((memory.rows * memory.expand(h)).sum(1)).softmax()
    context = memory.with_rows(memory.rows * weights.rows[:, None]).sum()
    h = ok.tanh(x @ W + h @ U.T + context * scale)
    return h, [nn.log_softmax(h @ V), h]


def decoded_alone(given, x, memory, h, scale, reverse):
    outputs = []
    for row in x.flip(0) if reverse else x:
        h = torch.tanh(row @ given["w"] + h @ given["u"].T + (memory @ h).softmax(0) @ memory * scale)
        outputs.insert(0 if reverse else len(outputs), torch.cat([(h @ given["v"]).log_softmax(0), h]))
    return h, outputs


def drawn(generator, shapes):
    return {name: torch.tensor(generator.normal(size=shape), requires_grad=True) for name, shape in shapes.items()}


def assert_gradients(found, given):
    for name, tensor in given.items():
        expected = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        np.testing.assert_allclose(found[name], expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_ragged_loop_gives_what_its_sequences_give_alone(backend, reverse):
    last, (scores, states) = ok.ragged_scan(decoder_step, FIRST, X, static=[SCALE, MEMORY], reverse=reverse)
    rows = ok.concat([scores.rows, states.rows], 1)
    slopes = ok.gradients((last**3).sum() + (rows**2).sum(), list(SOURCES.values()))
    program = ok.Program({"last": last, "rows": rows, **dict(zip(SOURCES, slopes, strict=True))})
    run = ok.Executor(backend).compile(ok.from_json(ok.to_json(program)))
    generator = np.random.default_rng(0)
    for lengths, sources in (([2, 0, 5, 2, 9], [3, 1, 0, 7, 2]), ([1], [1]), ([0, 0], [2, 0])):
        shapes = {"x": (sum(lengths), 3), "memory": (sum(sources), 4), "w": (3, 4), "u": (4, 4), "v": (4, 5)}
        given = drawn(generator, shapes | dict.fromkeys(["first", "scale"], (len(lengths), 4)))
        parts = zip(
            given["x"].split(lengths), given["memory"].split(sources), given["first"], given["scale"], strict=True
        )
        finals, outputs = zip(*(decoded_alone(given, *each, reverse) for each in parts), strict=True)
        expected = torch.cat([torch.zeros(0, 9), *(row[None] for each in outputs for row in each)])
        ((torch.stack(finals) ** 3).sum() + (expected**2).sum()).backward()
        feeds = {name: tensor.detach().numpy() for name, tensor in given.items()}
        feeds["x"], feeds["memory"] = (
            np.split(feeds[n], np.cumsum(c)[:-1]) for n, c in (("x", lengths), ("memory", sources))
        )
        found = run(feeds)
        np.testing.assert_allclose(found["last"], torch.stack(finals).detach(), atol=1e-10)
        np.testing.assert_allclose(found["rows"], expected.detach(), atol=1e-10)
        assert_gradients(found, given)


def test_only_the_recurrent_products_stay_in_the_loops():
    def step(h, x):
        h = ok.tanh(x @ W + h @ U)
        return h, h @ V

    loss = ok.ragged_scan(step, FIRST, X)[1].rows.sum()
    program = ok.Program(dict(enumerate(simplify(ok.gradients(loss, [W, U, V, X.rows])))))
    bodies = [node.op.body for node in program.nodes if isinstance(node.op, Scan)]
    assert [count for body in bodies if (count := sum(isinstance(n.op, Einsum) for n in body.nodes))] == [1, 1]


def test_a_table_read_in_a_ragged_loop_keeps_a_sparse_gradient(backend):
    table = ok.input("table", (9, 4), F)
    last, _ = ok.ragged_scan(lambda h, x: (h + table[h.argmax()], None), FIRST, X)
    (rows,) = sparse_gradients(last.sum(), [table])
    assert isinstance(rows, Rows)
    feeds = {"x": [np.ones((3, 3)), np.ones((1, 3))], "first": np.eye(4)[[2, 0]], "table": np.zeros((9, 4))}
    assert ok.Executor(backend).run(rows.dense(), feeds)[:, 0].tolist() == [1, 0, 3, 0, 0, 0, 0, 0, 0]


def test_a_dense_loop_can_stand_in_a_ragged_one(backend):
    def step(h, x):
        return ok.scan(lambda h, column: (ok.tanh(h @ U) + column[:, None], None), h, x.T)[0], None

    last, _ = ok.ragged_scan(step, FIRST, X)
    given = drawn(np.random.default_rng(0), {"u": (4, 4), "first": (2, 4), "x": (3, 3)})
    for h, sequence in zip(given["first"], given["x"].split([1, 2]), strict=True):
        for number in sequence.flatten():
            h = torch.tanh(h @ given["u"]) + number
        h.sum().backward()
    feeds = {name: tensor.detach().numpy() for name, tensor in given.items()}
    slopes = dict(zip(given, ok.gradients(last.sum(), [U, FIRST, X.rows]), strict=True))
    assert_gradients(ok.Executor(backend).run(slopes, feeds | {"x": np.split(feeds["x"], [1])}), given)


def test_one_long_sequence_among_short_ones_needs_room_for_the_rows_alone():
    last, _ = ok.ragged_scan(lambda h, x: (h * 0.5 + x @ W, None), FIRST, X)
    run = ok.Executor().compile(ok.Program({"last": last, "slope": ok.gradients(last.sum(), [W])[0]}))
    offsets = [0, *range(100_000, 101_000)]
    found = run(
        {"x.rows": np.ones((100_999, 3)), "x.offsets": offsets, "first": np.zeros((1000, 4)), "w": np.ones((3, 4))}
    )
    assert found["last"][:2, 0].tolist() == [6, 3]
    np.testing.assert_allclose(found["slope"], 1001)
    assert len(run._run._contexts[0].arena) < 500 * 100_999


@pytest.mark.parametrize(("start", "steps"), [(0.1, 6), (3.0, 1), (9.0, 0), (1e-9, 20)])
def test_a_while_loop_stops_and_has_a_gradient(backend, start, steps):
    x, rate = ok.input("x", (), F), ok.input("rate", (2, 2), F)
    last, seen, done = ok.while_loop(lambda v: v.max() < 5, lambda v: (v @ rate, v.sum()), ok.stack([x, x]), 20)
    slopes = dict(zip(["x", "rate"], ok.gradients(last.sum() + (seen**2).sum(), [x, rate]), strict=True))
    given = {"x": torch.tensor(start, dtype=torch.float64), "rate": torch.tensor([[1.5, 0.25], [0.5, 1.75]]).double()}
    found = ok.Executor(backend).run({"seen": seen, "done": done, **slopes}, {n: t.numpy() for n, t in given.items()})
    v, sums = given["x"].requires_grad_().expand(2), []
    for _ in range(steps):
        sums.append(v.sum())
        v = v @ given["rate"].requires_grad_()
    (v.sum() + sum(each**2 for each in sums)).backward()
    assert found["done"] == steps
    np.testing.assert_allclose(found["seen"], [each.item() for each in sums] + [0] * (20 - steps))
    assert_gradients(found, given)


def test_a_branch_that_is_not_taken_is_not_run(backend):
    table, place = ok.input("table", (3,), F), ok.input("place", (), "int64")
    y = ok.cond(place < 3, lambda: table[place] ** 2, lambda: ok.log(table - 2).sum())
    run = ok.Executor(backend).compile(ok.Program({"y": y, "slope": ok.gradients(y, [table])[0]}))
    found = run({"table": [2, 3, 2], "place": 1})
    assert (found["y"], found["slope"].tolist()) == (9, [0, 6, 0])
    np.testing.assert_allclose(run({"table": [3, 4, 6], "place": 7})["slope"], [1, 0.5, 0.25])


@pytest.mark.parametrize("x", [[4, -1, 9, -3], [4], [-2, -1], []])
def test_if_else_gives_each_function_only_its_rows(backend, x):
    fed, x = ok.input("x", ("batch",), F), np.array(x, F)
    y = ok.if_else(fed > 0, ok.sqrt, lambda rows: rows * rows.sum(), fed)
    found, slope = ok.Executor(backend).run([y, *ok.gradients(y.sum(), [fed])], {"x": x})
    np.testing.assert_allclose(found, np.where(x > 0, abs(x) ** 0.5, x * x[x < 0].sum()))
    np.testing.assert_allclose(slope, np.where(x > 0, 0.5 / abs(x) ** 0.5, 2 * x[x < 0].sum()))


def test_each_step_draws_anew_and_the_gradient_sees_the_same_draws(backend):
    x = ok.input("x", (5, 200))
    _, dropped = ok.scan(lambda carry, row: (carry, nn.dropout(row, 0.5)), [], x)
    program = ok.Program({"y": dropped, "slope": ok.gradients(dropped.sum(), [x])[0]}, training=True)
    found = ok.Executor(backend).run(program, {"x": np.ones((5, 200))})
    assert len(np.unique(found["y"], axis=0)) == 5
    np.testing.assert_array_equal(found["slope"], found["y"])


@pytest.mark.parametrize("count", [-1, 4, 2**62])
def test_a_count_outside_the_rows_is_an_error(backend, count):
    with pytest.raises(FeedError, match="head"):
        ok.Executor(backend).run(ok.head(ok.arange(3), ok.input("count", (), "int64")), {"count": count})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ok.ragged_scan(lambda h, x: (h, x.sum()), FIRST, X), "one row for each row"),
        (lambda: ok.ragged_scan(lambda h, x: (h * SCALE, None), FIRST, X), "broadcast together"),
        (lambda: ok.ragged_scan(lambda h, x: (h, None), FIRST, [X, MEMORY]), "the same offsets"),
        (lambda: ok.ragged_scan(lambda h, x: (h, None), U, X), "a row for each"),
        (lambda: ok.while_loop(lambda v: v < 1, lambda v: (v, None), U, 3), "a bool scalar"),
        (lambda: ok.cond(U.sum() > 0, lambda: U, lambda: V), "branches of the same types"),
        (lambda: ok.scan(lambda c, row: (c, ok.nonzero(row > 0)), [], U), "one size at every step"),
    ],
)
def test_mistakes_name_the_users_line(build, message):
    with pytest.raises(GraphError, match=f"{message}.*test_control.py:{build.__code__.co_firstlineno}"):
        build()


def test_a_requirement_covers_the_elements_that_are_not_read(backend):
    with pytest.raises(FeedError, match="all positive"):
        ok.Executor(backend).run(ok.require(ok.input("x", (3,)) > 0, "all positive")[-1], {"x": [0, 1, 1]})


def test_distinct_ids_can_be_found_both_inside_a_branch_and_outside(backend):
    ids = ok.input("ids", ("batch",), "int64")
    inside = ok.cond(ids.sum() > 0, lambda: ok.unique(ids)[0].sum(), lambda: ids.max())
    assert ok.Executor(backend).run(inside + ok.unique(ids)[0].max(), {"ids": [4, 2, 4]}) == 10


def test_loops_that_differ_only_in_their_bound_are_not_merged(backend):
    counts = [ok.while_loop(lambda n: n < 100, lambda n: (n + 1, None), ok.constant(0), most)[0] for most in (5, 7)]
    assert ok.Executor(backend).run(counts) == [5, 7]
