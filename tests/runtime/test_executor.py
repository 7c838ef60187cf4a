import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.errors import FeedError, IdError, OarlockError

X = ok.input("x", ("batch", 2))
IDS = ok.input("ids", ("batch",), "int32")
PRODUCT = X[:, 0] * IDS


def test_results_take_the_form_of_the_targets(backend):
    executor, feeds = ok.Executor(backend), {"x": [[1, 2]], "unused": "ignored"}
    assert executor.run(X.sum(), feeds) == 3
    assert executor.run([X.sum(), X.max(), X.sum()], feeds) == [3, 2, 3]
    assert executor.run({"total": X.sum()}, {X: [[3, 4]]}) == {"total": 7}
    assert executor.run([]) == []


def test_a_fed_inner_value_replaces_its_producer(backend):
    hidden = ok.exp(X @ ok.Parameter("absent", (2, 3)))
    loss = (hidden**2).mean(0).sum()
    value, gradient = ok.Executor(backend).run([loss, *ok.gradients(loss, [hidden])], {hidden: np.full((4, 3), 2)})
    assert value == 12
    np.testing.assert_array_equal(gradient, np.ones((4, 3)))


def test_a_fed_variable_leaves_the_scope_alone(backend):
    scale = ok.Variable("scale", ())
    executor = ok.Executor(backend, scope=ok.Scope({"scale": 2}))
    assert (executor.run(scale + 1, {scale: 10}), executor.run(scale + 1)) == (11, 3)


def test_updates_take_effect_together_after_the_outputs(backend):
    a, b = (ok.Variable(name, (), nn.init.constant(1), "int64") for name in "ab")
    step = ok.Executor(backend).compile(ok.Program({"a": a}, {a: b, b: a + b}))
    assert [step()["a"] for _ in range(6)] == [1, 1, 2, 3, 5, 8]


def test_results_are_the_callers_own(backend):
    run = ok.Executor(backend).compile(ok.Program({"same": X, "doubled": 2 * X}))
    fed = np.ones((3, 2), "float32")
    first = run({"x": fed})
    fed[:] = 5
    run({"x": fed})
    assert (first["same"].sum(), first["doubled"].sum()) == (6, 12)


def test_a_bad_id_changes_no_state(backend):
    table = ok.Variable("table", (3, 2), nn.init.constant(0))
    steps = ok.Variable("steps", (), nn.init.constant(0))
    executor = ok.Executor(backend)
    with pytest.raises(IdError):
        executor.run(
            ok.Program({}, {steps: steps + 1, table: ok.put(table, IDS, X)}), {X: np.ones((2, 2)), IDS: [0, 3]}
        )
    assert not any(array.any() for array in executor.scope.values())


def test_an_equal_program_is_compiled_once(backend):
    executor = ok.Executor(backend)
    assert executor.compile(ok.Program({"y": X + 1})) is executor.compile(ok.Program({"y": X + 1}))


def test_feeds_may_have_any_layout(backend):
    plain = np.arange(6, dtype="float32").reshape(3, 2)
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), "float32", offset=1).reshape(3, 2)
    strided = np.repeat(plain, 2, 1)[:, ::2]
    executor = ok.Executor(backend)
    for x in (plain.tolist(), np.asfortranarray(plain), plain.astype(">f4"), plain.astype("f2"), unaligned, strided):
        assert executor.run(PRODUCT, {"x": x, "ids": [1.0, 2.0, 3.0]}).tolist() == [0, 4, 12]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": [[1, 2]], "id": [1]}, r"the feed ids \(int32\[batch\]\) is missing; given: x, id"),
        ({"x": [1, 2], "ids": [1]}, r"x wants float32\[batch, 2\], got the shape \(2,\)"),
        ({"x": 1, "ids": 1}, r"got the shape \(\)"),
        ({"x": [[1, 2, 3]], "ids": [1]}, r"got the shape \(1, 3\)"),
        ({"x": [[1, 2]], "ids": [1, 2]}, r"with batch = 1 as in x, got the shape \(2,\)"),
        ({"x": [[1, 2], [3]], "ids": [1, 2]}, "rows of unequal lengths"),
        ({"x": [["a", "b"]], "ids": [1]}, "values that float32 cannot hold"),
        ({"x": None, "ids": [1]}, "values that float32 cannot hold"),
        ({"x": [[1, 2]], "ids": [0.5]}, "values that int32 cannot hold"),
        ({"x": [[1, 2]], "ids": [np.nan]}, "values that int32 cannot hold"),
        ({"x": [[1, 2]], "ids": [2**31]}, "values that int32 cannot hold"),
    ],
)
def test_a_bad_feed_is_named(backend, feeds, message):
    with pytest.raises(FeedError, match=message) as caught:
        ok.Executor(backend).run(PRODUCT, feeds)
    assert __file__ in str(caught.value)


def test_a_run_too_large_to_address_is_refused(backend):
    with pytest.raises(FeedError, match=r"more than 2\*\*48 elements when batch = 5000"):
        ok.Executor(backend).run(ok.broadcast_to(IDS, ["batch"] * 4).max(), {"ids": np.zeros(5000)})


def test_bad_options_are_refused():
    with pytest.raises(OarlockError, match="there is no back end 'abacus'; choose from"):
        ok.Executor("abacus")
    with pytest.raises(OarlockError, match="at least 1"):
        ok.Executor(threads=0)


def test_a_size_named_like_a_number_is_not_that_number():
    executor = ok.Executor("reference")
    assert executor.run(ok.input("x", (3,)).sum(), {"x": [1, 1, 1]}) == 3
    assert executor.run(ok.input("x", ("3",)).sum(), {"x": [1, 1]}) == 2


def test_ragged_lists_of_mixed_numbers_lose_nothing():
    executor, words = ok.Executor("reference"), ok.ragged_input("words", (), "int64")
    given = [[2**62 + 1, True], np.array([]), (np.int32(3),), np.array([4])]
    assert executor.run(words.rows, {"words": given}).tolist() == [2**62 + 1, 1, 3, 4]
    assert executor.run(words.rows, {"words": [[1], [2.0]]}).tolist() == [1, 2]
    for bad in (0.5, 2**64, "1", None):
        with pytest.raises(FeedError):
            executor.run(words.rows, {"words": [[1], [bad]]})
