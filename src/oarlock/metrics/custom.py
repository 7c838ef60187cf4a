"""Metrics that need every row at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import FeedError
from oarlock.graph import Value
from oarlock.graph.node import refuse
from oarlock.metrics.base import Metric, Tally, row_weights, run_starts


class Custom(Metric):
    """`function(*arrays)`, where each array is one input's batches joined along the first axis."""

    def __init__(self, function: Callable[..., SupportsFloat], *inputs: Value | None, name: str | None = None) -> None:
        super().__init__(*inputs)
        if not callable(function) or not self.inputs:
            refuse("Custom: wants a function, and then the graph values whose arrays it takes")
        self.function = function
        self.name = name or str(getattr(function, "__name__", "custom")).strip("<>")

    def tally(self) -> Tally:
        return _KeepingTally(self.function)


class _KeepingTally(Tally):
    def __init__(self, function: Callable[..., SupportsFloat]) -> None:
        self._function = function
        self._batches: list[list[NDArray[Any]]] = []

    def add(self, *arrays: ArrayLike) -> None:
        self._batches.append([np.array(array, ndmin=1) for array in arrays])

    def result(self) -> float:
        columns = [np.concatenate(column) for column in zip(*self._batches, strict=True)]
        return float(self._function(*columns)) if columns else math.nan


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
    order = queries.argsort()
    weights = row_weights(arrays[3:], len(scores))
    scores, labels, weights = (each[order].astype(np.float64) for each in (scores, labels, weights))
    edges = np.append(np.flatnonzero(run_starts(queries[order])), len(order))
    right, wrong = ordered_pairs(scores, labels, weights, edges)
    return right / wrong if wrong else math.inf if right else math.nan
