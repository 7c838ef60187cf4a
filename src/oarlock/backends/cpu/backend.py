"""Compiles programs, and calls them."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np

from oarlock.backends import Run
from oarlock.backends.cpu.emit import team
from oarlock.backends.cpu.emit.task import ID_OUT_OF_RANGE
from oarlock.backends.cpu.machine_code import Library, cached_object
from oarlock.backends.cpu.placement import aligned_zeros
from oarlock.backends.cpu.preparation import Prepared, prepare
from oarlock.backends.cpu.target import Target, host_target
from oarlock.backends.cpu.threads import default_threads, team_for
from oarlock.graph import Array, Program
from oarlock.graph.ops.indexing import id_failure
from oarlock.graph.sizes import Bindings, resolve, resolve_shape, upper_bound


class CpuBackend:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self.target = host_target()

    def compile(self, program: Program, state: dict[str, Array], *, timed: bool = False) -> Run:
        prepared = prepare(program, state, self.target, timed=timed)
        image = cached_object(prepared.emitted.ir, self.target)
        return CompiledProgram(program, prepared, image, self.target, self.threads)


def _address(array: Array) -> int:
    # The first way is four times as quick, and this runs for every feed and output of every step.
    return (
        ctypes.addressof(ctypes.c_char.from_buffer(array.data))
        if array.size and array.flags.carray and array.dtype.isbuiltin == 1
        else array.ctypes.data
    )


class CompiledProgram:
    def __init__(
        self, program: Program, prepared: Prepared, image: bytes, target: Target, threads: int, prefix: str = ""
    ) -> None:
        """`image` is the object code, whose functions' names start with `prefix`."""
        self.program = program
        self.threads = threads
        self.plan, self.emitted, self._held = prepared.plan, prepared.emitted, prepared.held
        step, arena_bytes = f"{prefix}step", f"{prefix}arena_bytes"
        self._library = Library(image, target, [step, arena_bytes])
        self._step = self._library.function(step, ctypes.c_int64, *[ctypes.c_void_p] * 4)
        self._arena_bytes = self._library.function(arena_bytes, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        self._team = team_for(target, threads)
        self._ports = (ctypes.c_void_p * len(self.plan.ports))()
        self._ports[len(self._ports) - len(self._held) :] = list(map(_address, self._held))
        self._sizes = (ctypes.c_int64 * len(self.emitted.sizes))()
        self._bound: Bindings | None = None
        self._seconds = 0.0
        self._arena = aligned_zeros(0)
        self._trimmed = [
            name for name, value in program.outputs.items() if tuple(map(upper_bound, value.shape)) != value.shape
        ]

    def layer_seconds(self) -> dict[str, float]:
        """Fused work counts for the layer that starts it."""
        ticks: Counter[str] = Counter()
        for kernel, place in self.emitted.timers.items():
            ticks[kernel.layer] += self._sizes[place]
        return {layer: self._seconds * count / ticks.total() for layer, count in ticks.items() if count}

    def _bind(self, sizes: Bindings) -> None:
        self._bound = None
        self._sizes[: len(self.plan.given_sizes)] = [sizes[name] for name in self.plan.given_sizes]
        needed = self._arena_bytes(self._sizes, self.threads)
        if needed > len(self._arena):
            self._arena = aligned_zeros(0)  # Frees the old one first.
            self._arena = aligned_zeros(needed)
        self._arena_address = _address(self._arena)
        self._output_types = [
            (name, resolve_shape(tuple(map(upper_bound, value.shape)), sizes), np.dtype(value.dtype))
            for name, value in self.program.outputs.items()
        ]
        self._bound = sizes

    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        with self._team.lock:
            if sizes != self._bound:
                self._bind(sizes)
            outputs = {name: np.empty(shape, dtype) for name, shape, dtype in self._output_types}
            arrays = [*(feeds[name] for name in self.program.inputs), *outputs.values()]
            self._ports[: len(arrays)] = list(map(_address, arrays))
            self._team.wake()
            started = time.perf_counter()
            status = self._step(self._ports, self._sizes, self._arena_address, self._team.address)
            self._seconds += time.perf_counter() - started
            if status == ID_OUT_OF_RANGE:
                raise id_failure(int(self._team.words[team.FAILED_ID]), int(self._team.words[team.FAILED_LIMIT]))
            if status:
                raise self.emitted.checks[status].failure()
            for name in self._trimmed:
                found, type_ = dict(zip(self.emitted.sizes, self._sizes, strict=True)), self.program.outputs[name].type
                outputs[name] = (
                    outputs[name].ravel()[: resolve(type_.size, found)].reshape(resolve_shape(type_.shape, found))
                )
        return outputs
