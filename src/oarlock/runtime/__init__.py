"""Running programs: a Scope holds the state, and an Executor compiles and calls."""

from oarlock.runtime.engine import Engine, EngineOptions
from oarlock.runtime.executor import Executor, Function
from oarlock.runtime.feeds import sequences_of
from oarlock.runtime.scope import Scope

__all__ = ["Engine", "EngineOptions", "Executor", "Function", "Scope", "sequences_of"]
