"""The block inside which training and scoring run on Ray."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from oarlock.cluster.session import connected, require
from oarlock.cluster.settings import Settings
from oarlock.errors import ClusterError
from oarlock.graph import Program, Value
from oarlock.passes.cut import MakeUpdates
from oarlock.runtime import Engine, Executor
from oarlock.train import Report, Trainer
from oarlock.train.batches import Batches
from oarlock.train.evaluation import Results
from oarlock.train.pace import Pace
from oarlock.train.run import Run
from oarlock.train.workers import CURRENT

if TYPE_CHECKING:
    from oarlock.cluster.crew import Crew


class Cluster:
    """Inside `with Cluster(workers):`, trainers fit and evaluate on the workers. The options are those of `Settings`.

    Ray starts, or is joined, when it is first needed, and what was started ends with the block.
    """

    def __init__(self, workers: int = 1, **options: Any) -> None:
        self.settings = Settings(workers, **options)
        self._crew: Crew | None = None
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        if CURRENT.get() is not None:
            raise ClusterError("one cluster is in use already; leave its block first")
        require("ray", "torch")
        self._stack = ExitStack()
        self._stack.callback(CURRENT.reset, CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        if self._stack:
            self._stack.close()
        self._crew = self._stack = None

    @property
    def seconds(self) -> dict[str, float]:
        """The first worker's time in training, by phase: read, pull, compute, push, exchange, update."""
        return dict(self._crew.seconds) if self._crew else {}

    def crew(self, engine: Engine) -> Crew:
        """The processes. The first engine to ask decides how many cores and GPUs each worker is given."""
        assert self._stack, "a Cluster works inside `with`"
        if self._crew is None:
            settings = self.settings
            address = settings.address or os.environ.get("RAY_ADDRESS")
            gpu = engine.on_gpu or settings.gpu_each or bool(settings.gpus)
            threads = engine.threads or (1 if address else max(_cores() // (settings.workers + settings.servers), 1))
            own = replace(engine, threads=threads, device="cuda" if gpu else engine.device)
            cores, gpus = settings.workers * threads + settings.servers, settings.gpus or range(settings.workers * gpu)
            usual = self._stack.enter_context(connected(address, cores, gpus))
            from oarlock.cluster.crew import Crew  # Imports Ray, which reads its settings then.

            self._crew = Crew(settings, own, usual)
            self._stack.callback(self._crew.dismiss)
        return self._crew

    def runner(self, outputs: Mapping[str, Value], make_updates: MakeUpdates) -> Callable[..., Run]:
        """For `Trainer`: makes the runs that train on the workers."""
        from oarlock.cluster.training import ClusterRun

        return partial(ClusterRun, self, outputs, make_updates)

    @contextmanager
    def scoring(self, executor: Executor, program: Program, batches: Batches) -> Iterator[tuple[Pace, Results]]:
        """For evaluation: the program's results on each batch, computed by the workers."""
        crew = self.crew(executor.engine)
        from oarlock.cluster.scoring import scoring

        with scoring(crew, executor, program, batches) as started:
            yield started


def fit(trainer: Trainer, batches: Batches, *arguments: Any, **options: Any) -> Report:
    """`trainer.fit`, in a `Cluster` of its own. Each option goes to whichever of the two takes it."""
    ours = {each.name: options.pop(each.name) for each in fields(Settings) if each.name in options}
    with Cluster(**ours):
        return trainer.fit(batches, *arguments, **options)


def _cores() -> int:
    from oarlock.backends.cpu.threads import default_threads

    return default_threads()
