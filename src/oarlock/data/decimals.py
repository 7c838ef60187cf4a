"""Reads a decimal number inside a native loop, to the same float64 as `float`. Importing this module imports Numba."""

import numpy as np

from oarlock.data.byte_ops import (
    LETTER_E,
    MINUS,
    PLUS,
    byte_at,
    first_bytes,
    leading_digits,
    leading_zeros,
    top_of_product,
    without_bytes,
    word_at,
)
from oarlock.jit import helper

UNREAD = np.inf

_MAX_POWER, _MAX_EXACT_POWER = 280, 22
_EXACT_BELOW = 1 << 53
_WHOLE_POWERS = 10 ** np.arange(9, dtype=np.int64)
_FITS_BELOW = 9 * 10**18 // _WHOLE_POWERS
_EXACT_POWERS = np.array([float(10**power) for power in range(_MAX_EXACT_POWER + 1)])
_HALVINGS = 0.5 ** np.arange(64)


def _binary_power(power: int) -> tuple[int, float]:
    """The first 64 bits of 10**power, and what makes up for them and for the 65 that a product loses."""
    room = 4 * _MAX_POWER
    whole = (10 ** max(power, 0) << room) // 10 ** max(-power, 0)
    dropped = whole.bit_length() - 64
    return whole >> dropped, 2.0 ** (dropped - room + 65)


_bits, _scales = zip(*map(_binary_power, range(-_MAX_POWER, _MAX_POWER + 1)), strict=True)
_POWER_BITS, _POWER_SCALES = np.array(_bits, np.uint64).view(np.int64), np.array(_scales)


@helper
def _word_before(at: int, end: int, readable: int) -> int:
    """Zero from `end` on. Nothing is loaded from `readable` on."""
    word = 0
    if at + 8 <= readable:
        word = first_bytes(word_at(at), end - at)
    else:
        while end > at:
            end -= 1
            word = word << 8 | byte_at(end)
    return word


@helper
def append_digits(at: int, end: int, readable: int, number: int) -> tuple[int, int]:
    """The end of the digits at `at`, and `number` with them after it, or -1 once that is too large."""
    while True:
        count, value = leading_digits(_word_before(at, end, readable))
        place = np.uint64(count)
        number = number * _WHOLE_POWERS[place] + value if 0 <= number < _FITS_BELOW[place] else -1
        at += count
        if count < 8:
            return at, number


@helper
def _scaled(number: int, power: int) -> float:
    """As Eisel and Lemire do, but with 64 bits of the power, which leaves 3 numbers in 1,000 too close to call."""
    if number <= 0 or abs(power) > _MAX_POWER:
        return UNREAD if number else 0.0
    if number < _EXACT_BELOW and 0 <= power <= _MAX_EXACT_POWER:
        return float(number * _EXACT_POWERS[power])
    zeros = leading_zeros(number)
    least = top_of_product(number << zeros, _POWER_BITS[_MAX_POWER + power])
    if float(least) != float(np.uint64(least) + np.uint64(2)):
        return UNREAD
    return float(least * _HALVINGS[zeros] * _POWER_SCALES[_MAX_POWER + power])


@helper
def read_short_decimal(word: int, mark: int) -> tuple[float, bool]:
    """The value of a word such as -12.5, filled up with 0xFF, or UNREAD, and whether it has the decimal `mark`.

    It has no branches, so a loop of these is vectorised.
    """
    negative = word & 0xFF == MINUS
    word = without_bytes(word, negative)
    digits, whole = leading_digits(word)
    word = without_bytes(word, digits)
    marked = word & 0xFF == mark
    word = without_bytes(word, marked)
    places, fraction = leading_digits(word)
    scale = (10.0 if places & 1 else 1.0) * (1e2 if places & 2 else 1.0) * (1e4 if places & 4 else 1.0)
    value = (np.int32(whole) * scale + np.int32(fraction)) / (-scale if negative else scale)
    good = (without_bytes(word, places) == -1) & (digits + places > 0)
    return value if good else UNREAD, marked & good


@helper
def read_decimal(start: int, end: int, readable: int, mark: int) -> tuple[int, float, bool]:
    """Where the number at `start` stops, its value, and whether it has the decimal `mark`.

    The value is UNREAD, with either sign, if there is no number or it takes longer arithmetic.
    """
    first = _word_before(start, end, readable) & 0xFF
    at = start + ((first == MINUS) | (first == PLUS))
    point, number = append_digits(at, end, readable, 0)
    stop, power = point, 0
    marked = _word_before(point, end, readable) & 0xFF == mark
    if marked:
        stop, number = append_digits(point + 1, end, readable, number)
        power = point + 1 - stop
    if stop == at + marked:
        return start, UNREAD, False
    following = _word_before(stop, end, readable)
    if following & 0xFF | 0x20 == LETTER_E:
        sign = following >> 8 & 0xFF
        at = stop + 1 + ((sign == MINUS) | (sign == PLUS))
        stop, exponent = append_digits(at, end, readable, 0)
        if stop == at or exponent < 0:
            return stop, UNREAD, marked
        power += -exponent if sign == MINUS else exponent
    if 0 <= number < _EXACT_BELOW and -_MAX_EXACT_POWER <= power <= 0:
        value = number / _EXACT_POWERS[np.uint64(-power)]
    else:
        value = _scaled(number, power)
    return stop, value * (1 - 2 * (first == MINUS)), marked
