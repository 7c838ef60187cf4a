"""What workers and servers are told to run."""

from __future__ import annotations

import copyreg
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from oarlock.cluster.settings import Settings
from oarlock.cluster.shares import Parse
from oarlock.graph import Parameter, Program, from_json, to_json
from oarlock.graph.node import rewrite
from oarlock.passes.cut import Cut
from oarlock.runtime import Engine


def _taken_apart(program: Program) -> tuple[Any, ...]:
    """Pickle's own way would recurse node by node, and take the initialisers along."""
    parameters = [name for name, variable in program.variables.items() if isinstance(variable, Parameter)]
    return _put_together, (to_json(program), parameters, program.training)


def _put_together(text: str, parameters: Collection[str], training: bool) -> Program:
    program = from_json(text)
    variables = {
        name: Parameter(name, x.shape, dtype=x.dtype) if name in parameters else x
        for name, x in program.variables.items()
    }
    results = rewrite(program.results, replacing={x.key: x for x in variables.values()})
    updates = dict(zip(map(variables.__getitem__, program.updates), results[len(program.outputs) :], strict=True))
    return Program(dict(zip(program.outputs, results, strict=False)), updates, training=training)


copyreg.pickle(Program, _taken_apart)


@dataclass(frozen=True)
class Plan:
    """The parts of a `Placement` that a worker needs."""

    key: str
    """Equal for plans with the same programs."""
    training: bool
    settings: Settings
    engine: Engine
    frozen: bool
    parse: Parse | None
    step: Cut
    """With the programs that run at a worker."""
    norms: Program
    lookup: Program
    tables: Mapping[str, tuple[str, ...]]
    heights: Mapping[str, int]
    split_ids: tuple[str, ...]
    homes: Mapping[str, int]
    """The server of each whole variable that a worker reads."""
    server_feeds: tuple[frozenset[str], ...]
    clips: bool
    """Whether updates wait for the norm of the whole gradient."""

    @property
    def in_lockstep(self) -> bool:
        return self.training and self.settings.synchronous
