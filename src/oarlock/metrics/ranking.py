"""Metrics of ranked lists. A list counts if it has a relevant item, and of equal scores the first ranks higher."""

from __future__ import annotations

import sys

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import FeedError
from oarlock.graph import Ragged
from oarlock.graph.ranking import gains_of
from oarlock.metrics.base import Metric, Tally, checked_offsets
from oarlock.metrics.means import ratio


class _Ranked(Metric):
    higher_is_better = True
    term: str
    """One of `kernels.RANKED_TERMS`."""

    def __init__(self, scores: Ragged, relevance: Ragged, k: int | None = None) -> None:
        gains = gains_of(self.name, scores, relevance, k)
        dtype = "float64" if gains.dtype == "float64" else "float32"
        super().__init__(scores.rows.astype(dtype), gains.astype(dtype), scores.offsets)
        self.k = k

    def tally(self) -> Tally:
        return _RankedTally(self)


class NDCG(_Ranked):
    """The mean NDCG of the lists that have a relevant item. Of equal scores, the first ranks higher."""

    name = term = "ndcg"


class RecallAtK(_Ranked):
    """The share of a list's relevant items that are among its first `k`. Lists and ties count as in NDCG."""

    term = "recall"

    def __init__(self, scores: Ragged, relevance: Ragged, k: int) -> None:
        self.name = f"recall@{k}"
        super().__init__(scores, relevance, k)


class MRR(_Ranked):
    """1 over the rank of a list's first relevant item, or 0 if that is past `k`. Lists and ties count as in NDCG."""

    name = term = "mrr"


class _RankedTally(Tally):
    def __init__(self, metric: _Ranked) -> None:
        self._metric = metric
        self._sum, self._lists = 0.0, 0

    def add(self, *arrays: ArrayLike) -> None:
        from oarlock.metrics.kernels import RANKED_TERMS, ranked_sum

        scores, gains, offsets = map(np.ravel, arrays)
        if len(scores) != len(gains):
            raise FeedError(f"a metric needs one relevance per score, but got {len(gains)} for {len(scores)} scores")
        k, term = min(self._metric.k or sys.maxsize, len(scores)), RANKED_TERMS.index(self._metric.term)
        total, lists = ranked_sum(scores, gains, checked_offsets(offsets, len(scores)), k, term)
        self._sum, self._lists = self._sum + total, self._lists + lists

    def result(self) -> float:
        return ratio(self._sum, self._lists)
