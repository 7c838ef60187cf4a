"""Curves of scores against 0/1 labels, and the numbers that sum them up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError
from oarlock.metrics.base import Metric, Tally
from oarlock.metrics.binary import BinaryTally
from oarlock.metrics.custom import Custom
from oarlock.metrics.means import ratio
from oarlock.metrics.ordering import ascending, run_starts

if TYPE_CHECKING:
    from oarlock.graph import Value

Floats = NDArray[np.float64]


def _at_thresholds(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """The weight of the positives and of the negatives at or above each distinct score, from 0 and the highest."""
    if not (rows := ascending(scores, labels, weights)):
        return np.zeros(1), np.zeros(1)
    _, ordered, positives, negatives = rows
    ends, sums = np.append(True, run_starts(ordered)[::-1]), np.zeros((2, len(ordered) + 1))
    sums[0, 1:], sums[1, 1:] = positives[::-1], negatives[::-1]
    sums.cumsum(1, out=sums)
    true, false = sums.compress(ends, 1)
    return true, false


def roc_curve(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> tuple[Floats, Floats]:
    """The false and the true positive rates, from (0, 0) on. Both are empty where only one class is present."""
    true, false = _at_thresholds(scores, labels, weights)
    if not (true[-1] and false[-1]):
        return np.empty(0), np.empty(0)
    return np.divide(false, false[-1], false), np.divide(true, true[-1], true)


def pr_auc(scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`PRAUC` of arrays."""
    true, false = _at_thresholds(scores, labels, weights)
    precision = np.add(true, false, false)
    np.divide(true, precision, out=precision, where=true > 0)
    return ratio(float(np.einsum("i,i", np.diff(true), precision[1:])), float(true[-1]))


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
    if not (rows := ascending(probabilities, labels, weights)) or np.isinf(rows.scores[[0, -1]]).any():
        return []
    flat, positives, amounts = rows.scores, rows.positives, rows.positives + rows.negatives
    cuts = flat.searchsorted(np.quantile(flat, np.linspace(0, 1, bins + 1)[1:-1]), "right")
    edges = np.unique([0, *cuts, len(flat)])
    sums = (np.add.reduceat(each, edges[:-1], dtype=float).tolist() for each in (amounts * flat, positives, amounts))
    return [
        CalibrationBin(predicted / total, observed / total, count)
        for predicted, observed, total, count in zip(*sums, np.diff(edges).tolist(), strict=True)
        if total
    ]
