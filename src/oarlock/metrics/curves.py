"""Curves of scores against 0/1 labels, and the numbers that sum them up."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError, FeedError
from oarlock.metrics.base import Metric, Tally, row_weights
from oarlock.metrics.binary import BinaryTally, positive_rows
from oarlock.metrics.custom import Custom
from oarlock.metrics.means import ratio
from oarlock.metrics.ordering import by_score

if TYPE_CHECKING:
    from oarlock.graph import Value

Floats = NDArray[np.float64]


def class_weights(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
) -> tuple[NDArray[Any], Floats, Floats]:
    """The flat scores, and each row's weight as a positive and as a negative."""
    flat, positive = np.ravel(scores), positive_rows(np.ravel(labels))
    if len(flat) != len(positive):
        raise FeedError(f"a metric needs one label per score, but got {len(positive)} labels for {len(flat)} scores")
    amounts = row_weights([] if weights is None else [weights], len(flat)).astype(np.float64, copy=False)
    positives = amounts * positive
    return flat, positives, amounts - positives


def _at_thresholds(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """The weight of the positives and of the negatives at or above each distinct score, from the highest down."""
    flat, positives, negatives = class_weights(scores, labels, weights)
    if not flat.size or np.isnan(flat).any():
        return np.zeros(1), np.zeros(1)
    order = by_score(flat)[::-1]
    ordered = flat[order]
    ends = np.append(ordered[1:] != ordered[:-1], True)
    return positives[order].cumsum()[ends], negatives[order].cumsum()[ends]


def roc_curve(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> tuple[Floats, Floats]:
    """The false and the true positive rates, from (0, 0) on. Both are empty where only one class is present."""
    true, false = _at_thresholds(scores, labels, weights)
    if not (true[-1] and false[-1]):
        return np.empty(0), np.empty(0)
    return np.append(0, false / false[-1]), np.append(0, true / true[-1])


def pr_auc(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`PRAUC` of arrays."""
    true, false = _at_thresholds(scores, labels, weights)
    precision = np.divide(true, true + false, out=np.zeros_like(true), where=true > 0)
    return ratio(float((np.diff(true, prepend=0) * precision).sum()), float(true[-1]))


class PRAUC(Custom):
    """Average precision: the precision at each distinct score, weighted by the recall that it adds."""

    higher_is_better = True

    def __init__(self, scores: Value, labels: Value, weights: Value | None = None) -> None:
        super().__init__(pr_auc, scores, labels, weights)


class Calibration(Metric):
    """The mean probability over the mean label, which should be 1."""

    name = "calibration"

    def __init__(self, probabilities: Value, labels: Value, weights: Value | None = None) -> None:
        super().__init__(probabilities, labels, weights)

    def tally(self) -> Tally:
        return _CalibrationTally()


def calibration(probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`Calibration` of arrays."""
    return _CalibrationTally().of(probabilities, labels, weights)


class _CalibrationTally(BinaryTally):
    def __init__(self) -> None:
        super().__init__()
        self._predicted = 0.0
        self._observed = 0.0

    def _count(self, scores: NDArray[Any], positive: NDArray[np.bool_], weights: NDArray[Any] | None) -> None:
        amounts = None if weights is None else weights.astype(np.float64)
        self._predicted += float(np.add.reduce(scores if amounts is None else scores * amounts, None, np.float64))
        self._observed += float(np.count_nonzero(positive) if amounts is None else (positive * amounts).sum())

    def _value(self) -> float:
        return ratio(self._predicted, self._observed)


@dataclass(frozen=True)
class CalibrationBin:
    predicted: float
    observed: float
    rows: int


def calibration_curve(
    probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, bins: int = 10
) -> list[CalibrationBin]:
    """The mean probability and label in each quantile of the probabilities. Equal ones share a bin."""
    if bins < 1:
        raise DataError(f"a calibration curve needs at least 1 bin, not {bins}")
    flat, positives, negatives = class_weights(probabilities, labels, weights)
    if not flat.size or not math.isfinite(flat.sum(dtype=np.float64)):
        return []
    order = by_score(flat)
    flat, positives, amounts = flat.take(order), positives.take(order), (positives + negatives).take(order)
    cuts = flat.searchsorted(np.quantile(flat, np.linspace(0, 1, bins + 1)[1:-1]), "right")
    edges = np.unique([0, *cuts, len(flat)])
    sums = (np.add.reduceat(each, edges[:-1]).tolist() for each in (amounts * flat, positives, amounts))
    return [
        CalibrationBin(predicted / total, observed / total, rows)
        for predicted, observed, total, rows in zip(*sums, np.diff(edges).tolist(), strict=True)
        if total
    ]
