"""Finds the functions for which ONNX has one operator."""

from __future__ import annotations

from collections.abc import Callable

from oarlock import nn
from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise, Where
from oarlock.graph.ops.reductions import Reduce
from oarlock.graph.types import Type
from oarlock.interop.onnx.layout import Held, aligned, arranged
from oarlock.interop.onnx.matching import operands_of
from oarlock.interop.onnx.primitives import reduced
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes.simplify import uniform_value


def _standardized(x: Value, eps: Value) -> Value:
    centred = x - x.mean(-1, keepdims=True)
    return centred * (1 / ops.sqrt((centred * centred).mean(-1, keepdims=True) + eps))


def _mapped(t: Translation, operator: str, x: Value, **attributes: object) -> Held:
    (tensor,), groups = aligned(t.build, [t[x]])
    return Held.of(t.build(operator, tensor, **attributes), x.shape, groups)


def _along_axis(t: Translation, y: Value, function: Callable[..., Value], operator: str) -> Held | None:
    for axis in range(y.ndim):
        if y.shape[axis] != 1 and (found := operands_of(y, function, [y.type], axis)):
            x = t[found[0]]
            groups = x.groups([axis], [[axis]])
            return Held.of(t.build(operator, arranged(t.build, x, groups), axis=groups.index([axis])), y.shape, groups)
    return None


def _layer_norm(t: Translation, y: Value) -> Held | None:
    if not y.ndim or not isinstance(width := y.shape[-1], int) or width < 2:
        return None
    found = operands_of(y, _standardized, [y.type, Type((), y.dtype)])
    if not found or (eps := uniform_value(found[1])) is None:
        return None
    groups = [range(y.ndim - 1), [y.ndim - 1]]
    ones = t.build.constant([1] * width, y.dtype)
    return Held.of(t.build("LayerNormalization", t.tensor(found[0], groups), ones, epsilon=eps), y.shape, groups)


def idiom(t: Translation, node: Node) -> Results:
    if not node.inputs or not node.outputs:
        return None
    y, source = node.outputs[0], node.inputs[0]
    match node.op, y.dtype:
        case Elementwise("maximum"), "float32" if uniform_value(node.inputs[1]) == 0:
            return _mapped(t, "Relu", source)
        case Elementwise("divide"), "float32":
            found = operands_of(y, nn.sigmoid, [y.type])
            return _mapped(t, "Sigmoid", *found) if found else _along_axis(t, y, nn.softmax, "Softmax")
        case Elementwise("subtract"), "float32":
            return _along_axis(t, y, nn.log_softmax, "LogSoftmax")
        case Elementwise("multiply"), "float32":
            for approximate in ("none", "tanh"):
                if found := operands_of(y, nn.gelu, [y.type], approximate):
                    return _mapped(t, "Gelu", *found, approximate=approximate)
            return _layer_norm(t, y)
        case Where(), "float32":
            found = operands_of(y, nn.leaky_relu, [y.type, Type((), y.dtype)])
            if found and (slope := uniform_value(found[1])) is not None:
                return _mapped(t, "LeakyRelu", found[0], alpha=slope)
        case Reduce("minimum", (axis,)), "int64" if source.shape[axis] != 0:
            if found := operands_of(y, ops.argmax, [Type(source.shape, "float32")], axis):
                return reduced(t, node, "ArgMax", t[found[0]], [axis])
    return None
