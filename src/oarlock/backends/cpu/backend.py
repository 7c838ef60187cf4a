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

from oarlock.backends import Remembering, Run
from oarlock.backends.cpu import words
from oarlock.backends.cpu.executable import Convention, Executable, cached, is_cached, keep
from oarlock.backends.cpu.machine_code import Library, cached_object
from oarlock.backends.cpu.placement import aligned_zeros, lies_as, place_state
from oarlock.backends.cpu.target import Target, host_target
from oarlock.backends.cpu.threads import Team, default_threads, team_for
from oarlock.graph import Array, Program, Signature
from oarlock.graph.ops.indexing import id_failure
from oarlock.graph.sizes import Bindings, resolve, resolve_shape, upper_bound

_KEPT_SIZES = 1024
_SMALL_OUTPUT = 256
_OutputType: TypeAlias = tuple[int, str, tuple[int, ...], np.dtype[Any]]
"""The port, the name, the largest shape and the element type."""


class CpuBackend(Remembering):
    home = None

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self.target = host_target()

    def compile(self, program: Program, state: dict[str, Array], *, timed: bool = False) -> Run:
        pitches = place_state(program, state)
        if timed:  # A program's key leaves out the layers of its nodes.
            return self._loaded(self._built(program, pitches, timed=True), state)
        key = f"{self.target} {program.key} {list(program.inputs)} {list(program.variables)} {sorted(pitches.items())}"
        if (executable := cached(key)) is None:
            keep(key, executable := self._built(program, pitches))
        return self._loaded(executable, state)

    def compile_as(self, name: str, program: Program, state: dict[str, Array]) -> Run:
        executable = self._built(program, pitches := place_state(program, state))
        if not pitches:
            keep(f"{self.target} {name}", executable)
        return self._loaded(executable, state)

    def knows(self, name: str) -> bool:
        return is_cached(f"{self.target} {name}")

    def recall(self, name: str, held: Callable[[str], Any]) -> tuple[Run, Signature, dict[str, Array]] | None:
        if (executable := cached(f"{self.target} {name}")) is None:
            return None
        signature = executable.convention.signature
        state = {name: held(name) for name in signature.variables}
        if not all(lies_as(state[name], type_) for name, type_ in signature.variables.items()):
            return None
        return self._loaded(executable, state), signature, state

    def _built(self, program: Program, pitches: Mapping[str, int], *, timed: bool = False) -> Executable:
        from oarlock.backends.cpu.preparation import prepare  # A warm start does without the planner and the emitter.

        prepared = prepare(program, pitches, self.target, timed=timed)
        return Executable(prepared.convention, cached_object(prepared.emitted.ir, self.target), prepared.constants)

    def _loaded(self, executable: Executable, state: Mapping[str, Array]) -> Run:
        held = [*(state[name] for name in executable.convention.signature.variables), *executable.constants]
        return CompiledProgram(executable.convention, executable.image, held, self.target, self.threads)


def _address(array: Array) -> int:
    # The first way is five times as quick, and this runs for every feed and output of every step.
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # It is read-only, empty, strided or of bfloat16.
        return array.ctypes.data


class _Context:
    """What one call at a time works in."""

    def __init__(self, convention: Convention, held: Sequence[Array], team: Team) -> None:
        self.team, self.lock = team, team.lock
        passing = len(convention.signature.inputs) + len(convention.signature.outputs)
        self.ports = (ctypes.c_void_p * (passing + len(held)))()
        self.ports[passing:] = list(map(_address, held))
        self.sizes = (ctypes.c_int64 * len(convention.sizes))()
        self.arena = aligned_zeros(0)
        self.bound: Bindings | None = None
        self.arguments: tuple[object, ...] = ()
        self.outputs: list[tuple[int, str, Array | None, tuple[int, ...], np.dtype[Any]]] = []
        """With a place for each small one, from which it is copied: that is quicker than finding an address."""


class CompiledProgram:
    def __init__(
        self,
        convention: Convention,
        image: bytes,
        held: Sequence[Array],
        target: Target,
        threads: int,
        prefix: str = "",
    ) -> None:
        """`image` is object code, whose functions' names start with `prefix`. `held` is the variables and constants."""
        self._convention, signature = convention, convention.signature
        self.threads = threads
        step, arena_bytes = f"{prefix}step", f"{prefix}arena_bytes"
        self._library = Library(image, target, [step, arena_bytes])
        self._step = self._library.function(step, ctypes.c_int64)  # Declaring its parameters would slow each call.
        if convention.timers:
            self._step = partial(self._timed_step, self._step)
        self._arena_bytes = self._library.function(arena_bytes, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        self._new_context: Callable[[], _Context] = lambda: _Context(convention, held, team_for(target, threads))
        self._contexts = [self._new_context()]
        # A program that only reads, and needs no helpers, runs for many threads at once, each in a context of its own.
        self._is_concurrent = threads == 1 and not signature.updates and not convention.timers
        self._inputs = list(enumerate(signature.inputs))
        self._output_types = lru_cache(_KEPT_SIZES)(partial(_output_types, signature))
        self._seconds = 0.0
        self._trimmed = [
            (name, x) for name, x in signature.outputs.items() if tuple(map(upper_bound, x.shape)) != x.shape
        ]

    def layer_seconds(self) -> dict[str, float]:
        """Fused work counts for the layer that starts it."""
        sizes, timers = self._contexts[0].sizes, self._convention.timers
        ticks = Counter({layer: sum(sizes[place] for place in places) for layer, places in timers.items()})
        return {layer: self._seconds * count / ticks.total() for layer, count in ticks.items() if count}

    def _bind(self, context: _Context, sizes: Bindings) -> None:
        context.bound = None
        given = tuple(sizes[name] for name in self._convention.signature.symbols)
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
            for name, type_ in self._trimmed:
                found = dict(zip(self._convention.sizes, context.sizes, strict=True))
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
        if failure := self._convention.failures.get(str(status)):
            return failure.error()
        return id_failure(*map(int, helpers.words[[words.FAILED_ID, words.FAILED_LIMIT]]))


def _output_types(signature: Signature, given: Sequence[int]) -> list[_OutputType]:
    sizes = dict(zip(signature.symbols, given, strict=True))
    return [
        (port, name, resolve_shape(tuple(map(upper_bound, type_.shape)), sizes), np.dtype(type_.dtype))
        for port, (name, type_) in enumerate(signature.outputs.items(), len(signature.inputs))
    ]
