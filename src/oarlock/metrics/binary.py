"""The part that metrics of scores against 0/1 labels share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError, FeedError
from oarlock.metrics.base import Tally, row_weights

_CHUNK_ROWS = 1 << 15


def positive_rows(labels: NDArray[Any]) -> NDArray[np.bool_]:
    positive: NDArray[np.bool_] = labels == 1
    if np.count_nonzero(positive) != np.count_nonzero(given := labels != 0):
        raise DataError(f"this metric needs labels of 0 or 1, but got {labels[given & ~positive][0]}")
    return positive


class BinaryTally(Tally):
    """Takes scores, labels and optional weights. A batch is only copied; the arithmetic is done on large chunks."""

    def __init__(self) -> None:
        self._waiting: list[list[NDArray[Any]]] = []
        self._waiting_rows = 0

    def add(self, *arrays: ArrayLike) -> None:
        self._waiting.append(columns := _matched([np.asarray(array).flatten() for array in arrays]))
        self._waiting_rows += len(columns[0])
        if self._waiting_rows >= _CHUNK_ROWS:
            self._flush()

    def result(self) -> float:
        self._flush()
        return self._value()

    def _flush(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        self._check_and_count(*map(np.concatenate, zip(*waiting, strict=True)))

    def _check_and_count(self, scores: NDArray[Any], labels: NDArray[Any], *rest: NDArray[Any]) -> None:
        self._count(scores, positive_rows(labels), row_weights(rest, len(scores)) if rest else None)

    @abstractmethod
    def _count(self, scores: NDArray[Any], positive: NDArray[np.bool_], weights: NDArray[Any] | None) -> None: ...

    @abstractmethod
    def _value(self) -> float: ...

    def of(self, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> float:
        """The result for whole arrays."""
        columns = [np.asarray(scores).ravel(), np.asarray(labels).ravel()]
        self._check_and_count(*_matched(columns if weights is None else [*columns, np.ravel(weights)]))
        return self._value()


def _matched(columns: list[NDArray[Any]]) -> list[NDArray[Any]]:
    if not len(columns[0]) == len(columns[1]) == len(columns[-1]):
        sizes = " and ".join(str(len(column)) for column in columns)
        raise FeedError(f"a metric needs one score, label and any weight per row, but got {sizes} values")
    return columns
