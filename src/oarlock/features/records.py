"""Rows that come as JSON objects, read by the conversions that read a table's columns.

A column's type and its decimal mark follow from all of its values. Here the rows may be strangers to each other, so
values go together only with those that would be read in the same way alone, whichever feature they belong to.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.tables import Chunk, as_keys, as_numbers, as_times
from oarlock.data.tables.chunk import listed, quote
from oarlock.data.tables.mixed import column_of
from oarlock.data.tables.spellings import decimal_mark
from oarlock.data.tables.times import shown_order
from oarlock.errors import DataError
from oarlock.features.coder import Stacked
from oarlock.features.declared import Multi, Time
from oarlock.features.encoder import Encoder
from oarlock.features.kernels import Hashes, hash_keys
from oarlock.features.numbers import Floats
from oarlock.features.reading import Places, last_keys, paired

Record = Mapping[str, Any]
Place = Callable[[int], tuple[int, str]]
"""The row and the column of each of some values."""

_NULL = type(None)
_NUMERIC = {int, float, bool, _NULL}
_TEXT: set[type] = {str, _NULL}
_COLUMN = "values"
_NAMES_COMPARED = 200


class FieldError(DataError):
    """A value, or its absence, that keeps a row from being scored."""

    def __init__(self, row: int, field: str | None, problem: str) -> None:
        super().__init__(f"rows[{row}]{'' if field is None else f', field {field!r}'}: {problem}")
        self.row, self.field = row, field


class Picker:
    """Takes some fields from each record."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._get = itemgetter(*names) if len(names) > 1 else lambda record: [record[name] for name in names]

    def values(self, records: Iterable[Record]) -> list[Any]:
        """Record after record. Raises KeyError if one lacks a field."""
        return list(chain.from_iterable(map(self._get, records)))

    def place(self, index: int) -> tuple[int, str]:
        return index // len(self.names), self.names[index % len(self.names)]


def require_fields(records: Sequence[Record], names: Sequence[str]) -> None:
    for row, record in enumerate(records):
        if absent := [name for name in names if name not in record]:
            others = f", and so {'is' if len(absent) == 2 else 'are'} {listed(absent[1:])}" if absent[1:] else ""
            unknown = [name for name in islice(record, _NAMES_COMPARED) if name not in names]
            close = difflib.get_close_matches(absent[0], unknown, 1, 0.75)
            fix = f"is {quote(close[0])} meant?" if close else "send null for a value that is not known"
            raise FieldError(row, absent[0], f"is missing{others}; {fix}")


class RecordReader:
    def __init__(self, encoder: Encoder) -> None:
        self._coder = coder = encoder.coder
        self._columns, self._decimals = encoder.spec.columns, encoder.decimals
        self._unread = {name: None for name in encoder.spec.item_columns if name not in self._columns}
        self._numbers = Picker([each.source for each in coder.numbers])
        self._listed = [(at, each.place) for at, each in enumerate(coder.numbers) if each.place is not None]
        self._categories = Picker([each.source for each in coder.categories])

    def read(self, records: Sequence[Record]) -> Stacked:
        if self._unread:
            records = [{**record, **self._unread} for record in records]
        try:
            lists = {each.name: self._read_list(records, each) for each in self._coder.lists}
            return Stacked(
                _by_feature(self._read_numbers(records), len(records)),
                np.array([_times(records, each) for each in self._coder.times]).reshape(-1, len(records)),
                _by_feature(_hashes(self._categories.values(records), self._categories.place), len(records)),
                [(hashes, offsets) for hashes, offsets, _ in lists.values()],
                {name: values for name, (_, _, values) in lists.items() if values is not None},
            )
        except KeyError:
            require_fields(records, self._columns)
            raise

    def _read_numbers(self, records: Sequence[Record]) -> Floats:
        values, names = self._numbers.values(records), self._numbers.names
        for at, place in self._listed:
            lists = (each if type(each) is list else [each] for each in values[at :: len(names)])
            values[at :: len(names)] = [each[place] if place < len(each) else None for each in lists]
        return self._as_numbers(values, self._numbers.place)

    def _read_list(self, records: Sequence[Record], feature: Multi) -> tuple[Hashes, NDArray[np.int32], Floats | None]:
        if not feature.values:
            return *_lists(records, feature), None
        hashes, rows = _list_hashes(records, feature)
        cells, cell_rows = _items(records, feature.values, feature.separator)
        numbers = self._as_numbers(cells, lambda index: (int(cell_rows[index]), feature.values))
        present, places, faults = paired(rows, hashes != 0, cell_rows, len(records))
        for row in np.flatnonzero(faults):
            raise FieldError(int(row), feature.values, f"does not have one number for each key of {feature.source}")
        kept, offsets = last_keys(np.bincount(rows[present], minlength=len(records)), feature.max_length)
        last = slice(None) if kept is None else kept
        return hashes[present[last]], offsets, numbers[places[last]]

    def _as_numbers(self, values: list[Any], place: Place) -> Floats:
        if _NUMERIC.issuperset(map(type, values)):
            return np.array(values, np.float64)

        def mark(index: int, text: str) -> str | None:
            shown = decimal_mark([text.strip().replace("−", "-")]) if "." in text or "," in text else "."
            return shown or self._decimals.get(place(index)[1])

        def convert(chunk: Chunk, decimal: str | None) -> Floats:
            return as_numbers(replace(chunk, decimals={_COLUMN: decimal} if decimal else {}), _COLUMN)

        return _converted(values, place, mark, convert, np.full(len(values), np.nan))


def _by_feature(values: NDArray[Any], rows: int) -> NDArray[Any]:
    return values.reshape(rows, -1).T.copy()


def _hashes(values: list[Any], place: Place) -> Hashes:
    kinds = set(map(type, values))
    if int in kinds and kinds - {int} <= _TEXT:  # An integer's key is its digits.
        values, kinds = [str(each) if type(each) is int else each for each in values], _TEXT
    if kinds <= _TEXT:
        return hash_keys(as_keys(Chunk(pa.record_batch([pa.array(values, pa.string())], [_COLUMN])), _COLUMN))
    hashes = np.zeros(len(values), np.uint64)
    return _converted(values, place, lambda *_: None, lambda chunk, _: hash_keys(as_keys(chunk, _COLUMN)), hashes)


def _times(records: Sequence[Record], feature: Time) -> Floats:
    return _converted(
        [record[feature.source] for record in records],
        lambda row: (row, feature.source),
        lambda _, text: feature.day_first is None and shown_order(text),
        lambda chunk, _: as_times(chunk, _COLUMN, day_first=feature.day_first),
        np.full(len(records), np.nan),
    )


def _lists(records: Sequence[Record], feature: Multi) -> tuple[Hashes, NDArray[np.int32]]:
    given = [record[feature.source] for record in records]
    if len(given) > 1 and all(each is given[0] for each in given):  # One user's history, beside many candidates.
        hashes = _lists(records[:1], feature)[0]
        return np.tile(hashes, len(given)), np.arange(len(given) + 1, dtype=np.int32) * np.int32(len(hashes))
    hashes, rows = _list_hashes(records, feature)
    present = hashes != 0
    kept, offsets = last_keys(np.bincount(rows[present], minlength=len(records)), feature.max_length)
    return hashes[present] if kept is None else hashes[present][kept], offsets


def _list_hashes(records: Sequence[Record], feature: Multi) -> tuple[Hashes, Places]:
    keys, rows = _items(records, feature.source, feature.separator)
    return _hashes(keys, lambda index: (int(rows[index]), feature.source)), rows


def _items(records: Sequence[Record], column: str, separator: str) -> tuple[list[Any], Places]:
    """The items of a column's lists, and the row of each."""
    given = (record[column] for record in records)
    lists = [
        each if type(each) is list else each.split(separator) if type(each) is str else [each] * (each is not None)
        for each in given
    ]
    return list(chain.from_iterable(lists)), np.arange(len(lists)).repeat(list(map(len, lists)))


def _converted(
    values: list[Any],
    place: Place,
    spelling: Callable[[int, str], Hashable],
    convert: Callable[[Chunk, Any], NDArray[Any]],
    out: NDArray[Any],
) -> NDArray[Any]:
    """Fills `out`, except where a value is null, from one column for each type and for each `spelling` of text."""
    groups: dict[tuple[type, Hashable], list[int]] = defaultdict(list)
    for index, value in enumerate(values):
        if (kind := type(value)) is list and len(value) < 2:
            values[index] = value = value[0] if value else None
            kind = type(value)
        if kind is list or kind is dict:
            raise FieldError(
                *place(index), f"is {'a list' if kind is list else 'an object'}, where one value is wanted"
            )
        if value is not None:
            groups[kind, spelling(index, value) if kind is str else None].append(index)
    for (_, way), indices in groups.items():
        column = pa.record_batch([column_of([values[index] for index in indices])], [_COLUMN])
        try:
            out[indices] = convert(_Values(column), way)
        except _Fault as fault:
            index, problem = fault.args
            raise FieldError(*place(indices[index]), f"{quote(values[indices[index]])} {problem}") from None
    return out


class _Fault(DataError):
    pass


@dataclass(frozen=True)
class _Values(Chunk):
    """Values of several columns, so whoever gathered them must say where a bad one is."""

    def fault(self, row: int, column: str, problem: str) -> DataError:
        cause = problem.partition("; ")[0]  # The rest is advice on files.
        return _Fault(row, f"{cause}; {next((fix for word, fix in _FIXES.items() if word in cause), _OTHER_FIX)}")


_FIXES = {
    "digits": "send it as a JSON integer below 2**64, or as text",
    "month": "write it as 2024-01-31",
    "time": "write it as 2024-01-31 13:45:00, or in seconds since 1970",
}
_OTHER_FIX = "send a JSON number, or null if it is missing"
