"""Finds convolutions and their two gradients among the contractions, and hands them to cuDNN with channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame, fitted
from oarlock.backends.torch.reductions import grouped, ungrouped
from oarlock.backends.torch.tasks import Task
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.graph import Value
from oarlock.graph.node import Node
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.windows import OverlapAdd, Windows
from oarlock.graph.sizes import upper_bound
from oarlock.graph.types import FLOATS
from oarlock.passes.convolutions import Roles, is_regular, unpaddings


def claim_convolution(node: Node) -> Task | None:
    if isinstance(op := node.op, Einsum):
        for (mine, seen), (theirs, other) in _both_ways(op, node):
            if isinstance(windows := seen.node.op, Windows) and suits_library(windows, seen.node.inputs[0], other):
                source, padding = unpadded(windows, seen.node.inputs[0], 0)
                for gives_weight, (weight, result) in enumerate([(theirs, op.result), (op.result, theirs)]):
                    if (found := _Convolution(windows, padding, mine, weight, result)).is_convolution:
                        return Task(found.to_weight if gives_weight else found.forward, [source, other])
    elif isinstance(op, OverlapAdd) and isinstance(spread := node.inputs[0].node.op, Einsum):
        windows = op.windows(node.inputs[0].type)
        for (mine, g), (theirs, other) in _both_ways(spread, node.inputs[0].node):
            found = _Convolution(windows, [0] * len(op.lengths), spread.result, theirs, mine)
            if found.is_convolution and suits_library(windows, node.outputs[0], g, other):
                return Task(found.to_input, [g, other])
    return None


def _both_ways(op: Einsum, node: Node) -> list[list[tuple[str, Value]]]:
    operands = list(zip((op.left, op.right), node.inputs, strict=True))
    return [operands, operands[::-1]]


def suits_library(op: Windows, source: Value, *others: Value) -> bool:
    """Regular windows over floats, with no size that depends on data."""
    sizes = (size for x in (source, *others) for size in x.shape)
    return source.dtype in FLOATS and is_regular(op, source) and all(upper_bound(size) == size for size in sizes)


def unpadded(op: Windows, x: Value, fill: float) -> tuple[Value, list[int]]:
    """What `x` was padded or cut from, and the padding of both ends that gives the same windows over that."""
    axes = range(len(op.counts))
    *_, last = takewhile(lambda each: all(each.may_be_even(op, n) for n in axes), unpaddings(op, x, fill))
    return last.source, list(last.before)


class _Convolution(Roles):
    def __init__(self, op: Windows, padding: Sequence[int], windows: str, weight: str, result: str) -> None:
        super().__init__(op, windows, weight, result)
        self.axes = {
            "source": [self.batch, *self.space, self.groups + self.ins],
            "weight": [self.groups + self.outs, *self.taps, self.ins],
            "result": [self.batch, *self.space, self.groups + self.outs],
        }
        self.op, self.padding = op, padding

    def forward(self, frame: Frame, op: Einsum, node: Node, x: Tensor, weight: Tensor) -> Tensor:
        if not x.numel() or not weight.numel():
            return zero_result(frame, node)
        options = self._options(x, self.source, transposed=False)
        y = torch.convolution(self._laid_out(x, "source"), self._laid_out(weight, "weight"), None, *options)
        return self._restored(frame, node, y, "result")

    def to_input(self, frame: Frame, op: OverlapAdd, node: Node, g: Tensor, weight: Tensor) -> Tensor:
        if not g.numel() or not weight.numel():
            return zero_result(frame, node)
        options = self._options(g, self.result, transposed=True)
        x = torch.convolution(self._laid_out(g, "result"), self._laid_out(weight, "weight"), None, *options)
        for axis, length in enumerate(frame.shape(op.lengths), 2):
            x = fitted(x, axis, length)
        return self._restored(frame, node, x, "source")

    def to_weight(self, frame: Frame, op: Einsum, node: Node, x: Tensor, g: Tensor) -> Tensor:
        if not x.numel() or not g.numel():
            return zero_result(frame, node)
        options = self._options(x, self.source, transposed=False)
        x, g = self._laid_out(x, "source"), self._laid_out(g, "result")
        if x.dtype == torch.float16 and g.numel() // g.shape[1] > torch.finfo(x.dtype).max:
            x, g = x.float(), g.float()  # cuDNN's result has its operands' type, which so many terms could overflow.
        shape = (g.shape[1], *frame.shape(self.op.taps), x.shape[1] // options[-1])
        like = x.new_empty(shape).movedim(-1, 1)
        found = torch.ops.aten.convolution_backward(g, x, like, None, *options, [False, True, False])[1]
        return self._restored(frame, node, found, "weight")

    def _options(self, x: Tensor, term: str, *, transposed: bool) -> list[Any]:
        groups = math.prod(x.shape[term.index(c)] for c in self.groups)
        return [self.op.strides, self.padding, self.op.dilations, transposed, [0] * len(self.space), groups]

    def _laid_out(self, x: Tensor, role: str) -> Tensor:
        x = x.float() if x.is_cpu and x.element_size() == 2 else x
        return grouped(x, getattr(self, role), self.axes[role]).contiguous().movedim(-1, 1)

    def _restored(self, frame: Frame, node: Node, x: Tensor, role: str) -> Tensor:
        (value,), term = node.outputs, getattr(self, role)
        extents = dict(zip(term, frame.shape(value.shape), strict=True))
        return ungrouped(x.movedim(1, -1), "".join(self.axes[role]), extents, term).to(torch_dtype(value.dtype))


def zero_result(frame: Frame, node: Node) -> Tensor:
    (value,) = node.outputs
    return torch.zeros(frame.shape(value.shape), dtype=torch_dtype(value.dtype), device=frame.place)
