"""Several arrays in one run of bytes, so that a step's feeds cross in one copy, and its outputs in another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from oarlock.backends.torch.tensors import from_bytes, to_bytes
from oarlock.graph import Array


class Packing:
    def __init__(self, types: Iterable[tuple[tuple[int, ...], str]], alignment: int = 1) -> None:
        self._parts: list[tuple[slice, tuple[int, ...], np.dtype[np.generic]]] = []
        self.length = 0
        for shape, name in types:
            start = -(-self.length // alignment) * alignment
            self.length = start + math.prod(shape) * np.dtype(name).itemsize
            self._parts.append((slice(start, self.length), shape, np.dtype(name)))

    def arrays(self, octets: Array) -> list[Array]:
        return [octets[span].view(dtype).reshape(shape) for span, shape, dtype in self._parts]

    def tensors(self, octets: Tensor) -> list[Tensor]:
        return [from_bytes(octets[span], dtype.name, shape) for span, shape, dtype in self._parts]

    def fill(self, octets: Array, arrays: Sequence[Array]) -> None:
        """An array that is smaller than its part is followed by padding."""
        for part, array in zip(self.arrays(octets), arrays, strict=True):
            part[... if part.shape == array.shape else tuple(map(slice, array.shape))] = array


def packed(tensors: Sequence[Tensor]) -> Tensor:
    """As a Packing without alignment has them."""
    return torch.cat([to_bytes(x) for x in tensors if x.numel()])
