"""Ranking data in LETOR's text."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock.data.checks import whole_number
from oarlock.data.columns import Columns
from oarlock.data.decimals import LARGEST_FLOAT32
from oarlock.data.files import find_files
from oarlock.data.letor_kernel import LEFT, LINE, QUERY, parse_lines
from oarlock.data.text import line_groups
from oarlock.errors import DataError

MAX_LETOR_CELLS = 1 << 32
MAX_LETOR_FEATURES = 1 << 20
_QUERY = re.compile(r"qid:(\d{1,18})")


def read_letor(path: str | os.PathLike[str], features: int | None = None) -> Columns:
    """Lines of `RELEVANCE qid:QUERY 1:VALUE 2:VALUE ... # comment`, as `features`, `relevance` and `query`.

    An absent feature is 0. `features` is the width, by default the highest number that occurs.
    """
    most = MAX_LETOR_FEATURES if features is None else whole_number("the number of features", features)
    # Comments may be in any encoding.
    groups = [_parse(file, *each, most) for file in find_files(path) for each in line_groups(file, errors="replace")]
    if not any(len(each.values) for each in groups):
        raise DataError(f"{path}: there are no rows with features to read")
    relevance, queries, _, _ = zip(*groups, strict=True)
    shape = sum(map(len, queries)), features or 1 + max(int(each.places[1].max(initial=0)) for each in groups)
    if math.prod(shape) > MAX_LETOR_CELLS:
        raise DataError(f"{path}: {shape[0]:,} rows of {shape[1]:,} features are over the limit of 2**32 numbers")
    table, first = np.zeros(shape, np.float32), 0
    for each in groups:
        table[first:].reshape(-1)[each.places[0] * np.int64(shape[1]) + each.places[1]] = each.values
        first += len(each.queries)
    return {"features": table, "relevance": np.concatenate(relevance), "query": np.concatenate(queries)}


class _Rows(NamedTuple):
    relevance: NDArray[np.float32]
    queries: NDArray[np.int64]
    places: NDArray[np.int32]
    """The rows of the values, and their columns."""
    values: NDArray[np.float32]


def _parse(file: Path, first_line: int, texts: list[str], most: int) -> _Rows:
    codes = np.frombuffer("\n".join([*texts, "\0" * 8]).encode(), np.uint8)
    lines, colons = len(texts), np.count_nonzero(codes == ord(":"))
    rows, relevance = np.empty((lines, 3), np.int64), np.empty(lines, np.float32)
    places, values = np.empty((2, colons), np.int32), np.empty(colons, np.float32)
    kept, count = parse_lines(codes.ctypes.data, len(codes) - 8, most, rows, relevance, places, values)
    left, blank = np.flatnonzero(rows[:kept, LEFT]).tolist(), []
    for row in left:
        if not (tokens := texts[rows[row, LINE]].partition("#")[0].split()):
            blank.append(row)
            continue
        try:
            relevance[row], rows[row, QUERY], found = _letor_row(tokens, most)
        except ValueError as error:
            raise DataError(f"{file}, line {first_line + rows[row, LINE]}: {error}") from None
        added = slice(count, count := count + len(found))
        places[0, added], places[1, added], values[added] = row, [number - 1 for number in found], [*found.values()]
    if blank:
        places[0, :count] -= np.searchsorted(blank, places[0, :count]).astype(np.int32)
    filled = np.delete(np.arange(kept), blank)
    return _Rows(relevance[filled], rows[filled, QUERY], places[:, :count], values[:count])


def _letor_row(tokens: list[str], most: int) -> tuple[float, int, dict[int, float]]:
    if len(tokens) < 2 or not (query := _QUERY.fullmatch(tokens[1])):
        raise ValueError(f"wants a relevance and then qid:NUMBER, with spaces between, got {' '.join(tokens)!r:.60}")
    row = {}
    for token in tokens[2:]:
        name, _, value = token.partition(":")
        if not (value and name.isdecimal() and 1 <= (number := int(name)) <= most):
            raise ValueError(f"wants NUMBER:VALUE with a number from 1 to {most:,}, got {token!r:.60}")
        if number in row:
            raise ValueError(f"feature {number} comes twice")
        row[number] = _finite(value)
    return _finite(tokens[0]), int(query[1]), row


def _finite(text: str) -> float:
    try:
        if abs(number := float(text)) <= LARGEST_FLOAT32:
            return number
    except ValueError:
        pass
    raise ValueError(f"{text!r:.60} is not a finite number, written like 0.25")
