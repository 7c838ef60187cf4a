"""Metrics of the order within each user's or query's rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import FeedError
from oarlock.graph import Value
from oarlock.metrics.base import row_weights
from oarlock.metrics.curves import class_weights
from oarlock.metrics.custom import Custom
from oarlock.metrics.means import ratio
from oarlock.metrics.ordering import by_group, by_score, run_starts


def group_auc(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`GroupAUC` of arrays."""
    flat, positives, negatives = class_weights(scores, labels, weights)
    if len(keys := np.ravel(groups)) != len(flat):
        raise FeedError(f"a metric needs one group per score, but got {len(keys)} groups for {len(flat)} scores")
    if not flat.size or np.isnan(flat).any():
        return math.nan
    ascending = by_score(flat)
    order = ascending[by_group(keys[ascending])]
    new_group = run_starts(keys[order])
    ties = np.flatnonzero(new_group | run_starts(flat[order]))
    positives, negatives = (np.add.reduceat(each[order], ties) for each in (positives, negatives))
    firsts, group = np.flatnonzero(new_group[ties]), new_group[ties].cumsum() - 1
    below = negatives.cumsum() - negatives
    wins = np.add.reduceat(positives * (below - below[firsts][group] + negatives / 2), firsts)
    positives, negatives = (np.add.reduceat(each, firsts) for each in (positives, negatives))
    mixed = (pairs := positives * negatives) > 0
    sizes = (positives + negatives)[mixed]
    return ratio(float((sizes * wins[mixed] / pairs[mixed]).sum()), float(sizes.sum()))


class GroupAUC(Custom):
    """The mean AUC of the groups that have both labels, each weighted by its rows, which may lie in any batches."""

    higher_is_better = True

    def __init__(self, scores: Value, labels: Value, groups: Value, weights: Value | None = None) -> None:
        super().__init__(group_auc, scores, labels, groups, weights)


class PairRatio(Custom):
    """Rightly ordered pairs of one query's rows, over wrongly ordered ones. Ties in score or label count for neither.

    A pair weighs the mean of its rows' weights. A query's rows may lie in any batches.
    """

    higher_is_better = True

    def __init__(self, scores: Value, labels: Value, queries: Value, weights: Value | None = None) -> None:
        super().__init__(_pair_ratio, scores, labels, queries, weights, name="pair_ratio")


def _pair_ratio(*arrays: NDArray[Any]) -> float:
    from oarlock.metrics.kernels import ordered_pairs

    scores, labels, queries = map(np.ravel, arrays[:3])
    if not len(scores) == len(labels) == len(queries):
        sizes = f"{len(scores)}, {len(labels)} and {len(queries)}"
        raise FeedError(f"a metric needs one score, label and query per row, but got {sizes} values")
    order = by_group(queries)
    weights = row_weights(arrays[3:], len(scores))
    scores, labels, weights = (each.take(order).astype(np.float64, copy=False) for each in (scores, labels, weights))
    edges = np.append(np.flatnonzero(run_starts(queries[order])), len(order))
    right, wrong = ordered_pairs(scores, labels, weights, edges)
    return right / wrong if wrong else math.inf if right else math.nan
