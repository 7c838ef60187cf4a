"""Metrics that need every row at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.graph import Value
from oarlock.graph.node import refuse
from oarlock.metrics.base import Metric, Tally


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
