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
from oarlock.features.encoded import pooled
from oarlock.features.hashing import Hashes, hash_keys
from oarlock.features.kernels import FIRST_KEY, Whole

_SLOT_BYTES = 16
_FIRST_SLOTS = 1 << 10
_NO_KEYS = pa.array([], pa.large_string()), np.empty(0, np.uint64)
# Arrow takes longer to make its options than to sort or cast a few keys.
_ORDER = pc.SortOptions([("count", "descending"), ("key", "ascending")])
_WIDENING = pc.CastOptions(pa.large_string())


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
        self._most_slots = 1 << max(memory // _SLOT_BYTES, 1).bit_length() - 1
        self._frequent: list[tuple[pa.Array, Hashes]] = []
        self._table, self._room = np.zeros((_FIRST_SLOTS, 2), np.uint64), _FIRST_SLOTS * 5 // 8

    def start_from(self, hashes: Hashes, counts: Hashes) -> None:
        """Earlier counts, each below `min_count`."""
        self._table = np.stack([hashes, counts], 1)
        self._refill(max(1 << (len(hashes) * 8 // 5).bit_length(), _FIRST_SLOTS))

    def add(self, text_at: Callable[[Whole], pa.Array], hashes: Hashes) -> None:
        """Skips the keys whose hash is 0."""
        start = 0
        while True:
            read, self._room, reached = kernels.count(self._table, hashes[start:], self._room, self.min_count)
            if len(reached := reached + start):
                self._frequent.append((_widened(text_at(reached)), hashes[reached]))
            if (start := start + read) == len(hashes):
                return
            if (slots := len(self._table)) < self._most_slots:
                self._refill(min(max(2 * slots, 1 << len(hashes).bit_length() - 1), self._most_slots))
            else:
                self._forget()

    def vocabulary(self, max_size: int) -> Vocabulary:
        """The commonest keys first, so that the rows in most use lie together."""
        return Vocabulary(self.commonest()[:max_size])

    def commonest(self) -> pa.Array:
        """The keys that have reached `min_count`, by falling count."""
        keys, hashes = self._joined()
        counts = pa.array(kernels.look_up(self._table, hashes))
        return keys.take(pc.call_function("sort_indices", [pa.record_batch([counts, keys], ["count", "key"])], _ORDER))

    def counts(self) -> tuple[Hashes, Hashes]:
        """Every hash, and its count."""
        hashes, counts = self._table.compress(self._table[:, 0] > 0, 0).T.copy()
        return hashes, counts

    def _joined(self) -> tuple[pa.Array, Hashes]:
        texts, hashes = zip(_NO_KEYS, *self._frequent, strict=True)
        return pa.concat_arrays(texts), np.concatenate(hashes)

    def _forget(self) -> None:
        self.exact = False
        self._refill(len(self._table), int(np.median(self.counts()[1])) + 1)
        keys, hashes = self._joined()
        kept = kernels.look_up(self._table, hashes) > 0
        self._frequent = [(keys.filter(kept), hashes[kept])]

    def _refill(self, slots: int, least: int = 1) -> None:
        old, self._table = self._table, pooled(slots, 2, np.uint64)
        self._table.fill(0)
        self._room = slots * 5 // 8 - kernels.move(old, self._table, least)


def _widened(text: pa.Array) -> pa.Array:
    return pc.call_function("cast", [text], _WIDENING)
