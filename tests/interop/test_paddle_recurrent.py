import itertools

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import oarlock as ok
from oarlock import nn
from oarlock.errors import ModelFileError, OarlockError
from oarlock.interop import load_paddle_weights, paddle_cell_weights
from tests.interop.old_files import paddle_bytes

H, INPUTS = 5, 3


def lstmemory(projected, weight, bias):
    h = c = np.zeros(H)
    peep_input, peep_forget, peep_output = bias[4 * H :].reshape(3, H)
    for row in projected:
        candidate, i, f, o = (row + bias[: 4 * H] + h @ weight.reshape(H, 4 * H)).reshape(4, H)
        c = np.tanh(candidate) * expit(i + c * peep_input) + c * expit(f + c * peep_forget)
        yield (h := expit(o + c * peep_output) * np.tanh(c))


def grumemory(projected, weight, bias):
    h = np.zeros(H)
    gate_weight, state_weight = weight[: 2 * H * H].reshape(H, 2 * H), weight[2 * H * H :].reshape(H, H)
    for row in projected + bias:
        z, r = expit(row[: 2 * H] + h @ gate_weight).reshape(2, H)
        yield (h := (1 - z) * h + z * np.tanh(row[2 * H :] + (r * h) @ state_weight))


def recurrent(projected, weight, bias):
    h = np.zeros(H)
    for row in projected + bias:
        yield (h := np.tanh(row + h @ weight.reshape(H, H)))


KINDS = {
    "rnn": (lambda **options: nn.RNN(H, **options), recurrent, 1, 1),
    "lstm": (lambda **options: nn.LSTM(H, peepholes=True, **options), lstmemory, 4, 7),
    "gru": (lambda **options: nn.GRU(H, reset_after=False, **options), grumemory, 3, 3),
}


def drawn(*sizes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=size).astype(np.float32) for size in sizes]


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_parameters_gives_what_paddle_computes(kind, backend, tmp_path):
    make, formulas, gates, biases = KINDS[kind]
    *stored, words = drawn(H * gates * H, biases * H, INPUTS * gates * H, gates * H, (6, INPUTS))
    names = ["_rnn.w0", "_rnn.wbias", "_fc.w0", "_fc.wbias"]
    for name, array in zip(names, stored, strict=True):
        (tmp_path / name).write_bytes(paddle_bytes(array))
    layer, executor = make(), ok.Executor(backend)
    outputs, _ = layer(ok.ragged_input("x", (INPUTS,)))
    converting = {layer.cells[0][False]: ("rnn", "fc")}
    assert load_paddle_weights(tmp_path, outputs.rows, executor.scope, converting=converting) == ([], [])
    expected = list(formulas(words @ stored[2].reshape(INPUTS, -1) + stored[3], *stored[:2]))
    np.testing.assert_allclose(executor.run(outputs.rows, {"x": [words]}), expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reversed_layer_on_a_projected_input_with_the_dimensions_of_a_tar(kind):
    make, formulas, gates, biases = KINDS[kind]
    weight, bias, projected = drawn((H, gates * H), (1, biases * H), (4, gates * H))
    layer, executor = make(reverse=True), ok.Executor("reference")
    outputs, _ = layer(ok.ragged_input("x", (gates * H,)))
    stated = weight.reshape(H, H, 4) if kind == "lstm" else weight
    executor.scope.update(paddle_cell_weights(layer.cells[0][True], stated, bias))
    expected = list(formulas(projected[::-1], weight.ravel(), bias[0]))[::-1]
    np.testing.assert_allclose(executor.run(outputs.rows, {"x": [projected]}), expected, atol=1e-5)


def test_what_does_not_fit_is_refused():
    weight, bias, projection = drawn(3 * H * H, 3 * H, (INPUTS, 3 * H))
    for other in (nn.GRUCell(H), nn.LSTMCell(H), nn.RNN(H)):
        with pytest.raises(OarlockError, match="reset_after=False"):
            paddle_cell_weights(other, weight, bias)
    with pytest.raises(OarlockError, match="only if gate_activation"):
        paddle_cell_weights(nn.GRUCell(H, reset_after=False, gate_activation=nn.relu), weight, bias)
    cell = nn.GRUCell(H, reset_after=False)
    with pytest.raises(OarlockError, match="build the model"):
        paddle_cell_weights(cell, weight, bias, projection)
    cell(ok.input("x", (2, INPUTS)), cell.zeros(2))
    for arrays, message in [
        ((weight[1:], bias, projection), "wants a weight"),
        ((weight, bias, projection.T), "wants a projection"),
        ((weight, bias), "wants a projection"),
        ((weight, bias * np.nan, projection), "NaN"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            paddle_cell_weights(cell, *arrays)


def test_a_crf_scores_paths_as_paddles_does(tmp_path):
    weight, emissions = drawn((H + 2, H), (3, H))
    (tmp_path / "___crf_layer_0__.w0").write_bytes(paddle_bytes(weight))
    x, crf, executor = ok.ragged_input("x", (H,)), nn.CRF(), ok.Executor("reference")
    losses = crf(x, ok.ragged_input("tags", (), "int64", like=x))
    with pytest.raises(ModelFileError, match=r"has no _crf\.w0; it has ___crf"):
        load_paddle_weights(tmp_path, losses, executor.scope, converting={crf: "crf"})
    load_paddle_weights(tmp_path, losses, executor.scope, converting={crf: "crf_layer_0"})

    def score(a, b, c):
        return weight[0, a] + weight[2 + a, b] + weight[2 + b, c] + weight[1, c] + emissions[[0, 1, 2], [a, b, c]].sum()

    expected = logsumexp([score(*path) for path in itertools.product(range(H), repeat=3)]) - score(4, 0, 2)
    np.testing.assert_allclose(executor.run(losses, {"x": [emissions], "tags": [[4, 0, 2]]}), [expected], 1e-5)
