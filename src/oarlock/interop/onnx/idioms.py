"""Finds the functions for which ONNX has one operator, by building each afresh and comparing."""

from __future__ import annotations

import functools
from collections.abc import Callable

from oarlock import nn
from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise, Where
from oarlock.graph.ops.reductions import Reduce
from oarlock.graph.ops.sources import Input
from oarlock.graph.types import Type
from oarlock.interop.onnx.layout import Held, aligned, arranged
from oarlock.interop.onnx.primitives import reduced
from oarlock.interop.onnx.translation import Results, Translation
from oarlock.passes import simplify
from oarlock.passes.simplify import uniform_value


def _standardized(x: Value, eps: Value) -> Value:
    centred = x - x.mean(-1, keepdims=True)
    return centred * (1 / ops.sqrt((centred * centred).mean(-1, keepdims=True) + eps))


@functools.lru_cache(256)
def _template(function: Callable[..., Value], takes: tuple[Type, ...], *options: object) -> Value:
    holes = [ops.input(str(place), each.shape, each.dtype) for place, each in enumerate(takes)]
    return simplify([function(*holes, *options)])[0]


def _operands(y: Value, function: Callable[..., Value], takes: list[Type], *options: object) -> list[Value] | None:
    """The values of which `y` is this function, if it is."""
    found: dict[str, Value] = {}

    def matches(pattern: Value, x: Value) -> bool:
        if pattern.key in found or pattern.type != x.type:
            return pattern.key in found and found[pattern.key].key == x.key
        found[pattern.key] = x
        if isinstance(pattern.node.op, Input):
            return True
        return repr(pattern.node.op) == repr(x.node.op) and all(map(matches, pattern.node.inputs, x.node.inputs))

    if not matches(_template(function, tuple(takes), *options), y):
        return None
    holes = [ops.input(str(place), each.shape, each.dtype).key for place, each in enumerate(takes)]
    return [found[key] for key in holes] if found.keys() >= {*holes} else None


def _mapped(t: Translation, operator: str, x: Value, **attributes: object) -> Held:
    (tensor,), groups = aligned(t.build, [t[x]])
    return Held.of(t.build(operator, tensor, **attributes), x.shape, groups)


def _along_axis(t: Translation, y: Value, function: Callable[..., Value], operator: str) -> Held | None:
    for axis in range(y.ndim):
        if y.shape[axis] != 1 and (found := _operands(y, function, [y.type], axis)):
            x = t[found[0]]
            groups = x.groups([axis], [[axis]])
            return Held.of(t.build(operator, arranged(t.build, x, groups), axis=groups.index([axis])), y.shape, groups)
    return None


def _layer_norm(t: Translation, y: Value) -> Held | None:
    if not y.ndim or not isinstance(width := y.shape[-1], int) or width < 2:
        return None
    found = _operands(y, _standardized, [y.type, Type((), y.dtype)])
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
            found = _operands(y, nn.sigmoid, [y.type])
            return _mapped(t, "Sigmoid", *found) if found else _along_axis(t, y, nn.softmax, "Softmax")
        case Elementwise("subtract"), "float32":
            return _along_axis(t, y, nn.log_softmax, "LogSoftmax")
        case Elementwise("multiply"), "float32":
            for approximate in ("none", "tanh"):
                if found := _operands(y, nn.gelu, [y.type], approximate):
                    return _mapped(t, "Gelu", *found, approximate=approximate)
            return _layer_norm(t, y)
        case Where(), "float32":
            found = _operands(y, nn.leaky_relu, [y.type, Type((), y.dtype)])
            if found and (slope := uniform_value(found[1])) is not None:
                return _mapped(t, "LeakyRelu", found[0], alpha=slope)
        case Reduce("minimum", (axis,)), "int64" if source.shape[axis] != 0:
            if found := _operands(y, ops.argmax, [Type(source.shape, "float32")], axis):
                return reduced(t, node, "ArgMax", t[found[0]], [axis])
    return None
