"""The primitives behind ragged values, beside segment_sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import FeedError
from oarlock.graph.body import trace_depth
from oarlock.graph.node import Backward, Cotangent, Node, Op, digest, expect
from oarlock.graph.ops.elementwise import where
from oarlock.graph.ops.indexing import as_ids, checked_ids, segment_sum, take
from oarlock.graph.ops.views import only, pad_axis
from oarlock.graph.sizes import Bindings, Size, Symbol, as_shape, resolve
from oarlock.graph.types import FLOATS, Array, Type
from oarlock.graph.value import Value


@dataclass(frozen=True)
class Owners(Op):
    """Checks the offsets of `total` rows. Gives the sequence that each row belongs to, and the offsets."""

    total: Size
    subject: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).rank == 1 and inputs[0].dtype == "int64" and inputs[0].size != 0, "a list of int64 offsets")
        return [Type((self.total,), "int64"), inputs[0]]

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        return [inputs[0].size - 1]

    def failure(self) -> FeedError:
        return FeedError(f"the offsets of {self.subject} must start at 0, never fall, and end at its number of rows")

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        (offsets,) = inputs
        if offsets[0] != 0 or offsets[-1] != resolve(self.total, sizes) or (offsets[1:] < offsets[:-1]).any():
            raise self.failure()
        return [np.repeat(np.arange(len(offsets) - 1, dtype=np.int64), np.diff(offsets)), offsets]


@dataclass(frozen=True)
class SegmentMax(Op):
    """The largest of the rows with each id, and −∞ where there are none."""

    widens = True
    segments: Size

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 2 and inputs[0].dtype in FLOATS and inputs[0].rank, "rows of floats, and ids")
        expect(inputs[1] == Type(inputs[0].shape[:1], "int64"), "one integer id for each row")
        return [inputs[0].resized(0, self.segments)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        rows, ids = inputs
        largest = np.full((resolve(self.segments, sizes), *rows.shape[1:]), -np.inf, rows.dtype)
        np.maximum.at(largest, checked_ids(ids, len(largest)), rows)
        return [largest]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        rows, ids = step.inputs
        wins = rows == take(step.outputs[0], ids)
        shares = step.cotangent / segment_sum(wins.astype(rows.dtype), ids, self.segments)
        return [where(wins, take(shares, ids), 0), None]


@dataclass(frozen=True)
class Head(Op):
    """The first rows of a value, as many as a scalar says, and that scalar. `count` names their number."""

    count: str

    def defines(self, inputs: Sequence[Type]) -> Symbol:
        return Symbol(self.count, inputs[0].shape[0])

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 2 and inputs[0].rank and inputs[1] == Type((), "int64"), "rows and an integer scalar")
        return [inputs[0].resized(0, self.defines(inputs).size), inputs[1]]

    def failure(self) -> FeedError:
        return FeedError("head: the number of rows to keep is negative, or more than there are")

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        rows, count = inputs
        if not 0 <= count <= len(rows):
            raise self.failure()
        sizes[self.count] = int(count)
        return [rows[: int(count)], count]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        if (g := step.cotangents[0]) is None:
            return [None, None]
        return [pad_axis(g, 0, 0, step.inputs[0].shape[0] - g.shape[0]), None]


def head(x: Value, count: Value) -> Value:
    """The first `count` rows. Values of one length that are cut by the same `count` get the same size."""
    name = f"kept_{digest(count.key, x.shape[:1], trace_depth())[:12]}"
    return Node(Head(name), [x, as_ids(count)]).outputs[0]


def segment_max(rows: Value, ids: Value | Array, segments: Size | str) -> Value:
    """For each of `segments` ids, the maximum of the rows that have it; −∞ where there are none."""
    return SegmentMax(*as_shape([segments]))(rows, as_ids(ids))
