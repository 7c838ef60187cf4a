"""Compiles programs, and calls them."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from oarlock.backends import Run
from oarlock.backends.cpu.emit import team
from oarlock.backends.cpu.emit.task import ID_OUT_OF_RANGE
from oarlock.backends.cpu.machine_code import Library, cached_object
from oarlock.backends.cpu.placement import aligned_zeros
from oarlock.backends.cpu.preparation import Prepared, prepare
from oarlock.backends.cpu.target import Target, host_target
from oarlock.backends.cpu.threads import Team, default_threads, team_for
from oarlock.graph import Array, Program
from oarlock.graph.ops.indexing import id_failure
from oarlock.graph.sizes import Bindings, resolve, resolve_shape, upper_bound

_KEPT_SIZES = 1024
_OutputType: TypeAlias = tuple[int, str, tuple[int, ...], np.dtype[Any]]
"""The port, the name, the largest shape and the element type."""


class CpuBackend:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self.target = host_target()

    def compile(self, program: Program, state: dict[str, Array], *, timed: bool = False) -> Run:
        prepared = prepare(program, state, self.target, timed=timed)
        image = cached_object(prepared.emitted.ir, self.target)
        return CompiledProgram(program, prepared, image, self.target, self.threads)


def _address(array: Array) -> int:
    # The first way is five times as quick, and this runs for every feed and output of every step.
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # It is read-only, empty, strided or of bfloat16.
        return array.ctypes.data


class _Context:
    """What one call at a time works in."""

    def __init__(self, prepared: Prepared, team: Team) -> None:
        self.team = team
        self.ports = (ctypes.c_void_p * len(prepared.plan.ports))()
        self.ports[len(self.ports) - len(prepared.held) :] = list(map(_address, prepared.held))
        self.sizes = (ctypes.c_int64 * len(prepared.emitted.sizes))()
        self.arena = aligned_zeros(0)
        self.bound: Bindings | None = None
        self.arguments: tuple[object, ...] = ()
        self.output_types: Sequence[_OutputType] = ()


class CompiledProgram:
    def __init__(
        self, program: Program, prepared: Prepared, image: bytes, target: Target, threads: int, prefix: str = ""
    ) -> None:
        """`image` is the object code, whose functions' names start with `prefix`."""
        self.program = program
        self.threads = threads
        self.plan, self.emitted = prepared.plan, prepared.emitted
        step, arena_bytes = f"{prefix}step", f"{prefix}arena_bytes"
        self._library = Library(image, target, [step, arena_bytes])
        self._step = self._library.function(step, ctypes.c_int64)  # Declaring its parameters would slow each call.
        self._arena_bytes = self._library.function(arena_bytes, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        self._new_context = lambda: _Context(prepared, team_for(target, threads))
        self._contexts = [self._new_context()]
        # A program that only reads, and needs no helpers, runs for many threads at once, each in a context of its own.
        self._is_concurrent = threads == 1 and not program.updates and not self.emitted.timers
        self._inputs = list(enumerate(program.inputs))
        self._output_types = lru_cache(_KEPT_SIZES)(partial(_output_types, program, self.plan.given_sizes))
        self._seconds = 0.0
        self._trimmed = [
            name for name, value in program.outputs.items() if tuple(map(upper_bound, value.shape)) != value.shape
        ]

    def layer_seconds(self) -> dict[str, float]:
        """Fused work counts for the layer that starts it."""
        ticks: Counter[str] = Counter()
        for kernel, place in self.emitted.timers.items():
            ticks[kernel.layer] += self._contexts[0].sizes[place]
        return {layer: self._seconds * count / ticks.total() for layer, count in ticks.items() if count}

    def _bind(self, context: _Context, sizes: Bindings) -> None:
        context.bound = None
        given = tuple(sizes[name] for name in self.plan.given_sizes)
        context.sizes[: len(given)] = given
        if (needed := self._arena_bytes(context.sizes, self.threads)) > len(context.arena):
            context.arena = aligned_zeros(0)  # Frees the old one first.
            context.arena = aligned_zeros(needed)
        memory = (ctypes.c_void_p(address) for address in (_address(context.arena), context.team.address))
        context.arguments = context.ports, context.sizes, *memory
        context.output_types, context.bound = self._output_types(given), sizes

    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        for context in self._contexts:
            if not (context.team.lock.locked() and self._is_concurrent):
                break
        else:
            self._contexts.append(context := self._new_context())
        with context.team.lock:
            if sizes is not context.bound:
                self._bind(context, sizes)
            ports, outputs = context.ports, {}
            for port, name in self._inputs:
                ports[port] = _address(feeds[name])
            for port, name, shape, dtype in context.output_types:
                outputs[name] = output = np.empty(shape, dtype)
                ports[port] = _address(output)
            if context.team.asleep:
                context.team.wake()
            started = time.perf_counter()
            status = self._step(*context.arguments)
            self._seconds += time.perf_counter() - started
            if status == ID_OUT_OF_RANGE:
                raise id_failure(*map(int, context.team.words[[team.FAILED_ID, team.FAILED_LIMIT]]))
            if status:
                raise self.emitted.checks[status].failure()
            for name in self._trimmed:
                found, type_ = (
                    dict(zip(self.emitted.sizes, context.sizes, strict=True)),
                    self.program.outputs[name].type,
                )
                outputs[name] = (
                    outputs[name].ravel()[: resolve(type_.size, found)].reshape(resolve_shape(type_.shape, found))
                )
        return outputs


def _output_types(program: Program, names: Sequence[str], given: Sequence[int]) -> list[_OutputType]:
    sizes = dict(zip(names, given, strict=True))
    return [
        (port, name, resolve_shape(tuple(map(upper_bound, value.shape)), sizes), np.dtype(value.dtype))
        for port, (name, value) in enumerate(program.outputs.items(), len(program.inputs))
    ]
