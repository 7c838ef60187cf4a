"""The terms of NDCG, which a loss and a metric share."""

from __future__ import annotations

import math

from oarlock.graph import ops
from oarlock.graph.node import refuse
from oarlock.graph.ragged import Ragged, expect_aligned
from oarlock.graph.types import FLOATS
from oarlock.graph.value import Value


def _ranks_of(scores: Ragged) -> Value:
    """Each item's place in its list, from 0 for the best. Of equal scores, the first ranks higher."""
    places = scores.argsort(descending=True).rows + scores.offsets[scores.owners]
    return ops.segment_sum(scores.positions, places, places.shape[0])


def gains_of(title: str, scores: Ragged, relevance: Ragged, k: int | None) -> Value:
    """Checks the arguments, and gives 2^relevance − 1 for each item."""
    expect_aligned(title, scores, relevance)
    if scores.rows.ndim != 1 or relevance.rows.ndim != 1 or scores.rows.dtype not in FLOATS:
        refuse(
            f"{title}: wants a float score and a relevance for each item, got {scores.rows.type}, {relevance.rows.type}"
        )
    if k is not None and (not isinstance(k, int) or k < 1):
        refuse(f"{title}: wants as k None or a whole number of at least 1, got {k!r}")
    grades = ops.stop_gradient(relevance.rows.astype(scores.rows.dtype))
    valid = ops.require(grades >= 0, f"{title}: a relevance must be 0 or more")
    return ops.where(valid, ops.expm1(grades * math.log(2)), 0)


def gains_and_discounts(title: str, scores: Ragged, relevance: Ragged, k: int | None) -> tuple[Value, Value]:
    """For each item, its gain over its list's best DCG, and 1 / log₂(1 + rank), which is 0 past rank `k`."""
    rows = gains_of(title, scores, relevance, k)
    gains, dtype = relevance.with_rows(rows), rows.dtype

    def discounts(by: Ragged) -> Value:
        ranks = _ranks_of(by)
        weights = math.log(2) / ops.log(ranks.astype(dtype) + 2)
        return weights if k is None else ops.where(ranks < k, weights, 0)

    best = gains.with_rows(gains.rows * discounts(gains)).sum()
    return gains.rows / gains.expand(ops.where(best > 0, best, 1)), discounts(scores)
