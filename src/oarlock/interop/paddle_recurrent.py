"""The weights of PaddlePaddle's recurrent layers and CRF of 2017, as those of Oarlock's.

A recurrent layer's input was projected to its gates by another layer, and a cell holds that projection too.
"""

from __future__ import annotations

import numpy as np

from oarlock.errors import ModelFileError, OarlockError
from oarlock.graph import Array, Parameter
from oarlock.nn import CRF, Cell, GRUCell, LSTMCell, RNNCell, sigmoid
from oarlock.nn.layer import Layer
from oarlock.train.named_weights import as_weight


def paddle_cell_weights(
    cell: Cell, weight: Array, bias: Array, projection: Array | None = None, projection_bias: Array | None = None
) -> dict[str, Array]:
    """The parameters of `cell` by name, for `Scope.update`, from arrays as `read_paddle_parameters` gives them.

    `weight` and `bias` are the recurrent layer's. Without a `projection`, the cell's input is that layer's own.
    """
    is_lstm, is_gru = isinstance(cell, LSTMCell) and cell.peepholes, isinstance(cell, GRUCell) and not cell.reset_after
    if not (is_lstm or is_gru or isinstance(cell, RNNCell)):
        raise OarlockError(
            "Paddle's weights fit an RNNCell, an LSTMCell with peepholes=True, or a GRUCell with reset_after=False; "
            "a layer's cells are layer.cells[depth][is_reversed]"
        )
    if is_gru and cell.gate_activation is not sigmoid:
        raise OarlockError(f"{cell.name}: Paddle's update gate can be converted only if gate_activation is nn.sigmoid")
    width, gates, wanted = cell.width, cell.gates * cell.width, _built(cell, "input_weight")
    inputs = cell.fixed_size(wanted, 0)

    def checked(role: str, array: Array, *shape: int) -> Array:
        array = np.asarray(array)
        # A tar states a bias as one row, and an LSTM's weight as (width, width, 4).
        if array.size != np.prod(shape) or (array.ndim > 1 and len(array) not in (1, shape[0])):
            raise ModelFileError(f"{cell.name}: wants a {role} of the shape {shape}, or flat, and got {array.shape}")
        return as_weight(cell.name, role, array, wanted.dtype).reshape(shape)

    weight, bias = checked("weight", weight, width, gates), checked("bias", bias, 7 * width if is_lstm else gates)
    projection = checked("projection", np.eye(gates) if projection is None else projection, inputs, gates)
    offset = 0 if projection_bias is None else checked("projection_bias", projection_bias, gates)
    if is_gru:
        # The values are a (width, 2·width) matrix and then a square one, whatever dimensions are stated.
        weight = np.hstack([part.reshape(width, -1) for part in np.split(weight.ravel(), [2 * width * width])])
    reordered = _lstm_order if is_lstm else _gru_order if is_gru else np.asarray
    arrays = {"input_weight": projection, "hidden_weight": weight, "bias": bias[:gates] + offset}
    converted = {role: reordered(array) for role, array in arrays.items()}
    if is_lstm:
        converted["peepholes"] = bias[gates:].reshape(3, width)
    return {f"{cell.name}.{role}": array for role, array in converted.items()}


def paddle_crf_weights(crf: CRF, weight: Array) -> dict[str, Array]:
    """Paddle's one parameter is a row of starts, a row of ends, and then the transitions."""
    tags = crf.fixed_size(_built(crf, "start"), 0)
    if weight.size != (tags + 2) * tags:
        raise ModelFileError(f"{crf.name}: wants a weight of the shape {(tags + 2, tags)}, and got {weight.shape}")
    rows = weight.reshape(tags + 2, tags)
    return {f"{crf.name}.start": rows[0], f"{crf.name}.end": rows[1], f"{crf.name}.transitions": rows[2:]}


def _built(layer: Layer, role: str) -> Parameter:
    if role not in layer.parameters:
        raise OarlockError(f"{layer.name} has no parameters yet; build the model before converting its weights")
    return layer.parameters[role]


def _lstm_order(array: Array) -> Array:
    candidate, admit, keep, emit = np.split(array, 4, -1)
    return np.concatenate([admit, keep, candidate, emit], -1)


def _gru_order(array: Array) -> Array:
    # Paddle's update gate weighs the candidate and not the old state, and 1 − σ(z) is σ(−z).
    update, reset, candidate = np.split(array, 3, -1)
    return np.concatenate([reset, -update, candidate], -1)
