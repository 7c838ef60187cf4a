"""Metrics of the order within each user's or query's rows."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import FeedError
from oarlock.graph import Ragged, Value, ops
from oarlock.graph.ranking import gains_and_discounts, ranks_of
from oarlock.metrics.base import run_starts
from oarlock.metrics.curves import class_weights
from oarlock.metrics.custom import Custom
from oarlock.metrics.means import Mean, ratio


def group_auc(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`GroupAUC` of arrays."""
    flat, positives, negatives = class_weights(scores, labels, weights)
    if len(keys := np.ravel(groups)) != len(flat):
        raise FeedError(f"a metric needs one group per score, but got {len(keys)} groups for {len(flat)} scores")
    if not flat.size or np.isnan(flat).any():
        return math.nan
    # Sorting whole numbers that hold both ranks is several times quicker than `lexsort`.
    by_score = flat.argsort()
    numbers = np.unique(keys, return_inverse=True)[1][by_score]
    order = by_score[np.sort(numbers * len(flat) + np.arange(len(flat))) % len(flat)]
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


class RecallAtK(Mean):
    """The share of a list's relevant items that are among its first `k`. Lists and ties count as in NDCG."""

    higher_is_better = True

    def __init__(self, scores: Ragged, relevance: Ragged, k: int) -> None:
        self.name = f"recall@{k}"
        hits, relevant = _hits(self.name, scores, relevance, k)
        super().__init__(scores.with_rows(hits).sum() / ops.where(relevant > 0, relevant, 1), _counted(relevant))


class MRR(Mean):
    """1 over the rank of a list's first relevant item, or 0 if that is past `k`. Lists and ties count as in NDCG."""

    name = "mrr"
    higher_is_better = True

    def __init__(self, scores: Ragged, relevance: Ragged, k: int | None = None) -> None:
        hits, relevant = _hits(self.name, scores, relevance, k)
        ranks = ranks_of(scores).astype(hits.dtype) + 1
        super().__init__(ops.where(relevant > 0, scores.with_rows(hits / ranks).max(), 0), _counted(relevant))


def _hits(title: str, scores: Ragged, relevance: Ragged, k: int | None) -> tuple[Value, Value]:
    """1 for each relevant item within the first `k`, and each list's count of relevant items."""
    gains, discounts = gains_and_discounts(title, scores, relevance, k)
    relevant = (gains > 0).astype(gains.dtype)
    return ops.where(discounts > 0, relevant, 0), scores.with_rows(relevant).sum()


def _counted(relevant: Value) -> Value:
    return (relevant > 0).astype("float32")
