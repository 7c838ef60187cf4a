"""Fitting another model's arrays to a model's variables, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import ModelFileError
from oarlock.graph import Array, Variable


def as_weight(path: object, name: str, array: Array, dtype: str = "float32") -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        weight = array.astype(dtype, order="C")
    if not np.isfinite(weight).all():
        raise ModelFileError(f"{path}: {name} holds a NaN or an infinity; the weights are damaged")
    return weight


def fitted_weights(
    path: object,
    variables: Mapping[str, Variable],
    names: Mapping[str, str],
    read: Callable[[str, Variable], ArrayLike],
    advice: str,
) -> dict[str, Array]:
    """The contents of the variables in `names`, which has each one's name at `path`. `advice` follows a misfit."""
    weights = {}
    for ours, theirs in names.items():
        variable = variables[ours]
        if not variable.type.admits((array := np.asarray(read(theirs, variable))).shape):
            raise ModelFileError(
                f"{path}: {theirs} has the shape {array.shape}, and {ours} wants {variable.shape}; {advice}"
            )
        weights[ours] = as_weight(path, theirs, array, variable.dtype)
    return weights
