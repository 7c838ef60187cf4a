import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn
from oarlock.backends.cpu.plan.program import plan_program
from oarlock.runtime.adapting import freeze


@pytest.mark.parametrize(
    ("height", "width", "options", "applies"),
    [
        (5, 12, {"padding": 1}, True),
        (9, 17, {"stride": (2, 1), "dilation": (2, 1), "groups": 2}, True),
        (4, 30, {"stride": 2}, False),
    ],
)
def test_a_frozen_convolution_agrees_with_pytorch_from_fewer_products(height, width, options, applies):
    generator, groups = np.random.default_rng(0), options.get("groups", 1)
    x, weight = generator.normal(size=(2, 64 * groups, height, width)), generator.normal(size=(3, 3, 64, 70 * groups))
    y = nn.Conv2d(70 * groups, 3, bias=False, name="conv", **options)(ok.input("x", ("batch", *x.shape[1:])))
    scope = ok.Scope({"conv.weight": weight})
    run = ok.Executor(scope=scope, frozen=True).compile(ok.Program({"y": y}))
    expected = torch.conv2d(torch.tensor(x), torch.tensor(weight).permute(3, 2, 0, 1), **options).numpy()
    np.testing.assert_allclose(run({"x": x})["y"], expected, 0, 3e-6 * abs(expected).max())
    (contraction,) = (
        kernel for kernel in plan_program(freeze(run.program, scope)[0]).kernels if hasattr(kernel, "summed")
    )
    assert np.prod([loop.extent for loop in contraction.summed]) == (3 if applies else 9) * 64
