"""A table's columns as the numbers and keys that features start from. Fitting and encoding both read through this."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.read_ahead import map_ahead
from oarlock.data.tables import Chunk, Table, as_keys, as_number_lists, as_numbers, as_times
from oarlock.data.tables.arrays import TEXT, listed_items, row_of
from oarlock.data.tables.numbers import Floats, Mask
from oarlock.data.tables.value_kernels import is_canonical
from oarlock.errors import DataError
from oarlock.features.declared import Multi, Spec
from oarlock.features.encoded import pooled
from oarlock.features.hashing import Hashes, hash_keys
from oarlock.features.kernels import Whole, last_keys
from oarlock.features.targets import Target

Result = TypeVar("Result")
Offsets = NDArray[np.int32]

_ROOMY_BYTES = 150 << 20


def threads_within(memory: int) -> int:
    """Each thread holds chunks of its own, and its allocator keeps some 50 MB that they have freed."""
    return 2 if memory >= _ROOMY_BYTES else 1


class KeyLists(NamedTuple):
    hashes: Hashes
    offsets: Whole
    values: Floats | None = None
    """A number for each key."""


class Stacked(NamedTuple):
    """Some rows' values. The matrices are (features, rows), with the features in the order of a spec's lists."""

    rows: int
    numbers: Floats
    times: Floats
    categories: Hashes
    lists: Sequence[KeyLists]


class Keys(NamedTuple):
    hashes: Hashes
    text_at: Callable[[Whole], pa.Array]
    """The text of the keys at some places, whose hashes are not 0."""
    offsets: Whole | None = None
    """Of each row's keys, if a row has a list."""

    def spread(self, by_row: NDArray[Any]) -> NDArray[Any]:
        """Each key's row's entry."""
        return by_row if self.offsets is None else np.repeat(by_row, np.diff(self.offsets))


@dataclass
class Rows:
    """A chunk's values: all together, and by the name of their feature."""

    chunk: Chunk
    places: Whole
    """Each row's number in the table, from 0."""
    stacked: Stacked
    numbers: dict[str, Floats] = field(default_factory=dict)
    keys: dict[str, Keys] = field(default_factory=dict)
    labels: list[Floats] = field(default_factory=list)
    weights: Floats | None = None
    rejected: int = 0
    """The rows that were left out for a bad value."""


@dataclass(frozen=True)
class RowReader:
    spec: Spec
    targets: Sequence[Target] = ()
    weighted: bool = False
    skip_bad: bool = False
    threads: int = 2
    decimals: Mapping[str, str] = field(default_factory=dict)
    """The training data's marks, by column."""

    def map(
        self,
        work: Callable[[Rows], Result],
        table: Table,
        columns: Sequence[str],
        aliases: Mapping[str, str] | None = None,
    ) -> Generator[Result]:
        """`work` on each chunk, on other threads, and in order. `aliases` has the table's names for `columns`."""

        def numbered(chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, Whole]]:
            start = 0
            for chunk in chunks:
                named = _renamed(chunk, columns) if aliases else chunk
                marked = named if table.options.decimal else named.expecting(self.decimals)
                yield marked, np.arange(start, start := start + len(chunk))

        with closing(table.chunks([aliases[name] for name in columns] if aliases else columns)) as chunks:
            yield from map_ahead(lambda each: work(self.read(*each)), numbered(chunks), table.threads(self.threads))

    def read(self, chunk: Chunk, places: Whole) -> Rows:
        for name in self.spec.item_columns:
            if name not in chunk.batch.schema.names:
                chunk = replace(chunk, batch=chunk.batch.append_column(name, pa.nulls(len(chunk), pa.string())))
        spec, count, key_lists = self.spec, len(chunk), list[KeyLists]()
        numbers, times = pooled(len(spec.numbers), count, np.float64), np.empty((len(spec.times), count))
        categories, bad = pooled(len(spec.categories), count, np.uint64), np.zeros(count, bool)
        rows = Rows(chunk, places, Stacked(count, numbers, times, categories, key_lists))

        def check(faults: Mask, refuse: Callable[[int], object], advice: str = "") -> None:
            if not np.count_nonzero(faults):
                return
            bad[faults] = True
            try:
                if not self.skip_bad:
                    refuse(int(faults.argmax()))
            except DataError as error:
                raise DataError(f"{error}{advice}") from None

        skipping = ". To leave such rows out, use --skip-bad-rows" if self.weighted else ""
        lists: dict[str, pa.Array] = {}
        for at, number in enumerate(spec.numbers):
            rows.numbers[number.name], source = numbers[at], number.source
            if number.place is not None:
                if source not in lists:
                    lists[source] = as_number_lists(chunk, source)
                numbers[at] = _at_place(lists[source], number.place)
            else:
                numbers[at], faults = as_numbers(chunk, source, return_bad=True)
                advice = f". If the column holds categories, train with --category {source}{skipping}"
                check(faults, partial(_reread, as_numbers, chunk, source), advice)
        for at, time in enumerate(spec.times):
            rows.numbers[time.name] = times[at]
            times[at], faults = as_times(chunk, time.source, day_first=time.day_first, return_bad=True)
            check(faults, partial(_reread, partial(as_times, day_first=time.day_first), chunk, time.source), skipping)
        for at, category in enumerate(spec.categories):
            rows.keys[category.name] = Keys(hashes := categories[at], _hashed(hashes, chunk, category.source).take)
        for multi in spec.lists:
            found, text_at, faults = _key_lists(chunk, multi)
            rows.keys[multi.name] = Keys(found.hashes, text_at, found.offsets)
            key_lists.append(found)
            check(faults, partial(_refuse_values, chunk, multi), skipping)
        for target in self.targets:
            rows.labels.append(labels := target.read(chunk))
            check(np.isnan(labels), partial(target.refuse, chunk), skipping)
        if self.weighted and self.spec.weight:
            rows.weights = weights = as_numbers(chunk, self.spec.weight, return_bad=True)[0]
            check(~((weights >= 0) & (weights < 1e30)), partial(_refuse_weight, chunk, self.spec.weight), skipping)
        if not np.count_nonzero(bad):
            return rows
        return replace(self.read(chunk.take(np.flatnonzero(~bad)), places[~bad]), rejected=int(bad.sum()))


def _reread(convert: Callable[[Chunk, str], object], chunk: Chunk, column: str, row: int) -> None:
    convert(chunk, column)


def _refuse_weight(chunk: Chunk, column: str, row: int) -> None:
    raise chunk.fault(row, column, "is not a weight, which is a number from 0 to 1e30")


def _renamed(chunk: Chunk, names: Sequence[str]) -> Chunk:
    pairs = zip(chunk.batch.schema.names, names, strict=True)
    decimals = {new: chunk.decimals[old] for old, new in pairs if old in chunk.decimals}
    return replace(chunk, batch=chunk.batch.rename_columns(list(names)), decimals=decimals)


def _at_place(lists: pa.Array, place: int) -> Floats:
    offsets, numbers = lists.offsets.to_numpy(), np.full(len(lists), np.nan)
    present = np.diff(offsets) > place
    numbers[present] = lists.values.to_numpy(zero_copy_only=False)[offsets[:-1][present] + place]
    return numbers


def _hashed(hashes: Hashes, chunk: Chunk, column: str) -> pa.Array:
    """Fills `hashes` from the column's keys, and gives their text."""
    text = chunk.column(column)
    if not (text.type == TEXT and is_canonical(text, or_empty=True)):
        text = as_keys(chunk, column)
    hash_keys(text, hashes)
    return text


def _key_lists(chunk: Chunk, feature: Multi) -> tuple[KeyLists, Callable[[Whole], pa.Array], Mask]:
    """Also the keys' text, and the rows whose values do not fit their keys."""
    parts, offsets = listed_items(chunk, feature.source, feature.separator)
    text = _hashed(hashes := np.empty(len(parts), np.uint64), parts, feature.source)
    values, faults = None, np.zeros(len(chunk), bool)
    if feature.values:
        cells, cell_offsets = listed_items(chunk, feature.values, feature.separator)
        numbers, bad = as_numbers(cells, feature.values, return_bad=True)
        hashes, values, faults = paired(hashes, offsets, numbers, cell_offsets)
        faults[row_of(np.flatnonzero(bad), cell_offsets)] = True
    found, kept = cut_short(hashes, offsets, values, feature.max_length)
    return found, lambda places: text.take(kept[places]), faults


def paired(hashes: Hashes, offsets: Offsets, values: Floats, value_offsets: Offsets) -> tuple[Hashes, Floats, Mask]:
    """The keys, a value beside each, and the rows with keys and another number of values. Those lose their keys."""
    rows, faults = np.arange(len(offsets) - 1).repeat(np.diff(offsets)), np.zeros(len(offsets) - 1, bool)
    faults[rows[hashes != 0]] = True
    faults &= np.diff(offsets) != np.diff(value_offsets)
    present, beside = np.flatnonzero(hashes := hashes * ~faults[rows]), np.empty(len(rows))
    beside[present] = values[present + (value_offsets - offsets)[rows[present]]]
    return hashes, beside, faults


def cut_short(hashes: Hashes, offsets: Offsets, values: Floats | None, most: int) -> tuple[KeyLists, Whole]:
    """Each list's last `most` keys, and the places that they had."""
    kept_hashes, kept_offsets, kept = last_keys(hashes, offsets, most)
    return KeyLists(kept_hashes, kept_offsets, None if values is None else values.take(kept)), kept


def _refuse_values(chunk: Chunk, feature: Multi, row: int) -> None:
    as_number_lists(chunk, feature.values, feature.separator)
    raise chunk.fault(row, feature.values, f"does not have one number for each key of {feature.source}")
