"""The kernels of the ops that always get a buffer: sums, contractions, scatters, sorting and distinct ids."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.cpu.plan.expressions import (
    Expr,
    Index,
    Loop,
    View,
    coalesce,
    estimate,
    load,
)
from oarlock.backends.cpu.plan.kernels import (
    Contraction,
    Deduplication,
    Measurement,
    Ownership,
    Partition,
    Reduction,
    Scatter,
    Sorting,
    Store,
)
from oarlock.backends.cpu.plan.layouts import contraction_order
from oarlock.backends.cpu.plan.reading import bounded, nest, under_windows
from oarlock.backends.cpu.plan.storage import Storage
from oarlock.graph import Type, Value
from oarlock.graph.node import Node, Op
from oarlock.graph.ops.indexing import Put, SegmentSum, Unique
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.segments import Head, Owners, SegmentMax
from oarlock.graph.ops.sorting import Argsort
from oarlock.graph.ops.windows import OverlapAdd
from oarlock.graph.sizes import Shape, Size, Symbol, product

_LONG_SUM = 2048
_FEW_RESULTS = 40_000
_MOST_PARTS = 32
_WIDE_ROW = 64
_SHORTEST_PART = 1024
_MOST_SELECTED = 128
"""Past this many first places, sorting a whole row costs less than the worst case of inserting."""


def _in_order(loops: Sequence[Loop], overlapping: Sequence[Index], store: Store, *, combine: str | None) -> Scatter:
    ordered = tuple(loop for loop in loops if Index.of(loop.axis) in overlapping)
    return Scatter(
        loops=tuple(loop for loop in loops if loop not in ordered), stores=(store,), ordered=ordered, combine=combine
    )


def lower_reduce(storage: Storage, op: Reduce, node: Node) -> None:
    (source,), (result,) = node.inputs, node.outputs
    order, kept = storage.natural_order(source), op.kept_axes(source.ndim)
    view = storage.allocate(result.type, [kept.index(axis) for axis in order if axis in kept])
    every, at = nest(source.shape, sorted(order, key=lambda axis: axis in op.axes))
    count = sum(size != 1 for size in result.shape)
    loops, reduced = every[:count], every[count:]
    index, value = view.index([at[axis] for axis in kept]), storage.reader.read(source, at)

    identity, store = op.identity(result.dtype), Store(view.buffer, index, value)
    _combine(storage, Reduction(loops=loops, stores=(store,), reduced=reduced, function=op.function, identity=identity))
    storage.reader.place(result, view)


def lower_einsum(storage: Storage, op: Einsum, node: Node) -> None:
    (result,), order = node.outputs, contraction_order(op, node)
    operands = list(zip((op.left, op.right), node.inputs, strict=True))
    (direct_term, direct), (packed_term, packed) = operands[:: -1 if op.result[order[-1]] in op.left else 1]
    direct_view = storage.view(direct)
    summed_letters = [direct_term[axis] for axis in direct_view.order if direct_term[axis] not in op.result]
    extents = op.extents(node.input_types)
    summed_shape: Shape = tuple(extents[c] for c in summed_letters)
    loops, at = nest(result.shape, order)
    summed, summed_at = nest(summed_shape, range(len(summed_shape)), len(loops))
    by_letter = dict(zip([*op.result, *summed_letters], [*at, *summed_at], strict=True))
    view = storage.allocate(result.type, order)
    total = Expr.make("product", result.dtype, index=view.index(at))
    contraction = Contraction(
        loops=loops,
        stores=(Store(view.buffer, view.index(at), total),),
        summed=summed,
        direct=direct_view.read([by_letter[c] for c in direct_term]),
        packed=storage.reader.read(packed, [by_letter[c] for c in packed_term]),
    )
    _combine(storage, contraction)
    storage.reader.place(result, view)


def _combine(storage: Storage, kernel: Reduction | Contraction) -> None:
    """Few results of long sums are found in parts, which gives each thread data of its own, and rounds less."""
    (store,) = kernel.stores
    results, length = (product(loop.extent for loop in loops) for loops in (kernel.loops, kernel.inner_loops))
    if estimate(length) < _LONG_SUM or estimate(results) > min(_FEW_RESULTS, 8 * estimate(length)):
        storage.kernels.append(kernel)
        return
    count = Symbol(f"parts of {length}", _MOST_PARTS)
    if not any(isinstance(earlier, Partition) and earlier.count == count for earlier in storage.kernels):
        storage.kernels.append(Partition(count, length, _SHORTEST_PART))
    parts = Loop(len(kernel.loops) + len(kernel.inner_loops), count.size)
    partial = storage.allocate(Type((parts.extent, results), store.buffer.dtype)).buffer
    index = store.index + Index.of(parts.axis) * results
    storage.kernels.append(dataclasses.replace(kernel, stores=(Store(partial, index, store.value),), parts=parts))
    function, identity = (kernel.function, kernel.identity) if isinstance(kernel, Reduction) else ("add", 0)
    joined = Store(store.buffer, store.index, load(partial, index))
    storage.kernels.append(
        Reduction(loops=kernel.loops, stores=(joined,), reduced=(parts,), function=function, identity=identity)
    )


def add_rows(storage: Storage, op: SegmentSum, node: Node, view: View) -> None:
    rows, ids = node.inputs
    _scatter(storage, view, op.axis, ids, rows, op.segments, combine="add")


def lower_segment_max(storage: Storage, op: SegmentMax, node: Node) -> None:
    rows, ids = node.inputs
    view = storage.filled(node.outputs[0].type, -math.inf)
    _scatter(storage, view, 0, ids, rows, op.segments, combine="maximum")
    storage.reader.place(node.outputs[0], view)


def lower_owners(storage: Storage, op: Owners, node: Node) -> None:
    offsets = storage.row_major(node.inputs[0])
    owners, checked = (storage.allocate(value.type) for value in node.outputs)
    storage.kernels.append(Ownership(op, node.inputs[0].shape[0] - 1, offsets.buffer, checked.buffer, owners.buffer))
    storage.reader.place(node.outputs[0], owners)
    storage.reader.place(node.outputs[1], checked)


def lower_head(storage: Storage, op: Head, node: Node) -> None:
    count = op.defines(node.input_types)
    if not any(isinstance(earlier, Measurement) and earlier.count == count for earlier in storage.kernels):
        storage.kernels.append(Measurement(count, storage.reader.read(node.inputs[1], ()), op))


def lower_put(storage: Storage, op: Put, node: Node) -> None:
    view = storage.allocate(node.outputs[0].type)
    storage.write(node.inputs[0], view)
    put_rows(storage, node, view)
    storage.reader.place(node.outputs[0], view)


def put_rows(storage: Storage, node: Node, view: View) -> None:
    table, ids, rows = node.inputs
    _scatter(storage, view, 0, ids, rows, table.shape[0], combine=None)


def _scatter(
    storage: Storage, view: View, axis: int, ids: Value, rows: Value, height: Size, *, combine: str | None
) -> None:
    loops, at = nest(rows.shape, range(rows.ndim))
    ids_at = at[axis : axis + ids.ndim]
    index = view.index([*at[:axis], bounded(storage.reader.read(ids, ids_at), height), *at[axis + ids.ndim :]])
    store = Store(view.buffer, index, storage.reader.read(rows, at))
    if isinstance(ids.node.op, Unique) and ids.index == 0 and not combine:
        storage.map(loops, store)
    else:
        storage.kernels.append(_in_order(loops, ids_at, store, combine=combine))


def lower_overlap_add(storage: Storage, op: OverlapAdd, node: Node) -> None:
    (source,), view = node.inputs, storage.filled(node.outputs[0].type, 0)
    loops, at = nest(source.shape, range(source.ndim))
    store = Store(view.buffer, view.index(under_windows(op.windows(source.type), at)), storage.reader.read(source, at))
    scatter = _in_order(loops, at[op.axis : op.axis + 2 * len(op.lengths)], store, combine="add")
    # A row of taps lies in one piece with what follows it, and together they fill vectors better.
    last_tap = at[op.axis + 2 * len(op.lengths) - 1]
    row = [loop for loop in loops if last_tap.axes and loop.axis >= min(last_tap.axes)]
    is_narrow = estimate(product(source.shape[op.axis + 2 * len(op.lengths) :])) < _WIDE_ROW
    if is_narrow and len(joined := coalesce(row, scatter.indices)) == 1:
        free, ordered = (tuple(loop for loop in each if loop not in row) for each in (scatter.loops, scatter.ordered))
        scatter = dataclasses.replace(scatter, loops=(*free, *joined), ordered=ordered, undivided=joined[0])
    storage.kernels.append(scatter)
    storage.reader.place(node.outputs[0], view)


def lower_argsort(storage: Storage, op: Argsort, node: Node) -> None:
    (keys,), (result,) = node.inputs, node.outputs
    rows, length = product(keys.shape[:-1]), keys.shape[-1]
    kept = op.count if op.count and op.count <= _MOST_SELECTED else length
    source, room = storage.row_major(keys), result.type.resized(keys.ndim - 1, kept)
    order, spare = storage.allocate(room), storage.allocate(room)
    storage.kernels.append(Sorting(source.buffer, order.buffer, spare.buffer, rows, length, kept, op.descending))
    storage.reader.place(result, order)


def lower_unique(storage: Storage, op: Unique, node: Node) -> None:
    (ids,) = node.inputs
    distinct, places = (storage.allocate(value.type) for value in node.outputs)
    table = storage.allocate(Type((4 * ids.type.size + 2,), "int64"))
    source, count = storage.row_major(ids), op.defines(node.input_types)
    storage.kernels.append(
        Deduplication(source.buffer, ids.type.size, distinct.buffer, places.buffer, table.buffer, count)
    )
    storage.reader.place(node.outputs[0], distinct)
    storage.reader.place(node.outputs[1], places)


LOWERINGS: dict[type[Op], Callable[[Storage, Any, Node], None]] = {
    Argsort: lower_argsort,
    Einsum: lower_einsum,
    Head: lower_head,
    OverlapAdd: lower_overlap_add,
    Owners: lower_owners,
    Put: lower_put,
    Reduce: lower_reduce,
    SegmentMax: lower_segment_max,
    Unique: lower_unique,
}
