"""A table's columns as the numbers and keys that features start from. Fitting and encoding both read through this."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.data.read_ahead import map_ahead
from oarlock.data.tables import Chunk, Table, as_key_lists, as_keys, as_number_lists, as_numbers, as_times
from oarlock.data.tables.arrays import flags, items
from oarlock.errors import DataError
from oarlock.features.declared import Category, Multi, Number, Spec, Time
from oarlock.features.kernels import Hashes, hash_keys
from oarlock.features.numbers import Floats
from oarlock.features.targets import Target

Result = TypeVar("Result")
Mask = NDArray[np.bool_]
Places = NDArray[np.int64]

_ROOMY_BYTES = 150 << 20


def threads_within(memory: int) -> int:
    """Each thread holds chunks of its own, and its allocator keeps some 50 MB that they have freed."""
    return 2 if memory >= _ROOMY_BYTES else 1


@dataclass(frozen=True)
class Keys:
    text: pa.Array
    hashes: Hashes
    offsets: NDArray[np.int32] | None = None
    """Of each row's keys, if a row has a list."""
    values: Floats | None = None
    """A number for each key."""

    def spread(self, by_row: NDArray[Any]) -> NDArray[Any]:
        """Each key's row's entry."""
        return by_row if self.offsets is None else np.repeat(by_row, np.diff(self.offsets))


@dataclass
class Rows:
    """A chunk's values, by the name of their feature."""

    chunk: Chunk
    places: NDArray[np.int64]
    """Each row's number in the table, from 0."""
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

        def numbered(chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, NDArray[np.int64]]]:
            start = 0
            for chunk in chunks:
                named = _renamed(chunk, columns) if aliases else chunk
                marked = named if table.options.decimal else named.expecting(self.decimals)
                yield marked, np.arange(start, start := start + len(chunk))

        with closing(table.chunks([aliases[name] for name in columns] if aliases else columns)) as chunks:
            yield from map_ahead(lambda each: work(self.read(*each)), numbered(chunks), self.threads)

    def read(self, chunk: Chunk, places: NDArray[np.int64]) -> Rows:
        for name in self.spec.item_columns:
            if name not in chunk.batch.schema.names:
                chunk = replace(chunk, batch=chunk.batch.append_column(name, pa.nulls(len(chunk), pa.string())))
        rows, bad = Rows(chunk, places), np.zeros(len(chunk), bool)

        def check(faults: Mask, refuse: Callable[[int], object], advice: str = "") -> None:
            if not faults.any():
                return
            bad[faults] = True
            try:
                if not self.skip_bad:
                    refuse(int(faults.argmax()))
            except DataError as error:
                raise DataError(f"{error}{advice}") from None

        skipping = ". To leave such rows out, use --skip-bad-rows" if self.weighted else ""
        lists: dict[str, pa.Array] = {}
        for feature in self.spec.features:
            name, source = feature.name, feature.source
            if isinstance(feature, Number) and feature.place is not None:
                if source not in lists:
                    lists[source] = as_number_lists(chunk, source)
                rows.numbers[name] = _at_place(lists[source], feature.place)
            elif isinstance(feature, Number):
                rows.numbers[name], faults = as_numbers(chunk, source, return_bad=True)
                advice = f". If the column holds categories, train with --category {source}{skipping}"
                check(faults, partial(_reread, as_numbers, chunk, source), advice)
            elif isinstance(feature, Time):
                times = partial(as_times, day_first=feature.day_first)
                rows.numbers[name], faults = as_times(chunk, source, day_first=feature.day_first, return_bad=True)
                check(faults, partial(_reread, times, chunk, source), skipping)
            elif isinstance(feature, Multi) and feature.values:
                rows.keys[name], faults = _valued_keys(chunk, feature)
                check(faults, partial(_refuse_values, chunk, feature), skipping)
            elif isinstance(feature, Category):
                rows.keys[name] = _keys(chunk, feature)
        for target in self.targets:
            rows.labels.append(labels := target.read(chunk))
            check(np.isnan(labels), partial(target.refuse, chunk), skipping)
        if self.weighted and self.spec.weight:
            rows.weights = weights = as_numbers(chunk, self.spec.weight, return_bad=True)[0]
            check(~((weights >= 0) & (weights < 1e30)), partial(_refuse_weight, chunk, self.spec.weight), skipping)
        if not bad.any():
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


def _keys(chunk: Chunk, feature: Category) -> Keys:
    if not isinstance(feature, Multi):
        return Keys(text := as_keys(chunk, feature.source), hash_keys(text))
    lists = as_key_lists(chunk, feature.source, feature.separator)
    text = lists.flatten()
    kept, offsets = last_keys(pc.list_value_length(lists).to_numpy(), feature.max_length)
    text = text if kept is None else text.filter(kept)
    return Keys(text, hash_keys(text), offsets)


def _valued_keys(chunk: Chunk, feature: Multi) -> tuple[Keys, Mask]:
    """Also the rows whose values do not fit their keys."""
    (parts, rows), (cells, cell_rows) = (items(chunk, column, feature.separator) for column in feature.sources)
    text, (numbers, bad) = as_keys(parts, feature.source), as_numbers(cells, feature.values, return_bad=True)
    present, places, faults = paired(rows, flags(text.is_valid()), cell_rows, len(chunk))
    faults[cell_rows[bad]] = True
    kept, offsets = last_keys(np.bincount(rows[present], minlength=len(chunk)), feature.max_length)
    if kept is not None:
        present, places = present[kept], places[kept]
    text = text.take(present)
    return Keys(text, hash_keys(text), offsets, numbers[places]), faults


def paired(key_rows: Places, given: Mask, value_rows: Places, count: int) -> tuple[Places, Places, Mask]:
    """The places of the `given` keys and of their values, and the rows with keys and another number of values."""
    keys, values = (np.bincount(each, minlength=count) for each in (key_rows, value_rows))
    faults = (keys != values) & (np.bincount(key_rows[given], minlength=count) > 0)
    present = np.flatnonzero(given & ~faults[key_rows])
    return present, present + (values.cumsum() - keys.cumsum())[key_rows[present]], faults


def _refuse_values(chunk: Chunk, feature: Multi, row: int) -> None:
    as_number_lists(chunk, feature.values, feature.separator)
    raise chunk.fault(row, feature.values, f"does not have one number for each key of {feature.source}")


def last_keys(lengths: NDArray[np.integer], most: int) -> tuple[Mask | None, NDArray[np.int32]]:
    """Which keys are among the last `most` of their list (None if all are), and the offsets of what is left."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.minimum(lengths, most).cumsum(out=offsets[1:])
    if (total := lengths.sum()) == offsets[-1]:
        return None, offsets
    return np.repeat(lengths.cumsum(), lengths) - np.arange(total) <= most, offsets
