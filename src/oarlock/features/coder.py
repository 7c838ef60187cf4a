"""Numbers and keys as a model's feeds. Features of one kind go together, so that a few rows take few calls."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock.features.census import Census
from oarlock.features.declared import Category, Cross, Multi, Number, Spec, Time
from oarlock.features.encoded import Feeds
from oarlock.features.kernels import FIRST_KEY, MISSING, UNKNOWN, Hashes, mixed, settle
from oarlock.features.layout import VALUES, Layout
from oarlock.features.numbers import FittedNumber, Floats, NumberCoder
from oarlock.features.reading import Rows
from oarlock.features.vocabulary import Vocabulary
from oarlock.graph.ragged import OFFSETS, ROWS

Ids = NDArray[np.int32]

CROSS_RADIX = 0x9E3779B97F4A7C15
Tally = NDArray[np.int64]
"""A census's counts in a form that is quick to add up."""


class Stacked(NamedTuple):
    """Some rows' values. The matrices are (features, rows), with the features in the order of a coder's lists."""

    numbers: Floats
    times: Floats
    categories: Hashes
    lists: Sequence[tuple[Hashes, NDArray[Any]]]
    """Each one's keys and offsets."""
    key_values: Mapping[str, Floats]
    """Of the lists that have them, by name."""


class Coder:
    def __init__(
        self, spec: Spec, layout: Layout, fitted: Mapping[str, FittedNumber], vocabularies: Mapping[str, Vocabulary]
    ) -> None:
        self.numbers = [each for each in spec.features if isinstance(each, Number)]
        self.times = [each for each in spec.features if isinstance(each, Time)]
        self.categories = [each for each in spec.features if type(each) is Category]
        self.lists = [each for each in spec.features if isinstance(each, Multi)]
        self._spec, self._layout, self._vocabularies = spec, layout, vocabularies
        self._number_coder = NumberCoder(self.numbers, fitted)
        self._category_finder = _Finder(self.categories, spec, vocabularies)
        self._list_finders = [_Finder([each], spec, vocabularies) for each in self.lists]
        self._places = places = {each.name: place for place, each in enumerate(layout.ids)}
        buckets = [f"{each.name}.{kind}" for each in self.numbers for kind in each.bucket_kinds]
        self._bucket_places = np.array([places[name] for name in buckets], np.int64)
        self._category_places = np.array([places[each.name] for each in self.categories], np.int64)
        self._first_rows = np.array([each.first_row for each in layout.ids], np.int32)
        self._crosses = [
            (places[each.name], [places[name] for name in spec.crossed_fields(each)])
            for each in spec.features
            if isinstance(each, Cross)
        ]

    def stacked(self, rows: Rows) -> Stacked:
        def matrix(vectors: list[Any], dtype: type[np.generic]) -> NDArray[Any]:
            return np.array(vectors, dtype).reshape(len(vectors), len(rows.places))

        return Stacked(
            matrix([rows.numbers[each.name] for each in self.numbers], np.float64),
            matrix([rows.numbers[each.name] for each in self.times], np.float64),
            matrix([rows.keys[each.name].hashes for each in self.categories], np.uint64),
            [(keys.hashes, np.asarray(keys.offsets)) for keys in (rows.keys[each.name] for each in self.lists)],
            {name: keys.values for name, keys in rows.keys.items() if keys.values is not None},
        )

    def feeds(self, values: Stacked, integers: type[np.integer] = np.int64) -> tuple[Feeds, Tally]:
        layout, count = self._layout, values.numbers.shape[1]
        feeds: Feeds = {}
        local = np.empty((len(layout.ids), count), np.int32)
        local[self._category_places], found = self._category_finder.rows(values.categories)
        tally = [np.isnan(values.numbers).sum(1), found.ravel()]
        local[self._bucket_places] = self._number_coder.buckets(values.numbers)
        for time, seconds in zip(self.times, values.times, strict=True):
            tally.append([np.count_nonzero(np.isnan(seconds))])
            for part in time.parts:
                local[self._places[f"{time.name}.{part}"]] = _time_rows(seconds, part)
        for place, parts in self._crosses:
            local[place] = crossed_rows([(local[at], layout.ids[at].rows) for at in parts], layout.ids[place].rows)
        if layout.ids:
            feeds["ids"] = np.add(local.T, self._first_rows, dtype=integers, order="C")
        if layout.numbers:
            feeds["dense"] = self._number_coder.scaled(values.numbers)
        for field, finder, (hashes, offsets) in zip(layout.lists, self._list_finders, values.lists, strict=True):
            rows, found = finder.rows(hashes[None])
            feeds[field.name + ROWS] = np.add(rows[0], field.first_row, dtype=integers)
            feeds[field.name + OFFSETS] = offsets.astype(integers)
            if field.valued:
                numbers = np.nan_to_num(values.key_values[field.name], nan=1.0).clip(-1e38, 1e38)
                feeds[field.name + VALUES + ROWS] = numbers.astype(np.float32)
                feeds[field.name + VALUES + OFFSETS] = offsets.astype(integers)
            tally += [found.ravel(), [np.count_nonzero(offsets[1:] == offsets[:-1])]]
        return feeds, np.concatenate(tally)

    def census(self, tally: Tally, used: int, rejected: int = 0) -> Census:
        """Of `used` rows, from the sum of their tallies."""
        counts = iter(tally.tolist())
        missing = {each.name: next(counts) for each in self.numbers}
        values = {each.name: next(counts) for each in self.categories}
        unseen = {each.name: next(counts) for each in self.categories}
        missing |= {name: used - count for name, count in values.items()}
        missing |= {each.name: next(counts) for each in self.times}
        for name in (each.name for each in self.lists):
            values[name], unseen[name], missing[name] = next(counts), next(counts), next(counts)
        keyed: list[Category] = [*self.categories, *self.lists]
        unseen = {each.name: unseen[each.name] for each in keyed if each.owner in self._vocabularies}
        ordered = (
            Counter({name: each[name] for name in self._spec.named if name in each})
            for each in (missing, values, unseen)
        )
        return Census(used, rejected, *ordered)


class _Finder:
    """Finds the rows of some features' keys, counted from each one's first row."""

    def __init__(self, features: Sequence[Category], spec: Spec, vocabularies: Mapping[str, Vocabulary]) -> None:
        self._fallbacks = np.array([UNKNOWN if each.fallback == "unknown" else MISSING for each in features], np.int32)
        self._lookups: list[Callable[[Hashes], Ids]] = []
        for owner in (spec.named[each.owner] for each in features):
            assert isinstance(owner, Category)
            buckets = owner.hash_buckets
            self._lookups.append(partial(hashed_rows, buckets=buckets) if buckets else vocabularies[owner.name].rows)

    def rows(self, hashes: Hashes) -> tuple[Ids, Tally]:
        """Also each feature's count of keys, and then each one's count of unseen keys."""
        rows = np.empty(hashes.shape, np.int32)
        for place, look_up in enumerate(self._lookups):
            rows[place] = look_up(hashes[place])
        return rows, settle(rows, hashes, self._fallbacks)


def hashed_rows(hashes: Hashes, buckets: int) -> Ids:
    return np.where(hashes == 0, MISSING, (hashes % np.uint64(buckets)).astype(np.int32) + FIRST_KEY)


def _time_rows(seconds: Floats, part: str) -> Ids:
    missing = np.isnan(seconds)
    hours = np.floor(np.where(missing, 0, seconds) / 3600).astype(np.int64)
    days = hours // 24
    if part in ("hour", "weekday"):
        value = hours % 24 if part == "hour" else (days + 3) % 7  # 1970 began on a Thursday.
    else:
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        value = months.astype(np.int64) % 12 if part == "month" else days - months.astype("M8[D]").astype(np.int64)
    return np.where(missing, MISSING, value + 1).astype(np.int32)


def crossed_rows(parts: Sequence[tuple[Ids, int]], rows: int) -> Ids:
    """Hashing does not use the parts' sizes, so a combination keeps its bucket when a vocabulary grows."""
    hashed = rows < math.prod(size for _, size in parts)
    combined = np.zeros(len(parts[0][0]), np.uint64)
    for ids, size in parts:
        combined = combined * np.uint64(CROSS_RADIX if hashed else size) + ids.astype(np.uint64)
    if hashed:
        combined = mixed(combined) % np.uint64(rows)
    return combined.astype(np.int32)
