"""Reads the weights that `paddle.save` writes, without Paddle and without running anything in the file."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.pickles import PickledArray, RefusedError, explained, unpickle
from oarlock.errors import ModelFileError

_NAME_TABLE = "StructuredToParameterName@@"
_SLICE_TABLE = "UnpackBigParamInfor@@"


def read_pdparams(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays of a saved state dict, by name: writable, C-contiguous and in this machine's byte order."""
    path = Path(path).expanduser()
    with explained(path, "Paddle weights", ModelFileError), path.open("rb") as file:
        if not file.peek(1).startswith(pickle.PROTO):
            raise RefusedError("it is not a pickle, as paddle.save writes" if file.peek(1) else "it is empty")
        return _weights(unpickle(file, path.stat().st_size, {"builtins.eval": _dense_tensor}))


def _weights(state: object) -> dict[str, NDArray[Any]]:
    if not isinstance(state, dict):
        raise RefusedError("it does not hold a dict of arrays")
    state.pop(_NAME_TABLE, None)
    sliced = state.pop(_SLICE_TABLE, {})
    weights = {name: _array(name, entry) for name, entry in state.items()}
    # Under protocols 2 and 3, an array of over a gigabyte is saved as flat slices.
    for name, layout in sliced.items():
        slices = [weights.pop(part) for part in layout["slices"]]
        if len(set(map(id, slices))) < len(slices):
            raise RefusedError(f"its entry {name!r:.100} repeats a slice")
        weights[name] = np.concatenate(slices).reshape(layout["OriginShape"])
    return weights


def _array(name: object, entry: object) -> NDArray[Any]:
    match name, entry:
        # A tensor saved outside a plain state dict is a pair of its own name and its array.
        case str(), (PickledArray() as pickled) | (str(), PickledArray() as pickled):
            return pickled.array
    raise RefusedError(f"its entry {name!r:.100} is not a named array")


def _dense_tensor(source: object, names: object = None) -> object:
    """Paddle pickles a static-graph tensor as `eval("data", {"data": array})`."""
    match source, names:
        case "data", {"data": PickledArray() as pickled}:
            return pickled
    raise RefusedError("it asks to run code with eval")
