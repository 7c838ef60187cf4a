"""Where a task runs."""

from oarlock.runtime import Engine

__all__ = ["Engine"]
