"""Numbers and keys as a model's feeds. Features of one kind go together, so that a few rows take few calls."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from oarlock.features import kernels
from oarlock.features.census import Census
from oarlock.features.declared import TIME_PARTS, Category, Cross, Feature, Spec
from oarlock.features.encoded import Feeds, pooled
from oarlock.features.hashing import mixed
from oarlock.features.kernels import MISSING, UNKNOWN, Whole
from oarlock.features.layout import VALUES, IdField, Layout
from oarlock.features.numbers import FittedNumber, NumberCoder
from oarlock.features.reading import Stacked
from oarlock.features.vocabulary import Vocabulary, joined_tables
from oarlock.graph.ragged import OFFSETS, ROWS

CROSS_RADIX = 0x9E3779B97F4A7C15
Tally = NDArray[np.int64]
"""A census's counts in a form that is quick to add up: each feature's missing values, keys and unseen keys."""


class Coder:
    def __init__(
        self,
        spec: Spec,
        layout: Layout,
        fitted: Mapping[str, FittedNumber],
        vocabularies: Mapping[str, Vocabulary],
        outgrown: Mapping[str, Sequence[int]],
    ) -> None:
        self._spec, self._layout, self._vocabularies = spec, layout, vocabularies
        tallied: list[Feature] = [*spec.numbers, *spec.times, *spec.categories, *spec.lists]
        self._tallied = {each.name: place for place, each in enumerate(tallied)}
        self._tables, ranges = joined_tables(vocabularies)
        self._places = places = {each.name: (place, each) for place, each in enumerate(layout.ids)}

        def key_facts(feature: Category, column: int, field: IdField) -> tuple[int, ...]:
            buckets, table = spec.owner_of(feature).hash_buckets, ranges.get(feature.owner, (0, 0))
            fallback = UNKNOWN if feature.fallback == "unknown" else MISSING
            return column, field.first_row, buckets, *table, fallback, self._tallied[feature.name]

        self._numbers = NumberCoder(spec.numbers, fitted, places) if spec.numbers else None
        parts = [(at, part, *places[f"{it.name}.{part}"]) for at, it in enumerate(spec.times) for part in it.parts]
        times = [(column, field.first_row, at, list(TIME_PARTS).index(part)) for at, part, column, field in parts]
        self._times = np.array(times, np.int64)
        self._categories = np.array([key_facts(each, *places[each.name]) for each in spec.categories], np.int64)
        self._lists = [
            (field, np.array([key_facts(feature, 0, field)], np.int64))
            for feature, field in zip(spec.lists, layout.lists, strict=True)
        ]
        self._crosses = [
            Crosser([places[name] for name in spec.crossed_fields(each)], *places[each.name], outgrown.get(each.name))
            for each in spec.features
            if isinstance(each, Cross)
        ]

    def empty_tally(self) -> Tally:
        return np.zeros((len(self._tallied), 3), np.int64)

    def feeds(self, values: Stacked) -> tuple[Feeds, Tally]:
        count, numbers, times, categories, lists = values
        ids, tally = pooled(count, len(self._places), np.int64), self.empty_tally()
        feeds: Feeds = {"ids": ids} if self._places else {}
        if len(categories):
            kernels.place_keys(categories, self._tables, self._categories, ids, tally)
        if self._numbers and (dense := self._numbers.encode(numbers, ids, tally)).shape[1]:
            feeds["dense"] = dense
        if len(times):
            kernels.place_times(times, self._times, ids, tally[len(numbers) :])
        for crosser in self._crosses:
            crosser.fill(ids)
        for at, (hashes, offsets, key_values) in enumerate(lists):
            field, facts = self._lists[at]
            feeds[field.name + ROWS] = rows = np.empty(len(hashes), np.int64)
            feeds[field.name + OFFSETS] = offsets
            kernels.place_keys(hashes[None], self._tables, facts, rows[:, None], tally)
            tally[self._tallied[field.name], 0] = np.count_nonzero(offsets[1:] == offsets[:-1])
            if key_values is not None:
                factors = np.nan_to_num(key_values, nan=1.0).clip(-1e38, 1e38)
                feeds[field.name + VALUES + ROWS] = factors.astype(np.float32)
                feeds[field.name + VALUES + OFFSETS] = offsets.copy()
        return feeds, tally

    def census(self, tally: Tally, used: int, rejected: int = 0) -> Census:
        """Of `used` rows, from the sum of their tallies."""
        census, counts = Census(used, rejected), tally.tolist()
        for feature in (each for each in self._spec.features if each.name in self._tallied):
            missing, keys, unseen = counts[self._tallied[name := feature.name]]
            census.missing[name] = used - keys if type(feature) is Category else missing
            if isinstance(feature, Category):
                census.values[name] = keys
                if feature.owner in self._vocabularies:
                    census.unseen[name] = unseen
        return census


class Crosser:
    """Makes one column of ids from others. Each is given by its place and its field.

    Hashing does not use the parts' sizes, so a combination keeps its bucket when a vocabulary grows. Those that had
    rows of their own before hashing began, when the parts had the sizes `outgrown`, keep them.
    """

    def __init__(
        self, parts: Sequence[tuple[int, IdField]], column: int, field: IdField, outgrown: Sequence[int] | None
    ) -> None:
        self._column, self._field, self._outgrown = column, field, outgrown
        self._hashed = field.rows < math.prod(each.rows for _, each in parts)
        facts = [(place, each.first_row, CROSS_RADIX if self._hashed else each.rows) for place, each in parts]
        self._parts = np.array(facts, np.uint64).view(np.int64)

    def fill(self, ids: Whole) -> None:
        numbers, field = kernels.combined(ids, self._parts), self._field
        bits = mixed(numbers) if self._hashed else numbers
        kernels.place_remainders(bits, field.rows, ids, self._column, field.first_row)
        if self._outgrown:
            columns, first_rows, _ = self._parts.T
            digits = ids[:, columns] - first_rows
            known = (digits < self._outgrown).all(1)
            ids[known, self._column] = field.first_row + np.ravel_multi_index(tuple(digits[known].T), self._outgrown)
