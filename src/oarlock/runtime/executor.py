"""Compiles programs for a back end and runs them against a scope."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from oarlock.backends import Overlapping, Pending, Run
from oarlock.errors import FeedError, OutOfMemoryError
from oarlock.graph import Array, Program, Ragged, Value, ops
from oarlock.graph.node import rewrite, user_line
from oarlock.graph.ops.sources import Input
from oarlock.graph.sizes import Bindings
from oarlock.runtime.adapting import adapted
from oarlock.runtime.engine import Engine, EngineOptions
from oarlock.runtime.feeds import bind_sizes, conform, sequences_of, with_ragged_unpacked
from oarlock.runtime.scope import Scope

_KEPT_FUNCTIONS = 128
_KEPT_SHAPES = 1024

Feeds = Mapping[Any, ArrayLike]
"""Arrays by input name, or by the graph value that they stand in for."""


def _too_large(error: MemoryError) -> OutOfMemoryError:
    return OutOfMemoryError(f"out of memory; use a smaller model or batch size. {error}")


class Function:
    """A program compiled for one scope. Call it with feeds by name: it updates the scope and returns the outputs."""

    def __init__(self, program: Program, executor: Executor) -> None:
        self.program = program
        self._compile_seconds = 0.0
        self._overlapping: Overlapping | None = None
        self._engine, self._backend, self._scope = executor.engine, executor.backend, executor.scope
        self._timed = executor.timed
        self._clock, self._ticks = self._scope.clock, -1
        self._frozen = executor.frozen and not program.updates
        self._inputs = [(name, value, np.dtype(value.dtype)) for name, value in program.inputs.items()]
        try:
            self._compile()
        except MemoryError as error:
            raise _too_large(error) from error

    def _compile(self) -> None:
        variables, scope = self.program.variables, self._scope
        started = time.perf_counter()
        program, state = adapted(self.program, scope, self._engine, frozen=self._frozen, home=self._backend.home)
        self._state_shapes: dict[Value, tuple[str, tuple[int, ...]]] = {
            variables[name]: (name, array.shape) for name, array in state.items()
        }
        placed = {name: state[name] for name in program.variables}
        self._compile_seconds = self.compile_seconds
        self._run: Run = self._backend.compile(program, placed, timed=self._timed)
        self._overlapping = self._run if isinstance(self._run, Overlapping) else None
        self._call = self._run.__call__  # Quicker to call than the object.
        state |= placed
        self._compile_seconds += time.perf_counter() - started
        for name, array in state.items():
            scope.move(name, array)
        self._version, self._writes = scope.version, scope.writes
        self._state = state
        self._bindings: dict[tuple[tuple[int, ...], ...], Bindings] = {}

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

    def _follow_scope(self) -> None:
        scope, ticks = self._scope, self._clock.ticks
        if self._frozen:
            if self._writes != scope.writes:
                self._frozen = False  # Weights that changed once are likely to change again.
                self._compile()
        elif self.program.updates:
            scope.note_write()
        if self._version != scope.version:
            if any(name not in scope or scope.held(name) is not array for name, array in self._state.items()):
                self._compile()
            self._version = scope.version
        self._ticks = -1 if self.program.updates else ticks

    def __call__(self, feeds: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        arrays, sizes = self._prepared(feeds)
        try:
            return self._call(arrays, sizes)
        except MemoryError as error:
            raise _too_large(error) from error

    def start(self, feeds: Mapping[str, ArrayLike] | None = None) -> Pending:
        """Starts a step, and gives a function that waits for its outputs. Steps run in the order of their starts."""
        arrays, sizes = self._prepared(feeds)
        if self._overlapping:
            return self._overlapping.start(arrays, sizes)
        try:
            outputs = self._call(arrays, sizes)
        except MemoryError as error:
            raise _too_large(error) from error
        return lambda: outputs

    def _prepared(self, feeds: Mapping[str, ArrayLike] | None) -> tuple[dict[str, Array], Bindings]:
        if self._ticks != self._clock.ticks:
            self._follow_scope()
        arrays, feeds = {}, feeds or {}
        shapes: tuple[tuple[int, ...], ...] = ()
        for name, value, dtype in self._inputs:
            if name not in feeds and name not in (feeds := with_ragged_unpacked(self.program, feeds)):
                given = ", ".join(map(str, feeds)) or "none"
                raise FeedError(f"the feed {name} ({value.type}) is missing; given: {given}{user_line()}")
            array = feeds[name]
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
                array = np.require(conform(name, array, value), requirements=["C", "A"])
            arrays[name] = array
            shapes += (array.shape,)
        if (sizes := self._bindings.get(shapes)) is None:
            if len(self._bindings) >= _KEPT_SHAPES:
                self._bindings = {}
            fed = {value: (name, arrays[name].shape) for name, value, _ in self._inputs}
            sizes = self._bindings[shapes] = bind_sizes(self.program, {**self._state_shapes, **fed})
        return arrays, sizes


class Executor:
    """Evaluates any values from any feeds, running only what they need.

    `options` are the fields of `Engine`, such as `threads` and `device`. A `frozen` executor expects its weights to
    stay as they are, and compiles them into its programs; if they do change, it compiles again without that.
    """

    def __init__(
        self,
        backend: str | None = None,
        /,
        *,
        scope: Scope | None = None,
        timed: bool = False,
        frozen: bool = False,
        **options: Unpack[EngineOptions],
    ) -> None:
        self.engine = Engine(**(options if backend is None else options | {"backend": backend}))
        self.backend = self.engine.make_backend()
        self.scope = Scope() if scope is None else scope
        self.timed = timed
        self.frozen = frozen
        self._compiling = threading.Lock()
        self._functions: OrderedDict[str, Function] = OrderedDict()

    @property
    def threads(self) -> int:
        """The number of compute threads."""
        return self.backend.threads

    def compile(self, program: Program) -> Function:
        """Initialises the variables that the scope lacks, and compiles `program` unless that was done before."""
        with self._compiling:
            if program.key not in self._functions:
                self._functions[program.key] = Function(program, self)
                if len(self._functions) > _KEPT_FUNCTIONS:
                    self._functions.popitem(last=False)
            self._functions.move_to_end(program.key)
            return self._functions[program.key]

    @overload
    def run(self, targets: Value, feeds: Feeds | None = None) -> Array: ...
    @overload
    def run(self, targets: Sequence[Value], feeds: Feeds | None = None) -> list[Array]: ...
    @overload
    def run(self, targets: Program | Mapping[str, Value], feeds: Feeds | None = None) -> dict[str, Array]: ...
    @overload
    def run(self, targets: Ragged | Sequence[Value | Ragged], feeds: Feeds | None = None) -> list[Any]: ...
    @overload
    def run(self, targets: Mapping[str, Value | Ragged], feeds: Feeds | None = None) -> dict[str, Any]: ...

    def run(self, targets: Any, feeds: Feeds | None = None) -> Any:
        """The arrays of a value, or of a list, dict or Program of values. A fed inner value replaces its producer.

        A ragged value gives a list with an array for each sequence, in further lists if it is nested.
        """
        if isinstance(targets, Value | Ragged):
            return self.run([targets], feeds)[0]
        if isinstance(targets, Sequence):
            return list(self.run({str(place): value for place, value in enumerate(targets)}, feeds).values())
        if isinstance(targets, Mapping) and any(isinstance(x, Ragged) for x in targets.values()):
            return dict(zip(targets, self._run_ragged(list(targets.values()), feeds), strict=True))
        program = targets if isinstance(targets, Program) else Program(targets)
        named: dict[str, ArrayLike] = {}
        stand_ins: dict[str, Value] = {}
        for key, contents in (feeds or {}).items():
            if not isinstance(key, Value):
                named[key] = contents
            elif isinstance(key.node.op, Input):
                named[key.node.op.name] = contents
            else:
                name = f"{key.node.op.title}#{len(stand_ins)}"
                named[name], stand_ins[key.key] = contents, ops.input(name, key.shape, key.dtype)
        if stand_ins:
            program = program.transformed(lambda results: rewrite(results, replacing=stand_ins))
        return self.compile(program)(named)

    def _run_ragged(self, targets: Sequence[Value | Ragged], feeds: Feeds | None) -> list[Any]:
        named = {str(place): x for place, x in enumerate(targets)}
        flat: dict[str, Value] = {}
        for name, x in named.items():
            flat |= x.outputs(name) if isinstance(x, Ragged) else {name: x}
        arrays = self.run(flat, feeds)
        return [sequences_of(arrays, name) if isinstance(x, Ragged) else arrays[name] for name, x in named.items()]
