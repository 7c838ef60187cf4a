"""Native passes over a whole block of text."""

from typing import NamedTuple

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
    mask_up_to,
    put_byte,
    without_lowest_bit,
)
from oarlock.data.tables.buffers import Padded, cut, room
from oarlock.jit import entry_point


class Census(NamedTuple):
    line_feeds: int
    has_return: bool
    has_zero: bool
    is_ascii: bool


def census(text: Padded) -> Census:
    return Census(*_census(text.address, text.size))


def count_byte(text: Padded, byte: int) -> int:
    return _count(text.address, text.size, byte)


def end_of_lines(text: pa.Buffer) -> int:
    """The length of the whole lines. A carriage return in the last byte may be the first half of CRLF."""
    return _end_of_lines(text.address, text.size)


def with_line_feeds(text: Padded) -> Padded:
    """With a line feed for each CRLF and for each carriage return."""
    result = room(text.size)
    return cut(result, _feed_lines(text.address, text.size, result.address))


def has_strict_quotes(lines: Padded, delimiter: bytes) -> bool:
    """Whether the quotes follow RFC 4180."""
    return _is_strict(lines.address, lines.size, delimiter[0])


@entry_point
def _census(text: int, size: int) -> tuple[int, bool, bool, bool]:
    line_feeds = returns = zeros = others = 0
    for at in range(text, text + size, MASK_BYTES):
        line_feeds += count_bits(mask_of(at, NEWLINE))
        returns, zeros = returns | mask_of(at, RETURN), zeros | mask_of(at, 0)
        others |= ~mask_up_to(at, 0x7F) & ~(-2 << min(text + size - at, MASK_BYTES) - 1)
    return line_feeds, returns != 0, zeros != 0, others == 0


@entry_point
def _count(text: int, size: int, byte: int) -> int:
    count = 0
    for at in range(text, text + size, MASK_BYTES):
        count += count_bits(mask_of(at, byte))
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
        quotes = mask_of(base, QUOTE)
        while quotes:
            at, quotes = base + lowest_bit(quotes), without_lowest_bit(quotes)
            beside = byte_at(at + 1 if inside else max(at - 1, text))
            strict &= (beside == delimiter) | (beside == NEWLINE) | (beside == QUOTE)
            inside = not inside
    return strict and not inside
