"""Native loops for the metrics that arrays suit badly. Importing this module imports Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.jit import entry_point, helper

Whole = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

RANKED_TERMS = "ndcg", "recall", "mrr"
_NDCG, _RECALL = 0, 1
_HIGHEST = 2**63 - 2
_LANES = 16
_MOST_COUNTED = 256


@entry_point
def edit_distances(
    a: NDArray[Any], a_offsets: Whole, b: NDArray[Any], b_offsets: Whole, edits: Whole, row: Whole
) -> None:
    """Levenshtein's table for each pair, a `row` at a time."""
    for pair in range(len(edits)):
        first, second = a[a_offsets[pair] : a_offsets[pair + 1]], b[b_offsets[pair] : b_offsets[pair + 1]]
        for place in range(len(second) + 1):
            row[place] = place
        for label in first:
            diagonal = row[0]
            row[0] = left = diagonal + 1
            for place in range(len(second)):
                above = row[place + 1]
                left = min(left + 1, min(above + 1, diagonal + (label != second[place])))
                row[place + 1], diagonal = left, above
        edits[pair] = row[len(second)]


@entry_point
def ordered_pairs(scores: Floats, labels: Floats, weights: Floats, edges: Whole) -> tuple[float, float]:
    """The weight of the pairs in the right and in the wrong order, among the rows between each two `edges`."""
    right = wrong = 0.0
    for group in range(len(edges) - 1):
        own = slice(edges[group], edges[group + 1])
        own_scores, own_labels, own_weights = scores[own], labels[own], weights[own]
        least = own_labels.min()
        for row in range(len(own_labels)):
            if not own_labels[row] <= least:  # Each pair counts at its row with the higher label.
                score, label, weight = own_scores[row], own_labels[row], own_weights[row]
                for other in range(len(own_labels)):
                    both = (weight + own_weights[other]) * (own_labels[other] < label)
                    right += both * (own_scores[other] < score)
                    wrong += both * (own_scores[other] > score)
    return right, wrong


@helper
def _tied(starts: Mask, positives: Any, negatives: Any, first: int, limit: int) -> tuple[float, float, int]:
    """The weight of each class in the run of equal scores from `first` on, and where that stops.

    The rows are `Ascending`, and `starts` marks where a higher score begins.
    """
    positive, negative, stop = positives[first] + 0.0, negatives[first] + 0.0, first + 1
    while stop < limit and not starts[stop]:
        positive, negative, stop = positive + positives[stop], negative + negatives[stop], stop + 1
    return positive, negative, stop


@helper
def _area(starts: Mask, positives: Any, negatives: Any, first: int, limit: int) -> tuple[float, float, float]:
    """The AUC of some rows, and the weight of each class."""
    won = positive = negative = 0.0
    while first < limit:
        positive_tied, negative_tied, first = _tied(starts, positives, negatives, first, limit)
        won += positive_tied * (negative + negative_tied / 2)
        positive, negative = positive + positive_tied, negative + negative_tied
    return won / (positive * negative), positive, negative


@entry_point
def weighted_aucs(edges: Whole, starts: Mask, positives: Any, negatives: Any) -> tuple[float, float]:
    """Over the groups between `edges` that have both classes: the sums of weight times AUC, and of weight."""
    total = weight = 0.0
    for group in range(len(edges) - 1):
        area, positive, negative = _area(starts, positives, negatives, edges[group], edges[group + 1])
        if positive * negative > 0:
            total, weight = total + area * (positive + negative), weight + positive + negative
    return total, weight


@entry_point
def auc_errors(order: Whole, starts: Mask, positives: Any, negatives: Any) -> tuple[float, Floats]:
    """The AUC, and each row's part in its error."""
    area, positive, negative = _area(starts, positives, negatives, 0, len(order))
    positive_scale, negative_scale = _unbiasing(positives) / positive, _unbiasing(negatives) / negative
    errors, positive_below, negative_below, first = np.empty(len(order)), 0.0, 0.0, 0
    while first < len(order):
        positive_tied, negative_tied, stop = _tied(starts, positives, negatives, first, len(order))
        as_positive = ((negative_below + negative_tied / 2) / negative - area) * positive_scale
        as_negative = (1 - (positive_below + positive_tied / 2) / positive - area) * negative_scale
        for rank in range(first, stop):
            errors[order[rank]] = positives[rank] * as_positive + negatives[rank] * as_negative
        positive_below, negative_below, first = positive_below + positive_tied, negative_below + negative_tied, stop
    return area, errors


@helper
def _unbiasing(weights: Any) -> Any:
    rows = np.count_nonzero(weights)
    return np.sqrt(rows / (rows - 1)) if rows > 1 else np.nan


@helper
def _order_of(value: Any) -> Any:
    """A whole number that sorts as the float does. NaN is the largest."""
    bits = np.float64(value + 0.0).view(np.int64)
    return _HIGHEST if np.isnan(value) else bits ^ (bits >> 63 & _HIGHEST + 1)


@helper
def _find_ranks(keys: Whole, length: int, places: Whole, count: int, ranks: Whole) -> None:
    """Of the first `count` of `places`, among the first `length` of `keys`, which has room to spare."""
    if count > _MOST_COUNTED:
        order, inverse = np.argsort(~keys[:length], kind="mergesort"), np.empty(length, np.int64)
        for rank in range(length):
            inverse[order[rank]] = rank
        for each in range(count):
            ranks[each] = inverse[places[each]]
        return
    for lane in range(_LANES):
        keys[np.uint64(length + lane)] = ~_HIGHEST
    for each in range(count):
        place, above = places[each], 0
        own = keys[np.uint64(place)]
        for first in range(0, length, _LANES):
            for lane in range(_LANES):
                above += keys[np.uint64(first + lane)] + (first + lane < place) > own
        ranks[each] = above


@entry_point
def ranked_sum(scores: NDArray[Any], gains: NDArray[Any], offsets: Whole, k: int, term: int) -> tuple[float, int]:
    """The sum of one of `RANKED_TERMS` over the lists that have a gain, and their count.

    Only the relevant items need ranks, and counting what is above a few of them is quicker than sorting.
    """
    longest = 0
    for at in range(len(offsets) - 1):
        longest = max(longest, offsets[at + 1] - offsets[at])
    keys, relevant, ranks = np.empty((3, longest + _LANES), np.int64)
    in_order, k = np.arange(longest), min(k, longest)
    discounts = np.zeros(k + 1)
    for rank in range(k if term == _NDCG else 0):
        discounts[rank] = 1 / np.log2(rank + 2)
    total, lists = 0.0, 0
    for at in range(len(offsets) - 1):
        start, length, count = np.uint64(offsets[at]), offsets[at + 1] - offsets[at], 0
        for place in range(length):
            keys[place], relevant[np.uint64(count)] = _order_of(scores[start + np.uint64(place)]), place
            count += gains[start + np.uint64(place)] > 0
        if not count:
            continue
        lists += 1
        _find_ranks(keys, length, relevant, count, ranks)
        found, hits, first = 0.0, 0, k
        for each in range(count):
            rank, gain = min(ranks[each], k), gains[start + np.uint64(relevant[each])]
            found, hits, first = found + gain * discounts[np.uint64(rank)], hits + (rank < k), min(first, rank)
            keys[each] = _order_of(gain)
        if term == _NDCG:
            _find_ranks(keys, count, in_order, count, ranks)
            best = 0.0
            for each in range(count):
                best += gains[start + np.uint64(relevant[each])] * discounts[np.uint64(min(ranks[each], k))]
            total += found / best
        else:
            total += hits / count if term == _RECALL else (first < k) / (first + 1)
    return total, lists
