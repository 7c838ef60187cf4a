"""PaddlePaddle's parameter files of 2017: a v2 tar, or a folder such as `pass-00000`.

Each parameter is a file: i32 format, u32 bytes per value, u64 count, and the values. In a tar, `NAME.protobuf` holds
its ParameterConfig, whose field 9 is the dimensions.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from oarlock.data.archives import members
from oarlock.errors import DataError, ModelFileError
from oarlock.graph import Array
from oarlock.interop.paddle_recurrent import paddle_cell_weights, paddle_crf_weights
from oarlock.interop.weights import Loaded, Missing, Model, assign, kernel_axes, listed
from oarlock.nn import CRF, Cell
from oarlock.runtime import Scope

MAX_PARAMETER_BYTES = 16 << 30
HEADER = struct.Struct("<iIQ")
_ORIGINAL, _MKLDNN = 0, 1  # MKL-DNN's dense weights are (out, in).
_DIMS_FIELD = 9
_ROLES = {"weight": "w0", "bias": "wbias", "running_mean": "w1", "running_var": "w2"}


def load_paddle_weights(
    path: str | os.PathLike[str],
    model: Model,
    scope: Scope,
    *,
    names: Mapping[str, str] | None = None,
    converting: Mapping[Cell | CRF, str | tuple[str, str]] | None = None,
    missing: Missing = "fail",
) -> Loaded:
    """Sets each variable of `model` in `scope`: `fc.weight` from `_fc.w0`, `fc.bias` from `_fc.wbias`, and so on.

    `names` maps a layer's or a variable's name here to its name there. `converting` maps a CRF or a cell to its layer
    there, or a cell to that and the linear layer before it.
    """
    files = _ParameterFiles(Path(path).expanduser())
    files.convert(converting or {})
    return assign(files, model, scope, names, missing)


def read_paddle_parameters(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Each parameter in Paddle's layout. It is flat unless a tar states its dimensions."""
    return _ParameterFiles(Path(path).expanduser()).names


def parameter_values(path: Path, name: str, contents: bytes) -> tuple[Array, int]:
    """The flat values of the file `name` in `path`, and its format."""
    form, width, count = HEADER.unpack(contents[: HEADER.size].ljust(HEADER.size, b"\0"))
    if form not in (_ORIGINAL, _MKLDNN) or width not in (4, 8):
        raise ModelFileError(f"{path}: {name} is not a Paddle parameter, or its header is damaged")
    if (held := len(contents) - HEADER.size) != count * width:
        fault = "it is truncated" if held < count * width else "it is damaged, or is sparse, which cannot be read"
        raise ModelFileError(f"{path}: {name} declares {count:,} values and has {held:,} bytes; {fault}")
    return np.frombuffer(contents, f"<f{width}", offset=HEADER.size).astype(f"f{width}"), form


class _ParameterFiles:
    def __init__(self, path: Path) -> None:
        self.path: object = path
        self.names: dict[str, Array] = {}
        self._formats: dict[str, int] = {}
        configs = {}
        try:
            for member, contents in members(path, limit=MAX_PARAMETER_BYTES):
                name = member.rpartition("/")[2]
                if name.endswith(".protobuf"):
                    configs[name.removesuffix(".protobuf")] = contents
                elif b"\0" in contents[: HEADER.size] and not name.startswith("."):  # Not `done` or a config file.
                    self.names[name], self._formats[name] = parameter_values(path, name, contents)
        except DataError as error:
            raise ModelFileError(str(error)) from error
        if not self.names:
            raise ModelFileError(f"{path}: holds no Paddle parameters; name a v2 tar, or a folder such as pass-00000")
        for name, config in configs.items():
            try:
                if dims := [value for field, value in _varint_fields(config) if field == _DIMS_FIELD]:
                    self.names[name] = self.names[name].reshape(dims)
            except (KeyError, IndexError, ValueError) as error:
                raise ModelFileError(f"{path}: {name}.protobuf is damaged, or does not describe {name}") from error

    def convert(self, layers: Mapping[Cell | CRF, str | tuple[str, str]]) -> None:
        """Replaces these layers' arrays by Oarlock's, under their variables' names."""
        old = dict(self.names)

        def taken(layer: str, role: str) -> Array | None:
            name = next((each for each in self.spellings(layer, role) if each in old), "")
            self.names.pop(name, None)
            if self._formats.get(name) == _MKLDNN and role == "weight":
                raise ModelFileError(f"{self.path}: {name} is in MKL-DNN's layout, which cannot be converted")
            return old.get(name)

        def needed(layer: str, role: str) -> Array:
            if (array := taken(layer, role)) is None:
                raise ModelFileError(f"{self.path}: has no {self.spellings(layer, role)[0]}; it has {listed(old)}")
            return array

        for ours, theirs in layers.items():
            layer, projection = (theirs, None) if isinstance(theirs, str) else theirs
            if isinstance(ours, CRF):
                arrays = paddle_crf_weights(ours, needed(layer, "weight"))
            else:
                before = (needed(projection, "weight"), taken(projection, "bias")) if projection else (None, None)
                arrays = paddle_cell_weights(ours, needed(layer, "weight"), needed(layer, "bias"), *before)
            self.names |= arrays
            self._formats |= dict.fromkeys(arrays, _ORIGINAL)

    def spellings(self, layer: str, role: str) -> list[str]:
        # Paddle names an unnamed layer like __fc_layer_0__.
        return [f"_{each}.{_ROLES.get(role, role)}" for each in (layer, f"__{layer}__")]

    def converted(self, name: str, shape: tuple[int, ...]) -> Array:
        array = self.names[name]
        if array.size != math.prod(shape):
            return array
        if len(shape) > 2 or (len(shape) == 2 and self._formats[name] == _MKLDNN):
            # A convolution's values lie as (out, in, *taps), whatever dimensions are stated.
            return array.reshape(shape[-1], shape[-2], *shape[:-2]).transpose(kernel_axes(len(shape)))
        return array if array.ndim == len(shape) == 2 else array.reshape(shape)


def _varint_fields(message: bytes) -> Iterator[tuple[int, int]]:
    """The number and value of each integer field of a protocol buffer."""
    place = 0

    def varint() -> int:
        nonlocal place
        value = 0
        for shift in range(0, 70, 7):
            value |= (message[place] & 0x7F) << shift
            place += 1
            if message[place - 1] < 0x80:
                return value
        raise ValueError("an integer is too long")

    while place < len(message):
        field, kind = divmod(varint(), 8)
        if kind == 0:
            yield field, varint()
        else:
            length = varint() if kind == 2 else {1: 8, 5: 4}[kind]
            place += length
