"""Metrics that add up a number per row. The graph computes the numbers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.types import FLOATS, float_limits
from oarlock.metrics.base import Metric, Tally, row_weights


class SumTally(Tally):
    """Takes values and optional weights along their first axis. `finish` gets the weighted sum and the total weight."""

    def __init__(self, finish: Callable[[float, float], float]) -> None:
        self._finish = finish
        self._sum = 0.0
        self._weight = 0.0

    def add(self, *arrays: ArrayLike) -> None:
        values = np.asarray(arrays[0])
        if len(arrays) == 1:
            self._sum += float(np.count_nonzero(values) if values.dtype == bool else np.add.reduce(values, None, float))
            self._weight += values.size
            return
        weights = row_weights(arrays[1:], len(values := np.atleast_1d(values)))
        self._sum += float((values.sum(tuple(range(1, values.ndim)), np.float64) * weights).sum())
        self._weight += float(weights.sum(dtype=np.float64)) * math.prod(values.shape[1:])

    def result(self) -> float:
        return self._finish(self._sum, self._weight)


class RatioTally(Tally):
    """The sum of all first arrays over the sum of all second ones."""

    def __init__(self) -> None:
        self._part = 0.0
        self._whole = 0.0

    def add(self, *arrays: ArrayLike) -> None:
        self._part += float(np.sum(arrays[0], dtype=np.float64))
        self._whole += float(np.sum(arrays[1], dtype=np.float64))

    def result(self) -> float:
        return ratio(self._part, self._whole)


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


class Sum(Metric):
    """The sum of all elements."""

    name = "sum"

    def __init__(self, values: Value, weights: Value | None = None) -> None:
        super().__init__(values, weights)

    def tally(self) -> Tally:
        return SumTally(lambda total, _: total)


class Mean(Metric):
    """The mean of all elements."""

    name = "mean"

    def __init__(self, values: Value, weights: Value | None = None) -> None:
        super().__init__(values, weights)

    def tally(self) -> Tally:
        return SumTally(ratio)


class MAE(Mean):
    """The mean absolute error over all elements."""

    name = "mae"
    higher_is_better = False

    def __init__(self, predictions: Value, targets: Value, weights: Value | None = None) -> None:
        super().__init__(abs(_errors(self.name, predictions, targets)), weights)


class MSE(Mean):
    """The mean squared error over all elements."""

    name = "mse"
    higher_is_better = False

    def __init__(self, predictions: Value, targets: Value, weights: Value | None = None) -> None:
        super().__init__(_errors(self.name, predictions, targets) ** 2, weights)


class RMSE(MSE):
    """The root of the mean squared error, taken once over all rows."""

    name = "rmse"

    def tally(self) -> Tally:
        return SumTally(lambda total, weight: math.sqrt(ratio(total, weight)))


class CrossEntropy(Mean):
    """−log of the label's probability, which counts as at least its type's epsilon. Classes lie along the last axis."""

    name = "cross_entropy"
    higher_is_better = False

    def __init__(self, probabilities: Value, labels: Value, weights: Value | None = None) -> None:
        if probabilities.dtype not in FLOATS or not probabilities.ndim or labels.shape != probabilities.shape[:-1]:
            refuse(f"{self.name}: wants a row of probabilities for each label, got {probabilities.type}, {labels.type}")
        chosen = ops.take_along_axis(probabilities, labels[..., None])[..., 0]
        epsilon = float(float_limits(probabilities.dtype).eps)
        # A negative number is a logit given by mistake, and is left to make the result NaN.
        super().__init__(-ops.log(ops.where(abs(chosen) < epsilon, epsilon, chosen)), weights)


def _errors(name: str, predictions: Value, targets: Value) -> Value:
    """A column is compared with a list element by element, where subtraction alone would pair each with all."""
    if [size for size in predictions.shape if size != 1] != [size for size in targets.shape if size != 1]:
        refuse(f"{name}: wants one target for each prediction, got {predictions.type}, {targets.type}")
    return predictions.astype("float64") - targets.reshape(predictions.shape)
