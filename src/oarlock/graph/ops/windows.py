"""Sliding windows, of which convolution and pooling are made."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.graph.node import Backward, Cotangent, Op, expect, refuse
from oarlock.graph.ops.views import normal_axis, only
from oarlock.graph.sizes import Bindings, Shape, Size, resolve_shape
from oarlock.graph.types import NUMBERS, Array, Type
from oarlock.graph.value import Value


def _room(lengths: Shape, counts: Shape, taps: Shape, strides: Sequence[int], dilations: Sequence[int]) -> list[Size]:
    """What is left of each axis after the last tap of the last window."""
    expect(len(lengths) == len(counts) == len(taps) == len(strides) == len(dilations), "options for each axis")
    expect(all(step > 0 for step in (*strides, *dilations)), "positive strides and dilations")
    axes = zip(lengths, counts, taps, strides, dilations, strict=True)
    room = [length - (count - 1) * stride - (tap - 1) * dilation - 1 for length, count, tap, stride, dilation in axes]
    expect(all(left >= 0 for left in room if isinstance(left, int)), "windows that lie inside their axes")
    return room


def _places(axis: int, shape: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Any:
    """The NumPy index of the windows. `shape` is their counts and then their taps."""
    grids, rank = np.indices(shape, sparse=True), len(strides)
    return (slice(None),) * axis + tuple(grids[n] * strides[n] + grids[rank + n] * dilations[n] for n in range(rank))


@dataclass(frozen=True)
class Windows(Op):
    """Replaces some axes, from `axis` on, by the windows' places along each and then the taps within a window."""

    axis: int
    counts: Shape
    taps: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        lengths = inputs[0].shape[self.axis : self.axis + len(self.counts)]
        return _room(lengths, self.counts, self.taps, self.strides, self.dilations)

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        shape = only(inputs).shape
        expect(self.axis >= 0 and self.counts, "at least one axis")
        self.requirements(inputs)
        return [
            Type(
                (*shape[: self.axis], *self.counts, *self.taps, *shape[self.axis + len(self.counts) :]), inputs[0].dtype
            )
        ]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        places = _places(self.axis, resolve_shape(self.counts + self.taps, sizes), self.strides, self.dilations)
        return [inputs[0][places]]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        lengths = step.inputs[0].shape[self.axis : self.axis + len(self.counts)]
        return [OverlapAdd(self.axis, lengths, self.strides, self.dilations)(step.cotangent)]


@dataclass(frozen=True)
class OverlapAdd(Op):
    """Adds windows back into axes of the given `lengths`."""

    widens = True
    axis: int
    lengths: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def windows(self, source: Type) -> Windows:
        """The op that this one undoes."""
        middle = self.axis + len(self.lengths)
        counts, taps = source.shape[self.axis : middle], source.shape[middle : middle + len(self.lengths)]
        return Windows(self.axis, counts, taps, self.strides, self.dilations)

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        windows = self.windows(inputs[0])
        return _room(self.lengths, windows.counts, windows.taps, self.strides, self.dilations)

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        shape = only(inputs).shape
        expect(self.axis >= 0 and self.lengths and inputs[0].dtype in NUMBERS, "numbers, and at least one axis")
        self.requirements(inputs)
        return [
            Type((*shape[: self.axis], *self.lengths, *shape[self.axis + 2 * len(self.lengths) :]), inputs[0].dtype)
        ]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        (x,), end = inputs, self.axis + 2 * len(self.lengths)
        sums = np.zeros((*x.shape[: self.axis], *resolve_shape(self.lengths, sizes), *x.shape[end:]), x.dtype)
        np.add.at(sums, _places(self.axis, x.shape[self.axis : end], self.strides, self.dilations), x)
        return [sums]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [self.windows(step.inputs[0].type)(step.cotangent)]


def windows(
    x: Value,
    axis: int,
    taps: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Value:
    """Every whole window over the axes from `axis` on: (…, h, w, …) becomes (…, rows, columns, *taps, …)."""
    axis, ones = normal_axis(axis, x.ndim), (1,) * len(taps)
    taps, strides, dilations = (tuple(map(operator.index, each or ones)) for each in (taps, strides, dilations))
    counts: list[Size] = []
    for length, tap, stride, dilation in zip(x.shape[axis:], taps, strides, dilations, strict=False):
        spare = length - (tap - 1) * dilation - 1
        if min(tap, stride, dilation) < 1 or (isinstance(spare, int) and spare < 0):
            refuse(
                f"windows: wants positive sizes, and room for one window of {taps} from axis {axis} on, got {x.type}"
            )
        if not isinstance(spare, int) and stride != 1:
            refuse(f"windows: an axis of the run-time size {length} cannot have the stride {stride}")
        counts.append(spare // stride + 1 if isinstance(spare, int) else spare + 1)
    return Windows(axis, tuple(counts), taps, strides, dilations)(x)
