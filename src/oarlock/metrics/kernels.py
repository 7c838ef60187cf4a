"""Native loops for the metrics that arrays suit badly. Importing this module imports Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.jit import entry_point, helper

Whole = NDArray[np.int64]
Floats = NDArray[np.float64]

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


@entry_point
def auc_errors(order: Whole, starts: NDArray[np.bool_], positives: Floats, negatives: Floats) -> tuple[float, Floats]:
    """The AUC and each row's part in its error. `starts` marks where in `order` a higher score begins."""
    ranked, errors = np.empty((len(order), 2)), np.empty(len(order))
    positive = negative = positive_rows = negative_rows = 0.0
    for rank in range(len(order)):
        one, other = positives[np.uint64(order[rank])], negatives[np.uint64(order[rank])]
        ranked[rank, 0], ranked[rank, 1], positive, negative = one, other, positive + one, negative + other
        positive_rows, negative_rows = positive_rows + (one > 0), negative_rows + (other > 0)
    positive_scale = np.sqrt(positive_rows / (positive_rows - 1)) if positive_rows > 1 else np.nan
    negative_scale = np.sqrt(negative_rows / (negative_rows - 1)) if negative_rows > 1 else np.nan
    area = np.nan
    for finding_errors in range(2):  # They need the area.
        positive_below = negative_below = won = 0.0
        first = 0
        while first < len(order):
            positive_tied, negative_tied, stop = ranked[first, 0], ranked[first, 1], first + 1
            while stop < len(order) and not starts[stop]:
                positive_tied, negative_tied = positive_tied + ranked[stop, 0], negative_tied + ranked[stop, 1]
                stop += 1
            beaten = (negative_below + negative_tied / 2) / negative
            beating = 1 - (positive_below + positive_tied / 2) / positive
            for rank in range(first, stop if finding_errors else first):
                as_positive = ranked[rank, 0] / positive * (beaten - area) * positive_scale
                errors[order[rank]] = as_positive + ranked[rank, 1] / negative * (beating - area) * negative_scale
            positive_below, negative_below = positive_below + positive_tied, negative_below + negative_tied
            won, first = won + positive_tied * beaten, stop
        area = won / positive
    return area, errors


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
