"""Rows that come as JSON objects, read by the conversions that read a table's columns.

A column's type and its decimal mark follow from all of its values. Here the rows may be strangers to each other, so
values go together only with those that would be read in the same way alone, whichever feature they belong to.
"""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, islice
from operator import iadd, itemgetter
from typing import Any
from unicodedata import is_normalized

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.tables import Chunk, as_keys, as_numbers, as_times
from oarlock.data.tables.arrays import row_of
from oarlock.data.tables.chunk import listed, quote
from oarlock.data.tables.mixed import column_of
from oarlock.data.tables.numbers import Floats
from oarlock.data.tables.spellings import decimal_mark
from oarlock.data.tables.times import shown_order
from oarlock.errors import DataError
from oarlock.features.declared import Multi, Time
from oarlock.features.encoder import Encoder
from oarlock.features.hashing import Hashes, hash_joined, hash_keys
from oarlock.features.reading import KeyLists, Offsets, Stacked, cut_short, paired

Record = Mapping[str, Any]
Place = Callable[[int], tuple[int, str]]
"""The row and the column of each of some values."""

_NULL = type(None)
_NUMERIC = {int, float, bool, _NULL}
_PLAIN_NUMERIC = _NUMERIC - {bool}
_WHOLE = {int, bool}
_KEYS = {str, int, _NULL}
_LIST: set[type] = {list}
_NO_NUMBERS, _NO_KEYS = np.empty((0, 0)), np.empty((0, 0), np.uint64)
_SURROGATE = re.compile("[\ud800-\udfff]")
_FEW_ROWS = 1024
_COLUMN = "values"
_NAMES_COMPARED = 200


class FieldError(DataError):
    """A value, or its absence, that keeps a row from being scored."""

    def __init__(self, row: int, field: str | None, problem: str) -> None:
        super().__init__(f"rows[{row}]{'' if field is None else f', field {field!r}'}: {problem}")
        self.row, self.field = row, field


class Picker:
    """Takes some fields' values."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.of = itemgetter(*names) if len(names) > 1 else lambda record: [record[name] for name in names]
        """Of one record. Raises KeyError if it lacks a field."""

    def of_records(self, records: Sequence[Record]) -> Sequence[Any]:
        """Record after record."""
        return reduce(iadd, map(self.of, records), [])

    def of_columns(self, columns: Record) -> Sequence[Any]:
        return reduce(iadd, zip(*self.of(columns), strict=True), [])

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
        self._spec = spec = encoder.spec
        self._decimals, self._unnamed = encoder.decimals, encoder.unnamed_columns
        self._unread = {name: None for name in spec.item_columns if name not in spec.columns}
        self._numbers, self._categories = (
            Picker([it.source for it in each]) for each in (spec.numbers, spec.categories)
        )
        self._listed = [(at, each.place) for at, each in enumerate(spec.numbers) if each.place is not None]
        self._times = [(each, Picker([each.source])) for each in spec.times]
        self._lists = [(each, Picker(each.sources)) for each in spec.lists]

    def read(self, records: Sequence[Record]) -> Stacked:
        if self._unread:
            records = [{**record, **self._unread} for record in records]
        try:
            return self._read(Picker.of_records, records, len(records))
        except KeyError:
            require_fields(records, self._spec.columns)
            raise

    def read_columns(self, columns: Record) -> Stacked | None:
        """None unless they are a few rows as lists, whose values would be read in the same way in a table."""
        lists = columns.values()
        if not _LIST.issuperset(map(type, lists)) or len(lengths := set(map(len, lists))) != 1:
            return None
        if not 0 < (rows := lengths.pop()) <= _FEW_ROWS:
            return None
        if self._unnamed not in (0, len(columns)) and "c0" in columns:  # They may have moved up into the label's place.
            return None
        if self._unread:
            columns = {**columns, **dict.fromkeys(self._unread, [None] * rows)}
        try:
            return self._read(Picker.of_columns, columns, rows, plain=True)
        except (KeyError, DataError):
            return None

    def _read(
        self, pick: Callable[[Picker, Any], Sequence[Any]], given: Any, rows: int, plain: bool = False
    ) -> Stacked:
        """With `plain`, it refuses values that a table reads in the light of their neighbours."""
        numbers, times, categories, lists = _NO_NUMBERS, _NO_NUMBERS, _NO_KEYS, []
        if (picker := self._numbers).names:
            values = self._at_places(pick(picker, given)) if self._listed else pick(picker, given)
            numbers = self._as_numbers(values, picker.place, plain).reshape(rows, -1).T.copy()
        if self._times:
            times = np.array([_times(pick(picker, given), each, plain) for each, picker in self._times])
        if (picker := self._categories).names:
            categories = np.empty((len(picker.names), rows), np.uint64)
            if not _hash_plain(categories, values := pick(picker, given)):
                categories = _hashes(values, picker.place, plain).reshape(rows, -1).T.copy()
        for each, picker in self._lists:
            lists.append(self._read_list(pick(picker, given), rows, each, plain))
        return Stacked(rows, numbers, times, categories, lists)

    def _at_places(self, given: Sequence[Any]) -> list[Any]:
        values, width = list(given), len(self._numbers.names)
        for at, place in self._listed:
            lists = (each if type(each) is list else [each] for each in values[at::width])
            values[at::width] = [each[place] if place < len(each) else None for each in lists]
        return values

    def _read_list(self, given: Sequence[Any], count: int, feature: Multi, plain: bool) -> KeyLists:
        """`given` has each row's keys, and after them any values."""
        width = len(feature.sources)
        if count > 1 and all(each is given[0] for each in given):  # One user's history, beside many candidates.
            one = self._read_list(given[:width], 1, feature, plain)
            values = None if one.values is None else np.tile(one.values, count)
            return KeyLists(np.tile(one.hashes, count), np.arange(count + 1) * len(one.hashes), values)
        _refuse_if(plain and {list, str} <= set(map(type, given)))
        keys, offsets = _items(given[::width], feature.separator)
        if not _hash_plain((hashes := np.empty(len(keys), np.uint64))[None], keys):
            hashes = _hashes(keys, lambda index: (int(row_of(index, offsets)), feature.source), plain)
        values = None
        if feature.values:
            cells, cell_offsets = _items(given[1::2], feature.separator)
            numbers = self._as_numbers(cells, lambda index: (int(row_of(index, cell_offsets)), feature.values), plain)
            hashes, values, faults = paired(hashes, offsets, numbers, cell_offsets)
            for row in np.flatnonzero(faults):
                raise FieldError(int(row), feature.values, f"does not have one number for each key of {feature.source}")
        return cut_short(hashes, offsets, values, feature.max_length)[0]

    def _as_numbers(self, values: Sequence[Any], place: Place, plain: bool) -> Floats:
        if (_PLAIN_NUMERIC if plain else _NUMERIC).issuperset(map(type, values)):
            try:
                if not np.count_nonzero(np.isinf(numbers := np.fromiter(values, np.float64, len(values)))):
                    return numbers
            except OverflowError:
                pass
        _refuse_if(plain)

        def mark(index: int, text: str) -> str | None:
            shown = decimal_mark([text.strip().replace("−", "-")]) if "." in text or "," in text else "."
            return shown or self._decimals.get(place(index)[1])

        def convert(chunk: Chunk, decimal: str | None) -> Floats:
            return as_numbers(replace(chunk, decimals={_COLUMN: decimal} if decimal else {}), _COLUMN)

        return _converted(values, place, mark, convert, np.full(len(values), np.nan))


def _refuse_if(plain: bool) -> None:
    if plain:
        raise DataError("these values are for a table to read")


def _hash_plain(hashes: Hashes, values: Sequence[Any]) -> bool:
    """Fills (features, rows) if the values are canonical text, integers, Booleans or null. Tells if they were."""
    try:
        try:
            text = "\0".join(values)
        except TypeError:
            text = "\0".join(["" if it is None else str(it).lower() if type(it) in _WHOLE else it for it in values])
        return (hash_joined(hashes, text.encode()) and is_normalized("NFC", text)) or not values
    except (TypeError, ValueError):
        return False


def _hashes(values: Sequence[Any], place: Place, plain: bool) -> Hashes:
    if _KEYS.issuperset(map(type, values)):
        with suppress(ValueError):
            text = pa.array([str(each) if type(each) is int else each for each in values], pa.string())
            return hash_keys(as_keys(Chunk(pa.record_batch([text], [_COLUMN])), _COLUMN))
    _refuse_if(plain)
    hashes = np.zeros(len(values), np.uint64)
    return _converted(values, place, lambda *_: None, lambda chunk, _: hash_keys(as_keys(chunk, _COLUMN)), hashes)


def _times(values: Sequence[Any], feature: Time, plain: bool) -> Floats:
    _refuse_if(plain and len(values) > 1)
    return _converted(
        values,
        lambda row: (row, feature.source),
        lambda _, text: feature.day_first is None and shown_order(text),
        lambda chunk, _: as_times(chunk, _COLUMN, day_first=feature.day_first),
        np.full(len(values), np.nan),
    )


def _items(given: Sequence[Any], separator: str) -> tuple[list[Any], Offsets]:
    """The items of some lists, and their offsets."""
    lists = [
        each if type(each) is list else each.split(separator) if type(each) is str else [each] * (each is not None)
        for each in given
    ]
    return reduce(iadd, lists, []), np.array([0, *accumulate(map(len, lists))], np.int32)


def _converted(
    given: Sequence[Any],
    place: Place,
    spelling: Callable[[int, str], Hashable],
    convert: Callable[[Chunk, Any], NDArray[Any]],
    out: NDArray[Any],
) -> NDArray[Any]:
    """Fills `out`, except where a value is null, from one column for each type and for each `spelling` of text."""
    groups: dict[tuple[type, Hashable], list[int]] = defaultdict(list)
    values = list(given)
    for index, value in enumerate(values):
        if (kind := type(value)) is list and len(value) < 2:
            values[index] = value = value[0] if value else None
            kind = type(value)
        if kind is list or kind is dict:
            raise FieldError(
                *place(index), f"is {'a list' if kind is list else 'an object'}, where one value is wanted"
            )
        if kind is str and not value.isascii() and _SURROGATE.search(value):
            raise FieldError(*place(index), f"{quote(value)} has half of a character; decode its bytes as UTF-8")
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
