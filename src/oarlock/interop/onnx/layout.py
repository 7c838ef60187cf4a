"""Views cost nothing until an operator needs its operand in some order.

So images stay channels-first from one Conv to the next, and a bias is never expanded.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from oarlock.graph.sizes import Shape, Size, product
from oarlock.interop.onnx.builder import Builder, Tensor

Groups = Sequence[Sequence[int]]
"""For each axis of an ONNX tensor, the axes of the value that it runs through. None at all gives it the size 1."""


@dataclass(frozen=True)
class Held:
    """A value of `shape`, as a tensor of the shape `stored`."""

    tensor: Tensor
    stored: Shape
    shape: Shape
    order: tuple[int, ...]
    """The value's axes as they lie in memory. It repeats along those that are left out, as those of size 1 are."""

    @staticmethod
    def of(tensor: Tensor, shape: Shape, groups: Groups | None = None) -> Held:
        groups = singly(range(len(shape))) if groups is None else groups
        order = tuple(axis for group in groups for axis in group if shape[axis] != 1)
        return Held(tensor, _sizes(shape, groups), shape, order)

    def moved(self, shape: Shape, places: Sequence[int]) -> Held:
        """As a value of `shape`, in which axis n is at `places[n]`."""
        return replace(self, shape=shape, order=tuple(places[axis] for axis in self.order))

    def groups(self, wanted: Iterable[int] | None = None, apart: Iterable[Collection[int]] = ()) -> list[list[int]]:
        """The cheapest arrangement that has the `wanted` axes too, and no group that lies across a set in `apart`."""
        groups, sets = self._as_stored(), list(apart)
        if groups is None or any(len({axis in each for axis in group}) > 1 for group in groups for each in sets):
            groups = singly(self.order)
        every = (axis for axis, size in enumerate(self.shape) if size != 1)
        for axis in sorted({*(every if wanted is None else wanted)} - {*self.order}):
            place = next((n for n, group in enumerate(groups) if group and group[0] > axis), len(groups))
            if place and not groups[place - 1]:
                groups[place - 1] = [axis]
            else:
                groups.insert(place, [axis])
        return groups

    def _as_stored(self) -> list[list[int]] | None:
        groups, left = [], list(self.order)
        for size in self.stored:
            group: list[int] = []
            while product(self.shape[axis] for axis in group) != size:
                if not left:
                    return None
                group.append(left.pop(0))
            groups.append(group)
        return None if left else groups


def singly(axes: Iterable[int]) -> list[list[int]]:
    return [[axis] for axis in axes]


def _sizes(shape: Shape, groups: Groups) -> Shape:
    return tuple(product(shape[axis] for axis in group) for group in groups)


def arranged(build: Builder, x: Held, groups: Groups | None = None) -> Tensor:
    """`x` with those axes, or by default its own. `groups` may leave out only axes along which it repeats."""
    groups = singly(range(len(x.shape))) if groups is None else groups
    tensor, stored = x.tensor, x.stored
    if 0 in (sizes := _sizes(x.shape, groups)):  # ONNX Runtime would drop an Expand from 1 to 0 as idle.
        return build.full(sizes, 0, tensor.dtype)

    def reshape(shape: Sequence[Size]) -> None:
        nonlocal tensor, stored
        if tuple(shape) != stored:
            tensor, stored = build.reshape(tensor, shape), tuple(shape)

    axes = [axis for group in groups for axis in group if x.shape[axis] != 1]
    present = [axis for axis in axes if axis in x.order]
    if tuple(present) != x.order:
        reshape([x.shape[axis] for axis in x.order])
        tensor = build.transpose(tensor, [x.order.index(axis) for axis in present])
        stored = tuple(x.shape[axis] for axis in present)
    if present != axes:
        reshape([x.shape[axis] if axis in present else 1 for axis in axes] if present else stored[: len(axes)])
        stored = tuple(x.shape[axis] for axis in axes)
        tensor = build("Expand", tensor, build.shape(stored))
    reshape(sizes)
    return tensor


def reshaped(build: Builder, x: Held, shape: Shape) -> Held:
    """Free if each run of axes that is merged or split lies together in memory."""
    firsts: dict[int, tuple[list[int], list[int]]] = {}
    for old, new in _runs(x.shape, shape) if 0 not in shape else [([-1], [])]:
        if not any(axis in x.order for axis in old) and new:
            continue
        start = x.order.index(old[0]) if old[0] in x.order else len(x.order)
        if list(x.order[start : start + len(old)]) != old:
            order = [axis for axis, size in enumerate(x.shape) if size != 1]
            whole = Held.of(arranged(build, x, singly(order)), x.shape, singly(order))
            return replace(Held.of(whole.tensor, shape), stored=whole.stored)
        firsts[start] = old, new
    return replace(x, shape=shape, order=tuple(axis for start in sorted(firsts) for axis in firsts[start][1]))


def _runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The axes of each shape, other than those of size 1, cut wherever both have passed as many elements."""
    passed = [list(itertools.accumulate(shape, operator.mul)) for shape in (old, new)]
    cuts = {*passed[0]} & {*passed[1]}

    def pieces(shape: Shape, counts: list[Size]) -> list[list[int]]:
        runs: list[list[int]] = [[]]
        for axis, (size, count) in enumerate(zip(shape, counts, strict=True)):
            if size != 1:
                runs[-1].append(axis)
                runs += [[]] * (count in cuts)
        return runs[:-1]

    return list(zip(pieces(old, passed[0]), pieces(new, passed[1]), strict=True))


def aligned(build: Builder, operands: Sequence[Held]) -> tuple[list[Tensor], Groups]:
    """Operands of one shape as tensors that ONNX broadcasts together, and the arrangement of the result."""
    lead = max(operands, key=lambda x: (len(x.order), x.tensor.array is None))
    groups = lead.groups({axis for x in operands for axis in x.order}, (x.order for x in operands))
    tensors = []
    for x in operands:
        own: Groups = [[axis for axis in group if axis in x.order] for group in groups]
        if x is not lead and x.stored != _sizes(x.shape, own):
            own = list(itertools.dropwhile(operator.not_, own))
        tensors.append(arranged(build, x, own))
    return tensors, groups
