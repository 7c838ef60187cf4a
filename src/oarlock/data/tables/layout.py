"""Works out a delimited file's delimiter, header and decimal marks from its first rows."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice, repeat, zip_longest

from oarlock.data.tables.blocks import Block
from oarlock.data.tables.chunk import quote, require_distinct
from oarlock.data.tables.records import Splitter
from oarlock.data.tables.spellings import MISSING, decimal_mark
from oarlock.data.tables.table import Options
from oarlock.errors import DataError

_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_ROWS_TO_KNOW_CATEGORIES = 20
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?\n')
_FIGURES = re.compile(r"[-+−(]?[$€£]? ?[.,]?\d[\d.,:/ '’\u00a0\u202fTZ+-]*([eE][-+]?\d+)?[%)]?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DIGITS = re.compile(r"\d+")

Row = list[str]
Sample = list[tuple[int, bytes, Row]]
"""Rows, each with its line and its text."""


@dataclass(frozen=True)
class Layout:
    splitter: Splitter
    names: list[str]
    header: Row | None
    """The header as written, so that a repeat of it is known."""
    first_line: int
    """The line at which the data starts. The first is 1."""
    decimals: dict[str, str]


def find_layout(block: Block, options: Options, header: bool | None) -> Layout | None:
    """The layout of the file that starts with `block`, or None if it is blank."""
    hint = _EXCEL_HINT.match(block.text)
    text = block.text[hint.end() - 1 :] if hint else block.text
    sample_by = cache(partial(_sample, text))
    delimiter = options.delimiter or (hint[1].decode() if hint else _find_delimiter(block, sample_by, options.format))
    splitter, sample = Splitter(delimiter), sample_by(delimiter)
    if not sample:
        return None
    rows = [fields for _, _, fields in sample]
    width = _usual_width(rows)[0]
    top = None if header is False else _find_header(rows, width, header, block.place(sample[0][0]))
    if top is None:
        written, names, first_line = None, [f"c{index}" for index in range(width)], 2 if hint else 1
    else:
        line, row, written = sample[top]
        rows = rows[top + 1 :]
        # Spreadsheets save columns that were once in use.
        while not written[-1] and not any(any(fields[len(written) - 1 :]) for fields in rows):
            written.pop()
        names = [name or f"c{index}" for index, name in enumerate(written)]
        require_distinct(block.place(line), names)
        first_line = block.first_line + line + row.count(b"\n") + 1
    return Layout(splitter, names, written, first_line, _decimals(names, rows, splitter))


def _sample(text: bytes, delimiter: str) -> Sample:
    splitter = Splitter(delimiter)
    rows = islice(splitter.rows(text), _SAMPLE_ROWS)
    sample = [(line, row, splitter.fields(row if closed else row.replace(b'"', b"'"))) for line, row, closed in rows]
    return [each for each in sample if any(each[2])]


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest count of fields, or the widest of the commonest, and the count of rows that have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(1, 0))


def _find_delimiter(block: Block, sample_by: Callable[[str], Sample], format: str | None) -> str:
    """The mark that splits the most rows into the same number of fields."""
    scores = {}
    for mark in (each for each in "\t,;|" if each.encode() in block.text):
        rows = [fields for _, _, fields in sample_by(mark)]
        split = [fields for fields in rows if len(fields) > 1]
        # Under a header without a bar, bars in differing numbers, or after figures, join the items of one column.
        if (
            mark == "|"
            and split
            and len(rows[0]) == 1
            and (len({*map(len, rows[1:])}) > 1 or _FIGURES.fullmatch(rows[1][0]))
        ):
            continue
        if split and (2 * len(split) >= len(rows) or len(rows[-1]) > 1):
            scores[mark] = _usual_width(split)[1]
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise DataError(
            f"{block.file}: both {best[0]!r} and {best[1]!r} split its rows evenly; "
            f'say which is meant, as in --delimiter "{best[1]}" (in Python, delimiter={best[1]!r})'
        )
    return best[0] if best else "\t" if format == "tsv" else ","


def _find_header(rows: list[Row], width: int, header: bool | None, place: str) -> int | None:
    """The index of the header among `rows`. Rows above a header are its title."""
    candidates = range(min(len(rows), _MOST_TITLE_ROWS))
    top = next((top for top in candidates if not _may_be_title(rows[top], rows[top + 1 :], width)), 0)
    verdict = _is_header(rows[top], rows[top + 1 :])
    if top and verdict is False:
        top, verdict = 0, _is_header(rows[0], rows[1:])
        if verdict and len(rows[0]) > 2 and not any(rows[0][1:]):
            verdict = None  # A padded title above rows without a header, or a header with one name.
    if header or verdict:
        return top
    if verdict is None:
        raise DataError(
            f"{place}: cannot tell whether {quote(rows[top])} names the columns or is a row of data; "
            "pass --header or --no-header (in Python, header=True or header=False)"
        )
    return None


def _may_be_title(row: Row, below: list[Row], width: int) -> bool:
    if len(row) < width and any(any(other[len(row) :]) for other in below if len(other) == width):
        return True
    # A spreadsheet pads its title with empty cells.
    return not row[-1] and any(2 * sum(map(bool, row)) <= sum(map(bool, other)) for other in below)


def _is_header(row: Row, below: list[Row]) -> bool | None:
    """Whether `row` is unlike the rows below it, or None where the signs are absent or disagree."""
    if len(row) > 2 and [cell for cell in row if cell] == [str(index) for index in range(sum(map(bool, row)))]:
        return None  # pandas writes this for a frame without names.
    columns = chain(zip_longest(*(other for other in below if other != row), fillvalue=""), repeat(()))
    cells = [(cell, column) for cell, column in zip(row, columns, strict=False) if cell.lower() not in MISSING]
    are_values = [bool(_FIGURES.fullmatch(cell)) or cell in column for cell, column in cells]
    words = (pair for pair, is_value in zip(cells, are_values, strict=True) if not is_value)
    unlike = alike = False
    for cell, column in words:
        counts = {value: count for value, count in Counter(column).items() if value.lower() not in MISSING}
        if 2 * sum(count for value, count in counts.items() if _FIGURES.fullmatch(value)) > sum(counts.values()):
            return None if any(are_values) else True
        if _DIGITS.search(cell):
            alike |= _DIGITS.sub("0", cell) in {_DIGITS.sub("0", value) for value in counts}
        elif counts:
            few_categories = sum(counts.values()) >= _ROWS_TO_KNOW_CATEGORIES * len(counts) / 2
            unlike |= (few_categories and min(counts.values()) > 1) or all(map(_DIGITS.search, counts))
    return False if any(are_values) else (unlike and not alike) or None


def _decimals(names: list[str], rows: list[Row], splitter: Splitter) -> dict[str, str]:
    """A column's own values speak first, and then the rest of the file."""
    columns = dict(zip(names, zip(*(row for row in rows if len(row) >= len(names)), strict=False), strict=False))
    own = {name: mark for name, column in columns.items() if (mark := decimal_mark(column))}
    shown = set(own.values())
    # Beside other delimiters, "1,5" may be a list, which says nothing about the other columns.
    if splitter.delimiter == b";":
        return dict.fromkeys(names, shown.pop() if len(shown) == 1 else "?") | own
    if shown == {"."}:
        return dict.fromkeys(names, ".")
    return {name: "?" for name, column in columns.items() if _may_group_thousands(column)} | own


def _may_group_thousands(column: tuple[str, ...]) -> bool:
    """Whole numbers among several with exactly three digits after a point, as in 512, 2.950, 7.447 and 1.360."""
    return any(map(str.isdecimal, column)) and sum(bool(_GROUPED.fullmatch(value)) for value in column) >= 3
