import math

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as oracles

import oarlock as ok
from oarlock import nn, optim
from oarlock.errors import GraphError, NonFiniteError
from oarlock.optim import schedules

WEIGHT = ok.Parameter("weight", (), nn.init.constant(0), "float64")


def rates(schedule, backend, steps=12, scope=None):
    """How far each step moves a weight whose gradient is 1."""
    executor = ok.Executor(backend, threads=1, scope=scope)
    step = executor.compile(ok.Program({"before": WEIGHT}, optim.SGD(schedule).updates(WEIGHT * 1)))
    return -np.diff([*(step()["before"] for _ in range(steps)), executor.scope["weight"]])


@pytest.mark.parametrize(
    ("schedule", "oracle"),
    [
        (schedules.step_decay(0.5, 3, 0.2), lambda sgd: oracles.StepLR(sgd, 3, 0.2)),
        (schedules.exponential(0.5, 0.81, 2), lambda sgd: oracles.ExponentialLR(sgd, 0.9)),
        (schedules.polynomial(0.5, 8, 1.5), lambda sgd: oracles.PolynomialLR(sgd, 8, 1.5)),
        (schedules.linear(0.5, 8, end=0.1), lambda sgd: oracles.LinearLR(sgd, 1, 0.2, 8)),
        (schedules.cosine(0.5, 11, end=0.1), lambda sgd: oracles.CosineAnnealingLR(sgd, 11, 0.1)),
        (schedules.piecewise({7: 0.005, 0: 0.5, 2: 0.05}), lambda sgd: oracles.MultiStepLR(sgd, [2, 7])),
        (schedules.warm_up(0.5, 4), lambda sgd: oracles.LinearLR(sgd, 0.25, 1, 3)),
    ],
)
def test_schedules_match_pytorch(schedule, oracle, backend):
    sgd = torch.optim.SGD([torch.zeros(1)], 0.5)
    scheduler, expected = oracle(sgd), []
    for _ in range(12):
        expected += scheduler.get_last_lr()
        sgd.step()
        scheduler.step()
    np.testing.assert_allclose(rates(schedule, backend), expected, 1e-9, 1e-15)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (schedules.inverse_time(0.5, 0.3, 0.75), lambda n: 0.5 * (1 + 0.3 * n) ** -0.75),
        (
            schedules.step_decay(0.5, 2, 0.1, minimum=1e-3),
            lambda n: max(0.5 * 0.1 ** (math.ceil((n + 1) / 2) - 1), 1e-3),
        ),
        (
            schedules.warm_up(schedules.cosine(2, 5), 4),
            lambda n: (n + 1) / 2 if n < 4 else 1 + math.cos(math.pi * min(n - 4, 5) / 5),
        ),
        (schedules.piecewise({0: 1, 3: schedules.linear(2, 20)}), lambda n: 1 if n < 3 else 2 - (n - 3) / 10),
        (lambda n: 1 / (n + 1), lambda n: 1 / (n + 1)),
    ],
)
def test_schedules_match_their_formulas(schedule, formula, backend):
    np.testing.assert_allclose(rates(schedule, backend), [formula(n) for n in range(12)], 1e-9, 1e-15)


def test_a_schedule_goes_on_from_a_copy_of_the_state():
    schedule, scope = schedules.cosine(1, 12), ok.Scope()
    first = rates(schedule, "reference", 5, scope)
    assert [*first, *rates(schedule, "reference", 7, ok.Scope(dict(scope)))] == list(rates(schedule, "reference"))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: schedules.step_decay(0.1, 0), GraphError, "as every a whole number"),
        (lambda: schedules.cosine(0.1, -5), GraphError, "steps must be"),
        (lambda: schedules.piecewise({5: 0.1}), GraphError, "start at step 0"),
        (lambda: rates(lambda n: 0.1, "reference"), GraphError, "scalar graph value"),
        (lambda: rates(lambda n: 1 / n, "reference"), NonFiniteError, "the learning rate"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
