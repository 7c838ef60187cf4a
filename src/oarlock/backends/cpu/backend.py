"""Compiles programs, and calls them."""

from __future__ import annotations

import ctypes
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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
_SMALL_OUTPUT = 256
_OutputType: TypeAlias = tuple[int, str, tuple[int, ...], np.dtype[Any]]
"""The port, the name, the largest shape and the element type."""


class CpuBackend:
    home = None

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
        self.team, self.lock = team, team.lock
        self.ports = (ctypes.c_void_p * len(prepared.plan.ports))()
        self.ports[len(self.ports) - len(prepared.held) :] = list(map(_address, prepared.held))
        self.sizes = (ctypes.c_int64 * len(prepared.emitted.sizes))()
        self.arena = aligned_zeros(0)
        self.bound: Bindings | None = None
        self.arguments: tuple[object, ...] = ()
        self.outputs: list[tuple[int, str, Array | None, tuple[int, ...], np.dtype[Any]]] = []
        """With a place for each small one, from which it is copied: that is quicker than finding an address."""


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
        if self.emitted.timers:
            self._step = partial(self._timed_step, self._step)
        self._arena_bytes = self._library.function(arena_bytes, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        self._new_context: Callable[[], _Context] = lambda: _Context(prepared, team_for(target, threads))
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
        context.sizes[: len(given)] = list(given)
        if (needed := self._arena_bytes(context.sizes, self.threads)) > len(context.arena):
            context.arena = aligned_zeros(0)  # Frees the old one first.
            context.arena = aligned_zeros(needed)
        memory = (ctypes.c_void_p(address) for address in (_address(context.arena), context.team.address))
        context.arguments = context.ports, context.sizes, *memory
        context.outputs = []
        for port, name, shape, dtype in self._output_types(given):
            place = np.empty(shape, dtype) if math.prod(shape) <= _SMALL_OUTPUT else None
            context.ports[port] = None if place is None else _address(place)
            context.outputs.append((port, name, place, shape, dtype))
        context.bound = sizes

    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        context = self._contexts[0]
        if self._is_concurrent and context.lock.locked():
            context = self._spare_context()
        with context.lock:
            if sizes is not context.bound:
                self._bind(context, sizes)
            ports, outputs = context.ports, {}
            for port, name in self._inputs:
                ports[port] = _address(feeds[name])
            for port, name, place, shape, dtype in context.outputs:
                if place is None:
                    outputs[name] = np.empty(shape, dtype)
                    ports[port] = _address(outputs[name])
            if context.team.asleep:
                context.team.wake()
            if status := self._step(*context.arguments):
                raise self._failure(status, context.team)
            results = {}
            for _, name, place, _, _ in context.outputs:
                results[name] = outputs[name] if place is None else place.copy()
            for name in self._trimmed:
                found, type_ = (
                    dict(zip(self.emitted.sizes, context.sizes, strict=True)),
                    self.program.outputs[name].type,
                )
                results[name] = (
                    results[name].ravel()[: resolve(type_.size, found)].reshape(resolve_shape(type_.shape, found))
                )
            return results

    def _spare_context(self) -> _Context:
        while not (context := next((each for each in self._contexts if not each.lock.locked()), None)):
            self._contexts.append(self._new_context())
        return context

    def _timed_step(self, step: Callable[..., int], *arguments: object) -> int:
        started = time.perf_counter()
        status = step(*arguments)
        self._seconds += time.perf_counter() - started
        return status

    def _failure(self, status: int, helpers: Team) -> Exception:
        if status == ID_OUT_OF_RANGE:
            return id_failure(*map(int, helpers.words[[team.FAILED_ID, team.FAILED_LIMIT]]))
        return self.emitted.checks[status].failure()


def _output_types(program: Program, names: Sequence[str], given: Sequence[int]) -> list[_OutputType]:
    sizes = dict(zip(names, given, strict=True))
    return [
        (port, name, resolve_shape(tuple(map(upper_bound, value.shape)), sizes), np.dtype(value.dtype))
        for port, (name, value) in enumerate(program.outputs.items(), len(program.inputs))
    ]
