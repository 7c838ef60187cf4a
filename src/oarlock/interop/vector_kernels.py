"""The native loops that read and write vectors as text. Importing this module imports Numba."""

import numpy as np
from numpy.typing import NDArray

from oarlock.data.byte_ops import (
    LETTER_E,
    MASK_BYTES,
    MINUS,
    NEWLINE,
    POINT,
    SPACE,
    TAB,
    byte_at,
    lowest_bit,
    mask_of,
    put_byte,
    put_word,
    skip_blanks,
    without_bytes,
    without_lowest_bit,
)
from oarlock.jit import entry_point, helper

LINE, START, WORD_END, END, ROW = range(5)
"""What `split_lines` tells of a line. Its row is -1 if it has too few or too many numbers."""
MOST_NUMBER_BYTES = 16
"""With its separator. Up to as many again may be written past the last."""

_MOST_PLACES = 12
_WHOLE_POWERS = 10 ** np.arange(10, dtype=np.int64)
# By a float32's exponent: the gap to its neighbours, and the power of ten that scales the gap to between 1 and 10.
_GAPS = 2.0 ** (np.maximum(np.arange(256), 1) - 150)
_POWERS = np.floor(np.log10(_GAPS)).astype(np.int64)
_SCALES = np.array([float(f"1e{-power}") for power in _POWERS])
_REACHES = 0.4999 * _GAPS * _SCALES


@entry_point
def split_lines(text: int, size: int, separator: int, lines: NDArray[np.int32], numbers: NDArray[np.int32]) -> int:
    """Fills a row of `lines` for each line of padded text that is not blank, and counts them.

    A word leads each line if `separator` is a space. `numbers` gets the start and end of each number, by row.
    """
    rows, width, _ = numbers.shape
    worded, other = separator == SPACE, TAB if separator == SPACE else separator
    following = line = count = row = fields = 0
    for base in range(0, size, MASK_BYTES):
        marks = mask_of(text + base, separator) | mask_of(text + base, other) | mask_of(text + base, NEWLINE)
        while marks:
            start, end = following, base + lowest_bit(marks)
            following, marks, last = end + 1, without_lowest_bit(marks), byte_at(text + end) == NEWLINE
            if not (worded or fields) and text + end == skip_blanks(text + start) and last:
                start = end
            if start < end or not (worded or (last and not fields)):
                if not fields:
                    lines[count, START], lines[count, WORD_END] = start, end if worded else start
                if worded <= fields < width + worded and row < rows:
                    at, column = np.uint64(row), np.uint64(fields - worded)
                    numbers[at, column, 0], numbers[at, column, 1] = start, end
                fields += 1
            if last:
                if fields:
                    fits = fields == width + worded and row < rows
                    lines[count, LINE], lines[count, END], lines[count, ROW] = line, end, row if fits else -1
                    count, row = count + 1, row + fits
                line, fields = line + 1, 0
    return count


@helper
def _shortest(value: float, bits: int) -> tuple[int, int]:
    """Few digits, and their power of ten, that are nearer to this positive float32 than to any other."""
    # Below a power of two, the gap is half as wide.
    exponent = max((bits >> 23 & 0xFF) - (bits & 0x7FFFFF == 0), 0)
    scaled, power = value * _SCALES[exponent], _POWERS[exponent]
    tens = int(scaled * 0.1 + 0.5)
    digits = 10 * tens if abs(10 * tens - scaled) < _REACHES[exponent] else int(scaled + 0.5)
    for zeros in (4, 2, 1, 1):
        fewer = int(np.int64(np.uint32(digits) // np.uint32(10**zeros)))
        spare = (fewer * 10**zeros == digits) & ((power + zeros <= 0) | (power > 0))
        digits, power = fewer if spare else digits, power + zeros * spare
    return digits, power if digits else 0


@helper
def _put_eight(at: int, number: int, count: int) -> int:
    """Writes the last `count` of eight digits, and more bytes after them. Halves, then quarters, then digits."""
    word = number // 10_000 | number % 10_000 << 32
    high = word * 10_486 >> 20 & 0x0000007F0000007F
    word = high | word - 100 * high << 16
    high = word * 103 >> 10 & 0x000F000F000F000F
    put_word(at, without_bytes(high | word - 10 * high << 8 | 0x3030303030303030, 8 - count))
    return at + count


@helper
def _put_digits(at: int, number: int, count: int) -> int:
    if count > 8:
        at, number, count = _put_eight(at, number // 10**8, count - 8), number % 10**8, 8
    return _put_eight(at, number, count)


@entry_point
def write_lines(vectors: NDArray[np.float32], separator: int, text: int, ends: NDArray[np.int64]) -> None:
    """A line for each vector, whose numbers read back exactly. `ends` gets the offset after each line."""
    at, patterns = text, vectors.view(np.int32)
    for row in range(len(vectors)):
        for column in range(vectors.shape[1]):
            put_byte(at, MINUS)
            at += patterns[row, column] < 0
            digits, power = _shortest(abs(np.float64(vectors[row, column])), patterns[row, column])
            count = 1
            for place in range(1, 9):
                count += digits >= _WHOLE_POWERS[place]
            places = -power if -_MOST_PLACES <= power <= 0 else count - 1
            whole = int(np.int64(np.uint32(digits) // np.uint32(_WHOLE_POWERS[min(places, 9)])))
            at = _put_digits(at, whole, max(count - places, 1))
            put_byte(at, POINT)
            at = _put_digits(at + (places > 0), digits - whole * _WHOLE_POWERS[min(places, 9)], places)
            if power + places:
                put_byte(at, LETTER_E)
                put_byte(at + 1, MINUS)
                at = _put_eight(at + 1 + (power < 0), abs(power + places), 2)
            put_byte(at, separator)
            at += 1
        put_byte(at - 1, NEWLINE)
        ends[row] = at - text
