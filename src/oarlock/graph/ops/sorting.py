"""Sorting, and picking elements by their places along an axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.graph.node import Op, expect, refuse
from oarlock.graph.ops.indexing import take
from oarlock.graph.ops.sources import arange
from oarlock.graph.ops.views import broadcast_axes, normal_axis, only, transpose
from oarlock.graph.sizes import Bindings, Size, product
from oarlock.graph.types import INTEGERS, NUMBERS, Array, Type
from oarlock.graph.value import Value


@dataclass(frozen=True)
class Argsort(Op):
    """The places that sort the last axis, or the first `count`. Equal elements keep their order, and NaN is largest."""

    widens = True
    descending: bool = False
    count: int | None = None

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).rank and inputs[0].dtype in NUMBERS, "numbers with at least one axis")
        if self.count is None:
            return [Type(inputs[0].shape, "int64")]
        (room,) = self.requirements(inputs)
        expect(not isinstance(room, int) or room >= 0, f"at least {self.count} elements along the axis")
        return [Type((*inputs[0].shape[:-1], self.count), "int64")]

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        return [] if self.count is None else [inputs[0].shape[-1] - self.count]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        places = np.argsort(inputs[0][..., ::-1] if self.descending else inputs[0], kind="stable").astype(np.int64)
        return [(places.shape[-1] - 1 - places[..., ::-1] if self.descending else places)[..., : self.count]]


def argsort(x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """Equal elements keep their order either way, and NaN counts as largest."""
    return _along(Argsort(bool(descending)), x, axis)


def _along(op: Argsort, x: Value, axis: int) -> Value:
    axis = normal_axis(axis, x.ndim)
    swap = list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return transpose(op(transpose(x, swap)), swap)


def take_along_axis(x: Value, places: Value, axis: int = -1) -> Value:
    """NumPy's function of this name. The shapes may differ along `axis` only."""
    axis = normal_axis(axis, x.ndim)
    if (
        places.dtype not in INTEGERS
        or places.ndim != x.ndim
        or places.type.resized(axis).shape != x.type.resized(axis).shape
    ):
        refuse(
            f"take_along_axis: wants integer places of the same shape but for axis {axis}, got {x.type}, {places.type}"
        )
    # Looking each place up among the axis's own places checks its range.
    flat = take(arange(x.shape[axis]), places) * product(x.shape[axis + 1 :])
    for other in set(range(x.ndim)) - {axis}:
        flat = flat + broadcast_axes(arange(x.shape[other]), places.shape, [other]) * product(x.shape[other + 1 :])
    return take(x.flatten(), flat)


def sort(x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """The elements in order along `axis`."""
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


def top_k(x: Value, k: int, axis: int = -1) -> tuple[Value, Value]:
    """The `k` largest elements, largest first, and their places."""
    places = _along(Argsort(True, operator.index(k)), x, axis)
    return take_along_axis(x, places, axis), places
