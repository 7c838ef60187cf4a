"""Tensors to and from safetensors files."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from oarlock.errors import ModelFileError, NonFiniteError
from oarlock.graph import Array, Variable
from oarlock.graph.types import DTYPES, known_to_numpy
from oarlock.runtime import Scope

MAPPED_BYTES = 64 << 20
_ELEMENT_TYPES = dict(zip(("BOOL", "U8", "I32", "I64", "F16", "BF16", "F32", "F64"), DTYPES, strict=True))


def require_finite(name: str, tensor: Array) -> Array:
    if not np.isfinite(tensor).all():
        raise NonFiniteError(f"{name} holds a NaN or an infinity, so nothing was saved")
    return tensor


def write_tensors(scope: Scope, names: Iterable[str], path: Path) -> None:
    tensors = {name: require_finite(name, np.asarray(scope.view(name), order="C")) for name in names}
    try:
        save_file(tensors, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def read_tensors(path: Path, mapped: bool = True) -> dict[str, Array]:
    """Large tensors are mapped: they take memory only for the rows in use, and a write leaves the file alone."""
    try:
        with safe_open(path, "numpy") as checked, path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))

            def tensor(name: str) -> Array:
                if (stored := header[name]["dtype"]) not in _ELEMENT_TYPES:
                    raise ModelFileError(f"{path}: {name} holds {stored} numbers; save it as float32")
                start, end = header[name]["data_offsets"]
                dtype, shape = known_to_numpy(_ELEMENT_TYPES[stored]), tuple(header[name]["shape"])
                if not mapped or end - start < MAPPED_BYTES:
                    return np.asarray(checked.get_tensor(name))
                return np.require(np.memmap(file, dtype, "c", 8 + length + start, shape), requirements=["A", "E"])

            return {name: tensor(name) for name in sorted(checked.keys())}
    except ModelFileError:
        raise
    except (SafetensorError, OSError, ValueError) as error:
        raise ModelFileError(f"{path}: cannot be read: {error}") from error


def check_tensors(tensors: Mapping[str, Array], variables: Mapping[str, Variable], source: Path) -> None:
    """Raises unless `tensors` are exactly the contents of `variables`."""
    for name in sorted(tensors.keys() ^ variables.keys()):
        fault = f"they have {name}, which the model lacks" if name in tensors else f"they lack {name}"
        raise ModelFileError(f"{source}: the weights are of another model: {fault}")
    for name, variable in variables.items():
        if not variable.type.admits(shape := tensors[name].shape):
            raise ModelFileError(
                f"{source}: the weights are of another model: {name} has the shape {shape}, not {variable.shape}"
            )
