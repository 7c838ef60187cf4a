"""How each node is computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.torch import elementwise, indexing, reductions, views
from oarlock.graph import Value
from oarlock.graph.node import Node


class Task(NamedTuple):
    """`compute(frame, op, node, *tensors)` gives the node's results from `inputs`, which may lie further back."""

    compute: Callable[..., Any]
    inputs: Sequence[Value]


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "constant": views.constant,
    "arange": views.arange,
    "reshape": views.reshape,
    "transpose": lambda frame, op, node, x: x.permute(op.order),
    "broadcast": views.broadcast,
    "slice": views.slice_,
    "concat": views.concat,
    "windows": views.windows,
    "overlap_add": views.overlap_add,
    "named": lambda frame, op, node, x: x,
    "elementwise": elementwise.elementwise,
    "where": lambda frame, op, node, *operands: torch.where(*operands),
    "cast": elementwise.cast,
    "require_finite": elementwise.require_finite,
    "require": elementwise.require,
    "reduce": reductions.reduce,
    "einsum": reductions.einsum,
    "take": indexing.take,
    "put": indexing.put,
    "segment_sum": indexing.segment_sum,
    "segment_max": indexing.segment_max,
    "unique": indexing.unique,
    "head": indexing.head,
    "owners": indexing.owners,
    "argsort": indexing.argsort,
}


def primitive(node: Node) -> Task:
    return Task(PRIMITIVES[node.op.kind], node.inputs)
