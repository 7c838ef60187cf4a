"""Putting rows in order. Sorting whole numbers that hold a key and a place is several times quicker than `argsort`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import FeedError
from oarlock.metrics.base import row_weights
from oarlock.metrics.binary import positive_rows

Places = NDArray[np.int64]

_MANY_SCORES = range(1 << 11, 1 << 31)


class Ascending(NamedTuple):
    """Rows by rising score, with each one's weight as a positive and as a negative: without weights, a Boolean."""

    order: Places
    scores: NDArray[Any]
    positives: NDArray[Any]
    negatives: NDArray[Any]


def ascending(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> Ascending | None:
    """None if there are no rows, or a score is NaN."""
    flat, positive = np.ravel(scores), positive_rows(np.ravel(labels))
    if len(flat) != len(positive):
        raise FeedError(f"a metric needs one label per score, but got {len(positive)} labels for {len(flat)} scores")
    amounts = None if weights is None else row_weights([weights], len(flat))
    if not len(flat) or np.count_nonzero(np.isnan(flat)):
        return None
    flat, positive = flat.take(order := by_score(flat)), positive.take(order)
    if amounts is None:
        return Ascending(order, flat, positive, ~positive)
    amounts = amounts.take(order).astype(np.float64, copy=False)
    return Ascending(order, flat, amounts * positive, amounts * ~positive)


def by_score(scores: NDArray[Any]) -> Places:
    """Of scores that are not NaN, from the lowest. Equal ones come in any order."""
    if scores.dtype != np.float32 or len(scores) not in _MANY_SCORES:
        return scores.argsort()
    keys = scores.view(np.int32) >> 31  # A negative number's bits count the wrong way.
    keys &= 0x7FFFFFFF
    keys ^= scores.view(np.int32)
    return _by_whole_number(keys)


def by_group(keys: NDArray[Any]) -> Places:
    """Equal keys keep their order."""
    limit = 1 << 63 - len(keys).bit_length()
    fit = keys.dtype.kind == "i" and -limit < int(keys.min(initial=0)) and int(keys.max(initial=0)) < limit
    return _by_whole_number(keys if fit else np.unique(keys, return_inverse=True)[1])


def _by_whole_number(keys: NDArray[Any]) -> Places:
    packed: Places = np.left_shift(keys, bits := len(keys).bit_length(), dtype=np.int64)
    packed |= np.arange(len(keys), dtype=np.dtype("int32" if bits < 32 else "int64"))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def run_starts(values: NDArray[Any]) -> NDArray[np.bool_]:
    starts = np.empty(len(values), bool)
    starts[:1], starts[1:] = True, values[1:] != values[:-1]
    return starts
