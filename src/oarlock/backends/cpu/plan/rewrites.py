"""Graph rewrites that suit this back end alone."""

from __future__ import annotations

from oarlock.backends.cpu.plan.expressions import estimate
from oarlock.backends.cpu.plan.winograd import with_fewer_products
from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.views import Broadcast, Reshape, Transpose, broadcast_axes
from oarlock.graph.ops.windows import Windows
from oarlock.graph.types import FLOATS, HALVES
from oarlock.passes.simplify import Rule

_LEAST_REUSE = 2


def _is_thin(op: Einsum, node: Node) -> bool:
    return min(map(estimate, op.matrix_sizes(node.input_types))) < _LEAST_REUSE


def thin_einsum_as_reduction(node: Node) -> Value | None:
    """Register tiles pay only where both operands are reused; dot and outer products are plain loops."""
    if not isinstance(op := node.op, Einsum):
        return None
    extents = op.extents(node.input_types)
    summed = [c for c in op.left if c not in op.result]
    if not _is_thin(op, node) and node.outputs[0].dtype in FLOATS:
        return None
    letters = [*op.result, *summed]

    def spread_out(term: str, x: Value) -> Value:
        places = [letters.index(c) for c in term]
        ordered = ops.transpose(x, sorted(range(x.ndim), key=places.__getitem__))
        return broadcast_axes(ordered, tuple(extents[c] for c in letters), sorted(places))

    products = spread_out(op.left, node.inputs[0]) * spread_out(op.right, node.inputs[1])
    return Reduce("add", tuple(range(len(op.result), len(letters))))(products) if summed else products


def _widened(x: Value) -> Value:
    """The cast comes before views, which may repeat their input many times."""
    is_view = isinstance(x.node.op, Broadcast | Reshape | Transpose | Windows)
    return x.node.op(_widened(x.node.inputs[0])) if is_view else x.astype("float32")


def rules(multiplies_bfloat16: bool) -> list[Rule]:
    def widen_half_einsum(node: Node) -> Value | None:
        if not isinstance(node.op, Einsum) or (dtype := node.inputs[0].dtype) not in HALVES:
            return None
        is_native = dtype == "bfloat16" and multiplies_bfloat16 and not _is_thin(node.op, node)
        return None if is_native else node.op(*map(_widened, node.inputs))

    return [widen_half_einsum, thin_einsum_as_reduction, with_fewer_products]
