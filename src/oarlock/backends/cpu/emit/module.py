"""The functions and constants of one object file."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from oarlock.backends.cpu.emit.code import Code
from oarlock.backends.cpu.plan.expressions import Buffer
from oarlock.backends.cpu.target import Target
from oarlock.graph.types import Array


class Module:
    """Functions by their text, so that equal kernels are compiled once."""

    def __init__(self, target: Target, constants: Mapping[Buffer, Array] | None = None) -> None:
        self.target = target
        self.constants = dict(constants or {})
        """What kernels may read while they are written. They may also add to it."""
        self._names: dict[str, str] = {}
        self._shared: dict[object, str] = {}
        self._definitions: list[str] = []

    def add(self, code: Code, stem: str) -> str:
        text = code.definition("")
        if text not in self._names:
            self._names[text] = name = f"{stem}_{len(self._names)}"
            self._definitions.append(code.definition(name))
        return self._names[text]

    def shared(self, build: Callable[..., Code], *options: object) -> str:
        """The name of the function that `build(target, *options)` writes."""
        if (build, options) not in self._shared:
            self._shared[build, options] = self.add(build(self.target, *options), build.__name__.strip("_"))
        return self._shared[build, options]

    def export(self, code: Code, name: str) -> None:
        self._definitions.append(code.definition(name, exported=True))

    def __str__(self) -> str:
        # Without no-builtins, LLVM would turn loops into calls to a C library that may not be there.
        bits = 8 * self.target.vector_bytes
        attributes = f'noinline nounwind "no-builtins" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        return "\n\n".join(
            [f'target triple = "{self.target.triple}"', *self._definitions, f"attributes #0 = {{{attributes}}}"]
        )
