"""Reading and writing by id, and the sparse gradient of a table."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.errors import IdError
from oarlock.graph.body import trace_depth
from oarlock.graph.node import Backward, Cotangent, Node, Op, digest, expect, refuse
from oarlock.graph.ops.elementwise import Cast, cast, equal, where
from oarlock.graph.ops.sources import Constant, arange, constant
from oarlock.graph.ops.views import (
    broadcast_axes,
    concat,
    expand_dims,
    expect_axis,
    flip,
    full,
    narrow,
    normal_axis,
    only,
    reshape,
    zeros_like,
)
from oarlock.graph.sizes import Bindings, Formula, Size, Symbol, as_shape, resolve
from oarlock.graph.types import INTEGERS, NUMBERS, Array, Type
from oarlock.graph.value import Value


def id_failure(id_: int, rows: int) -> IdError:
    return IdError(f"the id {id_} is outside a table of {rows} rows: ids run from 0 to {rows - 1}")


def fitting_constant(ids: Value, height: Size) -> Array | None:
    """The ids, if they are constants that all lie inside the table."""
    if isinstance(ids.node.op, Cast) and ids.node.inputs[0].dtype == "int32":
        ids = ids.node.inputs[0]
    if not isinstance(op := ids.node.op, Constant) or not isinstance(height, int) or not op.array.size:
        return None
    return op.array if op.array.min() >= 0 and op.array.max() < height else None


def checked_ids(ids: Array, rows: int) -> Array:
    outside = np.asarray(ids)[(ids < 0) | (ids >= rows)]
    if outside.size:
        raise id_failure(outside[0], rows)
    return ids


@dataclass(frozen=True)
class Take(Op):
    axis: int

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 2 and inputs[1].dtype == "int64", "a table and integer ids")
        expect_axis(inputs[0], self.axis)
        return [inputs[0].resized(self.axis, *inputs[1].shape)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        table, ids = inputs
        return [table[(slice(None),) * self.axis + (checked_ids(ids, table.shape[self.axis]),)]]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        table, ids = step.inputs
        if self.axis == 0:
            return [Rows(((ids, step.cotangent),), table.shape[0]), None]
        return [SegmentSum(self.axis, table.shape[self.axis])(step.cotangent, ids), None]


@dataclass(frozen=True)
class SegmentSum(Op):
    """Adds each row to the segment that its id names. The ids' axes stand at `axis` of the rows."""

    widens = True
    axis: int
    segments: Size

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 2 and inputs[0].dtype in NUMBERS and inputs[1].dtype == "int64", "rows and integer ids")
        rows, ids = inputs
        end = self.axis + ids.rank
        expect(0 <= self.axis <= rows.rank and rows.shape[self.axis : end] == ids.shape, "one id for each row")
        return [Type((*rows.shape[: self.axis], self.segments, *rows.shape[end:]), rows.dtype)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        rows, ids = inputs
        segments = resolve(self.segments, sizes)
        sums = np.zeros((*rows.shape[: self.axis], segments, *rows.shape[self.axis + ids.ndim :]), rows.dtype)
        np.add.at(sums, (slice(None),) * self.axis + (checked_ids(ids, segments),), rows)  # type: ignore[arg-type]
        return [sums]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [Take(self.axis)(step.cotangent, step.inputs[1]), None]


@dataclass(frozen=True)
class Put(Op):
    """A table with some rows replaced. Where an id repeats, its last row counts."""

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 3 and inputs[1].dtype == "int64" and inputs[1].rank == 1, "a table, a list of ids, rows")
        table, ids, rows = inputs
        expect(table.rank and rows == table.resized(0, *ids.shape), "one row of the table's type for each id")
        return [table]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        table, ids, rows = inputs
        result = table.copy()
        result[checked_ids(ids, len(table))] = rows
        return [result]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        _, ids, rows = step.inputs
        places = arange(ids.shape[0])
        counts = equal(take(put(full(step.cotangent.shape[:1], -1, "int64"), ids, places), ids), places)
        to_rows = where(broadcast_axes(counts, rows.shape, [0]), take(step.cotangent, ids), 0)
        return [put(step.cotangent, ids, zeros_like(rows)), None, to_rows]


@dataclass(frozen=True)
class Unique(Op):
    """The distinct ids in order of first appearance, and each id's place among them. `count` names their number."""

    count: str

    def defines(self, inputs: Sequence[Type]) -> Symbol:
        return Symbol(self.count, inputs[0].size)

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).dtype == "int64", "integer ids")
        return [Type((self.defines(inputs).size,), "int64"), inputs[0]]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        distinct, first, places = np.unique(np.ravel(inputs[0]), return_index=True, return_inverse=True)
        order = np.argsort(first)
        sizes[self.count] = len(distinct)
        return [distinct[order], np.argsort(order)[places].reshape(inputs[0].shape)]


@dataclass(frozen=True, eq=False)
class Rows:
    """The gradient of a table: zero but for some rows. Each part is (ids, rows), and ids may repeat."""

    parts: tuple[tuple[Value, Value], ...]
    height: Size

    def __add__(self, other: Rows) -> Rows:
        return Rows(self.parts + other.parts, self.height)

    def dense(self) -> Value:
        first, *others = (segment_sum(rows, ids, self.height) for ids, rows in self.parts)
        return sum(others, first)

    def joined(self) -> tuple[Value, Value]:
        """All parts as one pair of ids and rows."""
        if len(self.parts) == 1:
            return self.parts[0]
        flat_rows = [reshape(rows, (ids.type.size, *rows.shape[ids.ndim :])) for ids, rows in self.parts]
        return concat([ids.flatten() for ids, _ in self.parts]), concat(flat_rows)

    def merged(self) -> tuple[Value, Value]:
        """The distinct ids, and the sum of the rows of each."""
        ids, rows = self.joined()
        distinct, places = unique(ids)
        return distinct, segment_sum(rows, places, distinct.shape[0])


def as_ids(ids: Value | Array | Sequence[int]) -> Value:
    value = ids if isinstance(ids, Value) else constant(ids)
    return cast(value, "int64") if value.dtype in INTEGERS else value


def take(table: Value, ids: Value | Array | Sequence[int], axis: int = 0) -> Value:
    """The entries of `table` at `ids` along `axis`. An id outside the axis, negative ones too, raises IdError."""
    return Take(normal_axis(axis, table.ndim))(table, as_ids(ids))


def segment_sum(rows: Value, ids: Value | Array, segments: Size | str, axis: int = 0) -> Value:
    """For each of `segments` ids, the sum of the rows that have it."""
    places = as_ids(ids)
    return SegmentSum(normal_axis(axis, rows.ndim + (places.ndim == 0)), *as_shape([segments]))(rows, places)


def put(table: Value, ids: Value | Array, rows: Value) -> Value:
    """`table` with the rows at `ids` replaced. Where an id repeats, its last row counts."""
    return Put()(table, as_ids(ids), rows)


def unique(ids: Value) -> tuple[Value, Value]:
    """The distinct ids in order of first appearance, and each id's place among them."""
    distinct, places = Node(Unique(f"distinct_{digest(ids.key, trace_depth())[:12]}"), [as_ids(ids)]).outputs
    return distinct, places


def subscript(x: Value, index: Any) -> Value:
    """NumPy's indexing by integers, slices, None, `...` and one array of ids."""
    parts = list(index) if isinstance(index, tuple) else [index]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or sum(part is ... for part in parts) > 1:
        refuse(f"index: too many indices for {x.type}")
    is_array = [isinstance(part, Value | np.ndarray | list) for part in parts]
    picks = [place for place, part in enumerate(parts) if is_array[place] or isinstance(part, int | np.integer)]
    if any(is_array) and (sum(is_array) > 1 or picks[-1] - picks[0] >= len(picks)):
        refuse("index: wants one array of ids at most, with any integers next to it; index in two steps")
    axis = 0
    for part, by_ids in zip(parts, is_array, strict=True):
        if part is ...:
            axis += spare
            continue
        rank = x.ndim
        if part is None:
            x = expand_dims(x, axis)
            rank += 1
        elif isinstance(part, slice):
            x = _slice(x, axis, part)
        elif by_ids:
            x = take(x, part, axis)
        else:
            place = _whole(part)
            x = reshape(narrow(x, axis, place + x.shape[axis] if place < 0 else place, 1), x.type.resized(axis).shape)
        axis += 1 + x.ndim - rank
    return x


def _whole(number: object) -> int:
    if isinstance(number, bool) or not isinstance(number, int | np.integer):
        refuse(f"index: wants whole numbers, not {number!r}")
    return int(number)


def _slice(x: Value, axis: int, part: slice) -> Value:
    size = x.shape[axis]
    fields = (part.start, part.stop, part.step)
    part = slice(*(each if each is None or isinstance(each, Formula) else _whole(each) for each in fields))
    if part.step == 0 or isinstance(part.step, Formula):
        refuse(f"index: a slice cannot have the step {part.step}")
    if not any(isinstance(each, Formula) for each in (size, part.start, part.stop)):
        places = range(operator.index(size))[part]  # type: ignore[arg-type]
        return narrow(x, axis, places.start if places else 0, len(places), places.step)
    if part == slice(None, None, -1):
        return flip(x, axis)
    if part.step not in (None, 1):
        refuse(f"index: a slice of the run-time size {size} cannot have the step {part.step}")

    def edge(place: Size | None, default: Size) -> Size:
        return default if place is None else size + place if isinstance(place, int) and place < 0 else place

    start = edge(part.start, 0)
    return narrow(x, axis, start, edge(part.stop, size) - start)
