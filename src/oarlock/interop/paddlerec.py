"""The weights of PaddleRec's models under Oarlock's names and layouts."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from oarlock.errors import ModelFileError
from oarlock.graph import Array, Variable
from oarlock.graph.sizes import resolve_shape
from oarlock.interop.paddle import read_pdparams
from oarlock.train.named_weights import as_weight

WEIGHTS_FILE = "rec.pdparams"

_Shape = tuple[int, ...]

# Oarlock's name, PaddleRec's, and the shape there given the shape here.
_NAMES: list[tuple[str, str, Callable[[_Shape], _Shape]]] = [
    (r"id_scalars\.weight", "fm.embedding_one.weight", lambda shape: shape),
    (r"id_vectors\.weight", "fm.embedding.weight", lambda shape: shape),
    (r"number_scalars", "fm.dense_w_one", lambda shape: shape),
    (r"number_vectors", "fm.dense_w", lambda shape: (1, *shape)),
    (r"bias", "bias", lambda shape: (1,)),
    (r"deep\.(.+)", r"dnn.\1", lambda shape: shape),
    (r"cin\.weight_(\d+)", r"cin.cnn_\1.weight", lambda shape: (shape[2], shape[0] * shape[1], 1, 1)),
    (r"cin\.readout", "cin.cin_linear.weight", lambda shape: (*shape, 1)),
    (r"cin\.bias", "cin.cin_linear.bias", lambda shape: (1,)),
]
# DeepFM never adds its bias, and cnn_fc is cin_linear under a second name.
_SPARE = {"bias", "cin.cnn_fc.weight", "cin.cnn_fc.bias"}


def read_paddlerec_weights(path: Path, variables: Mapping[str, Variable]) -> dict[str, Array]:
    """The contents of `variables`, which are xDeepFM's or DeepFM's, from a `rec.pdparams`."""
    stored = read_pdparams(path)
    weights = {}

    def mismatch(fault: str) -> ModelFileError:
        return ModelFileError(f"{path}: the weights do not fit the job's model: {fault}")

    for name, variable in variables.items():
        shape = resolve_shape(variable.shape, {})
        their_name, their_shape = _counterpart(name, shape)
        if (array := stored.pop(their_name, None)) is None:
            raise mismatch(f"they lack {their_name}")
        if array.shape != their_shape:
            raise mismatch(f"{their_name} has the shape {array.shape}, and the job's sizes give {their_shape}")
        if array.dtype.kind != "f":
            raise mismatch(f"{their_name} holds {array.dtype}, not floats")
        if array.ndim == 4:  # A 1 × 1 convolution has its outputs first.
            array = np.moveaxis(array, 0, -1)
        weights[name] = as_weight(path, their_name, array.reshape(shape), variable.dtype)
    if extra := sorted(stored.keys() - _SPARE):
        raise mismatch(f"they have {extra[0]}, which the model lacks")
    return weights


def _counterpart(name: str, shape: _Shape) -> tuple[str, _Shape]:
    for pattern, template, their_shape in _NAMES:
        if match := re.fullmatch(pattern, name):
            return match.expand(template), their_shape(shape)
    raise ModelFileError(f"PaddleRec's xDeepFM and DeepFM have no weight that corresponds to {name}")
