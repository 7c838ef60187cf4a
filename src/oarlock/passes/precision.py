"""Mixed precision: large products take 16-bit operands. Their sums, the weights and all else stay float32."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from oarlock.graph import Program, Value, ops
from oarlock.graph.body import Body
from oarlock.graph.node import Node, rewrite
from oarlock.graph.ops.composites import Composite
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.views import Broadcast, Concat, Reshape, Transpose
from oarlock.graph.ops.windows import Windows
from oarlock.passes.simplify import uniform_value

_LEAST_REUSE = 16  # A product that is thinner in any direction would spend more on casts than it saves.
_LEAST_SCALE, _SAFE_PEAK = 2.0**-62, 2.0**15


def mix_precision(program: Program, half: str) -> Program:
    """Gradients fall below float16's range, so in training each of its operands is first scaled to a set peak.

    That is loss scaling with a scale for each tensor and each step: it keeps no state and never has to skip a step.
    Other programs scale an operand only where it would overflow, so that a row's score does not follow its batch.
    """

    def divisor(wanted_peak: float, x: Value) -> Value:
        if half != "float16":
            return ops.constant(1.0)
        peak = abs(x).max()
        return ops.maximum(peak / wanted_peak, _LEAST_SCALE) if program.training else ops.maximum(peak / _SAFE_PEAK, 1)

    def mixed(values: Sequence[Value]) -> list[Value]:
        return rewrite(values, rule)

    def rule(node: Node) -> Sequence[Value] | None:
        op = node.op
        if isinstance(op, Composite | Scan):
            body = Body(op.body.takes, tuple(mixed(op.body.results)))
            return Node(dataclasses.replace(op, body=body), node.inputs).outputs
        if not isinstance(op, Einsum) or node.inputs[0].dtype != "float32":
            return None
        if any(isinstance(size, int) and size < _LEAST_REUSE for size in op.matrix_sizes(node.input_types)):
            return None
        # A GPU gives a convolution's sums in float16 too, so they need room to grow.
        peak = 1 if max(x.ndim for x in node.inputs) > 3 else _SAFE_PEAK
        (a, a_scale), (b, b_scale) = (_narrowed(x, half, partial(divisor, peak)) for x in node.inputs)
        return [op(a, b) * (a_scale * b_scale) if half == "float16" else op(a, b)]

    return program.with_results(mixed(program.results))


def _narrowed(x: Value, half: str, divisor: Callable[[Value], Value]) -> tuple[Value, Value]:
    """`x` in 16 bits, and what it was divided by. The cast comes before views and padding, which would repeat it."""
    op, inputs = x.node.op, x.node.inputs
    if isinstance(op, Broadcast | Reshape | Transpose | Windows):
        source, scale = _narrowed(inputs[0], half, divisor)
        return op(source), scale
    if isinstance(op, Concat) and len(filled := [piece for piece in inputs if uniform_value(piece) != 0]) == 1:
        source, scale = _narrowed(filled[0], half, divisor)
        return op(*(source if piece is filled[0] else ops.full(piece.shape, 0, half) for piece in inputs)), scale
    scale = divisor(x)
    return (x if uniform_value(scale) == 1 else x * (1 / scale)).astype(half), scale
