"""Memory for the native loops.

It comes from Arrow's pool: `malloc` hands large blocks back to the system, and fresh pages cost as much as parsing.
"""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import MASK_BYTES

Ints: TypeAlias = NDArray[np.int32]
Padded: TypeAlias = pa.Buffer
"""Text that a loop may read a mask's bytes past. They are 0xFF, which is never in UTF-8."""

_PADDING = b"\xff" * MASK_BYTES


def room(size: int) -> pa.Buffer:
    """For `size` bytes and their padding."""
    return pa.allocate_buffer(size + MASK_BYTES)


def bytes_of(buffer: pa.Buffer) -> memoryview:
    return memoryview(buffer).cast("B")  # Arrow's are signed.


def cut(buffer: pa.Buffer, size: int) -> Padded:
    """The first `size` bytes. The padding is written over those after them."""
    bytes_of(buffer)[size : size + MASK_BYTES] = _PADDING
    return buffer.slice(0, size)


def padded(text: bytes | bytearray | pa.Buffer) -> Padded:
    """A copy."""
    bytes_of(copy := room(len(text)))[: len(text)] = bytes_of(text)
    return cut(copy, len(text))


def int_table(rows: int, width: int) -> Ints:
    return np.ndarray((rows, width), np.int32, room(4 * rows * width))
