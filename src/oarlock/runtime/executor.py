"""Compiles programs for a back end and runs them against a scope."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from oarlock.backends import Remembering
from oarlock.graph import Array, Program, Ragged, Value, ops
from oarlock.graph.node import rewrite
from oarlock.graph.ops.sources import Input
from oarlock.runtime.engine import Engine, EngineOptions
from oarlock.runtime.feeds import sequences_of
from oarlock.runtime.function import Deferred, Function, frozen_name
from oarlock.runtime.scope import Scope

_KEPT_FUNCTIONS = 128

Feeds = Mapping[Any, ArrayLike]
"""Arrays by input name, or by the graph value that they stand in for."""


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

    def has_compiled(self, program: Deferred) -> bool:
        """Whether any process has, frozen, with the same weights and options."""
        name = frozen_name(program, self.scope, self.engine)
        return name is not None and isinstance(self.backend, Remembering) and self.backend.knows(name)

    def compile(self, program: Program | Deferred) -> Function:
        """Initialises the variables that the scope lacks, and compiles `program` unless that was done before."""
        with self._compiling:
            if program.key not in self._functions:
                self._functions[program.key] = Function(
                    program, self.scope, self.engine, self.backend, timed=self.timed, frozen=self.frozen
                )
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
