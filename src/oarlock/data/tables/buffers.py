"""Memory for the native loops."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import MASK_BYTES

Ints = NDArray[np.int32]

_PADDING = b"\xff" * MASK_BYTES


def room(size: int) -> pa.Buffer:
    """From Arrow's pool. `malloc` hands large blocks back to the system, and fresh pages cost as much as parsing."""
    return pa.allocate_buffer(size)


def bytes_of(buffer: pa.Buffer) -> memoryview:
    return memoryview(buffer).cast("B")  # Arrow's are signed.


def padded(text: bytes | memoryview) -> pa.Buffer:
    """A copy that a loop may change, and read a mask's bytes past. They are 0xFF, which is never in UTF-8."""
    copy = room(len(text) + MASK_BYTES)
    view = bytes_of(copy)
    view[: len(text)], view[len(text) :] = text, _PADDING
    return copy


def int_table(rows: int, width: int) -> Ints:
    return np.ndarray((rows, width), np.int32, room(4 * rows * width))
