"""Fitted features after another day's rows: vocabularies gain and lose keys, and all else stays as it was fitted."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from oarlock.data.tables import Table
from oarlock.features.declared import Category, Cross
from oarlock.features.encoder import Encoder
from oarlock.features.fitting import Progress, counter_memory, vocabulary_owners
from oarlock.features.kernels import FIRST_KEY, MISSING, UNKNOWN, Whole
from oarlock.features.layout import IdField
from oarlock.features.reading import Keys, RowReader, threads_within
from oarlock.features.sightings import KeySightings, RowsDigest, Sightings
from oarlock.features.vocabulary import KeyCounter, Vocabulary


@dataclass(frozen=True)
class KeyChange:
    keys: int
    added: int
    expired: int
    turned_away: int
    """Keys that are common enough, for which `max_size` leaves no room."""


@dataclass(frozen=True)
class Growth:
    encoder: Encoder
    sightings: Sightings
    changes: dict[str, KeyChange]
    sources: Whole
    """For each row of the new table, its row in the old one, or -1 for a new row."""
    stand_ins: Whole
    """The same, but a new key has the old row that it fell back to."""


def grow(
    encoder: Encoder,
    sightings: Sightings,
    table: Table,
    expire_after: int | None = None,
    memory: int = 1 << 29,
    skip_bad: bool = False,
    progress: Progress | None = None,
) -> Growth:
    """A key expires once `expire_after` days in a row, this one included, have gone by without it."""
    spec, day = encoder.spec, len(sightings.digests)
    oldest = 0 if expire_after is None else day + 1 - expire_after
    owners = vocabulary_owners(spec)
    share = counter_memory(memory, len(owners))
    tallies = {each.name: _Tally(each, encoder, sightings.keys[each.name], day, share) for each in owners}
    digest, seen = RowsDigest(), 0
    reader = RowReader(spec, encoder.targets, True, skip_bad, threads_within(memory), encoder.decimals)
    with closing(
        reader.map(lambda rows: (rows, RowsDigest.terms(rows, spec.labels)), table, spec.labelled_columns)
    ) as chunks:
        for rows, terms in chunks:
            digest.add(terms)
            for each in spec.features:
                if isinstance(each, Category) and each.owner in tallies:
                    tallies[each.owner].add(rows.keys[each.name])
            seen += len(rows.places)
            if progress:
                progress("Counting keys", seen, rows.chunk.fraction)

    crosses = {each.name: spec.crossed_fields(each) for each in spec.features if isinstance(each, Cross)}
    # A cross is made of its keys' row numbers, so those must not move up into the places of expired keys.
    crossed = (spec.named.get(name) for parts in crosses.values() for name in parts)
    pinned = {each.owner for each in crossed if isinstance(each, Category)}
    vocabularies, noted, changes, kept = {}, {}, {}, {}
    for name in encoder.vocabularies:
        tally = tallies.pop(name)
        kept[name] = np.flatnonzero(tally.last_seen >= (0 if name in pinned else oldest))
        vocabularies[name], sighted, changes[name] = tally.outcome(kept[name])
        noted[name] = sighted.waiting_since(oldest)
    grown = replace(encoder, vocabularies=vocabularies)
    grown = replace(grown, outgrown={**encoder.outgrown, **_outgrowing(encoder, grown)})
    return Growth(
        grown, Sightings(noted, [*sightings.digests, digest.of(spec.named)]), changes, *_moves(encoder, grown, kept)
    )


class _Tally:
    """One vocabulary's keys during a day."""

    def __init__(self, feature: Category, encoder: Encoder, earlier: KeySightings, day: int, memory: int) -> None:
        self.last_seen = earlier.last_seen.copy()
        self._vocabulary = encoder.vocabularies[feature.name]
        self._max_size, self._earlier, self._day = feature.max_size, earlier, day
        self._counter = KeyCounter(feature.min_count, memory)
        self._counter.start_from(earlier.waiting, earlier.waiting_counts.astype(np.uint64))

    def add(self, keys: Keys) -> None:
        rows = self._vocabulary.rows(keys.hashes)
        self.last_seen[rows[rows > 0] - FIRST_KEY] = self._day
        self._counter.add(keys.text_at, keys.hashes * (rows == 0))

    def outcome(self, kept: Whole) -> tuple[Vocabulary, KeySightings, KeyChange]:
        earned = self._counter.commonest()
        added = earned[: self._max_size - len(kept)]
        vocabulary = Vocabulary(pa.concat_arrays([self._vocabulary.keys.take(kept), added]))
        last_seen = np.concatenate([self.last_seen[kept], np.full(len(added), self._day, np.int32)])
        change = KeyChange(len(vocabulary), len(added), len(self._vocabulary) - len(kept), len(earned) - len(added))
        return vocabulary, KeySightings.of(self._counter, vocabulary, last_seen, self._day, self._earlier), change


def fields_of(encoder: Encoder) -> dict[str, IdField]:
    return {field.name: field for field in (*encoder.layout.ids, *encoder.layout.lists)}


def _part_sizes(encoder: Encoder, cross: Cross) -> list[int]:
    fields = fields_of(encoder)
    return [fields[part].rows for part in encoder.spec.crossed_fields(cross)]


def _outgrowing(old: Encoder, new: Encoder) -> dict[str, list[int]]:
    """The crosses that are hashed from now on, with the sizes that their parts had."""
    return {
        cross.name: _part_sizes(old, cross)
        for cross in old.spec.features
        if isinstance(cross, Cross)
        and math.prod(_part_sizes(old, cross)) <= cross.hash_buckets < math.prod(_part_sizes(new, cross))
    }


def _moves(old: Encoder, new: Encoder, kept: dict[str, Whole]) -> tuple[Whole, Whole]:
    """`Growth.sources` and `Growth.stand_ins`."""
    before, after = fields_of(old), fields_of(new)
    sources = np.full(new.layout.table_rows, -1)
    fallbacks = sources.copy()
    for name, field in after.items():
        feature, first = new.spec.named.get(name), before[name].first_row
        own = slice(field.first_row, field.first_row + field.rows)
        if isinstance(feature, Category) and feature.owner in kept:
            if feature.owner == name:
                local = np.concatenate([np.arange(FIRST_KEY), FIRST_KEY + kept[name]])
                sources[own][: len(local)] = first + local
                fallbacks[own] = first + (UNKNOWN if feature.fallback == "unknown" else MISSING)
        elif isinstance(feature, Cross) and math.prod(sizes := _part_sizes(old, feature)) <= feature.hash_buckets:
            rows, new_sizes = np.arange(before[name].rows), new.outgrown.get(name) or _part_sizes(new, feature)
            sources[own][np.ravel_multi_index(np.unravel_index(rows, sizes), new_sizes)] = first + rows
        else:
            sources[own] = first + np.arange(field.rows)
    return sources, np.where(sources < 0, fallbacks, sources)
