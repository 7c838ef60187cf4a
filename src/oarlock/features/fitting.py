"""One pass over the training rows, in bounded memory, that makes an encoder."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from oarlock.data.tables import Table, as_numbers
from oarlock.data.tables.numbers import Floats, Mask, decimal_of
from oarlock.data.tables.times import has_day_first
from oarlock.errors import DataError
from oarlock.features.declared import Category, Cross, Spec, Time
from oarlock.features.encoder import Encoder, unnamed_columns
from oarlock.features.hashing import mixed
from oarlock.features.numbers import FittedNumber
from oarlock.features.reading import RowReader, Rows, threads_within
from oarlock.features.sightings import KeySightings, RowsDigest, Sightings
from oarlock.features.targets import LabelCounter
from oarlock.features.vocabulary import KeyCounter

Progress = Callable[[str, int, float], object]
"""Is told an activity, the rows so far, and the share that is done."""

_SAMPLE_ROWS = 1 << 17
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def held_out(places: NDArray[np.int64], share: float) -> Mask:
    """The validation rows. Multiples of the golden ratio spread them evenly, in step with no period of the data."""
    return (places + 1).astype(np.uint64) * _GOLDEN < np.uint64(share * 2.0**64)


def vocabulary_owners(spec: Spec) -> list[Category]:
    categories = (each for each in spec.features if isinstance(each, Category))
    return [each for each in categories if each.owner == each.name and not each.hash_buckets]


def counter_memory(memory: int, counters: int) -> int:
    return memory * 3 // 4 // max(counters, 1)


def fit(
    table: Table,
    spec: Spec,
    *,
    validation_share: float = 0.0,
    memory: int = 1 << 29,
    skip_bad: bool = False,
    dispensable: Collection[str] = (),
    progress: Progress | None = None,
    sightings: Sightings | None = None,
) -> Encoder:
    """Counts and samples within about `memory` bytes. Only a label's classes also come from the validation rows.

    A category that is `dispensable` is dropped if no value of it is common enough to learn from. What a later day
    needs in order to grow the vocabularies goes into `sightings`.
    """
    categories = [each for each in spec.features if isinstance(each, Category)]
    owners, digest = vocabulary_owners(spec), RowsDigest()
    counters = {each.name: KeyCounter(each.min_count, counter_memory(memory, len(owners))) for each in owners}
    labels = [LabelCounter(label) for label in spec.labels]
    numbers = spec.numbers
    width = len(numbers) + len(labels)
    sample = _Sample(width, max(min(_SAMPLE_ROWS, memory // 4 // (16 * width or 1)), 1024))
    incomplete: set[str] = set()
    features, decimals = dict(spec.named), dict[str, str]()
    seen, trained, total_weight = 0, 0, 0.0

    def prepared(rows: Rows) -> tuple[Rows, Floats, dict[str, int]]:
        label_numbers = [as_numbers(rows.chunk, label.name, return_bad=True)[0] for label in spec.labels]
        terms = {} if sightings is None else RowsDigest.terms(rows, spec.labels)
        return rows, np.array(label_numbers).reshape(len(labels), len(rows.places)), terms

    reader = RowReader(spec, weighted=True, skip_bad=skip_bad, threads=threads_within(memory))
    with closing(reader.map(prepared, table, spec.labelled_columns)) as chunks:
        for rows, label_numbers, terms in chunks:
            digest.add(terms)
            training = ~held_out(rows.places, validation_share)
            for each in categories:
                if each.owner in counters:
                    keys = rows.keys[each.name]
                    hashes = keys.hashes * keys.spread(training) if validation_share else keys.hashes
                    counters[each.owner].add(keys.text_at, hashes)
                    if each.name in dispensable and not keys.hashes.all():
                        incomplete.add(each.name)
            if not seen:
                numeric = [*(each.source for each in numbers), *(each.name for each in spec.labels), spec.weight]
                decimals = {name: mark for name in numeric if name and (mark := decimal_of(rows.chunk, name))}
            for name, time in features.items():
                if isinstance(time, Time) and time.day_first is None:
                    features[name] = replace(time, day_first=has_day_first(rows.chunk, time.source))
            for counter in labels:
                counter.add(rows.chunk)
            sample.add(rows.places, training, [rows.stacked.numbers, label_numbers])
            seen, trained = seen + len(training), trained + (count := int(np.count_nonzero(training)))
            total_weight += count if rows.weights is None else float(rows.weights[training].sum())
            if progress:
                progress("Fitting features", seen, rows.chunk.fraction)
    if not total_weight:
        fault = f"every weight in {spec.weight} is 0" if trained else "there are no rows to train on"
        raise DataError(f"{table.name}: {fault}")

    inexact = [name for name, counter in counters.items() if not counter.exact]
    vocabularies, sighted = {}, {}
    for each in owners:
        keys_counted = counters.pop(each.name)
        vocabularies[each.name] = vocabulary = keys_counted.vocabulary(each.max_size)
        if sightings is not None:
            sighted[each.name] = KeySightings.of(keys_counted, vocabulary, np.zeros(len(vocabulary), np.int32))
    empty = {name for name in dispensable if name in vocabularies and not vocabularies[name]} - incomplete
    empty -= {each.owner for each in categories if each.owner != each.name}
    empty -= {name for each in spec.features if isinstance(each, Cross) for name in each.of}
    if len(empty) == len(spec.features):
        raise DataError(f"{table.name}: no value of any feature occurs often enough to learn from; lower min_count")
    if sightings is not None:
        sightings.keys.update({name: each for name, each in sighted.items() if name not in empty})
        sightings.digests.append(digest.of(name for name in features if name not in empty))
    sampled, kept = sample.columns(), tuple(each for each in features.values() if each.name not in empty)
    return Encoder(
        spec if kept == spec.features else replace(spec, features=kept),
        {each.name: FittedNumber.fit(each, column) for each, column in zip(numbers, sampled, strict=False)},
        {name: vocabulary for name, vocabulary in vocabularies.items() if name not in empty},
        [counter.target(column) for counter, column in zip(labels, sampled[len(numbers) :], strict=True)],
        float(np.float32(total_weight / trained)),  # The last bits of a sum depend on where chunks end.
        unnamed_columns(table),
        [name for name in inexact if name not in empty],
        decimals,
    )


class _Sample:
    """At most `capacity` rows, chosen by a hash of their place, and so the same however the rows are chunked."""

    def __init__(self, width: int, capacity: int) -> None:
        self._capacity = capacity
        self._bound = np.uint64(2**64 - 1)
        self._draws = np.empty(0, np.uint64)
        self._values = np.empty((width, capacity))

    def add(self, places: NDArray[np.int64], eligible: Mask, matrices: list[Floats]) -> None:
        """Each of `matrices` is (columns, rows)."""
        draws = mixed(places.view(np.uint64))
        while len(chosen := np.flatnonzero(eligible & (draws <= self._bound))) + len(self._draws) > self._capacity:
            self._bound >>= np.uint64(1)
            kept = np.flatnonzero(self._draws <= self._bound)
            self._draws = self._draws[kept]
            for column in self._values:
                column[: len(kept)] = column.take(kept)
        start, self._draws = len(self._draws), np.concatenate([self._draws, draws[chosen]])
        for column, values in zip(self._values, chain(*matrices), strict=True):
            values.take(chosen, out=column[start : len(self._draws)], mode="clip")  # Other modes work on a copy.

    def columns(self) -> Floats:
        return self._values[:, : len(self._draws)]
