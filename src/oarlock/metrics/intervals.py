"""Confidence intervals for a metric, and for the difference between two models on the same rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import DataError, FeedError
from oarlock.metrics.base import row_weights
from oarlock.metrics.curves import Floats
from oarlock.metrics.ordering import ascending, run_starts


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A metric, with each row's part in its error. Their squares add up to its variance, and they subtract in pairs."""

    value: float
    errors: Floats

    def __sub__(self, other: Estimate) -> Estimate:
        if len(self.errors) != len(other.errors):
            raise FeedError(f"a paired difference needs the same rows, not {len(self.errors)} and {len(other.errors)}")
        return Estimate(self.value - other.value, self.errors - other.errors)

    def root(self) -> Estimate:
        """By the delta method."""
        root = math.sqrt(self.value)
        return Estimate(root, self.errors / (2 * root) if root else self.errors)

    def interval(self, confidence: float = 0.95) -> Interval:
        if not 0 < confidence < 1:
            raise DataError(f"the confidence must be above 0 and below 1, such as 0.95, not {confidence}")
        reach = NormalDist().inv_cdf((1 + confidence) / 2) * math.sqrt(np.square(self.errors).sum())
        return Interval(self.value, self.value - reach, self.value + reach)


def estimate_mean(values: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """The weighted mean of independent rows, with a normal interval."""
    flat = np.ravel(values).astype(np.float64)
    amounts = row_weights([] if weights is None else [weights], len(flat)).astype(np.float64)
    if not (rows := np.count_nonzero(amounts)):
        return Estimate(math.nan, np.full(len(flat), np.nan))
    shares = amounts / amounts.sum()
    mean = float((shares * flat).sum())
    return Estimate(mean, shares * (flat - mean) * (math.sqrt(rows / (rows - 1)) if rows > 1 else math.nan))


def estimate_auc(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """DeLong's: AUC is the mean, over either class, of the share of the other class that a row is rightly beside."""
    from oarlock.metrics.kernels import auc_errors

    if not (rows := ascending(scores, labels, weights)):
        return Estimate(math.nan, np.full(np.size(scores), np.nan))
    return Estimate(*auc_errors(rows.order, run_starts(rows.scores), rows.positives, rows.negatives))
