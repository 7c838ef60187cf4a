"""All that differs between a GPU and the CPU. The rest of the back end runs the same on both."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from oarlock.backends.torch.lanes import Lanes
from oarlock.errors import DeviceError
from oarlock.graph import Array

_OVERLAPPED_BYTES = 1 << 20  # A smaller copy is left on the step's own stream, which takes fewer calls.
_LANES = 8
_MOST_LANE_BYTES = 1 << 29


class Device:
    """CPU tensors, with which each call is done when it returns."""

    place = torch.device("cpu")
    usual_stage = "captured"

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int:
        return sys.maxsize

    def synchronize(self) -> None:
        pass

    def layer_range(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()

    def staging(self, length: int) -> Tensor:
        """Bytes on the host, for one upload or download."""
        return torch.empty(length, dtype=torch.uint8)

    def upload(self, staged: Tensor, into: Tensor) -> None:
        into.copy_(staged)

    def download(self, octets: Tensor) -> Callable[[], Array]:
        """Starts a copy to the host. The result waits for it."""
        arrive: Callable[[], Array] = octets.clone().numpy
        return arrive

    def capture(self, function: Callable[[], Tensor], *, is_fused: bool) -> Callable[[], Tensor]:
        """Does not run `function`, which must have run before. The result's tensor is good until the next replay."""
        return function


class Cuda(Device):
    usual_stage = "fused"

    def __init__(self, index: int) -> None:
        self.place = torch.device("cuda", index)
        self._copying, self._capturing = torch.cuda.Stream(self.place), torch.cuda.Stream(self.place)
        self._lanes = [torch.cuda.Stream(self.place) for _ in range(_LANES)]
        self._graphs: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()

    def selected(self) -> AbstractContextManager[object]:
        selection: AbstractContextManager[object] = torch.cuda.device(self.place.index)
        return selection

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return int(torch.cuda.mem_get_info(self.place)[0] + cached)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.place)

    @contextmanager
    def layer_range(self, name: str) -> Iterator[None]:
        torch.cuda.nvtx.range_push(name)
        try:
            yield
        finally:
            torch.cuda.nvtx.range_pop()

    def staging(self, length: int) -> Tensor:
        """PyTorch keeps pinned blocks for reuse, and hands one out again only when the copies that use it are done."""
        return torch.empty(length, dtype=torch.uint8, pin_memory=True)

    def upload(self, staged: Tensor, into: Tensor) -> None:
        if len(staged) >= _OVERLAPPED_BYTES:  # It crosses while the last step still reads `into`.
            computing = torch.cuda.current_stream(self.place)
            with torch.cuda.stream(self._copying):
                staged = staged.to(self.place, non_blocking=True)
            computing.wait_stream(self._copying)
            staged.record_stream(computing)
        into.copy_(staged, non_blocking=True)

    def download(self, octets: Tensor) -> Callable[[], Array]:
        staged = self.staging(len(octets)).copy_(octets, non_blocking=True)
        copied = torch.cuda.current_stream(self.place).record_event()

        def arrive() -> Array:
            copied.synchronize()
            array: Array = staged.numpy()
            return array

        return arrive

    def capture(self, function: Callable[[], Tensor], *, is_fused: bool) -> Callable[[], Tensor]:
        """The graphs share one pool of memory: they run one at a time, and each result is copied out at once."""
        graph, sibling = torch.cuda.CUDAGraph(), next(iter(self._graphs), None)
        pool = None if sibling is None else sibling.pool()
        room = min(_MOST_LANE_BYTES, self.free_bytes() // 16)
        with _undisturbed(), torch.cuda.graph(graph, pool, self._capturing, capture_error_mode="thread_local"):
            lanes = Lanes(self._lanes, room)
            with lanes.dealing_fused() if is_fused else lanes.dealing():
                result = function()
        self._graphs.add(graph)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Collecting an old graph would break the capture, and cuBLAS's workspace must lie in the new graph's own pool."""
    collects = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collects:
            gc.enable()


def open_device(name: str) -> Device:
    if name == "cpu":
        return Device()
    if not torch.backends.cuda.is_built():
        raise DeviceError(
            f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build as "
            "https://pytorch.org/get-started/locally shows"
        )
    if not torch.cuda.is_available():
        raise DeviceError(
            "PyTorch finds no GPU; check that `nvidia-smi` lists one, that its driver supports "
            f"CUDA {torch.version.cuda} and that CUDA_VISIBLE_DEVICES does not hide it"
        )
    index, count = int(name.partition(":")[2] or torch.cuda.current_device()), torch.cuda.device_count()
    if index >= count:
        raise DeviceError(f"there is no GPU {index}; choose from {', '.join(f'cuda:{n}' for n in range(count))}")
    return Cuda(index)


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceError(
            "the GPU ran out of memory; lower the batch size, use --precision bfloat16, keep more tables on the host "
            f"with a lower --device-memory, or end other programs that use it. {'. '.join(str(error).split('. ')[1:3])}"
        ) from None
