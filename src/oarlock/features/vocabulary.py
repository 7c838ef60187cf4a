"""Counting keys in bounded memory, and finding their rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.features import kernels
from oarlock.features.hashing import Hashes, hash_keys
from oarlock.features.kernels import FIRST_KEY, Whole

_SLOT_BYTES = 16
_FIRST_SLOTS = 1 << 10


class Vocabulary:
    """Key i has the row FIRST_KEY + i. Keys are told apart by 64 bits of hash."""

    def __init__(self, keys: pa.Array) -> None:
        self.keys = keys
        self.slots = 2 << len(keys).bit_length()

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self, hashes: Hashes) -> NDArray[np.int32]:
        """0 for a key that it lacks."""
        return kernels.look_up(self._table, hashes).astype(np.int32)

    def fill(self, table: Hashes) -> None:
        kernels.insert(table, hash_keys(self.keys), np.arange(FIRST_KEY, FIRST_KEY + len(self), dtype=np.uint64))

    @cached_property
    def _table(self) -> Hashes:
        self.fill(table := np.zeros((self.slots, 2), np.uint64))
        return table


def joined_tables(vocabularies: Mapping[str, Vocabulary]) -> tuple[Hashes, dict[str, tuple[int, int]]]:
    """Their tables in one array, and where each starts and stops."""
    edges = list(accumulate((each.slots for each in vocabularies.values()), initial=0))
    tables, ranges = np.zeros((edges[-1], 2), np.uint64), dict(zip(vocabularies, pairwise(edges), strict=True))
    for name, (start, stop) in ranges.items():
        vocabularies[name].fill(tables[start:stop])
    return tables, ranges


class KeyCounter:
    """Exact until its table would outgrow `memory` bytes. From then on it forgets the rarer half whenever it is full,
    so a count can be too low, and never too high. It keeps the text of those keys only that reach `min_count`.
    """

    def __init__(self, min_count: int, memory: int) -> None:
        self.exact = True
        self.min_count = min_count
        self._memory = memory
        self._texts: list[pa.Array] = []
        self._room: int
        self._refill(np.empty((0, 2), np.uint64), _FIRST_SLOTS)

    def start_from(self, hashes: Hashes, counts: Hashes) -> None:
        """Earlier counts, each below `min_count`."""
        self._refill(np.stack([hashes, counts], 1), max(1 << (len(hashes) * 8 // 5).bit_length(), _FIRST_SLOTS))

    def add(self, text_at: Callable[[Whole], pa.Array], hashes: Hashes) -> None:
        """Skips the keys whose hash is 0."""
        start = 0
        while start < len(hashes):
            read, self._room, reached = kernels.count(self._table, hashes[start:], self._room, self.min_count)
            if len(reached):
                self._texts.append(text_at(reached + start).cast(pa.large_string()))
            start += read
            if start < len(hashes):
                self._make_room()

    def vocabulary(self, max_size: int) -> Vocabulary:
        """The commonest keys first, so that the rows in most use lie together."""
        return Vocabulary(self.commonest()[:max_size])

    def commonest(self) -> pa.Array:
        """The keys that have reached `min_count`, by falling count."""
        keys, counts = self._frequent()
        order = pc.sort_indices(pa.table({"n": counts, "key": keys}), [("n", "descending"), ("key", "ascending")])
        return keys.take(order)

    def counts(self) -> tuple[Hashes, Hashes]:
        """Every hash, and its count."""
        used = self._table[:, 0] > 0
        return self._table[used, 0], self._table[used, 1]

    def _frequent(self) -> tuple[pa.Array, Hashes]:
        keys = pa.chunked_array(self._texts, pa.large_string()).combine_chunks()
        counts = kernels.look_up(self._table, hash_keys(keys))
        return keys.filter(counts > 0), counts[counts > 0]

    def _make_room(self) -> None:
        slots, pairs = len(self._table), self._table[self._table[:, 0] > 0]
        if 2 * slots * _SLOT_BYTES <= self._memory:
            self._refill(pairs, 2 * slots)
            return
        self.exact = False
        self._refill(pairs[pairs[:, 1] > np.median(pairs[:, 1])], slots)
        self._texts = [self._frequent()[0]]

    def _refill(self, pairs: Hashes, slots: int) -> None:
        self._table = _table_of(pairs[:, 0].copy(), pairs[:, 1].copy(), slots)
        self._room = slots * 5 // 8 - len(pairs)


def _table_of(keys: Hashes, values: Hashes, slots: int) -> Hashes:
    table = np.zeros((slots, 2), np.uint64)
    kernels.insert(table, keys, values)
    return table
