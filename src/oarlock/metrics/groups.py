"""Metrics of the order within each user's or query's rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import FeedError
from oarlock.graph import Value
from oarlock.metrics.base import row_weights
from oarlock.metrics.custom import Custom
from oarlock.metrics.means import ratio
from oarlock.metrics.ordering import ascending, by_group, run_starts


def group_auc(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`GroupAUC` of arrays."""
    from oarlock.metrics.kernels import weighted_aucs

    rows, keys = ascending(scores, labels, weights), np.ravel(groups)
    if len(keys) != np.size(scores):
        raise FeedError(f"a metric needs one group per score, but got {len(keys)} groups for {np.size(scores)} scores")
    if not rows:
        return math.nan
    order = by_group(keys := keys.take(rows.order))
    ordered, positives, negatives = (each.take(order) for each in rows[1:])
    return ratio(*weighted_aucs(_edges(keys.take(order)), run_starts(ordered), positives, negatives))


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
    right, wrong = ordered_pairs(scores, labels, weights, _edges(queries.take(order)))
    return right / wrong if wrong else math.inf if right else math.nan


def _edges(keys: NDArray[Any]) -> NDArray[np.int64]:
    """Where each run of equal keys starts, and the last one stops."""
    return np.append(np.flatnonzero(run_starts(keys)), len(keys))
