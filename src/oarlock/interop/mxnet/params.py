"""A `.params` file: a header, a counted list of arrays, and a counted list of their names, all little-endian."""

from __future__ import annotations

import math
import os
import struct
from pathlib import Path
from typing import IO

import numpy as np

from oarlock.data.files import unreadable
from oarlock.errors import ModelFileError
from oarlock.graph import Array

_LIST_MAGIC = 0x112
# An array begins with one of these, or before 0.11 with its number of axes.
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_TYPES = dict(enumerate(["<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?"]))
_MAX_AXES = 16


def read_mxnet_params(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in MXNet's layouts, by name, without `arg:` and `aux:`."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as stream:
            file = _File(stream, path.stat().st_size)
            if file.left < 16 or file.numbers("Q", 2)[0] != _LIST_MAGIC:
                raise ValueError("not an MXNet .params file")
            arrays = [file.array() for _ in range(file.number("Q"))]
            if file.number("Q") != len(arrays):
                raise ValueError("its arrays have no names; save a dict of them")
            names = [file.take(file.number("Q")).decode("utf-8") for _ in arrays]
    except OSError as error:
        raise unreadable(path, error, ModelFileError) from error
    except ValueError as error:
        raise ModelFileError(f"{path}: {error}") from error
    named = zip(names, arrays, strict=True)
    return {name.removeprefix("arg:").removeprefix("aux:"): array for name, array in named if array is not None}


class _File:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self.left = size

    def take(self, count: int) -> bytes:
        if count > self.left:
            raise ValueError(
                f"the file is truncated or damaged; it declares {count:,} bytes where {self.left:,} remain"
            )
        self.left -= count
        return self._stream.read(count)

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = struct.Struct(f"<{count}{code}")
        return layout.unpack(self.take(layout.size))

    def number(self, code: str) -> int:
        return self.numbers(code, 1)[0]

    def array(self) -> Array | None:
        """None stands for an array that was never given a shape."""
        magic = self.number("I")
        if magic in (_V2, _V3) and self.number("i") > 0:
            raise ValueError("it holds a sparse array; save it dense, with tostype('default')")
        versioned = magic in (_V1, _V2, _V3)
        axes = self.number("i") if versioned else magic
        if axes == (-1 if magic == _V3 else 0):
            return None
        if not 0 <= axes <= _MAX_AXES or min(shape := self.numbers("q" if versioned else "I", axes), default=0) < 0:
            raise ValueError("the file is damaged; an array has an impossible shape")
        _device_type, _device_number, code = self.numbers("i", 3)
        if code not in _TYPES:
            raise ValueError(f"an array has the type code {code}, which Oarlock does not read; save it as float32")
        element = np.dtype(_TYPES[code])
        contents = self.take(math.prod(shape) * element.itemsize)
        return np.frombuffer(contents, element).reshape(shape).astype(element.newbyteorder("="))
