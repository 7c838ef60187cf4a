"""Sliding windows: as convolution or pooling where that is what they are for, and otherwise as lookups."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.views import Reshape, broadcast_axes
from oarlock.graph.ops.windows import OverlapAdd, Windows
from oarlock.graph.sizes import Shape, product, resolve_shape
from oarlock.interop.onnx.layout import Held, singly
from oarlock.interop.onnx.primitives import axes_of
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes.convolutions import Padded, Roles, is_regular, unpaddings


@dataclass(frozen=True)
class _Sliding:
    """Windows over `source`, whose padding has become an attribute."""

    op: Windows
    source: Value
    attributes: dict[str, Any]

    @property
    def space(self) -> range:
        return range(self.op.axis, self.op.axis + len(self.op.counts))


def _sliding(windows: Value, fill: float, *, pooling: bool = False) -> _Sliding | None:
    op = windows.node.op
    if not isinstance(op, Windows) or windows.dtype != "float32" or not is_regular(op, x := windows.node.inputs[0]):
        return None
    taps, rank = resolve_shape(op.taps, {}), len(op.counts)

    def is_allowed(each: Padded) -> bool:
        return not pooling or all(max(each.before[n], each.after[n]) < taps[n] for n in range(rank))

    *_, last = takewhile(is_allowed, unpaddings(op, x, fill))
    pads = [*last.before, *((last.before if last.may_be_even(op, n) else last.after)[n] for n in range(rank))]
    attributes = {"kernel_shape": taps, "strides": op.strides, "dilations": op.dilations, "pads": pads}
    return _Sliding(op, last.source, attributes)


def _convolution(t: Translation, node: Node, op: Einsum) -> Held | None:
    sides = list(zip((op.left, op.right), node.inputs, strict=True))
    for (term, windows), (filter_term, weight) in (sides, sides[::-1]):
        if not (sliding := _sliding(windows, 0)) or not all(isinstance(size, int) and size for size in weight.shape):
            continue
        if not (roles := Roles(sliding.op, term, filter_term, op.result)).is_convolution:
            continue
        ins, outs = roles.groups + roles.ins, roles.groups + roles.outs
        images = t.tensor(sliding.source, axes_of(roles.source, roles.batch, ins, *roles.space))
        filters = t.tensor(weight, axes_of(filter_term, outs, roles.ins, *roles.taps))
        count = product(weight.shape[filter_term.index(c)] for c in roles.groups)
        result = t.build("Conv", images, filters, group=count, **sliding.attributes)
        return Held.of(result, node.outputs[0].shape, axes_of(op.result, roles.batch, outs, *roles.space))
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
    if x.dtype != "float32" or not is_regular(op.windows(spread.type), node.outputs[0]):
        return None
    images = t.tensor(x, axes_of(product.left, "n", "o", *places))
    filters = t.tensor(weight, axes_of(product.right, "o", "c", *taps))
    result = t.build("ConvTranspose", images, filters, strides=op.strides, dilations=op.dilations)
    return Held.of(result, node.outputs[0].shape, axes_of(f"n{places}c", "n", "c", *places))


def _pooling(t: Translation, node: Node, op: Reduce) -> Held | None:
    operator, fill = {"maximum": ("MaxPool", -math.inf), "add": ("AveragePool", 0)}.get(op.function, ("", 0))
    sliding = _sliding(node.inputs[0], fill, pooling=True)
    if not operator or not sliding or op.axes != tuple(axis + len(sliding.space) for axis in sliding.space):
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
