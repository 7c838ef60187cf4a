"""Runs a step op by op at first. Sizes that come again are captured, and those that keep coming are fused too."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from oarlock.backends import Overlapping, Pending
from oarlock.backends.packing import Packing
from oarlock.backends.torch.devices import Device, explaining_memory
from oarlock.backends.torch.fusing import fused
from oarlock.backends.torch.layers import Layers
from oarlock.backends.torch.step import STATUS_WORDS, Step
from oarlock.backends.torch.tensors import packed, unpacked
from oarlock.errors import DeviceError
from oarlock.graph import Array
from oarlock.graph.sizes import Bindings, resolve_shape

STAGES = ("eager", "captured", "fused")
CAPTURE_AFTER = 3
FUSE_AFTER = 16
"""Calls in a row with the same sizes."""
MOST_GRAPHS = 8
_MOST_FUSED = 2
_MOST_COUNTED = 1024
_MOST_FUSED_LOOP_TASKS = 2000
_FEED_ALIGNMENT = 256

_one_at_a_time = threading.RLock()  # PyTorch can trace or capture only one function at a time.


def _last_stage(step: Step, device: Device) -> str:
    """Only training is fused unasked, since a server cannot stop to compile."""
    usual = device.usual_stage if step.work.updates else "captured"
    if (stage := os.environ.get("OARLOCK_GPU_STEP") or usual) not in STAGES:
        raise DeviceError(f"OARLOCK_GPU_STEP must be one of {', '.join(STAGES)}, not {stage!r}")
    return stage


class _Sized:
    """What a step needs for one set of sizes."""

    def __init__(self, step: Step, sizes: Bindings) -> None:
        shape, work = step.frame(sizes).shape, step.work
        self.sizes = dict(sizes)
        self.feeds = Packing([(shape(x.shape), x.dtype) for x in work.inputs.values()], _FEED_ALIGNMENT)
        report = (STATUS_WORDS + len(step.counts),), "int64"
        self.results = Packing([report, *((shape(x.shape), x.dtype) for x in work.outputs.values())])
        self.inbox = torch.zeros(self.feeds.length, dtype=torch.uint8, device=step.place)
        self.fed = unpacked(self.feeds, self.inbox)
        self.replay: Callable[[], Tensor] | None = None


class DeviceRun(Overlapping):
    def __init__(self, step: Step, device: Device, *, timed: bool) -> None:
        self._step, self._device = step, device
        self._layers = Layers(device, timed=timed)
        self._last_stage = "eager" if timed or step.schedule.waits_on_host else _last_stage(step, device)
        self._kept: dict[object, _Sized] = {}
        self._calls: Counter[object] = Counter()
        self._fused: set[object] = set()
        self._streak: tuple[object, int] = None, 0

    def layer_seconds(self) -> dict[str, float]:
        return dict(self._layers.seconds)

    def start(self, feeds: Mapping[str, Array], sizes: Bindings) -> Pending:
        device = self._device
        with _one_at_a_time, device.selected(), explaining_memory():
            sized = self._sized(sizes)
            staged = device.staging(sized.feeds.length)
            sized.feeds.fill(staged.numpy(), [feeds[name] for name in self._step.work.inputs])
            device.upload(staged, sized.inbox)
            arrive = device.download(sized.replay() if sized.replay else self._eager(sized))
        return partial(self._outputs, sized.results, sized.sizes, arrive)

    def _outputs(self, results: Packing, sizes: Bindings, arrive: Callable[[], Array]) -> dict[str, Array]:
        step, (report, *outputs) = self._step, results.arrays(arrive())
        if report[0]:
            with _one_at_a_time:
                step.latch.zero_()
            raise step.failure(report.tolist())
        if step.counts:
            sizes = sizes | dict(zip(step.counts, report[STATUS_WORDS:].tolist(), strict=True))
            shapes = (resolve_shape(x.shape, sizes) for x in step.work.outputs.values())
            outputs = [x[tuple(map(slice, shape))] for x, shape in zip(outputs, shapes, strict=True)]
        return dict(zip(step.work.outputs, map(np.array, outputs), strict=True))

    def _eager(self, sized: _Sized) -> Tensor:
        step = self._step
        with self._layers.watching() as enter:
            return packed(step(step.frame(sized.sizes), sized.fed, step.state, step.latch, enter))

    def _sized(self, sizes: Bindings) -> _Sized:
        key = tuple(sizes.values())
        self._streak = key, self._streak[1] + 1 if key == self._streak[0] else 1
        sized = self._kept.get(key) or _Sized(self._step, sizes)
        if self._streak[1] == FUSE_AFTER and self._may_fuse(key, sizes):
            self._fused.add(key)
            self._kept[key] = sized
            with self._preparing():
                self._fuse(sized)
        if sized.replay is None and (key in self._kept or self._is_due(key)):
            with self._preparing():
                self._capture(sized, partial(self._eager, sized), is_fused=False)
            self._kept[key] = sized
        return sized

    def _is_due(self, key: object) -> bool:
        """A training step's first sizes are its usual ones, nearly always."""
        if self._last_stage == "eager" or len(self._kept) >= MOST_GRAPHS:
            return False
        if len(self._calls) == _MOST_COUNTED:
            self._calls.clear()
        self._calls[key] += 1
        return self._calls[key] >= CAPTURE_AFTER or bool(self._step.work.updates and not self._kept)

    def _may_fuse(self, key: object, sizes: Bindings) -> bool:
        is_short = self._step.schedule.tasks_in_loops(sizes) <= _MOST_FUSED_LOOP_TASKS
        return self._last_stage == "fused" and is_short and key not in self._fused and len(self._fused) < _MOST_FUSED

    def _fuse(self, sized: _Sized) -> None:
        sized.replay = None  # Frees its memory first.
        try:
            function: Callable[[], Sequence[Tensor]] = fused(self._step, sized.sizes, sized.fed)
            self._capture(sized, lambda: packed(function()), is_fused=True)
        except torch._dynamo.exc.TorchDynamoException as error:  # Such as Triton or a C compiler that is missing.
            self._last_stage = "captured"
            cause = str(error).strip().partition("\n")[0]
            warnings.warn(f"torch.compile is not usable here, so steps run unfused and slower: {cause}", stacklevel=1)

    def _capture(self, sized: _Sized, function: Callable[[], Tensor], *, is_fused: bool) -> None:
        """Libraries load and tune their kernels in a rehearsal, which the latch keeps from changing any state."""
        latch, tunes = self._step.latch, torch.backends.cudnn.benchmark
        status = latch.clone()
        latch.fill_(-1)
        torch.backends.cudnn.benchmark = tunes or bool(self._step.work.updates)
        try:
            function()
            sized.replay = self._device.capture(function, is_fused=is_fused)
        finally:
            torch.backends.cudnn.benchmark = tunes
            latch.copy_(status)

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        self._device.synchronize()  # Steps that are under way count as running, not as compiling.
        started = time.perf_counter()
        yield
        self._device.synchronize()
        self.late_compile_seconds += time.perf_counter() - started
