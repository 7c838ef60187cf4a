"""Between NumPy's arrays and PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oarlock.backends import Resident
from oarlock.backends.packing import Packing
from oarlock.graph import Array


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, name)


def as_tensor(array: Array) -> Tensor:
    """By way of bytes, because PyTorch does not know NumPy's bfloat16. It may share the array's memory."""
    octets = torch.from_numpy(np.require(array, requirements=["C", "A", "W"]).reshape(-1).view(np.uint8))
    return from_bytes(octets, array.dtype.name, array.shape)


def from_bytes(octets: Tensor, dtype: str, shape: tuple[int, ...]) -> Tensor:
    if not octets.numel():
        return octets.new_empty(shape, dtype=torch_dtype(dtype))
    return octets.view(torch_dtype(dtype)).view(shape)


def stored(x: Tensor) -> Tensor:
    """`x` in row-major order, even on axes of length 1. Inductor cannot fuse what computes it into what reads it."""
    return x.contiguous().as_strided((x.numel(),), (1,)).view(x.shape)


def to_bytes(x: Tensor) -> Tensor:
    return stored(x).view(-1).view(torch.uint8)


def unpacked(packing: Packing, octets: Tensor) -> list[Tensor]:
    return [from_bytes(octets[span], dtype.name, shape) for span, shape, dtype in packing.parts]


def packed(tensors: Sequence[Tensor]) -> Tensor:
    """As a Packing without alignment has them."""
    return torch.cat([to_bytes(x) for x in tensors if x.numel()])


class DeviceArray(Resident):
    """A variable's one copy. Its address never changes, since captured steps have it built in."""

    def __init__(self, array: Array, place: torch.device) -> None:
        super().__init__(str(place), array.shape, array.dtype)
        self.tensor = torch.empty(array.shape, dtype=torch_dtype(array.dtype.name), device=place)
        self.store(array)

    def fetch(self) -> Array:
        array: Array = to_bytes(self.tensor).to("cpu", copy=True).numpy().view(self.dtype).reshape(self.shape)
        return array

    def store(self, array: Array) -> None:
        self.tensor.copy_(as_tensor(np.asarray(array, self.dtype)))
