"""What fitted features remember in order to grow: when keys were last seen, and how often rare ones were.

A day is the number of an update. The first training is day 0.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from oarlock.data.documents import interpreting
from oarlock.data.tables import as_keys, as_numbers
from oarlock.features.declared import Label
from oarlock.features.hashing import Hashes, hash_keys, hash_numbers, mixed
from oarlock.features.reading import Rows
from oarlock.features.vocabulary import KeyCounter, Vocabulary
from oarlock.graph.node import digest

MOST_WAITING = 1_000_000


@dataclass(frozen=True)
class KeySightings:
    """Of one vocabulary. The keys that wait for a row are known only by their hashes."""

    last_seen: NDArray[np.int32]
    """For each key of the vocabulary."""
    waiting: Hashes
    waiting_counts: NDArray[np.uint32]
    waiting_last_seen: NDArray[np.int32]

    @staticmethod
    def of(
        counter: KeyCounter,
        vocabulary: Vocabulary,
        last_seen: NDArray[np.int32],
        day: int = 0,
        earlier: KeySightings | None = None,
    ) -> KeySightings:
        """`counter` started from the counts of `earlier`. Of too many keys, the commonest and latest stay."""
        hashes, counts = counter.counts()
        days = np.full(len(hashes), day, np.int32)
        if earlier is not None:
            _, ours, theirs = np.intersect1d(hashes, earlier.waiting, assume_unique=True, return_indices=True)
            days[ours] = np.where(
                counts[ours] == earlier.waiting_counts[theirs], earlier.waiting_last_seen[theirs], day
            )
        # A key that a full vocabulary turned away must come once more, since only then is its text known.
        capped = np.minimum(counts, counter.min_count - 1).astype(np.uint32)
        kept = np.flatnonzero((vocabulary.rows(hashes) == 0) & (capped > 0))
        if len(kept) > MOST_WAITING:
            kept = kept[np.lexsort((days[kept], counts[kept]))[-MOST_WAITING:]]
        return KeySightings(last_seen, hashes[kept], capped[kept], days[kept])

    def waiting_since(self, day: int) -> KeySightings:
        kept = self.waiting_last_seen >= day
        return KeySightings(self.last_seen, self.waiting[kept], self.waiting_counts[kept], self.waiting_last_seen[kept])


@dataclass
class Sightings:
    keys: dict[str, KeySightings] = field(default_factory=dict)
    digests: list[int] = field(default_factory=list)
    """Of each day's rows."""

    def write(self, path: Path) -> None:
        tensors = {f"{part}/{name}": array for name, each in self.keys.items() for part, array in vars(each).items()}
        path.write_bytes(save(tensors | {"digests": np.array(self.digests, np.uint64)}))

    @staticmethod
    def read(path: Path, vocabularies: Mapping[str, Vocabulary]) -> Sightings:
        with interpreting(path):
            tensors, keys = load_file(path), {}

            def vector(name: str, dtype: str, length: int | None = None) -> NDArray[Any]:
                array = tensors[name]
                if array.dtype != dtype or array.ndim != 1 or length not in (None, len(array)):
                    raise ValueError(f"{name} does not fit the features")
                return array

            for name, vocabulary in vocabularies.items():
                waiting = vector(f"waiting/{name}", "uint64")
                keys[name] = KeySightings(
                    vector(f"last_seen/{name}", "int32", len(vocabulary)),
                    waiting,
                    vector(f"waiting_counts/{name}", "uint32", len(waiting)),
                    vector(f"waiting_last_seen/{name}", "int32", len(waiting)),
                )
                if len(np.unique(waiting)) < len(waiting):
                    raise ValueError(f"a key of {name} waits twice")
            return Sightings(keys, vector("digests", "uint64").tolist())


class RowsDigest:
    """The same for the same labelled rows, whatever their order and their file's format."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()

    @staticmethod
    def terms(rows: Rows, labels: Iterable[Label]) -> dict[str, int]:
        """One chunk's part, which any thread may work out."""
        factors = np.ones(len(rows.places), np.uint64)
        for label in labels:
            numbers = as_numbers(rows.chunk, label.name, return_bad=True)[0]
            bits = hash_numbers(numbers.copy())  # Writable, as the others are.
            if (worded := np.isnan(numbers)).any():
                bits = np.where(worded, hash_keys(as_keys(rows.chunk, label.name)), bits)
            factors = mixed(factors + bits) | np.uint64(1)
        terms = {name: int(hash_numbers(numbers) @ factors) for name, numbers in rows.numbers.items()}
        return terms | {name: int(keys.hashes @ keys.spread(factors)) for name, keys in rows.keys.items()}

    def add(self, terms: dict[str, int]) -> None:
        self._sums.update(terms)

    def of(self, features: Iterable[str]) -> int:
        return int(digest([self._sums[name] % 2**64 for name in features])[:16], 16)
