"""Precision, recall and F1 of labelled spans, such as phrases or names."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from oarlock.graph import Ragged, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ragged import expect_aligned
from oarlock.graph.types import INTEGERS
from oarlock.metrics.base import Metric, Tally
from oarlock.metrics.means import RatioTally

_TAGS = {"plain": "I", "IOB": "BI", "IOE": "IE", "IOBES": "BIES"}


class _Chunks(NamedTuple):
    """For each step: its chunk's type or −1, and whether the chunk starts and ends there."""

    types: Value
    starts: Value
    ends: Value


class _ChunkMetric(Metric):
    """A predicted chunk is right if a true one has its start, end and type.

    A label is type·tags + tag, with the tags of `scheme` in the order B, I, E, S, and the one after those is O.
    As in the CoNLL-2000 evaluation, a tag that cannot continue a chunk starts one. `excluded` types do not count.
    """

    higher_is_better = True

    def __init__(
        self, predictions: Ragged, labels: Ragged, types: int, scheme: str = "IOB", *, excluded: Collection[int] = ()
    ) -> None:
        expect_aligned(self.name, predictions, labels)
        if scheme not in _TAGS:
            refuse(f"{self.name}: wants as scheme one of {', '.join(map(repr, _TAGS))}, got {scheme!r}")
        if not isinstance(types, int) or types < 1 or not set(excluded) <= set(range(types)):
            refuse(f"{self.name}: wants a number of types, and excluded ones below it, got {types!r}, {excluded!r}")
        found, true = (self._chunks(each, types, _TAGS[scheme], excluded) for each in (predictions, labels))
        differs = (found.types != true.types) | (found.starts != true.starts) | (found.ends != true.ends)
        numbers = ops.cumsum(true.starts)
        faults = ops.segment_sum((differs & (true.types >= 0)).astype("int64"), numbers, numbers.shape[0] + 1)
        right = true.starts & (faults[numbers] == 0)
        super().__init__(*self.fraction(right.sum(), found.starts.sum(), true.starts.sum()))

    @abstractmethod
    def fraction(self, right: Value, found: Value, true: Value) -> tuple[Value, Value]:
        """A batch's share of the numerator and of the denominator, from its numbers of chunks."""

    def tally(self) -> Tally:
        return RatioTally()

    def _chunks(self, labels: Ragged, types: int, tags: str, excluded: Collection[int]) -> _Chunks:
        if labels.rows.ndim != 1 or labels.rows.dtype not in INTEGERS:
            refuse(f"{self.name}: wants an integer label for each step, got {labels.rows.type}")
        known = [
            (-1 if type_ in excluded else type_, tag in "BS", tag in "ES") for type_ in range(types) for tag in tags
        ]
        given = labels.rows.astype("int64")
        valid = ops.require(
            (given >= 0) & (given <= len(known)), f"{self.name}: a label must be from 0 to {len(known)}"
        )
        table = ops.constant([*known, (-1, False, False)], "int64")[ops.where(valid, given, 0)]
        earlier, later = (labels.with_rows(table).shifted(steps, -1).rows for steps in (1, -1))

        def breaks(left: Value, right: Value) -> Value:
            return (table[:, 0] >= 0) & ((left[:, 0] != right[:, 0]) | (right[:, 1] == 1) | (left[:, 2] == 1))

        return _Chunks(table[:, 0], breaks(earlier, table), breaks(table, later))


class ChunkPrecision(_ChunkMetric):
    """The share of the predicted chunks that are right."""

    name = "chunk_precision"

    def fraction(self, right: Value, found: Value, true: Value) -> tuple[Value, Value]:
        return right, found


class ChunkRecall(_ChunkMetric):
    """The share of the true chunks that are found."""

    name = "chunk_recall"

    def fraction(self, right: Value, found: Value, true: Value) -> tuple[Value, Value]:
        return right, true


class ChunkF1(_ChunkMetric):
    """F1 over tagged chunks. A chunk is right if its start, end and type are."""

    name = "chunk_f1"

    def fraction(self, right: Value, found: Value, true: Value) -> tuple[Value, Value]:
        return 2 * right, found + true
