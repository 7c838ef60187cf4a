"""Sorting, and picking elements by their places along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.graph.node import Op, expect, refuse
from oarlock.graph.ops.indexing import take
from oarlock.graph.ops.sources import arange
from oarlock.graph.ops.views import broadcast_axes, flip, narrow, normal_axis, only, transpose
from oarlock.graph.sizes import Bindings, product
from oarlock.graph.types import INTEGERS, NUMBERS, Array, Type
from oarlock.graph.value import Value


@dataclass(frozen=True)
class Argsort(Op):
    """The places that sort the last axis upward. Equal elements keep their order, and NaN comes last."""

    widens = True

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).rank and inputs[0].dtype in NUMBERS, "numbers with at least one axis")
        return [Type(inputs[0].shape, "int64")]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.argsort(inputs[0], kind="stable").astype(np.int64)]


def argsort(x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """Equal elements keep their order either way, and NaN counts as largest."""
    axis = normal_axis(axis, x.ndim)
    if descending:
        return x.shape[axis] - 1 - flip(argsort(flip(x, axis), axis), axis)
    swap = list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return transpose(Argsort()(transpose(x, swap)), swap)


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
    places = narrow(argsort(x, axis, descending=True), axis, 0, k)
    return take_along_axis(x, places, axis), places
