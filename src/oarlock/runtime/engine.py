"""Where and how programs run."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import TypedDict, cast

from oarlock.backends import Backend
from oarlock.errors import DeviceError, OarlockError

BACKENDS = ("cpu", "reference", "torch")
PRECISIONS = ("float32", "bfloat16", "float16")


class EngineOptions(TypedDict, total=False):
    """The fields of `Engine` as keywords, which `Executor`, `Trainer` and `load` all take."""

    backend: str | None
    threads: int | None
    device: str | None
    device_memory: int | None
    precision: str | None
    table_precision: str | None


@dataclass(frozen=True)
class Engine:
    backend: str | None = None
    """By default `cpu`, and `torch` on a GPU."""
    threads: int | None = None
    """By default, the cores that this process may use."""
    device: str | None = None
    """`cpu` (the default), `cuda` or `cuda:N`."""
    device_memory: int | None = None
    """The megabytes of the GPU that state may fill before tables stay on the host. By default 60% of what is free."""
    precision: str | None = None
    """The type in which large products take their operands. By default float32."""
    table_precision: str | None = None
    """The type in which tables that are trained by rows are held. By default float32."""

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise OarlockError(f"the number of threads must be at least 1, not {self.threads}")
        if self.backend not in (None, *BACKENDS):
            raise OarlockError(f"there is no back end {self.backend!r}; choose from {', '.join(BACKENDS)}")
        for precision in {self.precision, self.table_precision} - {None, *PRECISIONS}:
            raise OarlockError(f"there is no precision {precision!r}; choose from {', '.join(PRECISIONS)}")
        if self.device is not None and not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(self.device)):
            raise DeviceError(f"there is no device {self.device!r}; choose cpu, cuda, or one GPU of several, as cuda:1")
        if self.device_memory is not None and self.device_memory < 0:
            raise DeviceError(f"the device memory must be 0 MB or more, not {self.device_memory}")
        if self.on_gpu and self.backend not in (None, "torch"):
            raise DeviceError(f"the {self.backend} back end cannot run on a GPU; leave the back end out, or name torch")

    @property
    def on_gpu(self) -> bool:
        return self.device is not None and str(self.device) != "cpu"

    @property
    def is_native(self) -> bool:
        """Whether programs become machine code for the CPU."""
        return self.backend in (None, "cpu") and not self.on_gpu

    @property
    def options(self) -> EngineOptions:
        return cast(EngineOptions, asdict(self))

    def make_backend(self) -> Backend:
        """Imports it only now: `import oarlock` should wait for neither LLVM nor PyTorch."""
        if self.on_gpu or self.backend == "torch":
            from oarlock.backends.torch import make_backend

            return make_backend(str(self.device or "cpu"), self.threads, self.device_memory)
        if self.backend == "reference":
            from oarlock.backends.reference import ReferenceBackend

            return ReferenceBackend()
        from oarlock.backends.cpu import CpuBackend

        return CpuBackend(self.threads)
