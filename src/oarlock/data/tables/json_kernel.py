"""The native loop that finds the cells of JSON lines whose values are plain, or lists of plain ones."""

import numpy as np

from oarlock.data.byte_ops import (
    COLON,
    COMMA,
    LETTER_E,
    MASK_BYTES,
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    QUOTE,
    SPACE,
    ZERO,
    byte_at,
    first_bytes,
    lowest_bit,
    mask_of,
    mask_up_to,
    put_byte,
    skip_blanks,
    skip_digits,
    word_at,
)
from oarlock.data.tables.blocks import Block
from oarlock.data.tables.buffers import Ints, int_table, padded
from oarlock.data.tables.cells import CODE, LINE, STOP, VALUE
from oarlock.data.tables.names import (
    FIRST_LINE,
    LAST_ROW,
    SIGNS,
    Facts,
    NamedCells,
    code_of,
    room_for_names,
)
from oarlock.data.tables.scans import count_byte
from oarlock.jit import entry_point, helper

INTEGER, LONG_INTEGER, FLOAT, TEXT, TRUTH, IN_LIST = (1 << bit for bit in range(6))
"""The signs of a name's values. A long integer may not fit a float64."""

_NULL, _REFUSED, _NO_ROOM = 0, -1, -2
_EXACT_DIGITS = 15
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _BACKSLASH, _LETTER_U = b"{}[]\\u"
_TRUE, _FALSE, _NONE, _NAN = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null", b"NaN"))
_ESCAPES, _HEX_DIGITS = np.zeros(256, np.int64), np.full(256, -1 << 20, np.int64)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def split_objects(block: Block) -> NamedCells | None:
    """A cell for each value and each item of a list. It is None if any line is bad, or nests deeper."""
    cells = int_table(count_byte(block.data, COMMA) + block.lines, 3)
    rows, rooms = int_table(block.lines, 2), room_for_names(len(block.data))
    while True:
        copy, (table, facts) = padded(block.data) if count_byte(block.data, _BACKSLASH) else block.data, next(rooms)
        names, count, used = _split(copy.address, len(block.data), table, facts, cells, rows)
        if names != _NO_ROOM:
            return None if names == _REFUSED else NamedCells(copy, cells[:used], rows[:count], 0, facts=facts[:names])


@helper
def _hex_escape(at: int) -> int:
    """The number in \\uXXXX, or a negative one."""
    code = 0
    for place in range(2, 6):
        code = 16 * code + _HEX_DIGITS[byte_at(at + place)]
    return code if byte_at(at) == _BACKSLASH and byte_at(at + 1) == _LETTER_U else -1


@helper
def _put_character(at: int, code: int) -> int:
    """Writes its UTF-8, and gives the end."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    put_byte(at, 0xFF80 >> more | code >> 6 * more if more else code)
    for place in range(1, more + 1):
        put_byte(at + place, 0x80 | code >> 6 * (more - place) & 0x3F)
    return at + more + 1


@helper
def _read_text(at: int) -> tuple[int, int]:
    """Undoes a string's escapes in place. Gives its new end, and the address after its quote or else _REFUSED."""
    step = MASK_BYTES
    while step == MASK_BYTES:
        step = lowest_bit(mask_of(at, QUOTE) | mask_of(at, _BACKSLASH) | mask_up_to(at, SPACE - 1))
        at += step
    end = at
    while byte_at(at) != QUOTE:
        byte = byte_at(at)
        if byte < SPACE:
            return end, _REFUSED
        if byte != _BACKSLASH:
            put_byte(end, byte)
            at, end = at + 1, end + 1
        elif _ESCAPES[byte_at(at + 1)]:
            put_byte(end, _ESCAPES[byte_at(at + 1)])
            at, end = at + 2, end + 1
        else:
            code, at = _hex_escape(at), at + 6
            if code >> 10 == 0x36 and _hex_escape(at) >> 10 == 0x37:
                code, at = 0x10000 + ((code & 0x3FF) << 10 | _hex_escape(at) & 0x3FF), at + 6
            if code < 0 or 0xD800 <= code < 0xE000:
                return end, _REFUSED
            end = _put_character(end, code)
    return end, at + 1


@helper
def _read_bare(start: int) -> tuple[int, int]:
    """The end and the sign of a number or a word."""
    digits = start + (byte_at(start) == MINUS)
    at = skip_digits(digits)
    if at == digits:
        word = word_at(start)
        if first_bytes(word, 4) == _TRUE or first_bytes(word, 5) == _FALSE:
            return start + 4 + (first_bytes(word, 5) == _FALSE), TRUTH
        if first_bytes(word, 4) == _NONE:
            return start + 4, _NULL
        return start + 3, _NULL if first_bytes(word, 3) == _NAN else _REFUSED
    good = (byte_at(digits) != ZERO) | (at == digits + 1)
    sign = LONG_INTEGER if at - digits > _EXACT_DIGITS else INTEGER
    if byte_at(at) == POINT:
        digits, sign = at + 1, FLOAT
        at = skip_digits(digits)
        good &= at > digits
    if byte_at(at) | 0x20 == LETTER_E:
        digits, sign = at + 1 + ((byte_at(at + 1) == MINUS) | (byte_at(at + 1) == PLUS)), FLOAT
        at = skip_digits(digits)
        good &= at > digits
    return at, sign if good else _REFUSED


@entry_point
def _split(text: int, size: int, table: Ints, facts: Facts, cells: Ints, rows: Ints) -> tuple[int, int, int]:
    """Gives the counts of names, rows and cells. A null in a list is a cell that ends before it starts."""
    at = text
    names = row = cell = line = 0
    while at < text + size:
        at = skip_blanks(at)
        if byte_at(at) == _OPEN:
            at = skip_blanks(at + 1)
            more = byte_at(at) != _CLOSE
            while more:
                if byte_at(at) != QUOTE:
                    return _REFUSED, 0, 0
                start = at + 1
                end, at = _read_text(start)
                if at == _REFUSED or byte_at(skip_blanks(at)) != COLON:
                    return _REFUSED, 0, 0
                if names == len(facts):
                    return _NO_ROOM, 0, 0
                code = code_of(text, start, end - start, table, facts, names)
                if code == names:
                    names, facts[code, FIRST_LINE] = names + 1, line + 1
                if facts[code, LAST_ROW] == row + 1:
                    return _REFUSED, 0, 0
                facts[code, LAST_ROW] = row + 1

                at = skip_blanks(skip_blanks(at) + 1)
                signs = IN_LIST * (byte_at(at) == _OPEN_LIST)
                if signs:
                    at = skip_blanks(at + 1)
                    more = byte_at(at) != _CLOSE_LIST
                while more:
                    if byte_at(at) == QUOTE:
                        start, sign = at + 1, TEXT
                        end, at = _read_text(start)
                    else:
                        start = at
                        at, sign = _read_bare(start)
                        end = at if sign else start - 1
                    if at == _REFUSED or sign == _REFUSED:
                        return _REFUSED, 0, 0
                    signs |= sign
                    if signs:
                        new = np.uint64(cell)
                        cells[new, CODE], cells[new, VALUE], cells[new, VALUE + 1] = code, start - text, end - text
                        cell += 1
                    at = skip_blanks(at)
                    more = signs >= IN_LIST and byte_at(at) == COMMA
                    if more:
                        at = skip_blanks(at + 1)
                if signs >= IN_LIST:
                    if byte_at(at) != _CLOSE_LIST:
                        return _REFUSED, 0, 0
                    at = skip_blanks(at + 1)
                facts[code, SIGNS] |= signs
                more = byte_at(at) == COMMA
                if more:
                    at = skip_blanks(at + 1)
            if byte_at(at) != _CLOSE:
                return _REFUSED, 0, 0
            rows[row, LINE], rows[row, STOP] = line, cell
            row, at = row + 1, skip_blanks(at + 1)
        if byte_at(at) != NEWLINE:
            return _REFUSED, 0, 0
        at, line = at + 1, line + 1
    return names, row, cell
