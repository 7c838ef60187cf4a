"""A program compiled for one scope."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oarlock.backends import Backend, Overlapping, Pending, Remembering, Run
from oarlock.errors import FeedError, OutOfMemoryError
from oarlock.graph import Array, Program, Signature
from oarlock.graph.node import user_line
from oarlock.graph.sizes import Bindings
from oarlock.runtime.adapting import adapted
from oarlock.runtime.engine import Engine
from oarlock.runtime.feeds import bind_sizes, conform, with_ragged_unpacked
from oarlock.runtime.scope import Scope

_KEPT_SHAPES = 1024


@dataclass(frozen=True)
class Deferred:
    """A program that is built only if its code has to be made. Equal keys must mean equal programs."""

    key: str
    build: Callable[[], Program]


def built(source: Program | Deferred) -> Program:
    return source.build() if isinstance(source, Deferred) else source


def frozen_name(source: Program | Deferred, scope: Scope, engine: Engine) -> str | None:
    """Stands for the program with the weights of `scope` folded in, where their contents are known."""
    return scope.fingerprint and f"{source.key} {scope.fingerprint} {engine.precision} {engine.table_precision}"


def _too_large(error: MemoryError) -> OutOfMemoryError:
    return OutOfMemoryError(f"out of memory; use a smaller model or batch size. {error}")


class Function:
    """A program compiled for one scope. Call it with feeds by name: it updates the scope and returns the outputs."""

    def __init__(
        self, source: Program | Deferred, scope: Scope, engine: Engine, backend: Backend, *, timed: bool, frozen: bool
    ) -> None:
        self._source, self._scope, self._engine, self._backend = source, scope, engine, backend
        self._timed, self._frozen, self._changes = timed, frozen, scope.changes
        self._compile_seconds = 0.0
        self._overlapping: Overlapping | None = None
        try:
            self._compile()
        except MemoryError as error:
            raise _too_large(error) from error

    @property
    def program(self) -> Program:
        return built(self._source)

    def _compile(self) -> None:
        started, self._compile_seconds = time.perf_counter(), self.compile_seconds
        self._run, self._signature, self._state = self._recalled_or_made()
        self._overlapping = self._run if isinstance(self._run, Overlapping) else None
        self._call = self._run.__call__  # Quicker to call than the object.
        self._compile_seconds += time.perf_counter() - started
        for name, array in self._state.items():
            self._scope.move(name, array)
        self._moves, self._writes = self._changes.moves, self._changes.writes
        self._inputs = [(name, type_, np.dtype(type_.dtype)) for name, type_ in self._signature.inputs.items()]
        self._bindings: dict[tuple[tuple[int, ...], ...], Bindings] = {}

    def _recalled_or_made(self) -> tuple[Run, Signature, dict[str, Any]]:
        source, scope, backend = self._source, self._scope, self._backend
        name = frozen_name(source, scope, self._engine) if self._frozen and not self._timed else None
        if name and isinstance(backend, Remembering) and (recalled := backend.recall(name, scope.held)):
            return recalled
        self._frozen &= not self.program.updates
        program, state = adapted(self.program, scope, self._engine, frozen=self._frozen, home=backend.home)
        placed = {name: state[name] for name in program.variables}
        # The fingerprint is gone if a weight was initialised, and a mapped file may have changed since it was taken.
        is_known = scope.fingerprint and not any(map(scope.is_mapped, state.keys() - placed.keys()))
        if name and isinstance(backend, Remembering) and self._frozen and is_known:
            run = backend.compile_as(name, program, placed)
        else:
            run = backend.compile(program, placed, timed=self._timed)
        return run, program.signature, state | placed

    @property
    def compile_seconds(self) -> float:
        return self._compile_seconds + (self._overlapping.late_compile_seconds if self._overlapping else 0)

    @property
    def overlaps(self) -> bool:
        """Whether `start` may return before its step is done."""
        return self._overlapping is not None

    def layer_seconds(self) -> dict[str, float]:
        """For an executor that is `timed`, the time of all calls so far by layer. Other work is under ""."""
        return self._run.layer_seconds()

    def __call__(self, feeds: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        arrays, sizes = self._prepared(feeds)
        try:
            return self._call(arrays, sizes)
        except MemoryError as error:
            raise _too_large(error) from error

    def start(self, feeds: Mapping[str, ArrayLike] | None = None) -> Pending:
        """Starts a step, and gives a function that waits for its outputs. Steps run in the order of their starts."""
        if self._overlapping:
            prepared = self._prepared(feeds)  # It may compile anew.
            return self._overlapping.start(*prepared)
        outputs = self(feeds)
        return lambda: outputs

    def _follow_scope(self) -> None:
        scope, moves = self._scope, self._changes.moves
        if self._frozen and self._writes != self._changes.writes:
            self._frozen = False  # Weights that changed once are likely to change again.
            try:
                self._compile()
            except BaseException:
                self._frozen = True
                raise
        elif any(name not in scope or scope.held(name) is not array for name, array in self._state.items()):
            self._compile()
        else:
            self._moves = moves

    def _prepared(self, feeds: Mapping[str, ArrayLike] | None) -> tuple[dict[str, Array], Bindings]:
        changes = self._changes
        if self._moves != changes.moves or (self._frozen and self._writes != changes.writes):
            self._follow_scope()
        if self._signature.updates:
            changes.writes += 1
        arrays, feeds = {}, feeds or {}
        shapes: tuple[tuple[int, ...], ...] = ()
        for name, type_, dtype in self._inputs:
            if name not in feeds and name not in (feeds := with_ragged_unpacked(self._signature, feeds)):
                given = ", ".join(map(str, feeds)) or "none"
                raise FeedError(f"the feed {name} ({type_}) is missing; given: {given}{user_line()}")
            array = feeds[name]
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
                array = np.require(conform(name, array, type_), requirements=["C", "A"])
            arrays[name] = array
            shapes += (array.shape,)
        if (sizes := self._bindings.get(shapes)) is None:
            if len(self._bindings) >= _KEPT_SHAPES:
                self._bindings = {}
            held = {name: self._state[name].shape for name in self._signature.variables}
            sizes = self._bindings[shapes] = bind_sizes(self._signature, held, shapes)
        return arrays, sizes
