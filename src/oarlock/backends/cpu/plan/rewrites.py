"""Graph rewrites that suit this back end alone."""

from __future__ import annotations

from oarlock.backends.cpu.plan.expressions import estimate
from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.views import broadcast_axes
from oarlock.graph.types import FLOATS, HALVES

_LEAST_REUSE = 2


def thin_einsum_as_reduction(node: Node) -> Value | None:
    """Register tiles pay only where both operands are reused; dot and outer products are plain loops."""
    if not isinstance(op := node.op, Einsum):
        return None
    extents = op.extents(node.input_types)
    summed = [c for c in op.left if c not in op.result]
    reuse = min(map(estimate, op.matrix_sizes(node.input_types)))
    if reuse >= _LEAST_REUSE and node.outputs[0].dtype in FLOATS:
        return None
    letters = [*op.result, *summed]

    def spread_out(term: str, x: Value) -> Value:
        places = [letters.index(c) for c in term]
        ordered = ops.transpose(x, sorted(range(x.ndim), key=places.__getitem__))
        return broadcast_axes(ordered, tuple(extents[c] for c in letters), sorted(places))

    products = spread_out(op.left, node.inputs[0]) * spread_out(op.right, node.inputs[1])
    return Reduce("add", tuple(range(len(op.result), len(letters))))(products) if summed else products


def widen_half_einsum(node: Node) -> Value | None:
    if isinstance(node.op, Einsum) and node.inputs[0].dtype in HALVES:
        return node.op(*(x.astype("float32") for x in node.inputs))
    return None


RULES = [widen_half_einsum, thin_einsum_as_reduction]
