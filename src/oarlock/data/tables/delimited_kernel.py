"""The native loop that finds the cells of delimited text."""

import numpy as np

from oarlock.data.byte_ops import (
    MASK_BYTES,
    NEWLINE,
    QUOTE,
    byte_at,
    lowest_bit,
    mask_of,
    may_be_space,
    put_byte,
    strip,
    without_lowest_bit,
)
from oarlock.data.tables.buffers import Ints, Padded, int_table, padded
from oarlock.data.tables.cells import CODE, LINE, STOP, VALUE, Cells
from oarlock.data.tables.scans import count_byte
from oarlock.jit import entry_point, helper

_UNTIDY = -1


def split_cells(text: Padded, lines: int, delimiter: bytes, width: int, last_name: bytes = b"") -> Cells | None:
    """The trimmed cells of the rows that are not blank. A cell's code is its place in the row.

    It is None if a row is ragged, has quotes that do not follow RFC 4180, or ends in `last_name`, as the header does.
    """
    copy = padded(text) if count_byte(text, QUOTE) else text
    cells, rows = int_table(min(lines * width, len(text)), 3), int_table(lines, 2)
    count = _split(copy.address, len(text), delimiter[0], width, last_name, cells, rows)
    return None if count == _UNTIDY else Cells(copy, cells[: count * width], rows[:count])


@helper
def _unquote(start: int, limit: int) -> tuple[int, int, int]:
    """Undoubles a field's quotes in place. Gives its new end, the address after its last quote, and its line ends.

    That address is `limit` if the quote does not close.
    """
    at, lines = start, 0
    while True:
        step = lowest_bit(mask_of(at, QUOTE) | mask_of(at, NEWLINE))
        at += step
        if at >= limit:
            return start, limit, lines
        if step < MASK_BYTES:
            if byte_at(at) == QUOTE:
                break
            at, lines = at + 1, lines + 1
    end = at
    while at < limit:
        byte = byte_at(at)
        at += 1
        if byte == QUOTE:
            if byte_at(at) != QUOTE:
                break
            at += 1
        put_byte(end, byte)
        end, lines = end + 1, lines + (byte == NEWLINE)
    return end, at, lines


@helper
def _equals(start: int, end: int, wanted: bytes) -> bool:
    same = 0
    while same < min(end - start, len(wanted)) and byte_at(start + same) == wanted[same]:
        same += 1
    return 0 < same == end - start == len(wanted)


@entry_point
def _split(text: int, size: int, delimiter: int, width: int, last_name: bytes, cells: Ints, rows: Ints) -> int:
    limit, following, base = text + size, text, text - MASK_BYTES
    marks = row = column = filled = line = first_line = 0
    while following < limit:
        while not marks:
            base += MASK_BYTES
            marks = mask_of(base, delimiter) | mask_of(base, NEWLINE) | mask_of(base, QUOTE)
        start, end = following, base + lowest_bit(marks)
        marks, following, byte = without_lowest_bit(marks), end + 1, byte_at(end)
        if byte == QUOTE:
            if end != start:
                return _UNTIDY
            start += 1
            end, at, lines = _unquote(start, limit)
            marks, following, byte, line = 0, at + 1, byte_at(at), line + lines
            base = following - MASK_BYTES
            if byte != delimiter and byte != NEWLINE:
                return _UNTIDY
        if (start < end) & (may_be_space(byte_at(start)) | may_be_space(byte_at(max(end - 1, start)))):
            start, end = strip(start, end)
        if column < width:
            cell = np.uint64(row * width + column)
            cells[cell, CODE], cells[cell, VALUE], cells[cell, VALUE + 1] = column, start - text, end - text
        elif start < end:
            return _UNTIDY
        column, filled = column + 1, filled | end - start
        if byte == NEWLINE:
            if filled:
                last = (row + 1) * width - 1
                if column < width or _equals(text + cells[last, VALUE], text + cells[last, VALUE + 1], last_name):
                    return _UNTIDY
                rows[row, LINE], rows[row, STOP] = first_line, last + 1
                row += 1
            first_line = line = line + 1
            column = filled = 0
    return row
