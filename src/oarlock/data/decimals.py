"""Reads a decimal number inside a native loop, to the same float64 as `float`. Importing this module imports Numba."""

import numpy as np

from oarlock.data.byte_ops import (
    LETTER_E,
    MINUS,
    PLUS,
    ZERO,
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
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

_MAX_POWER, _MAX_EXACT_POWER = 280, 22
_EXACT_BELOW = 1 << 53
_NEGATIVE = 0x80  # In its first byte, where UTF-8 never has this bit beside those of a digit.
_TOO_LARGE = 9 * 10**18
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
def _byte_before(at: int, end: int) -> int:
    return byte_at(at) if at < end else 0


@helper
def append_digits(at: int, end: int, number: int) -> tuple[int, int]:
    """The end of the digits at `at`, and `number` with them after it, or _TOO_LARGE."""
    while at + 8 <= end and number < _TOO_LARGE // 10**8 and leading_digits(word_at(at))[0] == 8:
        at, number = at + 8, 10**8 * number + leading_digits(word_at(at))[1]
    while at < end and ZERO <= byte_at(at) <= ZERO + 9:
        at, number = at + 1, 10 * number + byte_at(at) - ZERO if number < _TOO_LARGE // 10 else _TOO_LARGE
    return at, number


@helper
def _scaled(number: int, power: int) -> float:
    """As Eisel and Lemire do, but with 64 bits of the power, which leaves 3 numbers in 1,000 too close to call."""
    if number == 0 or number == _TOO_LARGE or abs(power) > _MAX_POWER:
        return UNREAD if number else 0.0
    if number < _EXACT_BELOW and 0 <= power <= _MAX_EXACT_POWER:
        return float(number * _EXACT_POWERS[power])
    zeros = leading_zeros(number)
    least = top_of_product(number << zeros, _POWER_BITS[_MAX_POWER + power])
    if float(least) != float(np.uint64(least) + np.uint64(2)):
        return UNREAD
    return float(least * _HALVINGS[zeros] * _POWER_SCALES[_MAX_POWER + power])


@helper
def short_decimal(start: int, end: int) -> int:
    """Text such as -0.123456 as one word, filled up with 0xFF, or 0 if it is too long. It loads nine bytes."""
    negative = (byte_at(start) == MINUS) & (start + 1 < end)
    start += negative
    word: int = ~first_bytes(~word_at(start), end - start) | negative * _NEGATIVE
    return word if end - start <= 8 else 0


@helper
def read_short_decimal(word: int, mark: int) -> tuple[float, bool]:
    """The value of a `short_decimal`, or UNREAD, and whether it has the decimal `mark`.

    It has no branches, so a loop of these is vectorised.
    """
    negative, word = word & _NEGATIVE != 0, word & ~_NEGATIVE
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
def read_decimal(start: int, end: int, mark: int) -> tuple[int, float, bool]:
    """Where the number at `start` stops, its value, and whether it has the decimal `mark`.

    The value is UNREAD, with either sign, if there is no number or it takes longer arithmetic.
    """
    first = _byte_before(start, end)
    at = start + ((first == MINUS) | (first == PLUS))
    point, number = append_digits(at, end, 0)
    stop, power = point, 0
    marked = _byte_before(point, end) == mark
    if marked:
        stop, number = append_digits(point + 1, end, number)
        power = point + 1 - stop
    if stop == at + marked:
        return start, UNREAD, False
    if _byte_before(stop, end) | 0x20 == LETTER_E:
        sign = _byte_before(stop + 1, end)
        at = stop + 1 + ((sign == MINUS) | (sign == PLUS))
        stop, exponent = append_digits(at, end, 0)
        if stop == at or exponent > _EXACT_BELOW:
            return stop, UNREAD, marked
        power += -exponent if sign == MINUS else exponent
    if number < _EXACT_BELOW and -_MAX_EXACT_POWER <= power <= 0:
        value = number / _EXACT_POWERS[np.uint64(-power)]
    else:
        value = _scaled(number, power)
    return stop, value * (1 - 2 * (first == MINUS)), marked
