import numpy as np
import pytest

import oarlock as ok
from oarlock import nn, optim
from oarlock.errors import FeedError

WEIGHT = ok.Parameter("weight", (3,), nn.init.normal())
LOSS = ((WEIGHT - ok.input("target", (3,))) ** 2).sum()
HALFWAY = ok.Program({}, optim.SGD(0.25, name="optimizer").updates(LOSS))


def test_reading_and_writing_copy():
    given = np.ones(3)
    scope = ok.Scope({"a": given})
    given[0] = scope["a"][1] = 5
    np.testing.assert_array_equal(scope["a"], [1, 1, 1])
    assert not scope.view("a").flags.writeable
    del scope["a"]
    assert len(scope) == 0


def test_first_contents_depend_on_the_seed_and_the_name_alone():
    other = ok.Parameter("other", (3,), nn.init.normal())
    crowded = ok.Scope(seed=1)
    assert not np.array_equal(crowded.provide(other), crowded.provide(WEIGHT))
    np.testing.assert_array_equal(ok.Scope(seed=1).provide(WEIGHT), crowded["weight"])
    assert not np.array_equal(ok.Scope(seed=2).provide(WEIGHT), crowded["weight"])


def test_two_scopes_train_independently(backend):
    executors = [ok.Executor(backend, scope=ok.Scope({"weight": np.zeros(3)})) for _ in range(2)]
    for place, target in [(0, 8), (1, -8), (0, 8)]:
        executors[place].run(HALFWAY, {"target": [target] * 3})
    assert [(each.scope["weight"][0], each.scope["optimizer/steps"]) for each in executors] == [(6, 2), (-4, 1)]


def test_a_child_trains_its_parents_weights_and_keeps_new_state(backend):
    parent = ok.Scope({"weight": np.zeros(3, "float32")})
    child = ok.Scope(parent=parent)
    ok.Executor(backend, scope=child).run(HALFWAY, {"target": [8, 8, 8]})
    assert parent["weight"].tolist() == [4, 4, 4]
    assert (sorted(parent), sorted(child)) == (["weight"], ["optimizer/steps", "weight"])


def test_writing_to_a_child_hides_the_parents_tensor(backend):
    parent = ok.Scope({"weight": [1, 1, 1]})
    executor = ok.Executor(backend, scope=ok.Scope(parent=parent))
    assert executor.run(WEIGHT.sum()) == 3
    executor.scope["weight"] = [2, 2, 2]
    assert (executor.run(WEIGHT.sum()), parent["weight"].sum()) == (6, 3)
    del executor.scope["weight"]
    assert executor.run(WEIGHT.sum()) == 3


def test_programs_and_back_ends_share_a_scope(backend):
    scope = ok.Scope({"weight": np.zeros(3)})
    executor = ok.Executor(backend, scope=scope)
    read = executor.compile(ok.Program({"total": WEIGHT.sum()}))
    steps = [each.compile(HALFWAY) for each in (executor, ok.Executor("reference", scope=scope))]
    totals = []
    for step in steps * 2:
        step({"target": [16, 0, 0]})
        totals.append(read()["total"])
    assert totals == [8, 12, 14, 15]
    scope["weight"] = [1, 2, 3]
    assert read()["total"] == 6


def test_a_table_may_grow(backend):
    table = ok.Variable("table", ("rows", 2))
    executor = ok.Executor(backend)
    for rows in (2, 5):
        executor.scope["table"] = np.ones((rows, 2))
        assert executor.run(table.sum()) == 2 * rows


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "the scope has no counts"),
        ({"counts": [1, 2, 3]}, r"counts wants int32\[2\], but the scope holds the shape \(3,\)"),
        ({"counts": [[1], [2]]}, r"the scope holds the shape \(2, 1\)"),
        ({"counts": [0.5, 1]}, "values that int32 cannot hold"),
    ],
)
def test_state_that_does_not_fit_is_refused(backend, contents, message):
    with pytest.raises(FeedError, match=message):
        ok.Executor(backend, scope=ok.Scope(contents)).run(ok.Variable("counts", (2,), dtype="int32"))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_table_that_was_held_in_16_bits_takes_new_rows_exactly(backend, half):
    rows, new = ok.Parameter("table", (2, 1))[ok.input("ids", (2,), "int64")], np.float32([[1 + 2**-20], [1e6]])
    executor = ok.Executor(backend, scope=ok.Scope({"table": np.ones((2, 1), half)}))
    executor.run(rows, {"ids": [0, 1]})
    executor.scope["table"] = new
    np.testing.assert_array_equal(executor.run(rows, {"ids": [0, 1]}), new)


def test_writing_never_wraps_an_integer():
    scope = ok.Scope({"counts": np.zeros(1, "int32")})
    scope["counts"] = np.array([2**40])
    assert scope["counts"].tolist() == [2**40]
