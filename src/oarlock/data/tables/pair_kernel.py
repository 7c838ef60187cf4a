"""The native loop that finds the cells in lines of `name:value` words."""

import re
from typing import Any

import numpy as np

from oarlock.data.byte_ops import (
    COLON,
    MASK_BYTES,
    NEWLINE,
    POINT,
    SPACE,
    ZERO,
    byte_at,
    find_byte,
    is_qid,
    leading_digits,
    lowest_bit,
    mask_up_to,
    skip_digits,
    without_lowest_bit,
    word_at,
)
from oarlock.data.tables.blocks import Block
from oarlock.data.tables.buffers import Ints, bytes_of, int_table, padded
from oarlock.data.tables.cells import CODE, KEY, LINE, STOP, VALUE
from oarlock.data.tables.chunk import quote
from oarlock.data.tables.names import (
    FIRST_LINE,
    LAST_ROW,
    SIGNS,
    VALUED_LINE,
    Facts,
    NamedCells,
    code_of,
    length_if_named,
    reserve,
    room_for_names,
)
from oarlock.data.tables.scans import count_byte
from oarlock.jit import entry_point, helper

SLOTS, LIBSVM, LIBFFM = range(3)
LABEL, QID, OTHER_INDEX, FIRST_NAME = range(4)
"""The codes that no name has."""
REPEATED = 1
"""The sign of a name that some row has twice."""

_FORMS = "a name:value pair", "INDEX:VALUE", "FIELD:FEATURE:VALUE"
_MALFORMED, _REPEAT = 1, 2
_NO_ROOM = -1
_COMMENT = re.compile(rb"#[^\n]*")


def split_pairs(block: Block, form: int, enough_names: int | None = None) -> tuple[NamedCells, dict[int, str]]:
    """The cells of the good lines, and what is wrong with each other line. A key is an index, or libffm's feature.

    Past `enough_names`, any index of libsvm may have the code OTHER_INDEX, which saves looking up millions.
    """
    commented = form != SLOTS and count_byte(block.data, ord("#"))
    text = padded(_COMMENT.sub(b"", bytes_of(block.data))) if commented else block.data
    cells = int_table(count_byte(text, COLON) + block.lines, KEY if form == SLOTS else KEY + 2)
    rows, faults = int_table(block.lines, 2), int_table(block.lines, 6)
    rooms, problems = room_for_names(FIRST_NAME + len(cells)), {}
    table, facts = next(rooms)
    while True:
        may_stop = enough_names is not None and len(facts) - FIRST_NAME > enough_names
        names, count, bad = _LOOPS[form](text.address, len(text), may_stop, table, facts, cells, rows, faults)
        blanked = bytearray(text if bad else b"")
        for line, fault, start, end, line_start, line_end in faults[:bad].tolist():
            problem = "repeats an index" if fault == _REPEAT else f"is not {_FORMS[form]}"
            problems[line] = f"{quote(bytes(text[start:end]))} {problem}"
            blanked[line_start:line_end] = b" " * (line_end - line_start)
        text = padded(blanked) if bad else text
        if names == _NO_ROOM:
            table, facts = next(rooms)
        elif bad:  # The names in the bad lines must be forgotten.
            table[:] = facts[:] = 0
        else:
            used = rows[count - 1, STOP] if count else 0
            return NamedCells(text, cells[:used], rows[:count], facts=facts[:names]), problems


@helper
def _is_one(start: int, end: int) -> bool:
    """1, 1. or 1.000"""
    at = start + 2
    while at < end and byte_at(at) == ZERO:
        at += 1
    return byte_at(start) == ZERO + 1 and (end == start + 1 or (byte_at(start + 1) == POINT and at == end))


@helper
def _split(
    form: int, text: int, size: int, may_stop: bool, table: Ints, facts: Facts, cells: Ints, rows: Ints, faults: Ints
) -> tuple[int, int, int]:
    """Gives the counts of codes, rows and faults. A fault is its line, its kind, its word's span and its line's."""
    reserve(facts, FIRST_NAME)
    names, following, line_start, rising, last_index = FIRST_NAME, text, text, True, -1
    cell = first_cell = width = row = line = bad = fault = 0
    for base in range(text, text + size, MASK_BYTES):
        blanks = mask_up_to(base, SPACE)
        while blanks:
            start, end = following, base + lowest_bit(blanks)
            following, blanks = end + 1, without_lowest_bit(blanks)
            if start < end and not fault:
                # Most rows have the names of the row before, in the same places.
                guess = cells[np.uint64(cell - width), CODE] if width else OTHER_INDEX
                length = length_if_named(start, COLON, facts, guess)
                colon = start + length if length else find_byte(start, end, COLON)
                code, key, before_value = OTHER_INDEX, start, colon
                if form == SLOTS:
                    fault = _MALFORMED * ((colon == start) | (colon == end))
                elif colon == end and cell == first_cell:
                    code, before_value = LABEL, start - 1
                else:
                    if form == LIBFFM:
                        key = min(colon + 1, end)
                        before_value = find_byte(key, end, COLON)
                    if form == LIBSVM and is_qid(start):
                        code = QID
                    elif skip_digits(start) != colon or colon == start or before_value == key:
                        fault = _MALFORMED
                    fault |= _MALFORMED * (before_value + 1 >= end)
                if code == OTHER_INDEX and not fault:
                    if form == LIBSVM and may_stop:
                        # Indices whose last eight digits rise cannot repeat.
                        index = leading_digits(word_at(max(colon - 8, start)))[1]
                        rising, last_index = rising & (index > last_index), index
                    if names < len(facts):
                        code = guess if length else code_of(text, start, colon - start, table, facts, names)
                        names += code == names
                    elif not (may_stop and rising):
                        return _NO_ROOM, row, bad
                if not facts[code, LAST_ROW]:
                    facts[code, FIRST_LINE] = line + 1
                elif facts[code, LAST_ROW] == row + 1 and code != OTHER_INDEX:
                    facts[code, SIGNS] = REPEATED
                    fault = fault or _REPEAT * (form == LIBSVM)
                facts[code, LAST_ROW] = row + 1
                if fault:
                    faults[bad, 0], faults[bad, 1] = line, fault
                    faults[bad, 2], faults[bad, 3] = start - text, end - text
                else:
                    if form != SLOTS and not facts[code, VALUED_LINE] and not _is_one(before_value + 1, end):
                        facts[code, VALUED_LINE] = line + 1
                    new = np.uint64(cell)
                    cells[new, CODE] = code
                    cells[new, VALUE], cells[new, VALUE + 1] = before_value + 1 - text, end - text
                    if form != SLOTS:
                        cells[new, KEY], cells[new, KEY + 1] = key - text, before_value - text
                    cell += 1
            if byte_at(end) == NEWLINE:
                if fault:
                    faults[bad, 4], faults[bad, 5] = line_start - text, end - text
                    bad += 1
                if fault or cell > first_cell:
                    rows[row, LINE], rows[row, STOP] = line, cell
                    row, width = row + 1, cell - first_cell
                line, line_start, first_cell, fault, rising, last_index = line + 1, following, cell, 0, True, -1
    return names, row, bad


@entry_point
def _split_slots(*arguments: Any) -> tuple[int, int, int]:
    return _split(SLOTS, *arguments)


@entry_point
def _split_libsvm(*arguments: Any) -> tuple[int, int, int]:
    return _split(LIBSVM, *arguments)


@entry_point
def _split_libffm(*arguments: Any) -> tuple[int, int, int]:
    return _split(LIBFFM, *arguments)


_LOOPS = _split_slots, _split_libsvm, _split_libffm
"""Each is compiled without the other formats' tests."""
