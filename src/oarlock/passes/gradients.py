"""Reverse-mode differentiation: one backward walk that emits ordinary nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.graph import Rows, Value, ops
from oarlock.graph.node import Backward, Cotangent, refuse, walk
from oarlock.graph.ops.composites import dense_or_zeros
from oarlock.graph.ops.markers import sole_modes
from oarlock.graph.types import FLOATS

Differentiate: TypeAlias = Callable[[Value, Sequence[Value]], list[Cotangent]]
"""`sparse_gradients`, or what stands in for it."""


def gradients(loss: Value, sources: Sequence[Value]) -> list[Value]:
    """The gradient of a scalar with respect to each source, which may be an input, a parameter or an inner value."""
    return list(map(dense_or_zeros, sparse_gradients(loss, sources), sources))


def sparse_gradients(loss: Value, sources: Sequence[Value]) -> list[Cotangent]:
    """As `gradients`, but a table that is only looked up gets Rows, and a source without influence gets None."""
    if loss.ndim or loss.dtype not in FLOATS:
        refuse(f"gradients: wants a float scalar, such as loss.mean(), got {loss.type}")
    for source in sources:
        if source.dtype not in FLOATS:
            refuse(f"gradients: only floats have them, got {source.type}")
    return pullback([loss], [ops.constant(1, loss.dtype)], sources)


def pullback(results: Sequence[Value], cotangents: Sequence[Value | None], sources: Sequence[Value]) -> list[Cotangent]:
    nodes = walk(results)
    active = {source.key for source in sources if source.dtype in FLOATS}
    for node in nodes:
        if any(value.key in active for value in node.inputs):
            active.update(value.key for value in node.outputs if value.dtype in FLOATS)

    found: dict[str, Value | Rows] = {}
    modes, asked = sole_modes(results), {source.key for source in sources}

    def accumulate(values: Sequence[Value], parts: Sequence[Cotangent]) -> None:
        for value, part in zip(values, parts, strict=True):
            if part is None or value.key not in active:
                continue
            earlier = found.get(value.key)
            if earlier is None:
                found[value.key] = part
            elif isinstance(earlier, Rows) and isinstance(part, Rows):
                found[value.key] = earlier + part
            else:
                found[value.key] = dense_or_zeros(earlier, value) + dense_or_zeros(part, value)

    accumulate(results, cotangents)
    for node in reversed(nodes):
        wanted = tuple(value.key in active for value in node.inputs)
        if any(wanted) and any(value.key in found for value in node.outputs):
            arrived = tuple(dense_or_zeros(found[y.key], y) if y.key in found else None for y in node.outputs)
            step = Backward(node.inputs, node.outputs, arrived, wanted, pullback)
            with node.as_origin():
                parts = list(node.op.gradient(step))
                if (training := modes.get(node.key)) is not None:
                    for place, x in enumerate(node.inputs):
                        if wanted[place] and (x.key in asked or x.node.key not in modes):
                            parts[place] = _only_in_mode(parts[place], training=training)
                accumulate(node.inputs, parts)
    return [found.get(source.key) for source in sources]


def _only_in_mode(part: Cotangent, *, training: bool) -> Cotangent:
    """The other mode gets plain zeros. Passing its zeros back would run this mode's work, such as random draws."""

    def chosen(x: Value) -> Value:
        return ops.by_mode(x, ops.zeros_like(x)) if training else ops.by_mode(ops.zeros_like(x), x)

    if isinstance(part, Rows):
        return Rows(tuple((ids, chosen(rows)) for ids, rows in part.parts), part.height)
    return None if part is None else chosen(part)
