"""Finds a sum of squares about the mean, and takes it in the same pass over memory as the mean, by Welford's method."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame
from oarlock.backends.torch.tasks import Task
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.ops.reductions import Reduce
from oarlock.graph.ops.views import Broadcast, Reshape
from oarlock.graph.sizes import upper_bound

_SCALINGS = Elementwise("multiply"), Elementwise("divide")


def claim_variance(node: Node) -> Task | None:
    if not isinstance(op := node.op, Reduce) or op.function != "add" or not op.axes:
        return None
    squares = node.inputs[0].node
    if squares.op != Elementwise("multiply") or len({x.key for x in squares.inputs}) > 1:
        return None
    if (difference := squares.inputs[0].node).op != Elementwise("subtract"):
        return None
    x, centre = difference.inputs
    if not isinstance(spread := centre.node.op, Broadcast) or set(spread.axes) & set(op.axes):
        return None
    source = centre
    while isinstance(source.node.op, Broadcast | Reshape) or source.node.op in _SCALINGS:
        source = source.node.inputs[0]
    suits = x.dtype in ("float32", "float64") and all(upper_bound(size) == size for size in x.shape)
    return Task(_squares_about, [x, centre]) if suits and source.key == op(x).key else None


def _squares_about(frame: Frame, op: Reduce, node: Node, x: Tensor, centre: Tensor) -> Tensor:
    if not x.numel():
        return x.sum(op.axes)
    variance, mean = torch.var_mean(x, op.axes, correction=0)
    centre = centre[tuple(0 if axis in op.axes else slice(None) for axis in range(x.ndim))]
    return (variance + (mean - centre) ** 2) * math.prod(x.shape[axis] for axis in op.axes)
