"""The native loops that go through a column of Arrow text."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import (
    MASK_BYTES,
    POINT,
    SPACE,
    ZERO,
    byte_at,
    int32_at,
    mask_of,
    mask_up_to,
    may_be_space,
    strip,
)
from oarlock.data.decimals import UNREAD, read_decimal, read_short_decimal, short_decimal
from oarlock.data.tables.buffers import Padded
from oarlock.jit import entry_point, helper

NO_MARK = -1
_CAPITAL_T, _CAPITAL_F = b"TF"
_COMPOSED_BELOW = 0xCC
"""No character before U+0300, whose first byte this is, changes in NFC."""


def plain_numbers(text: pa.Array, mark: int) -> tuple[NDArray[np.float64], int, bool]:
    """The numbers, the count of those that are left infinite, and whether any of the others has the decimal `mark`.

    Null and empty values are NaN.
    """
    values = np.empty(len(text))
    return values, *_read_numbers(*addresses_of(text), 4, mark, values)


def numbers_between(text: Padded, spans: NDArray[np.int32]) -> NDArray[np.float64]:
    """The number for each start and end in the last axis of `spans`. What is not read is not finite."""
    values = np.empty(spans.shape[:-1])
    _read_numbers(
        spans.ctypes.data, text.address, text.address + text.size + MASK_BYTES, 0, 0, 8, POINT, values.reshape(-1)
    )
    return values


def is_canonical(text: pa.Array, or_empty: bool = False) -> bool:
    """True only if no value is empty, or has spaces around it, a loose accent, or the look of 7.0 or True."""
    return not len(text) or _is_canonical(*addresses_of(text), len(text), text.null_count, or_empty)


def split_at(text: pa.Array, byte: int) -> tuple[pa.Array, NDArray[np.int32]]:
    """Every value's parts, and the offsets of the values among them. A null has none."""
    contents, ends = _split(*addresses_of(text), byte, offsets := np.zeros(len(text) + 1, np.int32))
    return pa.StringArray.from_buffers(offsets[-1], pa.py_buffer(ends), pa.py_buffer(contents)), offsets


def addresses_of(text: pa.Array) -> tuple[int, int, int, int, int]:
    """The addresses of the offsets, the bytes, their buffer's end and the bits of validity, and the first bit."""
    valid, offsets, data = text.buffers()
    start, size = (data.address, data.size) if data else (0, 0)
    first = text.offset
    return offsets.address + 4 * first if offsets else 0, start, start + size, valid.address if valid else 0, first


@helper
def is_valid(valid: int, bit: int) -> bool:
    return valid == 0 or byte_at(valid + (bit >> 3)) >> (bit & 7) & 1 != 0


@entry_point
def _read_numbers(
    offsets: int, data: int, readable: int, valid: int, first: int, step: int, mark: int, values: NDArray[np.float64]
) -> tuple[int, bool]:
    # First each value's place takes its text, if that is one word. No text is -1, and no number is 0.
    words = values.view(np.int64)
    for row in range(len(words)):
        start, end = data + int32_at(offsets + step * row), data + int32_at(offsets + step * row + 4)
        word = short_decimal(start, end) if start + 9 <= readable else 0
        words[row] = word | -(not is_valid(valid, first + row))
    unread, any_marked = 0, False
    for row in range(len(words)):
        word = words[row]
        value, marked = read_short_decimal(word, mark)
        value = np.nan if word == -1 else value
        words[row] = np.float64(value).view(np.int64)
        unread, any_marked = unread + (value == UNREAD), any_marked | marked
    for row in range(len(values) if unread else 0):
        if values[row] == UNREAD:
            start, end = data + int32_at(offsets + step * row), data + int32_at(offsets + step * row + 4)
            stop, value, marked = read_decimal(start, end, mark)
            if stop == end and abs(value) < UNREAD:
                values[row], unread, any_marked = value, unread - 1, any_marked | marked
            elif start == end:
                values[row], unread = np.nan, unread - 1
    return unread, any_marked


@entry_point
def _split(
    offsets: int, data: int, readable: int, valid: int, first: int, byte: int, firsts: NDArray[np.int32]
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    count, separators = len(firsts) - 1, 0
    start, end = (data + int32_at(offsets), data + int32_at(offsets + 4 * count)) if count else (0, 0)
    for at in range(start, end):
        separators += byte_at(at) == byte
    contents, ends = np.empty(end - start, np.uint8), np.zeros(count + separators + 1, np.int32)
    size = parts = 0
    for row in range(count):
        if is_valid(valid, first + row):
            for at in range(data + int32_at(offsets + 4 * row), data + int32_at(offsets + 4 * row + 4)):
                own = byte_at(at)  # There is no branch on it, since that would be a coin toss.
                contents[np.uint64(size)], ends[np.uint64(parts + 1)] = own, size
                size, parts = size + (own != byte), parts + (own == byte)
            parts += 1
            ends[parts] = size
        firsts[row + 1] = parts
    return contents[:size], ends


@entry_point
def _is_canonical(
    offsets: int, data: int, readable: int, valid: int, first: int, count: int, nulls: int, or_empty: bool
) -> bool:
    # The first two loops are vectorised, and for most columns they settle it.
    empty = 0
    for row in range(0 if or_empty else count):
        empty += int32_at(offsets + 4 * row) == int32_at(offsets + 4 * row + 4)
    at, end, suspect, loose = data + int32_at(offsets), data + int32_at(offsets + 4 * count), 0, 0
    while at + MASK_BYTES <= end:
        suspect |= mask_up_to(at, SPACE) | ~mask_up_to(at, 0x7F)
        suspect |= mask_of(at, POINT) | mask_of(at, _CAPITAL_T) | mask_of(at, _CAPITAL_F)
        loose |= ~mask_up_to(at, _COMPOSED_BELOW - 1)
        at += MASK_BYTES
    while at < end:
        byte, at = byte_at(at), at + 1
        suspect |= may_be_space(byte) | (byte == POINT) | (byte == _CAPITAL_T) | (byte == _CAPITAL_F)
        loose |= byte >= _COMPOSED_BELOW
    if loose or not (suspect or (empty and nulls)):
        return not loose and not empty
    for row in range(count):
        start, end = data + int32_at(offsets + 4 * row), data + int32_at(offsets + 4 * row + 4)
        if start == end:
            if is_valid(valid, first + row) and not or_empty:
                return False
        elif suspect and may_be_respelled(start, end):
            return False
    return True


@helper
def may_be_respelled(start: int, end: int) -> bool:
    """Whether some text has spaces around it, or the look of 7.0 or True."""
    opening, at = byte_at(start), end - 1
    if (may_be_space(opening) | may_be_space(byte_at(at))) and strip(start, end) != (start, end):
        return True
    while at > start and byte_at(at) == ZERO:
        at -= 1
    if byte_at(at) == POINT and at < end - 1:
        return True
    return (opening == _CAPITAL_T and end - start == 4) or (opening == _CAPITAL_F and end - start == 5)
