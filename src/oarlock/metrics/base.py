"""A metric names the values that it needs; a tally holds what has been seen of them."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError, FeedError
from oarlock.graph import Value
from oarlock.graph.ops.segments import Owners


class Tally(ABC):
    """One metric's running state over one pass through the data."""

    @abstractmethod
    def add(self, *arrays: ArrayLike) -> None:
        """Counts a batch: one array for each of the metric's inputs. The caller may reuse the arrays afterwards."""

    @abstractmethod
    def result(self) -> float:
        """The metric over all rows so far, or NaN where it is undefined. More rows may be added afterwards."""


class Metric(ABC):
    """Holds no state, so that no pass through the data can leak into another."""

    name: str
    inputs: tuple[Value, ...]
    higher_is_better: bool | None = None

    def __init__(self, *inputs: Value | None) -> None:
        """Optional inputs come last, and are dropped where they are None."""
        self.inputs = tuple(value for value in inputs if value is not None)

    @abstractmethod
    def tally(self) -> Tally:
        """A new, empty tally."""

    def named(self, name: str) -> Self:
        """This metric, reported under another name."""
        renamed = copy.copy(self)
        renamed.name = name
        return renamed


def checked_offsets(offsets: NDArray[Any], rows: int) -> NDArray[np.int64]:
    whole = offsets.astype(np.int64)
    if not len(whole) or whole[0] or whole[-1] != rows or np.count_nonzero(whole[1:] < whole[:-1]):
        raise Owners(rows, "a metric's sequences").failure()
    return whole


def row_weights(given: Sequence[ArrayLike], rows: int) -> NDArray[Any]:
    """The checked weights, from a list that holds them or is empty."""
    if not len(given):
        return np.ones(rows)
    if len(weights := np.ravel(given[0])) != rows:
        raise FeedError(f"a metric needs one weight per row, but got {len(weights)} weights for {rows} rows")
    if (others := weights[(weights < 0) | ~np.isfinite(weights)]).size:
        raise DataError(f"a metric's weights must be finite and not negative, but got {others[0]}")
    return weights
