"""Lines of text, and the ranking data that comes as text."""

import codecs
import io
import math
import os
import re
from collections.abc import Generator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.data.checks import whole_number
from oarlock.data.columns import Columns
from oarlock.data.files import find_files
from oarlock.data.reader import Reader
from oarlock.data.streams import open_bytes
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError

MAX_LETOR_CELLS = 1 << 32
MAX_LETOR_FEATURES = 1 << 20
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_GROUP_LINES = 256
_TIDY_ROW = r"^[-+.0-9eE]+ qid:[0-9]{1,18}( [1-9][0-9]{0,6}:[-+.0-9eE]+)+$"
_QUERY = re.compile(r"qid:(\d{1,18})")


def text_lines(path: str | os.PathLike[str], encoding: str = "utf-8-sig") -> Reader:
    """The lines of a file, a folder of parts or a glob, without their line ends. A .gz file is unpacked."""
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise DataError(f"there is no encoding {encoding!r}; try utf-8 or latin-1") from error
    files = find_files(path)
    return Reader(lambda: (line for file in files for _, line in numbered_lines(file, encoding)))


def numbered_lines(path: Path, encoding: str = "utf-8-sig", errors: str = "strict") -> Generator[tuple[int, str]]:
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, errors) as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE_BYTES:
                    raise DataError(f"{path}, line {number}: is over the limit of {MAX_LINE_BYTES:,} characters")
                yield number, line
        except UnicodeError as error:
            raise DataError(f"{path}: is not {encoding} text; name its encoding, such as latin-1 or utf-16") from error


def read_letor(path: str | os.PathLike[str], features: int | None = None) -> Columns:
    """Lines of `RELEVANCE qid:QUERY 1:VALUE 2:VALUE ... # comment`, as `features`, `relevance` and `query`.

    An absent feature is 0. `features` is the width, by default the highest number that occurs.
    """
    most = MAX_LETOR_FEATURES if features is None else whole_number("the number of features", features)
    groups = []
    for file in find_files(path):
        lines = numbered_lines(file, errors="replace")  # Comments may be in any encoding.
        rows = ((number, text) for number, line in lines if (text := line.partition("#")[0].strip()))
        while group := list(islice(rows, _GROUP_LINES)):
            groups.append(_tidy_rows([text for _, text in group], most) or _any_rows(file, group, most))
    if not any(len(each.numbers) for each in groups):
        raise DataError(f"{path}: there are no rows with features to read")
    relevance, queries, counts, numbers, values = map(np.concatenate, zip(*groups, strict=True))
    shape = len(queries), features or int(numbers.max())
    if math.prod(shape) > MAX_LETOR_CELLS:
        raise DataError(f"{path}: {shape[0]:,} rows of {shape[1]:,} features are over the limit of 2**32 numbers")
    table = np.zeros(shape, np.float32)
    table[np.repeat(np.arange(len(counts)), counts), numbers - 1] = values
    return {"features": table, "relevance": relevance, "query": queries}


class _Rows(NamedTuple):
    relevance: NDArray[np.float32]
    queries: NDArray[np.int64]
    counts: NDArray[np.int64]
    numbers: NDArray[np.int32]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, *columns: ArrayLike) -> "_Rows":
        return cls(*map(np.asarray, columns, ("float32", "int64", "int64", "int32", "float32")))


def _tidy_rows(lines: list[str], most: int) -> _Rows | None:
    """Converts all lines at once, if they have single spaces, features in rising order, and no fault."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pc.all(pc.match_substring_regex(text := pa.array(lines, pa.string()), _TIDY_ROW)).as_py():
        return None
    words = pc.split_pattern(pc.replace_substring(text, ":", " "), " ")
    pairs, counts = pc.list_slice(words, 3).flatten(), (np.diff(words.offsets) - 3) // 2
    try:
        grades, floats = (each.cast(pa.float64()).to_numpy() for each in (pc.list_element(words, 0), pairs))
    except pa.ArrowInvalid:
        return None
    numbers, values = floats[::2], floats[1::2]
    rising = (np.diff(numbers + np.repeat(np.arange(len(lines)) * float(numbers.max()), counts)) > 0).all()
    if not rising or numbers.max() > most or max(abs(grades).max(), abs(values).max()) > _LARGEST_FLOAT:
        return None
    return _Rows.of(grades, pc.list_element(words, 2).cast(pa.int64()), counts, numbers, values)


def _any_rows(file: Path, lines: list[tuple[int, str]], most: int) -> _Rows:
    parsed = []
    for number, line in lines:
        try:
            parsed.append(_letor_row(line.split(), most))
        except ValueError as error:
            raise DataError(f"{file}, line {number}: {error}") from None
    grades, queries, rows = zip(*parsed, strict=True)
    numbers, values = list(chain.from_iterable(rows)), [value for row in rows for value in row.values()]
    return _Rows.of(grades, queries, list(map(len, rows)), numbers, values)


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
        if abs(number := float(text)) <= _LARGEST_FLOAT:
            return number
    except ValueError:
        pass
    raise ValueError(f"{text!r:.60} is not a finite number, written like 0.25")
