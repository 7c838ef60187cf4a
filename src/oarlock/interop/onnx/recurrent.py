"""Recurrent layers as ONNX's LSTM, GRU and RNN, which take sequences that are padded to the longest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.graph import Ragged, Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.indexing import Take
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.segments import Head
from oarlock.graph.ragged_scan import Packing, packing, step_count
from oarlock.graph.sizes import Shape, resolve_shape
from oarlock.graph.types import Type
from oarlock.interop.onnx.builder import Builder, Tensor
from oarlock.interop.onnx.cells import Cell, find_cell
from oarlock.interop.onnx.indexing import checked_ids
from oarlock.interop.onnx.layout import Held
from oarlock.interop.onnx.matching import operands_of
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes import simplify
from oarlock.passes.simplify import uniform_value

_LEFT_OUT = Tensor("", "float32")


def _sources(offsets: Value, owners: Value, steps: Value) -> Value:
    return packing(Ragged(owners, offsets, owners), steps).sources


def _unpacked(node: Node, op: Scan, items: Value) -> tuple[Ragged, Packing] | None:
    """The sequences from which `ragged_scan` has made `items`, if it has."""
    if items.node.op != Take(0):
        return None
    rows, sources = items.node.inputs
    sizes = (node.inputs[0].shape[0] + 1, op.course.total, op.course.length)
    if not (found := operands_of(sources, _sources, [Type((size,), "int64") for size in sizes])):
        return None
    offsets, owners, steps = found
    if rows.shape[0] != op.course.total or not isinstance(steps.node.op, Head):
        return None
    sequences = Ragged(rows, offsets, owners)
    *parts, numbers, count = simplify([*packing(sequences, steps), ops.arange(rows.shape[0]), step_count(sequences)])
    plan, firsts = Packing(*parts), node.inputs[: op.carries]
    given, wanted = [*steps.node.inputs, node.inputs[-1]], [numbers, count, plan.starts]
    is_sorted = all(x.node.op == Take(0) and x.node.inputs[1].key == plan.order.key for x in firsts)
    return (sequences, plan) if is_sorted and [x.key for x in given] == [x.key for x in wanted] else None


def _with_spare_row(b: Builder, x: Tensor, row: Shape = ()) -> Tensor:
    return b("Concat", x, b.constant(np.zeros((1, *resolve_shape(row, {}))), x.dtype), axis=0)


def _inputs(t: Translation, sequences: Ragged, cell: Cell, firsts: Sequence[Value]) -> list[Tensor]:
    """There is always a sequence, and each has a step: ONNX Runtime crashes on none, and ONNX does not define it."""
    b, rows = t.build, sequences.rows
    count = b("Max", b.size(sequences.count), 1)

    def by_sequence(x: Value) -> Tensor:
        return b.between(_with_spare_row(b, t.tensor(x), x.shape[1:]), [0], count)

    lengths = b("Max", by_sequence(sequences.lengths), 1)
    steps = b("Unsqueeze", b("Range", 0, b("ReduceMax", lengths, keepdims=0), 1), [1])
    # Whatever rows follow a sequence are its padding.
    places = b("Min", b("Add", steps, b.between(t.tensor(sequences.offsets), [0], count)), b.size(rows.shape[0]))
    if rows.node.op == Take(0) and rows.node.inputs[1].ndim == 1 and isinstance(rows.node.inputs[0].shape[0], int):
        table, ids = rows.node.inputs  # Moving ids is quicker than moving their rows.
        source, places = t.tensor(table), b("Gather", _with_spare_row(b, checked_ids(t, ids)), places)
    else:
        source = _with_spare_row(b, t.tensor(rows), rows.shape[1:])
    return [
        *b.several("Gather", [source, places], ["float32"], f"look up in {source.name}"),
        *(b.constant(each, "float32", cell.operator.lower()) for each in cell.weights),
        b.cast(lengths, "int32"),
        *(_LEFT_OUT if uniform_value(x) == 0 else b("Unsqueeze", by_sequence(x), [0]) for x in firsts),
    ]


def recurrent(t: Translation, node: Node) -> Results:
    if not isinstance(op := node.op, Scan) or op.course.active == 0 or not op.carries:
        return None
    finals, stacks = node.outputs[: op.carries], node.outputs[op.carries :]
    wanted = [(stack, item) for stack, item in zip(stacks, op.stacked, strict=True) if stack.key in t.used]
    if any(item.key != op.body.results[0].key for _, item in wanted) or not (cell := find_cell(node, op)):
        return None
    if not (unpacked := _unpacked(node, op, cell.items)):
        return None
    b, (sequences, plan) = t.build, unpacked
    firsts = [x.node.inputs[0] for x in node.inputs[: op.carries]]
    inputs = _inputs(t, sequences, cell, firsts)
    options = cell.attributes | {"direction": "reverse" if op.course.reverse else "forward"}
    padded, *ends = b.several(cell.operator, inputs, ["float32"] * (1 + op.carries), **options)

    # What `ragged_scan` would put back in order is in that order already.
    has_run = b("Less", 0, t.tensor(sequences.lengths, [[0], []]))

    def at_end(end: Tensor, like: Value, otherwise: Value) -> Held:
        filler = 0 if uniform_value(otherwise) == 0 else t.tensor(otherwise)
        return Held.of(b("Where", has_run, end, filler), like.shape, [[], [0], [1]])

    results: dict[str, Value] = {}
    for final, first, end in zip(finals, firsts, ends, strict=True):
        t[in_order := final[plan.ranks]] = at_end(end, first, first)
        results[final.key] = in_order[plan.order]
    for stack, _ in wanted:
        places = t.tensor(sequences.positions * ops.size_value(sequences.count) + sequences.owners)
        flat = b("Flatten", padded, axis=3)
        t[rows := stack[plan.places]] = Held.of(b("Gather", flat, places), stack.shape)
        results[stack.key] = rows[plan.sources]
        outputs = sequences.with_rows(rows)
        (last,) = simplify([outputs.first() if op.course.reverse else outputs.last()])
        t[last] = at_end(ends[0], last, ops.zeros_like(last))
    return [results.get(x.key) for x in node.outputs]
