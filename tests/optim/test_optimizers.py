import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn, optim
from oarlock.errors import GraphError, NonFiniteError

IDS = ok.input("ids", ("batch", 2), "int64")
TARGET = ok.input("target", (6, 3), "float64")
START = np.random.default_rng(0).normal(size=(6, 3))
BATCHES = [np.array(ids, "int64").reshape(-1, 2) for ids in ([1, 1, 4, 1], [0, 4], [], [2, 2, 2, 2, 1, 0], [4, 1])]

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("Adamax", {"weight_decay": 0.1}),
    ("Adagrad", {}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
]


def weight(**options):
    return ok.Parameter("weight", START.shape, nn.init.constant(START), "float64", **options)


def trainer(backend, optimizer, loss):
    executor = ok.Executor(backend)
    return executor.compile(ok.Program({}, optimizer.updates(loss))), executor.scope


@pytest.mark.parametrize(("rule", "options"), RULES)
def test_dense_steps_match_pytorch(backend, rule, options):
    step, scope = trainer(backend, getattr(optim, rule)(0.05, **options), ((weight() - TARGET) ** 2).mean())
    expected = torch.tensor(START, requires_grad=True)
    oracle = getattr(torch.optim, rule)([expected], 0.05, **options)
    for target in np.random.default_rng(1).normal(size=(6, 6, 3)):
        step({"target": target})
        oracle.zero_grad()
        ((expected - torch.tensor(target)) ** 2).mean().backward()
        oracle.step()
        np.testing.assert_allclose(scope["weight"], expected.detach(), 1e-10)


@pytest.mark.parametrize(("rule", "options"), RULES)
def test_lazy_steps_match_pytorch_on_used_rows_and_leave_the_rest(backend, rule, options):
    def loss(table, ids):
        return (table[ids] ** 3).sum() + table[ids[:, 0]].sum()

    step, scope = trainer(backend, getattr(optim, rule)(0.05, **options), loss(weight(), IDS))
    expected = torch.tensor(START, requires_grad=True)
    oracle = getattr(torch.optim, rule)([expected], 0.05, **options)

    def by_row():
        return {"weight": expected.data} | {role: x for role, x in oracle.state[expected].items() if x.ndim}

    for ids in BATCHES:
        step({"ids": ids})
        before = {role: x.clone() for role, x in by_row().items()}
        oracle.zero_grad()
        loss(expected, torch.tensor(ids)).backward()
        oracle.step()
        idle = np.setdiff1d(range(6), ids)
        for role, x in by_row().items():
            x[idle] = before[role][idle] if role in before else 0
        np.testing.assert_allclose(scope["weight"], expected.detach(), 1e-10)
    np.testing.assert_array_equal(scope["weight"][[3, 5]], START[[3, 5]])


@pytest.mark.parametrize("rule", sorted({rule for rule, _ in RULES} - {"SGD"}))
def test_defaults_are_pytorchs(rule):
    ours, theirs = vars(getattr(optim, rule)()), getattr(torch.optim, rule)([torch.zeros(1)]).defaults
    theirs["learning_rate"] = theirs["lr"]
    assert {name: ours[name] for name in ours if name in theirs} == {
        name: theirs[name] for name in ours if name in theirs
    }


def test_ftrl_matches_the_papers_formula_on_used_rows(backend):
    rate, beta, l1, l2 = 0.3, 0.5, 2.0, 0.2
    step, scope = trainer(backend, optim.FTRL(rate, beta, l1=l1, weight_decay=l2), ((weight()[IDS] - 1) ** 2).sum())
    w, z, n = START.copy(), np.zeros((6, 3)), np.zeros((6, 3))
    for ids in BATCHES:
        step({"ids": ids})
        for row, uses in zip(*np.unique(ids, return_counts=True), strict=True):
            g = 2 * uses * (w[row] - 1)
            z[row] += g - (np.sqrt(n[row] + g * g) - np.sqrt(n[row])) / rate * w[row]
            n[row] += g * g
            w[row] = (abs(z[row]) > l1) * (np.sign(z[row]) * l1 - z[row]) / ((beta + np.sqrt(n[row])) / rate + l2)
        np.testing.assert_allclose(scope["weight"], w, 1e-10)
    assert 0 < np.count_nonzero(w == 0) < 12


def test_a_parameters_l2_adds_to_the_weight_decay(backend):
    step, scope = trainer(backend, optim.SGD(0.5, weight_decay=0.2), weight(l2=0.4).sum())
    step()
    np.testing.assert_allclose(scope["weight"], START - 0.5 * (1 + 0.6 * START), 1e-12)


def test_only_chosen_and_trainable_parameters_move():
    a, b, frozen = ok.Parameter("a", ()), ok.Parameter("b", ()), ok.Parameter("frozen", (), trainable=False)

    def moved(*arguments):
        return {variable.name for variable in optim.Adam(name="adam").updates(*arguments)}

    assert moved(a * frozen) == moved(a * b, [a]) == {"a", "adam/a/mean", "adam/a/square", "adam/steps"}
    with pytest.raises(GraphError, match="no trainable parameter"):
        moved(frozen * 2)


def test_a_gradient_that_is_not_finite_stops_the_step_before_it_reaches_the_state(backend):
    other = ok.Parameter("other", (), nn.init.constant(1), "float64")
    step, scope = trainer(backend, optim.Adam(), other**2 + (weight() * TARGET).sum())
    with pytest.raises(NonFiniteError, match="the gradient of weight"):
        step({"target": np.where(START > 1, np.inf, 0)})
    assert all(np.isfinite(array).all() for array in scope.values())


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (optim.SGD, {"learning_rate": -0.1}),
        (optim.SGD, {"learning_rate": np.nan}),
        (optim.SGD, {"weight_decay": -1}),
        (optim.SGD, {"momentum": -0.5}),
        (optim.Adam, {"learning_rate": np.inf}),
        (optim.Adam, {"betas": (0.9, 1.0)}),
        (optim.Adam, {"betas": (-0.1, 0.9)}),
        (optim.Adam, {"eps": -1e-8}),
        (optim.Adam, {"learning_rate": "0.1"}),
        (optim.AdamW, {"clip_norm": 0}),
        (optim.Adagrad, {"accumulate": 1.5}),
        (optim.RMSprop, {"alpha": 1}),
        (optim.Adadelta, {"average": 0.99}),
        (optim.FTRL, {"l1": -1}),
    ],
)
def test_a_setting_out_of_range_is_refused(rule, options):
    with pytest.raises(GraphError, match=f"{rule.__name__}: (wants as )?{next(iter(options))} (must be|a whole)"):
        rule(**options)
