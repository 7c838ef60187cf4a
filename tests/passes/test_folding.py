import threading

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn, optim
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.program import nested
from oarlock.runtime.adapting import freeze
from oarlock.train import tensors


def randomised(program):
    generator = np.random.default_rng(0)
    return ok.Scope({name: generator.uniform(0.2, 1, x.shape).astype(x.dtype) for name, x in program.variables.items()})


def functions_in(program):
    return sorted(node.op.function for node in nested(program.nodes) if isinstance(node.op, Elementwise))


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((7,), lambda: nn.Linear(5)),
        ((4, 6, 6), lambda: nn.Conv2d(6, 3)),
        ((4, 6, 6), lambda: nn.Conv2d(6, 3, groups=2, bias=False)),
    ],
)
def test_batch_norm_goes_into_the_product_before_it(backend, shape, layer):
    program = ok.Program({"y": nn.BatchNorm()(layer()(ok.input("x", ("batch", *shape))))})
    scope, feeds = randomised(program), {"x": np.random.default_rng(1).normal(size=(3, *shape))}
    frozen, rest = freeze(program, scope)
    assert (functions_in(frozen), list(rest)) == (["add"], [])
    expected = ok.Executor("reference", scope=scope).run(program, feeds)["y"]
    np.testing.assert_allclose(ok.Executor(backend).run(frozen, feeds)["y"], expected, 1e-5, 1e-5)


def test_a_product_that_is_also_used_unscaled_is_not_done_twice():
    y = nn.Linear(5)(ok.input("x", ("batch", 7)))
    program = ok.Program({"plain": y, "normalised": nn.BatchNorm()(y)})
    assert [node.op.kind for node in freeze(program, randomised(program))[0].nodes].count("einsum") == 1


def test_scaling_rows_or_other_axes_is_left_alone():
    x, weight, scale = ok.input("x", (5, 7)), ok.Parameter("w", (7, 5)), ok.Parameter("s", (5, 1))
    program = ok.Program({"y": (x @ weight) * scale, "z": scale.T - (x + 1) @ weight})
    scope, feeds = randomised(program), {"x": np.arange(35).reshape(5, 7)}
    expected, found = (
        ok.Executor("reference", scope=scope, frozen=frozen).run(program, feeds) for frozen in (False, True)
    )
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-6)


def test_a_users_composite_is_not_taken_for_a_convolution():
    x, weight, scale = ok.input("x", (1, 2)), ok.Parameter("w", (2, 2)), ok.Parameter("s", (2,))
    program = ok.Program({"y": ok.composite("conv", lambda x, weight: ok.tanh(x @ weight), x, weight) * scale})
    scope = randomised(program)
    found = ok.Executor("reference", scope=scope, frozen=True).run(program, {"x": [[1, 1]]})["y"]
    np.testing.assert_allclose(found[0], np.tanh(scope["w"].sum(0)) * scope["s"], 1e-6)


def test_a_large_table_is_shared_and_a_repeated_weight_is_not_written_out():
    table, row = ok.Parameter("table", (100_000, 4)), ok.Parameter("row", (1000,))
    square = ok.exp(row[:, None] * row) + ok.input("x", ())
    program = ok.Program({"rows": table[ok.input("ids", ("batch",), "int64")], "square": square})
    frozen, rest = freeze(program, scope := randomised(program))
    assert rest.storage("table") is scope.storage("table")
    assert max(node.op.array.size for node in frozen.nodes if node.op.kind == "constant") == 1000


@pytest.fixture
def saved(tmp_path):
    ids = ok.input("ids", ("batch",), "int64")
    y = nn.Linear(20, name="out")(nn.Embedding(70_000, 8, name="table")(ids))
    trainer = ok.Trainer(y.mean(), optim.SGD(0.1), outputs={"y": y}, progress=False)
    trainer.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_follows_weights_that_are_set_or_trained(saved, backend):
    feeds = {"ids": np.array([3, 4])}
    model = ok.load(saved, backend=backend)
    before, scope = model.predict(feeds)["y"], model.executor.scope
    scope["out.bias"] += 1
    np.testing.assert_allclose(model.predict(feeds)["y"], before + 1, atol=1e-6)

    model = ok.load(saved, backend=backend)
    model.predict(feeds)
    bias = model.program.variables["out.bias"]
    ok.Executor(backend, scope=ok.Scope(parent=model.executor.scope)).run(ok.Program({}, {bias: bias + 2}))
    np.testing.assert_allclose(model.predict(feeds)["y"], before + 2, atol=1e-6)

    model = ok.load(saved, backend=backend)
    model.predict(feeds)
    model.executor.scope.storage("out.bias")[...] += 3
    np.testing.assert_allclose(model.predict(feeds)["y"], before + 3, atol=1e-6)


def test_two_programs_of_a_loaded_model_leave_its_table_where_it_is(saved, backend):
    model, feeds = ok.load(saved, backend=backend), {"ids": np.array([3, 4])}
    model.predict(feeds)
    table = model.executor.scope.held("table.weight")
    model.executor.run(model.program.outputs["y"].sum(), feeds)
    assert model.executor.scope.held("table.weight") is table


def test_a_large_table_is_mapped_and_its_file_never_changes(saved, monkeypatch):
    feeds = {"ids": np.array([3, 69_999])}
    expected = ok.load(saved).predict(feeds)["y"]
    monkeypatch.setattr(tensors, "MAPPED_BYTES", 1 << 20)
    model = ok.load(saved)
    np.testing.assert_array_equal(model.predict(feeds)["y"], expected)
    assert isinstance(model.executor.scope.storage("table.weight").base, np.memmap)
    model.executor.scope["table.weight"] *= 0
    np.testing.assert_array_equal(ok.load(saved).predict(feeds)["y"], expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_many_threads_predict_at_once(saved, threads):
    expected = ok.load(saved).predict({"ids": np.arange(400)})["y"]
    model, wrong = ok.load(saved, threads=threads), []

    def ask(seed):
        for count in np.random.default_rng(seed).integers(1, 200, 200):
            found = model.predict({"ids": np.arange(count, 2 * count)})["y"]
            wrong.append(not np.allclose(found, expected[count : 2 * count], 0, 1e-6))

    askers = [threading.Thread(target=ask, args=(seed,)) for seed in range(8)]
    for asker in askers:
        asker.start()
    for asker in askers:
        asker.join()
    assert wrong == [False] * 1600
