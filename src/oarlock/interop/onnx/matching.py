"""Tells whether a value is some function of others, by building that afresh and comparing."""

from __future__ import annotations

import functools
from collections.abc import Callable

from oarlock.graph import Type, Value, ops
from oarlock.graph.ops.sources import Input
from oarlock.passes import simplify


@functools.lru_cache(256)
def _template(function: Callable[..., Value], takes: tuple[Type, ...], *options: object) -> Value:
    holes = [ops.input(str(place), each.shape, each.dtype) for place, each in enumerate(takes)]
    return simplify([function(*holes, *options)])[0]


def operands_of(y: Value, function: Callable[..., Value], takes: list[Type], *options: object) -> list[Value] | None:
    """The values of which `y` is this function, if it is."""
    found: dict[str, Value] = {}

    def matches(pattern: Value, x: Value) -> bool:
        if pattern.key in found or pattern.type != x.type:
            return pattern.key in found and found[pattern.key].key == x.key
        found[pattern.key] = x
        if isinstance(pattern.node.op, Input):
            return True
        is_alike = pattern.index == x.index and repr(pattern.node.op) == repr(x.node.op)
        return (
            is_alike
            and len(pattern.node.inputs) == len(x.node.inputs)
            and all(map(matches, pattern.node.inputs, x.node.inputs))
        )

    if not matches(_template(function, tuple(takes), *options), y):
        return None
    holes = [ops.input(str(place), each.shape, each.dtype).key for place, each in enumerate(takes)]
    return [found[key] for key in holes] if found.keys() >= {*holes} else None
