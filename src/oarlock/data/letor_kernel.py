"""The native loop that parses LETOR's lines. Importing this module imports Numba."""

import numpy as np
from numpy.typing import NDArray

from oarlock.data.byte_ops import COLON, NEWLINE, POINT, byte_at, is_qid, skip_blanks
from oarlock.data.decimals import LARGEST_FLOAT32, append_digits, read_decimal
from oarlock.jit import entry_point

LINE, LEFT, QUERY = range(3)
"""What `parse_lines` tells of a row. One that is left is for Python to read or refuse, and has no features yet."""

_COMMENT = ord("#")
_QUERY_DIGITS = 18


@entry_point
def parse_lines(
    text: int,
    size: int,
    most: int,
    rows: NDArray[np.int64],
    relevance: NDArray[np.float32],
    places: NDArray[np.int32],
    values: NDArray[np.float32],
) -> tuple[int, int]:
    """Gives the counts of rows and values. `places` gets each value's row and column. A word must follow the text."""
    at, limit = text, text + size
    line = row = count = 0
    while at < limit:
        at = skip_blanks(at)
        if byte_at(at) != NEWLINE and byte_at(at) != _COMMENT:
            end, grade, _ = read_decimal(at, limit, POINT)
            at, first, last, query = skip_blanks(end), count, 0, 0
            good = abs(grade) <= LARGEST_FLOAT32 and at > end and is_qid(at)
            if good:
                end, query = append_digits(at + 4, limit, 0)
                good, at = 0 < end - at - 4 <= _QUERY_DIGITS, skip_blanks(end)
            while good and byte_at(at) != NEWLINE and byte_at(at) != _COMMENT:
                colon, number = append_digits(at, limit, 0)
                good = (at > end) & (byte_at(colon) == COLON) & (last < number) & (number <= most)
                if good:
                    end, value, _ = read_decimal(colon + 1, limit, POINT)
                    new, good = np.uint64(count), abs(value) <= LARGEST_FLOAT32
                    places[0, new], places[1, new], values[new] = row, number - 1, value
                    at, last, count = skip_blanks(end), number, count + 1
            rows[row, LINE], rows[row, LEFT], rows[row, QUERY], relevance[row] = line, not good, query, grade
            row, count = row + 1, count if good else first
        while byte_at(at) != NEWLINE:
            at += 1
        at, line = at + 1, line + 1
    return row, count
