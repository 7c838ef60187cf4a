"""Log loss: the mean negative log of the probability given to the true label."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError
from oarlock.metrics.base import Metric, Tally
from oarlock.metrics.binary import BinaryTally

if TYPE_CHECKING:
    from oarlock.graph import Value


class LogLoss(Metric):
    """As in scikit-learn, probabilities are kept their type's epsilon away from 0 and 1, so the loss is finite."""

    name = "logloss"
    higher_is_better = False

    def __init__(self, probabilities: Value, labels: Value, weights: Value | None = None) -> None:
        super().__init__(probabilities, labels, weights)

    def tally(self) -> Tally:
        return _LogLossTally()


def log_loss(probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """`LogLoss` of arrays."""
    return _LogLossTally().of(probabilities, labels, weights)


def log_losses(scores: NDArray[Any], positive: NDArray[np.bool_]) -> NDArray[np.float64]:
    if np.count_nonzero(outside := (scores < 0) | (scores > 1)):
        wrong = scores[outside][0]
        raise DataError(f"log loss needs probabilities from 0 to 1, but got {wrong}; apply a sigmoid to logits")
    epsilon = float(np.finfo(np.promote_types(scores.dtype, np.float32)).eps)
    losses: NDArray[np.float64] = np.subtract(scores, ~positive, dtype=np.float64)
    np.abs(losses, losses)  # p for a positive row, 1 - p for a negative one.
    np.minimum(np.maximum(losses, epsilon, out=losses), 1 - epsilon, out=losses)
    return np.negative(np.log(losses, losses), losses)


class _LogLossTally(BinaryTally):
    def __init__(self) -> None:
        super().__init__()
        self._loss = 0.0
        self._weight = 0.0

    def _count(self, scores: NDArray[Any], positive: NDArray[np.bool_], weights: NDArray[Any] | None) -> None:
        losses = log_losses(scores, positive)
        self._loss += float((losses if weights is None else losses * weights).sum())
        self._weight += len(losses) if weights is None else float(weights.sum(dtype=np.float64))

    def _value(self) -> float:
        return self._loss / self._weight if self._weight else math.nan
