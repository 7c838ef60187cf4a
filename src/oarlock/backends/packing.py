"""Several arrays in one run of bytes, so that they cross to a GPU or to another worker in one copy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from oarlock.graph import Array


class Packing:
    def __init__(self, types: Iterable[tuple[tuple[int, ...], DTypeLike]], alignment: int = 1) -> None:
        self.parts: list[tuple[slice, tuple[int, ...], np.dtype[np.generic]]] = []
        self.length = 0
        for shape, name in types:
            start = -(-self.length // alignment) * alignment
            self.length = start + math.prod(shape) * np.dtype(name).itemsize
            self.parts.append((slice(start, self.length), shape, np.dtype(name)))

    @staticmethod
    def like(arrays: Sequence[Array], lengths: Sequence[int] = ()) -> Packing:
        """Each array starts a cache line. The last of them have `lengths` rows, in place of their own."""
        types = [(x.shape, x.dtype) for x in arrays]
        for place, length in enumerate(lengths, len(arrays) - len(lengths)):
            types[place] = (length, *arrays[place].shape[1:]), arrays[place].dtype
        return Packing(types, 64)

    def arrays(self, octets: Array) -> list[Array]:
        return [np.ndarray(shape, dtype, octets, span.start) for span, shape, dtype in self.parts]

    def fill(self, octets: Array, arrays: Sequence[Array]) -> None:
        """An array that is smaller than its part is followed by padding."""
        for part, array in zip(self.arrays(octets), arrays, strict=True):
            part[... if part.shape == array.shape else tuple(map(slice, array.shape))] = array
