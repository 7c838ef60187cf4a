"""Arrays side by side in a run of bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from oarlock.graph import Array

Shapes: TypeAlias = Sequence[tuple[int, ...]]

_ALIGNMENT = 64


def with_lengths(arrays: Sequence[Array], lengths: Sequence[int]) -> Shapes:
    return [(length, *array.shape[1:]) for length, array in zip(lengths, arrays, strict=True)]


def room_needed(like: Sequence[Array], shapes: Shapes | None = None) -> int:
    return _starts(like, shapes or [array.shape for array in like])[-1]


def views(room: Array, like: Sequence[Array], shapes: Shapes) -> list[Array]:
    """Arrays of the types of `like`."""
    places = zip(like, shapes, _starts(like, shapes), strict=False)
    return [np.ndarray(shape, array.dtype, room, start) for array, shape, start in places]


def pack(room: Array, arrays: Sequence[Array]) -> None:
    for view, array in zip(views(room, arrays, [x.shape for x in arrays]), arrays, strict=True):
        view[...] = array


def _starts(like: Sequence[Array], shapes: Shapes) -> list[int]:
    sizes = (array.itemsize * math.prod(shape) for array, shape in zip(like, shapes, strict=True))
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))
