"""Reading and writing by id, sorting, and the sizes that depend on data."""

from __future__ import annotations

import numpy as np

from oarlock.graph import Value
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise, Where
from oarlock.graph.ops.indexing import Put, SegmentSum, Take, Unique
from oarlock.graph.ops.segments import Head, Owners, SegmentMax
from oarlock.graph.ops.sorting import Argsort
from oarlock.graph.ops.views import Broadcast, Reshape
from oarlock.graph.sizes import Shape, product
from oarlock.graph.types import FLOATS
from oarlock.interop.onnx.builder import Builder, Tensor
from oarlock.interop.onnx.layout import Groups, Held, arranged, singly
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes.simplify import uniform_value

_PAST_ANY_END = 2**62


def indexing(t: Translation, node: Node) -> Results:
    b, inputs, op = t.build, node.inputs, node.op
    match op:
        case Take(axis):
            return _take(t, t[inputs[0]], inputs[1], axis, node.outputs[0])
        case Where():
            return _without_padding_mask(t, node)
        case SegmentSum(axis):
            return _by_segment(t, node, axis, 0, "add")
        case SegmentMax():
            return _by_segment(t, node, 0, -np.inf, "max")
        case Put():
            table, ids, rows = inputs
            places, groups = checked_ids(t, ids), [[], [0], range(1, table.ndim)]
            # ONNX does not say which row counts where an id repeats, so each writes the last.
            numbers = b.full(table.shape[:1], 0, "int64"), places, b.arange(ids.shape[0])
            last = b("Gather", b("ScatterElements", *numbers, reduction="max"), places)
            chosen = b("Gather", t.tensor(rows, groups), last, axis=1)
            sizes = (1, ids.shape[0], product(table.shape[1:]))
            return Held.of(_scattered(b, t.tensor(table, groups), places, chosen, sizes, "none"), table.shape, groups)
        case Unique(count):
            flat = [range(inputs[0].ndim)]
            distinct, _, places = b.several("Unique", [t.tensor(inputs[0], flat)], ["int64"] * 3, sorted=0)
            b.symbols[count] = b.length(distinct)
            return [Held.of(distinct, node.outputs[0].shape), Held.of(places, inputs[0].shape, flat)]
        case Head():
            return _head(t, node, op)
        case Owners():
            return _owners(t, inputs[0], op)
        case Argsort():
            shape = node.outputs[0].shape
            return Held.of(_best_places(t, inputs[0], b.size(shape[-1]), largest=op.descending), shape)
    return None


def checked_ids(t: Translation, ids: Value, groups: Groups | None = None) -> Tensor:
    """ONNX would count a negative id from the end. It is made too large instead, which fails the run."""
    tensor = t.tensor(ids, groups)
    if isinstance(ids.node.op, Argsort | Owners) or (tensor.array is not None and (tensor.array >= 0).all()):
        return tensor
    return t.build("Where", t.build("Less", tensor, 0), _PAST_ANY_END, tensor)


def _without_padding_mask(t: Translation, node: Node) -> Held | None:
    """Zeros in place of one id's rows are a table with zeros in that row."""
    mask, fill, rows = node.inputs
    if rows.node.op != Take(0) or uniform_value(fill) != 0:
        return None
    (table, ids), found = rows.node.inputs, t[mask]
    while isinstance(mask.node.op, Broadcast | Reshape):
        mask = mask.node.inputs[0]
    if mask.node.op != Elementwise("equal") or mask.node.inputs[0].key != ids.key or found.order != t[mask].order:
        return None
    source, padding_id = t.tensor(table), uniform_value(mask.node.inputs[1])
    if mask.shape != rows.shape[: ids.ndim] or source.array is None or padding_id is None:
        return None
    if not 0 <= padding_id < len(source.array):
        return None
    return _take(t, Held.of(t.build.with_zero_row(source, int(padding_id)), table.shape), ids, 0, rows)


def _take(t: Translation, held: Held, ids: Value, axis: int, result: Value) -> Held:
    groups = singly(range(len(held.shape))) if held.tensor.array is not None else held.groups([axis], [[axis]])
    place, id_groups = groups.index([axis]), t[ids].groups(range(ids.ndim))
    operands = [arranged(t.build, held, groups), checked_ids(t, ids, id_groups)]
    (rows,) = t.build.several("Gather", operands, [result.dtype], f"look up in {held.tensor.name}", axis=place)
    others = [[n + (ids.ndim - 1) * (n > axis) for n in group] for group in groups]
    picked = [[axis + n for n in group] for group in id_groups]
    return Held.of(rows, result.shape, [*others[:place], *picked, *others[place + 1 :]])


def _by_segment(t: Translation, node: Node, axis: int, start: float, reduction: str) -> Held:
    (rows, ids), (result,) = node.inputs, node.outputs
    end = axis + ids.ndim
    before, after = product(rows.shape[:axis]), product(rows.shape[end:])
    empty = t.build.full((before, result.shape[axis], after), start, rows.dtype)
    source = t.tensor(rows, [range(axis), range(axis, end), range(end, rows.ndim)])
    places = checked_ids(t, ids, [range(ids.ndim)])
    filled = _scattered(t.build, empty, places, source, (before, ids.type.size, after), reduction)
    return Held.of(filled, result.shape, [range(axis), [axis], range(axis + 1, result.ndim)])


def _scattered(b: Builder, table: Tensor, ids: Tensor, rows: Tensor, sizes: Shape, reduction: str) -> Tensor:
    """Along the middle of three axes. ONNX Runtime's ScatterND shares rows among threads, even where ids repeat."""
    places = b("Expand", b("Unsqueeze", ids, [1]), b.shape(sizes))
    return b("ScatterElements", table, places, rows, axis=1, reduction=reduction)


def _head(t: Translation, node: Node, op: Head) -> list[Held]:
    b, inputs = t.build, node.inputs
    count = t.tensor(inputs[1], [[]])
    faults = b("Or", b("Less", count, 0), b("Less", b.size(inputs[0].shape[0]), count))
    b.symbols[op.count] = count = b.after(b.zero_unless(faults, str(op.failure())), count)
    rows = b.between(t.tensor(inputs[0]), [0], count)
    return [Held.of(rows, node.outputs[0].shape), Held.of(count, (), [[]])]


def _owners(t: Translation, given: Value, op: Owners) -> list[Held]:
    """A row's sequence is the number of sequences that have ended by then."""
    b, offsets, total = t.build, t.tensor(given), t.build.size(op.total)
    falls = b("Less", b("Concat", offsets, total, axis=0), b("Concat", [0], offsets, axis=0))
    gaps = b(
        "Less",
        b("Concat", [0], b.between(offsets, [-1]), axis=0),
        b("Concat", b.between(offsets, [0], [1]), total, axis=0),
    )
    offsets = b.after(b.zero_unless(b("Concat", falls, gaps, axis=0), str(op.failure())), offsets)
    ones = b.full((given.shape[0] - 1,), 1, "int64")
    ends = b("ScatterElements", b.full((op.total + 1,), 0, "int64"), b.between(offsets, [1]), ones, reduction="add")
    return [Held.of(b("CumSum", b.between(ends, [0], total), 0), (op.total,)), Held.of(offsets, given.shape)]


def _best_places(t: Translation, x: Value, count: Tensor, *, largest: bool) -> Tensor:
    """Along the last axis. TopK keeps equal elements in order, and is given NaN as the largest."""
    b, keys = t.build, t.tensor(x)
    if x.dtype in FLOATS:
        keys = b("Min", b.cast(keys, "float64"), float(np.finfo(np.float64).max))
        keys = b("Where", b("IsNaN", t.tensor(x)), np.inf, keys)
    return b.several("TopK", [keys, count], [keys.dtype, "int64"], largest=int(largest))[1]
