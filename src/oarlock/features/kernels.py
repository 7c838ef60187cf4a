"""Native loops over keys and numbers. Importing this module imports Numba.

A table of keys is an array of (hash, value) pairs, a power of two long, probed linearly. The hash 0 marks a free slot.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.jit import entry_point, helper

Hashes = NDArray[np.uint64]

MISSING, UNKNOWN, FIRST_KEY = range(3)
"""A category's first rows. Lists have no padding, so it needs none."""

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX_ONE, _MIX_TWO = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ZERO, _ONE = np.uint64(0), np.uint64(1)


def hash_keys(keys: pa.Array) -> Hashes:
    """FNV-1a of each key's UTF-8, finished as in SplitMix64; 0 for a null. Saved models rely on these very bits."""
    if not len(keys):
        return np.empty(0, np.uint64)
    _, offsets, text = keys.buffers()
    width = np.int64 if keys.type == pa.large_string() else np.int32
    ends = np.frombuffer(offsets, width, keys.offset + len(keys) + 1)[keys.offset :]
    hashes = _hash_text(_frozen(ends), _frozen(np.frombuffer(text or b"", np.uint8)))
    if keys.null_count:
        hashes *= keys.is_valid().to_numpy(zero_copy_only=False)
    return hashes


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile once for writable arrays and again for others."""
    array.flags.writeable = False
    return array


@helper
def _mixed(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_ONE
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_TWO
    return bits ^ (bits >> np.uint64(31))


@entry_point
def mixed(numbers: Hashes) -> Hashes:
    out = np.empty_like(numbers)
    for place in range(len(numbers)):
        out[place] = _mixed(numbers[place])
    return out


@entry_point
def _hash_text(ends: NDArray[Any], text: NDArray[np.uint8]) -> Hashes:
    hashes = np.empty(len(ends) - 1, np.uint64)
    for row in range(len(hashes)):
        bits = _FNV_START
        for at in range(ends[row], ends[row + 1]):
            bits = (bits ^ np.uint64(text[np.uint64(at)])) * _FNV_PRIME
        hashes[row] = max(_mixed(bits), _ONE)
    return hashes


@helper
def _slot(table: Hashes, key: Any) -> Any:
    """The slot that has `key`, or the free one where it belongs."""
    mask = np.uint64(len(table) - 1)
    slot = key & mask
    while table[slot, 0] != key and table[slot, 0] != _ZERO:
        slot = (slot + _ONE) & mask
    return slot


@entry_point
def insert(table: Hashes, keys: Hashes, values: Hashes) -> None:
    for place in range(len(keys)):
        slot = _slot(table, keys[place])
        table[slot, 0] = keys[place]
        table[slot, 1] = values[place]


@entry_point
def look_up(table: Hashes, keys: Hashes) -> Hashes:
    """0 for a key that the table lacks."""
    values = np.empty_like(keys)
    for place in range(len(keys)):
        values[place] = table[_slot(table, keys[place]), 1]
    return values


@entry_point
def count(table: Hashes, keys: Hashes, room: int, enough: int) -> tuple[int, int, NDArray[np.int64]]:
    """Counts keys until `room` new ones have come.

    Gives how many it read, the room that is left, and the places at which a key's count reached `enough`.
    """
    reached, found = np.empty(len(keys), np.int64), 0
    for place, key in enumerate(keys):
        if key == _ZERO:
            continue
        slot = _slot(table, key)
        if table[slot, 0] == _ZERO:
            if not room:
                return place, room, reached[:found]
            table[slot, 0] = key
            room -= 1
        table[slot, 1] += _ONE
        if table[slot, 1] == np.uint64(enough):
            reached[found] = place
            found += 1
    return len(keys), room, reached[:found]


@entry_point
def settle(rows: NDArray[np.int32], hashes: Hashes, fallbacks: NDArray[np.int32]) -> NDArray[np.int64]:
    """Gives each feature's fallback to its keys that have no row. Returns its counts of keys, and of those keys."""
    counts = np.empty((2, len(rows)), np.int64)
    for feature in range(len(rows)):
        present, unseen, fallback = 0, 0, fallbacks[feature]
        for place in range(rows.shape[1]):
            given = hashes[feature, place] != _ZERO
            lacking = given & (rows[feature, place] == 0)
            rows[feature, place] += lacking * fallback
            present += given
            unseen += lacking
        counts[0, feature], counts[1, feature] = present, unseen
    return counts


@entry_point
def bucketed(numbers: NDArray[np.float64], edges: NDArray[np.float64], fields: NDArray[np.int64]) -> NDArray[np.int32]:
    """0 for NaN, and otherwise one more than the count of edges at or below the number.

    Each of `fields` is a row of `numbers`, and where its `edges` start and stop.
    """
    buckets = np.empty((len(fields), numbers.shape[1]), np.int32)
    for field in range(len(fields)):
        column, own = numbers[fields[field, 0]], edges[fields[field, 1] : fields[field, 2]]
        for place in range(len(column)):
            number, below, span = column[place], 0, len(own)
            while span > 1:  # A search without branches, since each would be a coin toss.
                half = span >> 1
                below += half * (own[np.uint64(below + half - 1)] <= number)
                span -= half
            if span:
                below += own[np.uint64(below)] <= number
            buckets[field, place] = (below + 1) * (number == number)
    return buckets
