"""Metrics of the classes that a model picks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError, FeedError
from oarlock.graph import Value
from oarlock.graph.node import refuse
from oarlock.metrics.base import Metric, Tally, row_weights
from oarlock.metrics.means import SumTally, ratio

Averaging: TypeAlias = Literal["binary", "macro", "micro", "weighted"]


class Accuracy(Metric):
    """The share of rows whose label is among the `top_k` classes. Of equal logits, the first ranks higher.

    Classes lie along the last axis of `logits`. With one logit per label, one above `threshold` means class 1.
    """

    name = "accuracy"
    higher_is_better = True

    def __init__(
        self, logits: Value, labels: Value, weights: Value | None = None, *, top_k: int = 1, threshold: float = 0.0
    ) -> None:
        super().__init__(logits, labels, weights)
        if not isinstance(top_k, int) or top_k < 1:
            refuse(f"accuracy: top_k must be a whole number of at least 1, not {top_k!r}")
        self.top_k = top_k
        self.threshold = threshold
        if top_k > 1:
            self.name = f"top_{top_k}_accuracy"

    def tally(self) -> Tally:
        return _AccuracyTally(self)


class _AccuracyTally(SumTally):
    def __init__(self, metric: Accuracy) -> None:
        super().__init__(ratio)
        self._metric = metric

    def add(self, *arrays: ArrayLike) -> None:
        logits, labels = np.asarray(arrays[0]), np.asarray(arrays[1]).ravel()
        correct = _guesses(logits, labels, self._metric.threshold) == labels
        if self._metric.top_k > 1 and logits.size == labels.size:
            correct = (labels == 0) | (labels == 1)
        elif self._metric.top_k > 1:
            correct = _among_first(logits.reshape(len(labels), -1), labels, self._metric.top_k)
        super().add(correct, *arrays[2:])


def _among_first(logits: NDArray[Any], labels: NDArray[Any], k: int) -> NDArray[np.bool_]:
    """Counts the classes that rank above each label, which needs no sort. NaN ranks last."""
    classes = np.arange(logits.shape[1])
    known = np.isin(labels, classes)
    places = np.where(known, labels, 0).astype(np.int64)[:, None]
    logits = np.fmax(logits, -np.inf) if np.isnan(logits.max(initial=0)) else logits
    own = np.take_along_axis(logits, places, 1)
    above = (logits > own) | ((logits == own) & (classes < places))
    return np.asarray(known & (above.sum(1, np.int32) < k))


def _guesses(logits: NDArray[Any], labels: NDArray[Any], threshold: float) -> NDArray[Any]:
    guesses = logits > threshold if logits.size == labels.size else logits.argmax(-1)
    if guesses.size != labels.size:
        raise FeedError(f"a metric needs one label per row, but got logits {logits.shape}, labels {labels.shape}")
    return guesses.ravel()


class _PerClass(Metric):
    """As in scikit-learn: "binary" scores `positive_label` against the rest; "macro" and "weighted" average over the
    classes that were guessed or labelled; a class whose score would be 0/0 scores 0.
    """

    higher_is_better = True
    guessed_share: float
    """The score is the hits over a blend of the rows guessed as the class and the rows labelled so."""

    def __init__(
        self,
        logits: Value,
        labels: Value,
        weights: Value | None = None,
        *,
        average: Averaging = "binary",
        positive_label: int = 1,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(logits, labels, weights)
        if average not in get_args(Averaging):
            refuse(f"{self.name}: average must be one of {', '.join(get_args(Averaging))}, not {average!r}")
        self.average = average
        self.positive_label = positive_label
        self.threshold = threshold

    def tally(self) -> Tally:
        return _PerClassTally(self.threshold, self._score)

    def _score(self, counts: dict[int, NDArray[Any]]) -> float:
        table = np.array(
            [counts.get(self.positive_label, np.zeros(3))] if self.average == "binary" else [*counts.values()]
        )
        hits, guessed, labelled = (table.sum(0, keepdims=True) if self.average == "micro" else table).T
        chances = self.guessed_share * guessed + (1 - self.guessed_share) * labelled
        scores = np.divide(hits, chances, out=np.zeros_like(hits), where=chances > 0)
        return ratio(float(scores @ labelled), labelled.sum()) if self.average == "weighted" else float(scores.mean())


class Precision(_PerClass):
    """The share of the rows given a class that belong to it."""

    name = "precision"
    guessed_share = 1.0


class Recall(_PerClass):
    """The share of a class's rows that are given it."""

    name = "recall"
    guessed_share = 0.0


class F1(_PerClass):
    """The harmonic mean of precision and recall."""

    name = "f1"
    guessed_share = 0.5


class _PerClassTally(Tally):
    def __init__(self, threshold: float, score: Callable[[dict[int, NDArray[Any]]], float]) -> None:
        self._threshold = threshold
        self._score = score
        self._counts: dict[int, NDArray[Any]] = defaultdict(lambda: np.zeros(3))

    def add(self, *arrays: ArrayLike) -> None:
        logits, labels = np.asarray(arrays[0]), np.ravel(arrays[1])
        guesses, weights = _guesses(logits, labels, self._threshold), row_weights(arrays[2:], len(labels))
        classes = 2 if logits.size == labels.size else logits.shape[-1]
        if (others := labels[~np.isin(labels, np.arange(classes))]).size:
            raise DataError(f"this metric needs whole labels from 0 to {classes - 1}, but got {others[0]}")
        labels = labels.astype(np.int64)
        columns = (labels, weights * (guesses == labels)), (guesses, weights), (labels, weights)
        counts = np.stack([np.bincount(ids, amounts, classes) for ids, amounts in columns], 1)
        for each in np.union1d(guesses, labels):
            self._counts[int(each)] += counts[each]

    def result(self) -> float:
        return self._score(self._counts) if self._counts else math.nan
