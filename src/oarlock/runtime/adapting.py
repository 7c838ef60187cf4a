"""From the program that a user wrote to the one that a back end runs."""

from __future__ import annotations

from typing import Any

from oarlock.backends import Resident
from oarlock.errors import FeedError
from oarlock.graph import Program, Variable
from oarlock.graph.ops.indexing import Take
from oarlock.graph.types import HALVES, converted
from oarlock.passes.folding import fold_weights
from oarlock.passes.half_tables import half_table_types, store_in_halves
from oarlock.passes.precision import mix_precision
from oarlock.runtime.engine import Engine
from oarlock.runtime.feeds import conform
from oarlock.runtime.scope import Scope


def freeze(program: Program, scope: Scope) -> tuple[Program, Scope]:
    """`program` with its weights folded in as constants, and a scope that shares the large tables that are left."""
    frozen, state = adapted(program, scope, Engine(), frozen=True)
    return frozen, Scope.sharing({name: state[name] for name in frozen.variables})


def adapted(
    program: Program, scope: Scope, engine: Engine, *, frozen: bool, home: str | None = None
) -> tuple[Program, dict[str, Any]]:
    """Also gives the contents of all of `program`'s variables, in the types in which they are to be held.

    They are arrays, except those that are already Residents of `home`.
    """
    for variable in program.variables.values():
        scope.initialize(variable)
    held = {name: scope.held(name) for name in program.variables}
    # A table that is only read stays as small as it was saved.
    halves = {
        table.name: held[table.name].dtype.name
        for node in program.nodes
        if isinstance(node.op, Take) and isinstance(table := node.inputs[0], Variable)
        if table.dtype == "float32" and held[table.name].dtype.name in HALVES and table.name not in program.updates
    }
    if engine.table_precision in HALVES:
        halves |= half_table_types(program, engine.table_precision)
    state = {}
    for name, variable in program.variables.items():
        array: Any = held[name]
        is_typed = array.dtype == halves.get(name, variable.dtype)
        if isinstance(array, Resident) and (array.home != home or not is_typed):
            array = array.fetch()
        if not is_typed:
            array = converted(array, halves[name]) if name in halves else conform(name, array, variable.type)
        if not variable.type.admits(array.shape):
            raise FeedError(f"{name} wants {variable.type}, but the scope holds the shape {array.shape}")
        state[name] = array
    if halves:
        program = store_in_halves(program, halves)
    if frozen:
        program = fold_weights(program, state)
    if engine.precision in HALVES:
        program = mix_precision(program, engine.precision)
        if frozen:  # The weights' casts too.
            program = fold_weights(program, state)
    return program, state
