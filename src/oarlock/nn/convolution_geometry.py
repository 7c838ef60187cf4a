"""A convolution and its two gradients, as contractions over sliding windows, in the forms that do least work."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oarlock.graph import Value, ops
from oarlock.graph.ops.windows import OverlapAdd
from oarlock.graph.sizes import Size, resolve_shape
from oarlock.nn.spatial import PerAxis, framed

Padding = PerAxis | Literal["same"]

_VECTOR = 16  # Channels short of a multiple of this waste arithmetic.
_GROUP_COST = 200  # Of starting on a group at one place, in multiply-adds of whole vectors.
_OVERLAP_COST = 48  # Of storing one tap of one window and adding it back, in multiply-adds.


@dataclass(frozen=True)
class Geometry:
    """Output place q, tap t reads input place q·stride + t·dilation − before. All values are channels-last."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    groups: int

    @property
    def reach(self) -> tuple[int, ...]:
        axes = zip(self.outputs, self.taps, self.strides, self.dilations, strict=True)
        return tuple((count - 1) * stride + (taps - 1) * dilation + 1 for count, taps, stride, dilation in axes)

    def _grouped(self, x: Value) -> Value:
        return x.reshape(*x.shape[:-1], self.groups, -1)

    def _contract(self, formula: str, left: Value, right: Value) -> Value:
        """In `formula`, S is the space, T the taps and g the group."""
        rank = len(self.taps)
        return ops.einsum(formula.replace("S", "xyz"[:rank]).replace("T", "ijk"[:rank]), left, right).flatten(-2)

    def _evened(self, x: Value, axis: int, against: Size) -> Value:
        """Few channels fill vectors by taking the other side's two or four at a time. Zeros make that come out even."""
        channels, others = resolve_shape((x.shape[axis], against), {})
        pays = channels % 2 and channels > _VECTOR and others <= 3 * _VECTOR and math.prod(self.taps) > 1
        return ops.pad_axis(x, axis, 0, -channels % 4) if pays else x

    def _windows(self, x: Value, outs: Size) -> Value:
        padded = framed(self._evened(self._grouped(x), -1, outs), [-each for each in self.before], self.reach)
        return ops.windows(padded, 1, self.taps, self.strides, self.dilations)

    def forward(self, x: Value, weight: Value) -> Value:
        weight = self._grouped(weight)
        outs = weight.shape[-1]
        return self._contract("nSTgc,Tcgo->nSgo", self._windows(x, outs), self._evened(weight, -3, outs))

    def to_weight(self, x: Value, g: Value) -> Value:
        g, ins = self._grouped(g), self._grouped(x).shape[-1]
        return ops.narrow(self._contract("nSTgc,nSgo->Tcgo", self._windows(x, g.shape[-1]), g), -2, 0, ins)

    def to_input(self, g: Value, weight: Value) -> Value:
        """The transposed convolution, by whichever of two ways does less work."""
        g, weight = self._grouped(g), self._grouped(weight)
        ins, _, outs = resolve_shape(weight.shape[-3:], {})
        gathering = math.prod(self.inputs) / math.prod(self.strides) * outs * -(-ins // _VECTOR) * _VECTOR
        if self.groups == 1 and math.prod(self.outputs) * ins * (outs + _OVERLAP_COST) < gathering:
            spread = self._contract("nSgo,Tcgo->nSTgc", g, weight)
            return framed(OverlapAdd(1, self.reach, self.strides, self.dilations)(spread), self.before, self.inputs)
        return self._interleaved(self._evened(g, -1, ins), self._evened(weight, -1, ins))

    def _interleaved(self, g: Value, weight: Value) -> Value:
        """Input places that are a whole number of strides apart see the same taps: a convolution of stride 1 each."""
        rank = len(self.taps)
        counts = [-(-size // stride) for size, stride in zip(self.inputs, self.strides, strict=True)]
        # For each axis and each remainder by the stride: its taps, last first, and the output place that each reads.
        phases = [
            [
                [
                    (t, (r + before - t * dilation) // stride)
                    for t in reversed(range(taps))
                    if (r + before - t * dilation) % stride == 0
                ]
                for r in range(stride)
            ]
            for taps, stride, dilation, before in zip(self.taps, self.strides, self.dilations, self.before, strict=True)
        ]
        lowest = [min(place for phase in axis for _, place in phase) for axis in phases]
        highest = [max(place for phase in axis for _, place in phase) for axis in phases]
        padded = framed(
            g, lowest, [count + high - low for count, low, high in zip(counts, lowest, highest, strict=True)]
        )

        def one_phase(chosen: Sequence[Sequence[tuple[int, int]]]) -> Value:
            if not all(chosen):
                return ops.full((g.shape[0], *counts, weight.shape[-3] * self.groups), 0, g.dtype)
            source, used, gaps = padded, weight, []
            for axis, pairs in enumerate(chosen):
                tap, place = pairs[0]
                next_tap, next_place = pairs[1] if len(pairs) > 1 else (tap + 1, place + 1)
                used = ops.narrow(used, axis, tap, len(pairs), next_tap - tap)
                source = ops.narrow(source, axis + 1, place - lowest[axis], counts[axis] + pairs[-1][1] - place)
                gaps.append(next_place - place)
            return self._contract("nSTgo,Tcgo->nSgc", ops.windows(source, 1, list(map(len, chosen)), None, gaps), used)

        parts = [one_phase(chosen) for chosen in itertools.product(*phases)]
        # Each axis of space gains an axis of remainders after it; joining those, and merging each pair, interleaves.
        parts = [
            part.reshape(g.shape[0], *itertools.chain(*((count, 1) for count in counts)), part.shape[-1])
            for part in parts
        ]
        for axis in reversed(range(rank)):
            stride = self.strides[axis]
            parts = [ops.concat(parts[start : start + stride], 2 * axis + 2) for start in range(0, len(parts), stride)]
        whole = [count * stride for count, stride in zip(counts, self.strides, strict=True)]
        return framed(parts[0].reshape(g.shape[0], *whole, parts[0].shape[-1]), [0] * rank, self.inputs)


def with_wide_groups(weight: Value, groups: int) -> tuple[Value, int]:
    """Groups of a few channels each cannot fill a vector, so they are joined, with zeros between them."""
    *taps, ins, outs = resolve_shape(weight.shape, {})
    outs //= groups

    def cost(joined: int) -> float:
        vectors_in, vectors_out = (math.ceil(joined * channels / _VECTOR) for channels in (ins, outs))
        return math.prod(taps) * (2 * ins * vectors_out + outs * vectors_in) + _GROUP_COST / joined

    joined = min((each for each in range(1, groups + 1) if groups % each == 0), key=cost)
    if joined == 1 or ins == outs == 1:  # With one channel each, the groups themselves fill vectors.
        return weight, groups
    is_own = ops.constant(np.eye(joined, dtype=bool).reshape(joined, 1, 1, joined, 1))
    blocks = ops.where(is_own, weight.reshape(*taps, 1, ins, -1, joined, outs), 0)
    return blocks.reshape(*taps, joined * ins, -1), groups // joined
