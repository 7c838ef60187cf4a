"""Sources, views, reductions and products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.graph import ops
from oarlock.graph.node import Node
from oarlock.graph.ops.composites import Composite
from oarlock.graph.ops.markers import Named
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.sources import Arange, Constant
from oarlock.graph.ops.views import Broadcast, Concat, Reshape, Slice, Transpose
from oarlock.graph.sizes import Size
from oarlock.graph.types import HALVES
from oarlock.interop.onnx.layout import Held, aligned, arranged, reshaped
from oarlock.interop.onnx.translation import Results, Translation

_REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_MOVING = {"take", "reshape", "transpose", "broadcast", "slice", "concat", "cast", "head", "scan", "composite", "named"}
"""The ops that do no arithmetic on their operands."""


def in_float32(t: Translation, node: Node) -> Results:
    """16-bit floats are stored and looked up as they are, and widened for all else."""
    if node.op.kind in _MOVING or not any(x.dtype in HALVES for x in node.inputs):
        return None
    wide = Node(node.op, [ops.cast(x, "float32") if x.dtype in HALVES else x for x in node.inputs])
    return [ops.cast(new, old.dtype) for new, old in zip(wide.outputs, node.outputs, strict=True)]


def primitive(t: Translation, node: Node) -> Results:
    b, inputs = t.build, node.inputs
    match node.op:
        case Constant(array):
            return Held.of(b.constant(array, array.dtype.name), array.shape)
        case Arange(start, length):
            return Held.of(b.size(start) if length == 1 else b.arange(length, start), (length,))
        case Named():
            return inputs[0]
        case Composite(_, body):
            return body.apply(inputs)
        case Reshape(shape):
            return reshaped(b, t[inputs[0]], shape)
        case Transpose(order):
            return t[inputs[0]].moved(node.outputs[0].shape, np.argsort(order).tolist())
        case Broadcast(shape, axes):
            return t[inputs[0]].moved(shape, axes)
        case Slice():
            return _slice(t, node, node.op)
        case Concat(axis):
            pieces = [t[x] for x in inputs]
            lead = max(pieces, key=lambda x: (x.tensor.array is None, len({*x.order} - {axis})))
            groups = lead.groups({axis, *(n for x in pieces for n in x.order)}, [[axis], *(x.order for x in pieces)])
            joined = b("Concat", *(arranged(b, x, groups) for x in pieces), axis=groups.index([axis]))
            return Held.of(joined, node.outputs[0].shape, groups)
        case Reduce(function, axes):
            return reduced(t, node, _REDUCTIONS[function], t[inputs[0]], axes)
        case Einsum():
            return _product(t, node, node.op)
    return None


def _slice(t: Translation, node: Node, op: Slice) -> Held:
    b, x, shape = t.build, t[node.inputs[0]], node.outputs[0].shape
    if op.axis not in x.order:
        return x.moved(shape, range(len(shape)))
    groups, start = x.groups((), [[op.axis]]), op.start
    end: Size = start + op.length * op.step
    if op.step < 0:  # Counted from the back, since an end of −1 would mean the last element.
        end = start + (op.length - 1) * op.step - 1 - x.shape[op.axis]
    if op.length == 0:
        start = end = 0
    sliced = b("Slice", arranged(b, x, groups), b.size(start), b.size(end), [groups.index([op.axis])], [op.step])
    return Held.of(sliced, shape, groups)


def reduced(t: Translation, node: Node, operator: str, x: Held, axes: Sequence[int]) -> Held:
    groups = x.groups(axes, [axes])
    places = [place for place, group in enumerate(groups) if {*group} & {*axes}]
    tensor = arranged(t.build, x, groups)
    if operator == "ArgMax":
        (tensor,) = t.build.several(operator, [tensor], ["int64"], axis=places[0], keepdims=0)
    elif places:
        tensor = t.build(operator, tensor, places, keepdims=0)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    others = [list(map(kept.index, group)) for place, group in enumerate(groups) if place not in places]
    return Held.of(tensor, node.outputs[0].shape, others)


def letters_in_memory(term: str, x: Held) -> str:
    return "".join(term[axis] for group in x.groups(range(len(term))) for axis in group)


def axes_of(term: str, *letters: str) -> list[list[int]]:
    return [list(map(term.index, group)) for group in letters]


def _product(t: Translation, node: Node, op: Einsum) -> Results:
    """One MatMul, with the operands on whichever sides need fewer of them transposed, and a weight on the right."""
    b, result = t.build, node.outputs[0]
    sides = [(term, t[x]) for term, x in zip((op.left, op.right), node.inputs, strict=True)]
    sides.sort(key=lambda side: side[1].tensor.array is not None)
    first, second = (letters_in_memory(*side) for side in sides)
    stack = [c for c in first if c in second and c in op.result]
    depth = "".join(c for c in first if c not in op.result)
    if not depth:
        factors, groups = aligned(b, [x.moved(result.shape, axes_of(op.result, term)[0]) for term, x in sides])
        return Held.of(b("Mul", *factors), result.shape, groups)
    free = ["".join(c for c in own if c not in other) for own, other in ((first, second), (second, first))]

    def plan(left: int, right: int) -> list[tuple[Held, list[list[int]]]]:
        wanted = ((*stack, free[left], depth), (*stack, depth, free[right]))
        return [(sides[n][1], axes_of(sides[n][0], *each)) for n, each in zip((left, right), wanted, strict=True)]

    def transposes(order: tuple[int, int]) -> int:
        moving = ((x, groups) for x, groups in plan(*order) if x.tensor.array is None)
        return sum(x.order != tuple(n for group in groups for n in group if n in x.order) for x, groups in moving)

    left, right = min((0, 1), (1, 0), key=transposes)
    product = b("MatMul", *(arranged(b, x, groups) for x, groups in plan(left, right)))
    return Held.of(product, result.shape, axes_of(op.result, *stack, free[left], free[right]))
