"""Finds pooling, and max-pooling's gradient, and hands them to PyTorch's kernels with channels last."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from oarlock.backends.torch.convolution import suits_library, unpadded, zero_result
from oarlock.backends.torch.frame import Frame, fitted
from oarlock.backends.torch.tasks import Task
from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Where
from oarlock.graph.ops.reductions import Reduce
from oarlock.graph.ops.views import Broadcast, broadcast_axes
from oarlock.graph.ops.windows import OverlapAdd, Windows
from oarlock.graph.sizes import resolve_shape
from oarlock.passes.simplify import uniform_value

_FILLS = {"add": 0, "maximum": -math.inf}


def claim_pooling(node: Node) -> Task | None:
    if isinstance(op := node.op, Reduce) and op.function in _FILLS:
        pool = _Pool.of(node.inputs[0], _FILLS[op.function])
        if pool and op.axes == pool.tap_axes:
            return Task(pool.sums if op.function == "add" else pool.largest, [pool.source])
    elif isinstance(op, OverlapAdd) and isinstance(node.inputs[0].node.op, Where):
        wins, spread, otherwise = node.inputs[0].node.inputs
        windows = wins
        for place in (1, 0, 0, 0, 0):  # The way back to them in `_Pool.winners`.
            windows = next(iter(windows.node.inputs[place:]), windows)
        pool = _Pool.of(windows, -math.inf)
        if pool and pool.op == op.windows(wins.type) and wins.key == pool.winners(windows).key:
            is_by_window = spread.node.op == Broadcast(wins.shape, pool.other_axes)
            if is_by_window and uniform_value(otherwise) == 0:
                return Task(pool.to_input, [pool.source, spread.node.inputs[0]])
    return None


@dataclass(frozen=True)
class _Pool:
    op: Windows
    source: Value
    taps: tuple[int, ...]
    padding: list[int]

    @staticmethod
    def of(windows: Value, fill: float) -> _Pool | None:
        if not isinstance(op := windows.node.op, Windows) or not suits_library(op, padded := windows.node.inputs[0]):
            return None
        if op.axis != 1 or padded.ndim != len(op.taps) + 2 or len(op.taps) < 2 or max(op.dilations) > 1:
            return None
        (source, padding), taps = unpadded(op, padded, fill), resolve_shape(op.taps, {})
        lengths = resolve_shape(source.shape[1:-1], {})
        if any(
            2 * margin > count or count > length for margin, count, length in zip(padding, taps, lengths, strict=True)
        ):
            source, padding = padded, [0] * len(taps)
        return _Pool(op, source, taps, padding)

    @property
    def tap_axes(self) -> tuple[int, ...]:
        return tuple(range(1 + len(self.taps), 1 + 2 * len(self.taps)))

    @property
    def other_axes(self) -> tuple[int, ...]:
        return *range(1 + len(self.taps)), 1 + 2 * len(self.taps)

    def winners(self, windows: Value) -> Value:
        """True at the first of each window's largest elements, as max-pooling's gradient is once simplified."""
        count, shape = math.prod(self.taps), windows.shape
        numbers = broadcast_axes(ops.arange(count).astype("int32").reshape(*self.taps), shape, self.tap_axes)
        is_largest = windows == broadcast_axes(windows.max(self.tap_axes), shape, self.other_axes)
        first = ops.where(is_largest, numbers, count).min(self.tap_axes)
        return ops.equal(numbers, broadcast_axes(first, shape, self.other_axes))

    def _call(self, name: str, *tensors: Tensor, **options: object) -> Tensor:
        kernel = getattr(torch.ops.aten, name.format(len(self.taps)))
        return kernel(
            *(x.contiguous().movedim(-1, 1) for x in tensors), self.taps, self.op.strides, self.padding, **options
        )

    def sums(self, frame: Frame, op: Reduce, node: Node, x: Tensor) -> Tensor:
        return (
            self._call("avg_pool{}d", x, divisor_override=1).movedim(1, -1) if x.numel() else zero_result(frame, node)
        )

    def largest(self, frame: Frame, op: Reduce, node: Node, x: Tensor) -> Tensor:
        return self._call("max_pool{}d_with_indices", x)[0].movedim(1, -1) if x.numel() else zero_result(frame, node)

    def to_input(self, frame: Frame, op: OverlapAdd, node: Node, x: Tensor, g: Tensor) -> Tensor:
        if not x.numel():
            return zero_result(frame, node)
        options = {
            "dilation": op.dilations,
            "ceil_mode": False,
            "indices": self._call("max_pool{}d_with_indices", x)[1],
        }
        found = self._call("max_pool{}d_with_indices_backward", g, x, **options).movedim(1, -1)
        found = torch.constant_pad_nd(found, [0, 0, *(side for margin in self.padding[::-1] for side in (margin, 0))])
        for axis, length in enumerate(frame.shape(op.lengths), 1):
            found = fitted(found, axis, length)
        return found
