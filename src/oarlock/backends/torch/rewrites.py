"""Forms of a graph that suit a GPU better."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.indexing import SegmentSum, fitting_constant
from oarlock.graph.ops.views import broadcast_axes
from oarlock.graph.types import HALVES

_MOST_GATHERED = 4  # Times the number of rows.


def gathered_sum(node: Node) -> Sequence[Value] | None:
    """With constant ids, each segment can fetch its own rows. That needs no zeros first, and no atomic adds."""
    if not isinstance(op := node.op, SegmentSum) or not isinstance(op.segments, int):
        return None
    rows, ids = node.inputs[0], fitting_constant(node.inputs[1], op.segments)
    if ids is None or ids.ndim != 1 or rows.dtype in HALVES:
        return None
    counts = np.bincount(ids, minlength=op.segments)
    if counts.max() * op.segments > _MOST_GATHERED * len(ids):
        return None
    is_member = np.arange(counts.max())[:, None] < counts
    members = np.zeros(is_member.shape, np.int32)
    members.T[is_member.T] = np.argsort(ids, kind="stable")
    terms = ops.take(rows, ops.constant(members), op.axis)
    is_term = broadcast_axes(ops.constant(is_member), terms.shape, (op.axis, op.axis + 1))
    return [ops.where(is_term, terms, 0).sum(op.axis)]
