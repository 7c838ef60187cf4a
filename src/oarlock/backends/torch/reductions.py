"""Sums, extremes and contractions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.passes.convolutions import letters


def reduce(frame: Frame, op: Reduce, node: Node, x: Tensor) -> Tensor:
    identity = op.identity(node.inputs[0].dtype)
    if not op.axes:
        return x
    if not x.numel():
        return x.new_full(frame.shape(node.outputs[0].shape), identity)
    x = frame.masked(x, node.inputs[0].shape, identity, op.axes)
    if op.function == "add":
        return x.sum(op.axes, dtype=x.dtype)
    return x.amax(op.axes) if op.function == "maximum" else x.amin(op.axes)


def einsum(frame: Frame, op: Einsum, node: Node, a: Tensor, b: Tensor) -> Tensor:
    left, right, result = op.left, op.right, op.result
    a, b = (
        frame.masked(x, value.shape, 0, [axis for axis, c in enumerate(term) if c not in result])
        for x, value, term in zip((a, b), node.inputs, (left, right), strict=True)
    )
    if next((c not in left for c in result if (c in left) != (c in right)), False):
        a, b, left, right = b, a, right, left  # So that the result lies in memory in its own order.
    stack, rows, columns = letters(result, left, right), letters(left, lacking=right), letters(right, lacking=left)
    summed = letters(left, lacking=result)
    extents = dict(zip(left + right, (*a.shape, *b.shape), strict=True))
    a, b = grouped(a, left, [stack, rows, summed]), grouped(b, right, [stack, summed, columns])
    return ungrouped(_product(a, b, torch_dtype(node.outputs[0].dtype)), stack + rows + columns, extents, result)


def _product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """Of two stacks of matrices. cuBLAS has no integers, and a thin product is better fused with its neighbours."""
    if not dtype.is_floating_point or min(*a.shape[1:], b.shape[2]) <= 1:
        return (a.to(dtype)[..., None] * b.to(dtype)[:, None]).sum(2, dtype=dtype)
    multiply, a, b = (torch.mm, a[0], b[0]) if len(a) == 1 else (torch.bmm, a, b)
    if a.dtype != dtype and not a.is_cpu:
        return multiply(a, b, out_dtype=dtype)
    return multiply(a.to(dtype), b.to(dtype))


def grouped(x: Tensor, term: str, groups: Sequence[str]) -> Tensor:
    """`x`, whose axes are `term`, with one axis for each group of letters."""
    shape = [math.prod(x.shape[term.index(c)] for c in group) for group in groups]
    return x.permute([term.index(c) for c in "".join(groups)]).reshape(shape)


def ungrouped(x: Tensor, order: str, extents: Mapping[str, int], term: str) -> Tensor:
    """`x`, whose elements run in `order`, with the axes `term`."""
    return x.reshape([extents[c] for c in order]).permute([order.index(c) for c in term])
