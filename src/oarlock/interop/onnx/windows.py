"""Sliding windows: as convolution or pooling where that is what they are for, and otherwise as lookups."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.views import Concat, Reshape, Slice, broadcast_axes
from oarlock.graph.ops.windows import OverlapAdd, Windows
from oarlock.graph.sizes import Shape, product, resolve, resolve_shape
from oarlock.interop.onnx.layout import Held, singly
from oarlock.interop.onnx.primitives import axes_of
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes.simplify import uniform_value


@dataclass(frozen=True)
class _Sliding:
    """Windows over `source`, whose padding has become an attribute."""

    source: Value
    space: range
    tap_axes: range
    attributes: dict[str, Any]


def _fits_onnx(op: Windows, lengths: Shape, dtype: str) -> bool:
    sizes = (*lengths, *op.counts, *op.taps)
    return dtype == "float32" and len(lengths) <= 3 and all(isinstance(size, int) and size for size in sizes)


def _sliding(windows: Value, fill: float, *, pooling: bool = False) -> _Sliding | None:
    if not isinstance(op := windows.node.op, Windows):
        return None
    x, rank = windows.node.inputs[0], len(op.counts)
    space = range(op.axis, op.axis + rank)
    if not _fits_onnx(op, x.shape[op.axis : space.stop], x.dtype):
        return None
    taps, before, after = resolve_shape(op.taps, {}), [0] * rank, [0] * rank

    def has_its_count(n: int, length: int) -> bool:
        return (length - (taps[n] - 1) * op.dilations[n] - 1) // op.strides[n] + 1 == op.counts[n]

    def length(x: Value, n: int) -> int:
        return resolve(x.shape[space[n]], {})

    if not all(has_its_count(n, length(x, n)) for n in range(rank)):
        return None
    while isinstance(outer := x.node.op, Concat | Slice) and outer.axis in space:
        n, pieces = space.index(outer.axis), x.node.inputs
        if not all(isinstance(piece.shape[outer.axis], int) for piece in pieces):
            break
        if isinstance(outer, Slice):  # It may only cut off what no window reaches.
            if (outer.start, outer.step, after[n]) != (0, 1, 0) or not has_its_count(
                n, before[n] + length(pieces[0], n)
            ):
                break
            x = pieces[0]
            continue
        real = [place for place, piece in enumerate(pieces) if uniform_value(piece) != fill]
        if len(real) != 1:
            break
        ahead, behind = (sum(length(each, n) for each in part) for part in (pieces[: real[0]], pieces[real[0] + 1 :]))
        if pooling and max(before[n] + ahead, after[n] + behind) >= taps[n]:
            break
        x, before[n], after[n] = pieces[real[0]], before[n] + ahead, after[n] + behind
    after = [before[n] if has_its_count(n, length(x, n) + 2 * before[n]) else after[n] for n in range(rank)]
    attributes = {"kernel_shape": taps, "strides": op.strides, "dilations": op.dilations, "pads": before + after}
    return _Sliding(x, space, range(space.stop, space.stop + rank), attributes)


def _among(letters: str, *terms: str) -> str:
    return "".join(c for c in letters if all(c in term for term in terms))


def _convolution(t: Translation, node: Node, op: Einsum) -> Held | None:
    sides = list(zip((op.left, op.right), node.inputs, strict=True))
    for (term, windows), (filter_term, weight) in (sides, sides[::-1]):
        if not (sliding := _sliding(windows, 0)) or not all(isinstance(size, int) and size for size in weight.shape):
            continue
        places, taps = ("".join(term[axis] for axis in axes) for axes in (sliding.space, sliding.tap_axes))
        if _among(places, filter_term) or _among(taps, op.result):
            continue
        source_term = term.replace(taps, "")
        others = source_term.replace(places, "")
        groups = _among(others, filter_term, op.result)
        rows, ins = ("".join(c for c in others if c not in each) for each in (filter_term, op.result))
        outs = "".join(c for c in filter_term if c not in term)
        images = t.tensor(sliding.source, axes_of(source_term, rows, groups + ins, *places))
        filters = t.tensor(weight, axes_of(filter_term, groups + outs, ins, *taps))
        count = product(weight.shape[filter_term.index(c)] for c in groups)
        result = t.build("Conv", images, filters, group=count, **sliding.attributes)
        return Held.of(result, node.outputs[0].shape, axes_of(op.result, rows, groups + outs, *places))
    return None


def _transposed_convolution(t: Translation, node: Node, op: OverlapAdd) -> Held | None:
    """The form that `nn.conv_transpose` gives one group: nSgo,Tcgo->nSTgc, with g and c then run together."""
    (spread,), rank = node.inputs, len(op.lengths)
    if not isinstance(spread.node.op, Reshape) or op.axis != 1 or {*op.requirements([spread.type])} != {0}:
        return None
    (grouped,), places, taps = spread.node.inputs, "xyz"[:rank], "ijk"[:rank]
    if not isinstance(product := grouped.node.op, Einsum) or product.result != f"n{places}{taps}gc":
        return None
    (x, weight), has_one_group = grouped.node.inputs, grouped.type.resized(grouped.ndim - 2) == spread.type
    if ({*product.left}, {*product.right}) != ({*f"n{places}go"}, {*f"{taps}cgo"}) or not has_one_group:
        return None
    if not _fits_onnx(op.windows(spread.type), op.lengths, x.dtype):
        return None
    images = t.tensor(x, axes_of(product.left, "n", "o", *places))
    filters = t.tensor(weight, axes_of(product.right, "o", "c", *taps))
    result = t.build("ConvTranspose", images, filters, strides=op.strides, dilations=op.dilations)
    return Held.of(result, node.outputs[0].shape, axes_of(f"n{places}c", "n", "c", *places))


def _pooling(t: Translation, node: Node, op: Reduce) -> Held | None:
    operator, fill = {"maximum": ("MaxPool", -math.inf), "add": ("AveragePool", 0)}.get(op.function, ("", 0))
    sliding = _sliding(node.inputs[0], fill, pooling=True)
    if not operator or not sliding or op.axes != tuple(sliding.tap_axes):
        return None
    space, attributes = sliding.space, sliding.attributes
    groups = [range(space.start), range(space.stop, sliding.source.ndim), *singly(space)]
    images = t.tensor(sliding.source, groups)
    if operator == "MaxPool":
        return Held.of(t.build(operator, images, **attributes), node.outputs[0].shape, groups)
    means = t.build(operator, images, count_include_pad=1, **attributes)
    return Held.of(t.build("Mul", means, math.prod(attributes["kernel_shape"])), node.outputs[0].shape, groups)


def _flat_places(op: Windows, lengths: Shape) -> Value:
    """Where each tap of each window lies, with the axes of space run together."""
    shape, steps = (*op.counts, *op.taps), (*op.strides, *op.dilations)
    terms = [
        broadcast_axes(ops.arange(size) * (step * product(lengths[axis % len(lengths) + 1 :])), shape, [axis])
        for axis, (size, step) in enumerate(zip(shape, steps, strict=True))
    ]
    return sum(terms[1:], terms[0])


def windows(t: Translation, node: Node) -> Results:
    match op := node.op:
        case Einsum():
            return _convolution(t, node, op)
        case Reduce():
            return _pooling(t, node, op)
        case Windows(axis):
            (x,), end = node.inputs, axis + len(op.counts)
            flat = x.reshape((*x.shape[:axis], product(x.shape[axis:end]), *x.shape[end:]))
            return ops.take(flat, _flat_places(op, x.shape[axis:end]), axis)
        case OverlapAdd(axis, lengths):
            if whole := _transposed_convolution(t, node, op):
                return whole
            places = _flat_places(op.windows(node.inputs[0].type), lengths)
            return ops.segment_sum(node.inputs[0], places, product(lengths), axis).reshape(node.outputs[0].shape)
    return None
