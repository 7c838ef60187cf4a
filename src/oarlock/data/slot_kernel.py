"""The native loop that parses slot text. Importing this module imports Numba.

Every scan stops at a newline, which the caller puts at the end, with a word of padding after it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oarlock.data.byte_ops import (
    COLON,
    LETTER_E,
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    RETURN,
    SPACE,
    TAB,
    ZERO,
    byte_at,
    leading_digits,
    word_at,
)
from oarlock.jit import entry_point, helper

# Why parsing stopped.
FINE, BAD_TOKEN, BAD_ID, BAD_NUMBER, BAD_LABEL, REPEATED_SLOT, DENSE_COUNT, NO_LABEL, LONG_LINE = range(9)

_BYTE_ORDER_MARK = 0xBFBBEF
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


@helper
def _append_digits(at: int, number: float) -> tuple[int, float]:
    while True:
        count, value = leading_digits(word_at(at))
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
    first = byte_at(at)
    if first < POINT:
        if first != MINUS and first != PLUS:
            return start, 0.0
        sign = -1.0 if first == MINUS else 1.0
        at += 1
    if ZERO <= first <= ZERO + 9 and byte_at(at + 1) < ZERO:
        point, number = at + 1, float(first - ZERO)  # Scaled features have one digit before the point.
    else:
        point, number = _append_digits(at, 0.0)
    fraction = point + (byte_at(point) == POINT)
    end, number = _append_digits(fraction, number)
    if (point - at) + (end - fraction) == 0:
        return start, 0.0
    power = fraction - end
    if byte_at(end) | 0x20 == LETTER_E:
        mark = byte_at(end + 1)
        at = end + 1 + ((mark == MINUS) | (mark == PLUS))
        end, exponent = _append_digits(at, 0.0)
        if end == at:
            return start, 0.0
        if exponent > _EXACT_BELOW:
            return end, np.nan
        power += int(-exponent if mark == MINUS else exponent)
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
    count, value = leading_digits(word_at(start))
    at = start + count
    if count == 8:
        while ZERO <= byte_at(at) <= ZERO + 9:
            digit = byte_at(at) - ZERO
            value = _MAX_ID if value > (_MAX_ID - digit) // 10 else value * 10 + digit
            at += 1
    return at, value


@helper
def _is_named(token: int, patterns: NDArray[np.int64], slot: np.uint64) -> bool:
    if word_at(token) & patterns[slot, 2] != patterns[slot, 1]:
        return False
    matched = 8
    while matched < patterns[slot, 0]:
        word = np.uint64(matched >> 2)
        if word_at(token + matched) & patterns[slot, word + _TWO] != patterns[slot, word + _ONE]:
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
        if word_at(at) & 0xFFFFFF == _BYTE_ORDER_MARK:
            at += 3
        for column in range(ids.shape[1]):
            ids[row, column] = 0
        dense_count = 0
        previous = slots
        blank = True
        while True:
            byte = byte_at(at)
            if byte <= SPACE:
                if byte != SPACE and byte != TAB:
                    break
                at += 1
                continue
            token = at
            blank = False

            slot = dense_slot if previous == dense_slot and dense_count < width else successors[previous]
            if not _is_named(at, patterns, slot):
                slot = _find_slot(at, patterns, slot)
                if slot == slots:
                    while byte_at(at) > SPACE and byte_at(at) != COLON:
                        at += 1
                    if at == token or byte_at(at) != COLON:
                        fault = BAD_TOKEN
                        break
                    while byte_at(at) > SPACE:
                        at += 1
                    continue
                successors[previous] = slot
            previous = slot
            value_start = at + patterns[slot, 0]

            if slot < dense_slot:
                at, id_ = _read_id(value_start)
                if at == value_start or byte_at(at) > SPACE or id_ >= table_rows:
                    fault = BAD_ID
                    break
                ids[row, slot] = id_
            else:
                at, number = _read_number(value_start)
                if at == value_start or byte_at(at) > SPACE:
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
            if byte_at(at) != SPACE:
                continue
            at += 1

        if fault == FINE:
            if at - line > max_line_bytes:
                fault = LONG_LINE
            elif byte != NEWLINE and byte != RETURN:
                fault = BAD_TOKEN
                token = at
            elif not blank and labelled and last_seen[label_slot] != row:
                fault = NO_LABEL
            elif not blank and dense_count != width:
                fault = DENSE_COUNT
        if fault != FINE:
            break
        at += 2 if byte == RETURN and byte_at(at + 1) == NEWLINE else 1
        line = at
        lines += 1
        if not blank:
            places[row, 0] = lines
            places[row, 1] = at - text
            row += 1
    return row, lines, unsettled_count, line - text, fault, token - text
