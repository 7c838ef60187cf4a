"""The native loop that parses slot text. Importing this module imports Numba.

Text is reached by address and eight bytes at a time, as little-endian words, so no array is counted or checked per
token. Every scan stops at a newline, which the caller puts at the end, with a word of padding after it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from oarlock.jit import entry_point, helper

# Why parsing stopped.
FINE, BAD_TOKEN, BAD_ID, BAD_NUMBER, BAD_LABEL, REPEATED_SLOT, DENSE_COUNT, NO_LABEL, LONG_LINE = range(9)

_TAB, _NEWLINE, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\t\n\r +-.0:e"
_BYTE_ORDER_MARK = 0xBFBBEF
_EACH_BYTE = 0x0101010101010101
_MAX_POWER = 300
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MAX_POWER + 1)])
_MAX_EXACT_POWER = 22
_EXACT_BELOW = 2.0**53
_ROUNDING_MARGIN = 1e-13  # Wider than the error gathered over the 308 digits that a float64 can hold.
_MAX_ID = 2**63 - 1
_ONE, _TWO = np.uint64(1), np.uint64(2)  # An unsigned index is not checked for being negative.


def name_patterns(names: Sequence[str | None]) -> NDArray[np.int64]:
    """A row for each slot: the length of "name:", then each word of it beside its mask. None matches nothing."""
    prefixes = [b"" if name is None else f"{name}:".encode() for name in names]
    words = max(len(prefix) for prefix in prefixes) // 8 + 1
    patterns = np.zeros((len(names), 1 + 2 * words), np.int64)
    for pattern, prefix in zip(patterns, prefixes, strict=True):
        pattern[0] = len(prefix)
        pattern[1::2] = np.frombuffer((prefix or b"\xff").ljust(8 * words, b"\0"), "<i8")
        pattern[2::2] = np.frombuffer((b"\xff" * len(prefix)).ljust(8 * words, b"\0"), "<i8")
    return patterns


def _load(bits: int) -> Any:
    """Makes `load(address)`, for an unsigned integer at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
        return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

    return intrinsic(lambda typing_context, address: (types.int64(types.int64), emit))


def _emit_leading_digits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`leading_digits(word)` gives the count of decimal digits that start a word, and their value. No branches."""
    constant = ir.IntType(64)
    digits = builder.xor(arguments[0], constant(_ZERO * _EACH_BYTE))
    above_nine = builder.or_(builder.add(digits, constant(0x76 * _EACH_BYTE)), digits)
    first_other = builder.cttz(builder.and_(above_nine, constant(0x80 * _EACH_BYTE)), ir.IntType(1)(0))
    count = builder.lshr(first_other, constant(3))
    # In two halves, because one shift by 64 is undefined.
    half_shift = builder.sub(constant(32), builder.shl(count, constant(2)))
    value = builder.shl(builder.shl(digits, half_shift), half_shift)
    # Neighbours merge into numbers of two digits, then four, then eight.
    for bits, scale, mask in (8, 10, 0x00FF00FF00FF00FF), (16, 100, 0x0000FFFF0000FFFF), (32, 10_000, 0xFFFFFFFF):
        merged = builder.lshr(builder.mul(value, constant((scale << bits) + 1)), constant(bits))
        value = builder.and_(merged, constant(mask))
    return context.make_tuple(builder, signature.return_type, [count, value])


_byte_at = _load(8)
_word_at = _load(64)
_leading_digits = intrinsic(
    lambda typing_context, word: (types.UniTuple(types.int64, 2)(types.int64), _emit_leading_digits)
)


@helper
def _append_digits(at: int, number: float) -> tuple[int, float]:
    while True:
        count, value = _leading_digits(_word_at(at))
        number = number * _POWERS_OF_TEN[count] + value
        at += count
        if count < 8:
            return at, number


@helper
def _read_number(start: int) -> tuple[int, float]:
    """The end of a decimal number (`start` if there is none), and a float64 that rounds to its float32.

    That is NaN where float64 arithmetic cannot settle the rounding, or the number may be too large for a float32.
    """
    at = start
    sign = 1.0
    first = _byte_at(at)
    if first < _POINT:
        if first != _MINUS and first != _PLUS:
            return start, 0.0
        sign = -1.0 if first == _MINUS else 1.0
        at += 1
    if _ZERO <= first <= _ZERO + 9 and _byte_at(at + 1) < _ZERO:
        point, number = at + 1, float(first - _ZERO)  # Scaled features have one digit before the point.
    else:
        point, number = _append_digits(at, 0.0)
    fraction = point + (_byte_at(point) == _POINT)
    end, number = _append_digits(fraction, number)
    if (point - at) + (end - fraction) == 0:
        return start, 0.0
    power = fraction - end
    if _byte_at(end) | 0x20 == _E:
        mark = _byte_at(end + 1)
        at = end + 1 + ((mark == _MINUS) | (mark == _PLUS))
        end, exponent = _append_digits(at, 0.0)
        if end == at:
            return start, 0.0
        if exponent > _EXACT_BELOW:
            return end, np.nan
        power += int(-exponent if mark == _MINUS else exponent)
    if number < _EXACT_BELOW and -_MAX_EXACT_POWER <= power <= 0:
        return end, sign * number / _POWERS_OF_TEN[-power]
    if -_MAX_POWER <= power <= _MAX_POWER:
        number = number / _POWERS_OF_TEN[-power] if power < 0 else number * _POWERS_OF_TEN[power]
        above = np.float32(number * (1 + _ROUNDING_MARGIN))
        if above == np.float32(number * (1 - _ROUNDING_MARGIN)) and above < np.inf:
            return end, sign * number
    return end, np.nan


@helper
def _read_id(start: int) -> tuple[int, int]:
    """The end of a run of digits and its value, which stops growing at the largest int64."""
    count, value = _leading_digits(_word_at(start))
    at = start + count
    if count == 8:
        while _ZERO <= _byte_at(at) <= _ZERO + 9:
            digit = _byte_at(at) - _ZERO
            value = _MAX_ID if value > (_MAX_ID - digit) // 10 else value * 10 + digit
            at += 1
    return at, value


@helper
def _is_named(token: int, patterns: NDArray[np.int64], slot: np.uint64) -> bool:
    if _word_at(token) & patterns[slot, 2] != patterns[slot, 1]:
        return False
    matched = 8
    while matched < patterns[slot, 0]:
        word = np.uint64(matched >> 2)
        if _word_at(token + matched) & patterns[slot, word + _TWO] != patterns[slot, word + _ONE]:
            return False
        matched += 8
    return True


@helper
def _find_slot(token: int, patterns: NDArray[np.int64], guess: np.uint64) -> np.uint64:
    """The token's slot, or the count of slots. After an absent slot, the right one is just past the wrong guess."""
    slots = np.uint64(patterns.shape[0])
    slot = guess
    while True:
        slot = slot + _ONE if slot + _ONE < slots else np.uint64(0)
        if slot == guess:
            return slots
        if _is_named(token, patterns, slot):
            return slot


@entry_point
def parse_lines(
    text: int,
    start: int,
    size: int,
    patterns: NDArray[np.int64],
    successors: NDArray[np.uint64],
    last_seen: NDArray[np.int64],
    table_rows: int,
    labelled: bool,
    max_line_bytes: int,
    ids: NDArray[np.int64],
    dense: NDArray[np.float32],
    labels: NDArray[np.float32],
    places: NDArray[np.int32],
    unsettled: NDArray[np.int32],
) -> tuple[int, int, int, int, int, int]:
    """Parses bytes `start` to `size` of the text at address `text`, until the outputs are full or a line is at fault.

    Slots are numbered as in `SlotSchema.names`. `successors` learns which slot follows which, with one more entry for
    the start of a line, and `last_seen` (all -1) is scratch. `places` gets each row's line number and end offset.
    `unsettled` gets the row, column and offset of each dense value that `_read_number` left open.

    Returns the counts of rows, lines and unsettled values, the offset after the last good line, the fault, and
    the offset of the token at fault.
    """
    slots = np.uint64(patterns.shape[0])
    dense_slot = np.uint64(ids.shape[1])
    label_slot = np.uint64(ids.shape[1] + 1)
    width = dense.shape[1]
    row = lines = unsettled_count = 0
    fault = FINE
    line = token = at = text + start
    while line < text + size and row < labels.shape[0]:
        if _word_at(at) & 0xFFFFFF == _BYTE_ORDER_MARK:
            at += 3
        for column in range(ids.shape[1]):
            ids[row, column] = 0
        dense_count = 0
        previous = slots
        blank = True
        while True:
            byte = _byte_at(at)
            if byte <= _SPACE:
                if byte != _SPACE and byte != _TAB:
                    break
                at += 1
                continue
            token = at
            blank = False

            slot = dense_slot if previous == dense_slot and dense_count < width else successors[previous]
            if not _is_named(at, patterns, slot):
                slot = _find_slot(at, patterns, slot)
                if slot == slots:
                    while _byte_at(at) > _SPACE and _byte_at(at) != _COLON:
                        at += 1
                    if at == token or _byte_at(at) != _COLON:
                        fault = BAD_TOKEN
                        break
                    while _byte_at(at) > _SPACE:
                        at += 1
                    continue
                successors[previous] = slot
            previous = slot
            value_start = at + patterns[slot, 0]

            if slot < dense_slot:
                at, id_ = _read_id(value_start)
                if at == value_start or _byte_at(at) > _SPACE or id_ >= table_rows:
                    fault = BAD_ID
                    break
                ids[row, slot] = id_
            else:
                at, number = _read_number(value_start)
                if at == value_start or _byte_at(at) > _SPACE:
                    fault = BAD_NUMBER if slot == dense_slot else BAD_LABEL
                    break
                if slot == label_slot:
                    if (number != 0) & (number != 1):
                        fault = BAD_LABEL
                        break
                    labels[row] = number
                else:
                    if dense_count < width:
                        dense[row, dense_count] = number
                        if number != number:
                            unsettled[unsettled_count, 0] = row
                            unsettled[unsettled_count, 1] = dense_count
                            unsettled[unsettled_count, 2] = token - text
                            unsettled_count += 1
                    dense_count += 1
            if slot != dense_slot and last_seen[slot] == row:
                fault = REPEATED_SLOT
                break
            last_seen[slot] = row
            # A branch, unlike arithmetic, lets the processor start on the next token before this byte has loaded.
            if _byte_at(at) != _SPACE:
                continue
            at += 1

        if fault == FINE:
            if at - line > max_line_bytes:
                fault = LONG_LINE
            elif byte != _NEWLINE and byte != _RETURN:
                fault = BAD_TOKEN
                token = at
            elif not blank and labelled and last_seen[label_slot] != row:
                fault = NO_LABEL
            elif not blank and dense_count != width:
                fault = DENSE_COUNT
        if fault != FINE:
            break
        at += 2 if byte == _RETURN and _byte_at(at + 1) == _NEWLINE else 1
        line = at
        lines += 1
        if not blank:
            places[row, 0] = lines
            places[row, 1] = at - text
            row += 1
    return row, lines, unsettled_count, line - text, fault, token - text
