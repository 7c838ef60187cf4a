"""The PyTorch back end, for GPUs. Neither this module nor `discovery` imports PyTorch."""

from __future__ import annotations

from importlib.util import find_spec

from oarlock.backends import Backend
from oarlock.backends.torch.discovery import has_driver
from oarlock.errors import DeviceError
from oarlock.extras import install_command


def make_backend(device: str, threads: int | None, memory_mb: int | None) -> Backend:
    if find_spec("torch") is None:
        raise DeviceError(f"GPUs and the torch back end need PyTorch; run: {install_command('gpu')}")
    from oarlock.backends.torch.backend import TorchBackend
    from oarlock.backends.torch.devices import open_device

    return TorchBackend(open_device(device), threads, memory_mb)


def gpu_obstacle() -> str | None:
    """What keeps a GPU from being used, if anything does."""
    if not has_driver():
        return "there is no NVIDIA driver"
    try:
        make_backend("cuda", None, None)
    except DeviceError as error:
        return str(error)
    return None
