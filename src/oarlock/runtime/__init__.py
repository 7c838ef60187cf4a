"""Running programs: a Scope holds the state, and an Executor compiles and calls."""

from oarlock.runtime.engine import Engine, EngineOptions
from oarlock.runtime.executor import Executor
from oarlock.runtime.feeds import sequences_of
from oarlock.runtime.function import Deferred, Function
from oarlock.runtime.scope import Scope

__all__ = ["Deferred", "Engine", "EngineOptions", "Executor", "Function", "Scope", "sequences_of"]
