"""The PyTorch back end, for GPUs. Only `make_backend` imports PyTorch."""

from __future__ import annotations

from oarlock.backends import Backend
from oarlock.errors import DeviceError


def make_backend(device: str, threads: int | None) -> Backend:
    raise DeviceError("Oarlock cannot run on PyTorch or on a GPU yet; use the cpu back end")
