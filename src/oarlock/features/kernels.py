"""Native loops from hashes and numbers to a model's feeds. Importing this module imports Numba.

A table of keys is an array of (hash, value) pairs, a power of two long, probed linearly. The hash 0 marks a free slot.
Values come as (features, rows), and go into matrices of (rows, fields), a block of rows at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.tables.numbers import Floats
from oarlock.features.hashing import Hashes
from oarlock.jit import entry_point, helper

Whole = NDArray[np.int64]

MISSING, UNKNOWN, FIRST_KEY = range(3)
"""A category's first rows. Lists have no padding, so it needs none."""

_ZERO, _ONE = np.uint64(0), np.uint64(1)
_ERA_DAYS, _DAYS_BEFORE_1970 = 146_097, 719_468
"""In 400 years, and from 1 March of the year 0."""
_BLOCK_ROWS = 1024
_COUNTED_KEYS = 128
"""So few that their slots stay in the nearest cache."""


@helper
def _is_taken(table: Hashes, slot: Any, key: Any) -> Any:
    """By another key. This is one branch, and `and` would be two."""
    return min(table[slot, 0] ^ key, table[slot, 0]) != _ZERO


@helper
def _slot(table: Hashes, key: Any, start: Any) -> Any:
    """The slot that has `key`, or the free one where it belongs. A search may always `start` at the key itself."""
    mask = np.uint64(len(table) - 1)
    slot = start & mask
    while _is_taken(table, slot, key):
        slot = (slot + _ONE) & mask
    return slot


@helper
def _approach(table: Hashes, keys: Hashes, starts: Hashes) -> None:
    """Takes the first step of each key's search. It has no branches, so the keys wait for memory together."""
    mask = np.uint64(len(table) - 1)
    for place in range(len(keys)):
        starts[place] = keys[place] + np.uint64(_is_taken(table, keys[place] & mask, keys[place]))


@entry_point
def insert(table: Hashes, keys: Hashes, values: Hashes) -> None:
    for place in range(len(keys)):
        slot = _slot(table, keys[place], keys[place])
        table[slot, 0] = keys[place]
        table[slot, 1] = values[place]


@entry_point
def move(old: Hashes, table: Hashes, least: int) -> int:
    """Fills `table` with the pairs of `old` whose value is `least` or more, and counts them."""
    pairs, moved = np.empty((_BLOCK_ROWS, 2), np.uint64), 0
    for first in range(0, len(old), _BLOCK_ROWS):
        found = 0
        for at in range(first, min(first + _BLOCK_ROWS, len(old))):  # Without a branch, which would be a coin toss.
            pairs[found, 0], pairs[found, 1] = old[at, 0], old[at, 1]
            found += old[at, 1] >= np.uint64(least)
        for at in range(found):
            slot = _slot(table, pairs[at, 0], pairs[at, 0])
            table[slot, 0], table[slot, 1] = pairs[at, 0], pairs[at, 1]
        moved += found
    return moved


@entry_point
def look_up(table: Hashes, keys: Hashes) -> Hashes:
    """0 for a key that the table lacks."""
    values = np.empty_like(keys)
    for place in range(len(keys)):
        values[place] = table[_slot(table, keys[place], keys[place]), 1]
    return values


@entry_point
def count(table: Hashes, keys: Hashes, room: int, enough: int) -> tuple[int, int, Whole]:
    """Counts keys until `room` new ones have come.

    Gives how many it read, the room that is left, and the places at which a key's count reached `enough`.
    """
    reached, found, starts = np.empty(len(keys), np.int64), 0, np.empty(_COUNTED_KEYS, np.uint64)
    for first in range(0, len(keys), _COUNTED_KEYS):
        block = keys[first : first + _COUNTED_KEYS]
        _approach(table, block, starts)
        for place in range(len(block)):
            slot = _slot(table, block[place], starts[place])
            seen, given = table[slot, 1], block[place] != _ZERO
            room -= int(given & (seen == _ZERO))
            if room < 0:
                return first + place, 0, reached[:found]
            table[slot, 0], table[slot, 1] = block[place], seen + np.uint64(given)
            if given & (seen == np.uint64(enough - 1)):
                reached[found] = first + place
                found += 1
    return len(keys), room, reached[:found]


@helper
def _remainder(bits: Any, divisor: Any) -> Any:
    """Exact, for a divisor below 2**32. Vectors cannot divide integers, so it estimates the quotient twice."""
    inverse = 1 / divisor
    rest = np.int64(bits - np.uint64(np.float64(bits >> _ONE) * inverse) * np.uint64(2 * divisor))
    rest -= np.int64(np.floor(rest * inverse)) * divisor
    return rest + divisor * (rest < 0) - divisor * (rest >= divisor)


@entry_point
def place_remainders(bits: Hashes, divisor: int, ids: Whole, column: int, first_row: int) -> None:
    for row in range(len(bits)):
        ids[row, column] = first_row + _remainder(bits[row], divisor)


@entry_point
def place_keys(hashes: Hashes, tables: Hashes, features: Whole, ids: Whole, tally: Whole) -> None:
    """Adds to each feature's counts of keys, and of those that its table lacks."""
    rows, starts = np.empty(min(len(ids), _BLOCK_ROWS), np.int64), np.empty(min(len(ids), _BLOCK_ROWS), np.uint64)
    for first in range(0, len(ids), _BLOCK_ROWS):
        block = ids[first : first + _BLOCK_ROWS]
        for feature in range(len(features)):
            column, first_row, buckets, table_start, table_stop, fallback, counted = features[feature]
            keys, table = hashes[feature, first:], tables[table_start:table_stop]
            if buckets:
                for row in range(len(block)):
                    rows[row] = FIRST_KEY + _remainder(keys[row], buckets)
            else:
                _approach(table, keys[: len(block)], starts)
                for row in range(len(block)):
                    rows[row] = table[_slot(table, keys[row], starts[row]), 1]
            present = unseen = 0
            for row in range(len(block)):
                given, lacking = keys[row] != _ZERO, rows[row] == 0
                rows[row] = first_row + (fallback if lacking else rows[row]) * given
                present, unseen = present + given, unseen + (given & lacking)
            for row in range(len(block)):
                block[row, column] = rows[row]
            tally[counted, 1] += present
            tally[counted, 2] += unseen


@entry_point
def combined(ids: Whole, parts: Whole) -> Hashes:
    """Each row's ids in some columns as the digits of one number, which may wrap around."""
    numbers = np.zeros(len(ids), np.uint64)
    for part in range(len(parts)):
        column, first_row, radix = parts[part]
        for row in range(len(ids)):
            numbers[row] = numbers[row] * np.uint64(radix) + np.uint64(ids[row, column] - first_row)
    return numbers


@entry_point
def quantile_edges(ascending: Floats, buckets: int) -> Floats:
    """A value that fills many buckets, as 0 often does, gets one, and the other values share the rest."""
    starts, distinct = np.zeros(len(ascending) + 1, np.int64), 1
    for place in range(1, len(ascending)):
        starts[distinct] = place
        distinct += ascending[place] != ascending[place - 1]
    starts[distinct] = len(ascending)
    total = cap = float(len(ascending))
    for _ in range(buckets):
        if cap == total / buckets:
            break
        cap, light, heavy = total / buckets, 0, 0
        for value in range(distinct):
            count = starts[value + 1] - starts[value]
            light, heavy = light + count * (count <= int(cap)), heavy + (count > int(cap))
        total = light + heavy * cap
    edges, found, below, last = np.empty(min(distinct, buckets + 1)), 0, 0.0, 0
    for value in range(distinct):
        share = min(np.float64(starts[value + 1] - starts[value]), cap)
        below += share
        bucket = value if distinct <= buckets else int((below - share / 2) * buckets / total)
        if value and bucket != last:
            edges[found] = ascending[starts[value]]
            found += 1
        last = bucket
    return edges[:found]


@entry_point
def place_buckets(numbers: Floats, edges: Floats, fields: Whole, ids: Whole) -> None:
    """A field's first row is for NaN. A number's is one further on than the count of edges at or below it."""
    below = np.empty(min(len(ids), _BLOCK_ROWS), np.uint64)
    for first in range(0, len(ids), _BLOCK_ROWS):
        block = ids[first : first + _BLOCK_ROWS]
        for field in range(len(fields)):
            column, first_row, feature, start, span = fields[field]
            values = numbers[feature, first:]
            below[:] = start
            while span:  # All rows search in step and without branches, since each would be a coin toss.
                half = np.uint64(max(span >> 1, 1))
                for row in range(len(block)):
                    below[row] += half * np.uint64(edges[below[row] + half - _ONE] <= values[row])
                span -= np.int64(half)
            for row in range(len(block)):
                block[row, column] = first_row + (np.int64(below[row]) - start + 1) * (values[row] == values[row])


@entry_point
def place_scaled(numbers: Floats, logs: Floats, scales: Floats, dense: NDArray[np.float32], tally: Whole) -> None:
    """Adds to each feature's count of NaNs. `logs` has log(1 + |x|) of the features that want it."""
    scaled = np.empty(min(len(dense), _BLOCK_ROWS), np.float32)
    for first in range(0, len(dense), _BLOCK_ROWS):
        block, column, next_log = dense[first : first + _BLOCK_ROWS], 0, 0
        for feature in range(len(scales)):
            kept, logged, mean, deviation, limit = scales[feature]
            values, missing = numbers[feature, first:], 0
            sizes = logs[next_log, first:] if logged else values
            for row in range(len(block)):
                value, absent = (np.copysign(sizes[row], values[row]) - mean) / deviation, np.isnan(values[row])
                scaled[row] = 0 if absent else -limit if value < -limit else limit if value > limit else value
                missing += absent
            for row in range(len(block) if kept else 0):
                block[row, column] = scaled[row]
            tally[feature, 0] += missing
            column, next_log = column + (kept > 0), next_log + (logged > 0)


@helper
def _time_part(hours: int, part: int) -> int:
    """The hour, weekday, day or month, from 0. Years start in March here, so that a leap day comes last."""
    if part < 2:
        return (hours // 24 + 3) % 7 if part else hours % 24  # 1970 began on a Thursday.
    of_era = (hours // 24 + _DAYS_BEFORE_1970) % _ERA_DAYS
    year = (of_era - of_era // 1460 + of_era // 36524 - of_era // (_ERA_DAYS - 1)) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    month = (5 * of_year + 2) // 153
    return of_year - (153 * month + 2) // 5 if part == 2 else (month + 2) % 12


@entry_point
def place_times(times: Floats, fields: Whole, ids: Whole, tally: Whole) -> None:
    """A field's first row is for NaN. Sets each feature's count of those."""
    for field in range(len(fields)):
        column, first_row, feature, part = fields[field]
        missing = 0
        for row in range(len(ids)):
            seconds = times[feature, row]
            own = MISSING if np.isnan(seconds) else 1 + _time_part(int(np.floor(seconds / 3600)), part)
            ids[row, column], missing = first_row + own, missing + (own == MISSING)
        tally[feature, 0] = missing


@entry_point
def last_keys(hashes: Hashes, offsets: NDArray[np.int32], most: int) -> tuple[Hashes, Whole, Whole]:
    """Each list's last `most` hashes that are not 0, their offsets, and the places that they had."""
    kept, places = np.empty_like(hashes), np.empty(len(hashes), np.int64)
    ends, found = np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        for place in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            kept[np.uint64(found)], places[np.uint64(found)] = hashes[place], place
            found += hashes[place] != _ZERO
        extra = max(found - ends[row] - most, 0)
        ends[row + 1] = found = found - extra
        for at in range(ends[row], found if extra else 0):
            kept[at], places[at] = kept[at + extra], places[at + extra]
    return kept[:found], ends, places[:found]
