"""The IDX format of MNIST: two zero bytes, a type code, the number of axes, their sizes, and big-endian elements."""

import gzip
import math
import os
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.streams import open_bytes, read_into
from oarlock.errors import DataError

MAX_IDX_BYTES = 16 << 30
_MAX_AXES = 16
_MOST_INFLATION = 1032
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in an IDX file, plain or gzip."""
    with open_bytes(path) as stream:
        match list(stream.read(4)):
            case [0, 0, code, axes] if code in _TYPES and 0 < axes <= _MAX_AXES:
                element, sizes = np.dtype(_TYPES[code]), stream.read(4 * axes)
            case [0x1F, 0x8B, *_]:
                raise DataError(f"{path}: holds gzip data; unpack it, or give it a name that ends in .gz")
            case _:
                raise DataError(f"{path}: not an IDX file")
        if len(sizes) < 4 * axes:
            raise DataError(f"{path}: the file is truncated; it ends inside its header")
        shape = struct.unpack(f">{axes}I", sizes)
        if math.prod(size or 1 for size in shape) * element.itemsize > MAX_IDX_BYTES:
            raise DataError(f"{path}: declares the shape {shape}, which is over the limit of {MAX_IDX_BYTES >> 30} GiB")
        declared = math.prod(shape) * element.itemsize
        # A false size in the header must cost nothing, so no more is allocated than the file can hold.
        most = os.fstat(stream.fileno()).st_size * (_MOST_INFLATION if isinstance(stream, gzip.GzipFile) else 1)
        contents = np.empty(min(declared + 1, most), np.uint8)
        contents = contents[: read_into(stream, contents.data)]
    if len(contents) != declared:
        held = "more" if len(contents) > declared else f"only {len(contents):,}"
        raise DataError(f"{path}: the file is damaged; its shape {shape} needs {declared:,} bytes, and it has {held}")
    return contents.view(element).reshape(shape).astype(element.newbyteorder("="), copy=False)
