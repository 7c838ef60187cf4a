import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn, optim
from oarlock.errors import OarlockError
from oarlock.graph import ops
from oarlock.graph.program import nested
from oarlock.graph.types import HALVES
from oarlock.passes.half_tables import rounded_at_random
from oarlock.passes.precision import mix_precision

both_halves = pytest.mark.parametrize("half", HALVES)


def rounded(array, half):
    return torch.tensor(array).to(getattr(torch, half)).double()


def operand_types(program):
    return [node.inputs[0].dtype for node in nested(program.nodes) if node.op.kind == "einsum"]


@both_halves
def test_operands_are_rounded_and_sums_are_not(backend, half, request):
    generator = np.random.default_rng(0)
    x, weight = generator.normal(size=(5, 18, 7, 7)).astype("f"), generator.normal(size=(3, 3, 18, 20)).astype("f")
    y = nn.Conv2d(20, 3, padding=1, bias=False, name="conv")(ok.input("x", ("batch", 18, 7, 7)))
    found = ok.Executor(backend, precision=half, scope=ok.Scope({"conv.weight": weight})).run(y, {"x": x})
    expected = torch.conv2d(rounded(x, half), rounded(weight, half).permute(3, 2, 0, 1), padding=1)
    assert found.dtype == "float32"
    # cuDNN rounds the finished sum once.
    is_cudnn = backend == "torch" and request.config.getoption("--torch-device") == "cuda"
    np.testing.assert_allclose(found, expected, torch.finfo(getattr(torch, half)).eps / 2 if is_cudnn else 1e-7, 1e-4)


def test_scoring_in_float16_does_not_overflow(backend):
    x, weight = np.full((20, 16), 3e6, "f"), np.eye(16, dtype="f")
    found = ok.Executor(backend, precision="float16").run(ok.input("x", ("batch", 16)) @ weight, {"x": x})
    np.testing.assert_allclose(found, x, 1e-3)


def test_loops_are_mixed_too_and_thin_products_are_not():
    weight, thin = ok.Parameter("weight", (32, 32)), ok.Parameter("thin", (32, 2))
    state, _ = ok.scan(lambda h, x: (ops.tanh(h @ weight + x), []), ok.input("h", (40, 32)), ok.input("x", (3, 40, 32)))
    assert operand_types(mix_precision(ok.Program({"y": state @ thin}), "bfloat16")) == ["bfloat16", "float32"]


@both_halves
@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_training_keeps_gradients_far_outside_the_range_of_float16(backend, half, scale):
    x = ok.input("x", ("batch", 24))
    loss = ops.tanh(nn.MLP([32, 16], ops.tanh, name="net")(x)).mean() * scale
    weight = next(each for each in ok.parameters(loss) if each.shape == (24, 32))
    program = ok.Program({"slope": ok.gradients(loss, [weight])[0]}, training=True)
    feeds = {"x": np.random.default_rng(0).normal(size=(50, 24))}
    exact, mixed = (ok.Executor(backend, precision=each).run(program, feeds)["slope"] for each in (None, half))
    assert 1e-5 < abs(mixed - exact).max() / abs(exact).max() < 0.02


@both_halves
def test_random_rounding_gives_a_neighbour_and_is_right_on_average(backend, half):
    values = np.float32([1.0001, -1.0001, 0.9999, 3e-7, 1.9999, 2, 0, -700.3])
    x = ops.broadcast_to(ok.input("x", (8, 1)), (8, 100_000))
    found = ok.Executor(backend).run(rounded_at_random(x, half, ok.constant(7, "int64")), {"x": values[:, None]})
    for value, row in zip(values, found, strict=True):
        assert np.ptp(row.view("int16")) == (value not in (0, 2))
        wide = row.astype("float64")
        assert abs(wide.mean() - value) <= 0.007 * np.ptp(wide)


def table_trainer(optimizer, **options):
    ids, target = ok.input("ids", ("batch",), "int64"), ok.input("target", ("batch",))
    y = nn.Embedding(20, 16, weight_init=nn.init.constant(1), name="table")(ids).mean(1)
    return ok.Trainer(((y - target) ** 2).mean(), optimizer, outputs={"y": y}, progress=False, **options)


BATCH = {"ids": np.arange(10), "target": np.linspace(1.5, 2, 10)}


@both_halves
def test_a_16_bit_table_learns_by_steps_too_small_for_it_and_stays_small_when_saved(backend, half, tmp_path):
    trainers = [table_trainer(optim.Adam(2e-4), backend=backend, table_precision=each) for each in (None, half)]
    for trainer in trainers:
        trainer.fit([BATCH] * 500)
    exact, small = (trainer.scope["table.weight"] for trainer in trainers)
    assert small.dtype == half
    assert exact[:10].mean() > 1.09
    assert small[:10].astype("f").mean() == pytest.approx(exact[:10].mean(), abs=0.008)
    assert (small[10:] == 1).all()

    trainers[1].save(tmp_path / "model")
    model = ok.load(tmp_path / "model", backend=backend)
    np.testing.assert_allclose(model.predict(BATCH)["y"], small[:10].astype("f").mean(1), 1e-6)
    assert model.executor.scope.storage("table.weight").dtype == half


@both_halves
def test_resuming_with_16_bit_tables_gives_the_same_bits(half, tmp_path):
    def trained(folder, *epochs):
        for count in epochs:
            trainer = table_trainer(optim.Adam(1e-3), table_precision=half)
            trainer.fit([BATCH] * 5, count, checkpoints=ok.Checkpoints(tmp_path / folder, every=5, resume=True))
        return trainer.scope["table.weight"].tobytes()

    assert trained("whole", 4) == trained("broken", 2, 4)


def test_an_unknown_precision_is_refused():
    with pytest.raises(OarlockError, match="no precision 'bf16'; choose from float32, bfloat16, float16"):
        ok.Executor(precision="bf16")
