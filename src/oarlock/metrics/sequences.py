"""Metrics of predicted sequences."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import FeedError
from oarlock.graph import Ragged, Value
from oarlock.graph.node import refuse
from oarlock.graph.types import kind_of
from oarlock.metrics.base import Metric, Tally, checked_offsets
from oarlock.metrics.means import Mean, RatioTally, SumTally, ratio

_DIVISORS = ("target", "longer", "sequence")


class Perplexity(Mean):
    """e to the mean of `losses`, which holds each token's cross entropy."""

    name = "perplexity"
    higher_is_better = False

    def __init__(self, losses: Ragged | Value, weights: Value | None = None) -> None:
        super().__init__(losses.rows if isinstance(losses, Ragged) else losses, weights)

    def tally(self) -> Tally:
        return SumTally(_perplexity)


def _perplexity(total: float, tokens: float) -> float:
    try:
        return math.exp(ratio(total, tokens))
    except OverflowError:
        return math.inf


class EditDistance(Metric):
    """The fewest insertions, deletions and replacements that turn predictions into their targets.

    `per` "target" divides all edits by all the targets' steps, as a word error rate does. "sequence" is the mean
    number of edits, and "longer" the mean of each pair's edits over its longer length.
    """

    name = "edit_distance"
    higher_is_better = False

    def __init__(self, predictions: Ragged, targets: Ragged, per: str = "target") -> None:
        both = predictions, targets
        if not all(isinstance(x, Ragged) and x.rows.ndim == 1 for x in both) or predictions.count != targets.count:
            refuse(f"{self.name}: wants two ragged values of labels, with as many sequences")
        if per not in _DIVISORS:
            refuse(f"{self.name}: wants as per one of {', '.join(map(repr, _DIVISORS))}, got {per!r}")
        super().__init__(predictions.rows, predictions.offsets, targets.rows, targets.offsets)
        self.per = per

    def tally(self) -> Tally:
        return _EditTally(self.per)


class _EditTally(RatioTally):
    def __init__(self, per: str) -> None:
        super().__init__()
        self._per = per

    def add(self, *arrays: ArrayLike) -> None:
        from oarlock.metrics.kernels import edit_distances

        found, found_offsets, true, true_offsets = map(np.asarray, arrays)
        labels = np.float64 if "f" in (kind_of(found), kind_of(true)) else np.int64
        offsets = [checked_offsets(each, len(rows)) for each, rows in ((found_offsets, found), (true_offsets, true))]
        found_lengths, true_lengths = (each[1:] - each[:-1] for each in offsets)
        if len(found_lengths) != len(true_lengths):
            raise FeedError(f"a metric needs one target for each of its {len(found_lengths)} predictions")
        edits, row = np.empty(len(true_lengths), np.int64), np.empty(true_lengths.max(initial=0) + 1, np.int64)
        edit_distances(found.astype(labels), offsets[0], true.astype(labels), offsets[1], edits, row)
        divisors = np.maximum(np.maximum(found_lengths, true_lengths), 1) if self._per == "longer" else 1
        super().add(edits / divisors, true_lengths if self._per == "target" else len(edits))
