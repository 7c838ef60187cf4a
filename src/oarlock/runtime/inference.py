"""Programs for weights that no longer change."""

from __future__ import annotations

from oarlock.graph import Program
from oarlock.runtime.adapting import adapted
from oarlock.runtime.engine import Engine
from oarlock.runtime.scope import Scope


def freeze(program: Program, scope: Scope) -> tuple[Program, Scope]:
    """`program` with its weights folded in as constants, and a scope that shares the large tables that are left."""
    frozen, state = adapted(program, scope, Engine(), frozen=True)
    return frozen, Scope.sharing({name: state[name] for name in frozen.variables})
