"""Where other processes take over training and scoring. `oarlock.cluster` provides them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from oarlock.graph import Program, Value
    from oarlock.passes.cut import MakeUpdates
    from oarlock.runtime import Executor
    from oarlock.train.batches import Batches
    from oarlock.train.evaluation import Results
    from oarlock.train.pace import Pace
    from oarlock.train.run import Run


class Workers(Protocol):
    def runner(self, outputs: Mapping[str, Value], make_updates: MakeUpdates) -> Callable[..., Run]:
        """What stands in for the class `Run`, for a step with these outputs and updates."""

    def scoring(
        self, executor: Executor, program: Program, batches: Batches
    ) -> AbstractContextManager[tuple[Pace, Results]]:
        """A started clock, and each batch with its outputs, in order."""


CURRENT: ContextVar[Workers | None] = ContextVar("workers", default=None)
current_workers = CURRENT.get
