"""Native passes over a whole block of text."""

import pyarrow as pa

from oarlock.data.byte_ops import (
    MASK_BYTES,
    NEWLINE,
    QUOTE,
    RETURN,
    byte_at,
    copy_over,
    count_bits,
    lowest_bit,
    mask_of,
    put_byte,
    without_lowest_bit,
)
from oarlock.data.tables.buffers import bytes_of, padded, room
from oarlock.jit import entry_point, helper


def count_byte(text: bytes | memoryview, byte: int) -> int:
    """Many times quicker than `text.count`."""
    return _count(_address(text), len(text), byte)


def end_of_lines(text: memoryview) -> int:
    """The length of the whole lines. A carriage return in the last byte may be the first half of CRLF."""
    return _end_of_lines(_address(text), len(text))


def with_line_feeds(text: memoryview) -> memoryview:
    """With a line feed for each CRLF and for each carriage return."""
    if not count_byte(text, RETURN):
        return text
    source, result = padded(text), room(len(text) + MASK_BYTES)
    return bytes_of(result)[: _feed_lines(source.address, len(text), result.address)]


def has_strict_quotes(lines: bytes, delimiter: bytes) -> bool:
    """Whether the quotes follow RFC 4180."""
    return b'"' not in lines or _is_strict(_address(lines), len(lines), delimiter[0])


def _address(text: bytes | memoryview) -> int:
    return int(pa.py_buffer(text).address)


@helper
def _mask_before(at: int, end: int, byte: int) -> int:
    mask = 0
    if at + MASK_BYTES <= end:
        mask = mask_of(at, byte)
    else:
        while end > at:
            end -= 1
            mask = mask << 1 | (byte_at(end) == byte)
    return mask


@entry_point
def _count(text: int, size: int, byte: int) -> int:
    count = 0
    for at in range(text, text + size, MASK_BYTES):
        count += count_bits(_mask_before(at, text + size, byte))
    return count


@entry_point
def _end_of_lines(text: int, size: int) -> int:
    end = size - (size > 0 and byte_at(text + size - 1) == RETURN)
    while end and byte_at(text + end - 1) != NEWLINE and byte_at(text + end - 1) != RETURN:
        end -= 1
    return end


@entry_point
def _feed_lines(text: int, size: int, result: int) -> int:
    start, to = text, result
    for base in range(text, text + size, MASK_BYTES):
        returns = mask_of(base, RETURN)
        while returns:
            at, returns = base + lowest_bit(returns), without_lowest_bit(returns)
            copy_over(to, start, at - start)
            put_byte(to + at - start, NEWLINE)
            start, to = at + 1, to + at - start + (byte_at(at + 1) != NEWLINE)
    copy_over(to, start, text + size - start)
    return to + text + size - start - result


@entry_point
def _is_strict(text: int, size: int, delimiter: int) -> bool:
    strict, inside = True, False
    for base in range(text, text + size, MASK_BYTES):
        quotes = _mask_before(base, text + size, QUOTE)
        while quotes:
            at, quotes = base + lowest_bit(quotes), without_lowest_bit(quotes)
            beside = byte_at(at + 1 if inside else max(at - 1, text))
            strict &= (beside == delimiter) | (beside == NEWLINE) | (beside == QUOTE)
            inside = not inside
    return strict and not inside
