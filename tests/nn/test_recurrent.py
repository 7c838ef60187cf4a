import numpy as np
import pytest
import torch
from torch.nn.utils import rnn

import oarlock as ok
from oarlock import nn
from tests.nn.oracle import assert_matches_torch

X = ok.ragged_input("x", (3,), "float64")


def torch_weights(theirs, width, gru):
    """Their weights under our names, as tensors that gradients flow back from."""
    weights = {}
    for name in [name for name, _ in theirs.named_parameters() if name.startswith("weight_ih_l")]:
        cell = name.removeprefix("weight_ih_l")
        w, u, b, c = (getattr(theirs, f"{role}_l{cell}") for role in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        merged = b + torch.cat([c[:-width], 0 * c[-width:]]) if gru else b + c
        ours = {"input_weight": (w.T, w), "hidden_weight": (u.T, u), "bias": (merged, b)}
        ours |= {"hidden_bias": (c[-width:], c)} if gru else {}
        weights |= {f"net.cell_{cell}.{role}": pair for role, pair in ours.items()}
    return weights


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_stacked_bidirectional_layers_agree_with_pytorch(backend, kind):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, kind)(3, 5, 2, bidirectional=True).double()
    sequences = [torch.randn(length, 3, dtype=torch.float64, requires_grad=True) for length in (2, 7, 1, 7, 4)]
    packed, state = theirs(rnn.pack_sequence(sequences, enforce_sorted=False))
    expected = torch.cat(rnn.unpack_sequence(packed))
    expected_state = torch.stack(state, 1).flatten(0, 1) if kind == "LSTM" else state
    ((expected**2).sum() + (expected_state**3).sum()).backward()

    outputs, state = getattr(nn, kind)(5, 2, bidirectional=True, name="net")(X)
    loss = (outputs.rows**2).sum() + (ok.stack(state) ** 3).sum()
    sources = {"x": X.rows, **{each.name: each for each in ok.parameters(loss)}}
    slopes = dict(zip(sources, ok.gradients(loss, list(sources.values())), strict=True))
    weights = torch_weights(theirs, 5, kind == "GRU")
    executor = ok.Executor(backend, scope=ok.Scope({name: ours.detach() for name, (ours, _) in weights.items()}))
    found = executor.run(
        {"rows": outputs.rows, "state": ok.stack(state), **slopes}, {"x": [each.tolist() for each in sequences]}
    )
    np.testing.assert_allclose(found["rows"], expected.detach(), atol=1e-12)
    np.testing.assert_allclose(found["state"], expected_state.detach(), atol=1e-12)
    np.testing.assert_allclose(found["x"], torch.cat([each.grad for each in sequences]), atol=1e-11)
    assert weights.keys() == sources.keys() - {"x"}
    for name, (ours, original) in weights.items():
        np.testing.assert_allclose(found[name], original.grad.t()[-len(ours) :], atol=1e-11, err_msg=name)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def peephole_step(x, h, c, input_weight, hidden_weight, bias, peepholes):
    i, f, g, o = np.split(x @ input_weight + h @ hidden_weight + bias, 4)
    c = sigmoid(f + peepholes[1] * c) * c + sigmoid(i + peepholes[0] * c) * np.tanh(g)
    return sigmoid(o + peepholes[2] * c) * np.tanh(c), c


def first_gru_step(x, h, _, input_weight, hidden_weight, bias):
    (r, z, n), (u_r, u_z, u_n) = np.split(x @ input_weight + bias, 3), np.split(hidden_weight, 3, 1)
    z = sigmoid(z + h @ u_z)
    return z * h + (1 - z) * np.tanh(n + (sigmoid(r + h @ u_r) * h) @ u_n), None


@pytest.mark.parametrize(
    ("layer", "step"),
    [
        (lambda: nn.LSTM(4, peepholes=True, reverse=True), peephole_step),
        (lambda: nn.GRU(4, reset_after=False, reverse=True), first_gru_step),
    ],
)
def test_the_other_conventions_follow_their_formulas(backend, layer, step):
    sequences = [np.random.default_rng(length).normal(size=(length, 3)) for length in (3, 0, 5)]
    executor = ok.Executor(backend)
    found = executor.run(layer()(X)[1][0], {"x": sequences})
    weights = {name.rpartition(".")[2]: weight for name, weight in executor.scope.items()}
    for sequence, last in zip(sequences, found, strict=True):
        h = c = np.zeros(4)
        for x in sequence[::-1]:
            h, c = step(x, h, c, **weights)
        np.testing.assert_allclose(last, h, atol=1e-12)


def test_a_memory_makes_two_halves_give_what_the_whole_gives(backend):
    lstm, memory = nn.LSTM(4), nn.Memory(2, (2, 4), "float64")
    rows = ok.input("rows", ("steps", 3), "float64")
    streams = ok.Ragged.from_offsets(ok.concat([rows, -rows]), ok.arange(3) * rows.shape[0])
    _, state = lstm(streams, memory.read())
    executor, given = ok.Executor(backend), np.random.default_rng(0).normal(size=(8, 3))
    whole = executor.run(state[0], {"rows": given})
    for training in (False, True):
        halves = [
            executor.run(ok.Program({"h": memory(state[0], state)}, training=training), {"rows": half})
            for half in np.split(given, 2)
        ]
        np.testing.assert_allclose(halves[1]["h"], whole, atol=1e-12)


def test_each_activation_of_a_cell_can_be_chosen(backend):
    options = {"activation": nn.relu, "gate_activation": ok.cos}
    x, h, c = (ok.input(name, ("batch", 3), "float64") for name in "xhc")
    lstm = nn.LSTMCell(3, state_activation=ok.sin, name="lstm", **options)
    gru = nn.GRUCell(3, name="gru", **options)

    def expected(t):
        def shares(cell):
            return t["x"] @ t[f"{cell}.input_weight"] + t[f"{cell}.bias"], t["h"] @ t[f"{cell}.hidden_weight"]

        i, f, candidate, o = sum(shares("lstm")).chunk(4, 1)
        (xr, xz, xn), (hr, hz, hn) = (each.chunk(3, 1) for each in shares("gru"))
        new, z = (xn + (xr + hr).cos() * (hn + t["gru.hidden_bias"])).relu(), (xz + hz).cos()
        return torch.cat([o.cos() * (f.cos() * t["c"] + i.cos() * candidate.relu()).sin(), z * t["h"] + (1 - z) * new])

    feeds = dict(zip("xhc", np.random.default_rng(0).normal(size=(3, 5, 3)), strict=True))
    assert_matches_torch(backend, ok.concat([lstm(x, [h, c])[0], gru(x, [h])[0]]), expected, feeds)
