"""What stands in for the Python files of one of PaddleRec's models."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

from oarlock import optim
from oarlock.data import SlotSchema
from oarlock.data.line_reader import LineReader, Parse
from oarlock.graph import Array, Initializer, Value, Variable
from oarlock.jobs.settings import Settings
from oarlock.metrics import Metric
from oarlock.runtime import Engine, Executor, Scope
from oarlock.train import Report, Trainer
from oarlock.train.batches import Batches
from oarlock.train.display import shown_events
from oarlock.train.evaluation import evaluate
from oarlock.train.measures import Measures

Role = Literal["train", "test"]


@dataclass(frozen=True)
class Task:
    """A model as built for one job, with the way that it is fed, trained and measured."""

    loss: Value
    outputs: Mapping[str, Value]
    """What a saved model computes."""
    metrics: Sequence[Metric]
    read: Callable[[Path, int, Role], Batches]
    """The batches of a file, folder or glob, given their size."""
    _: KW_ONLY
    schema: SlotSchema | None = None
    """Lets a saved model score slot text by itself."""
    optimizer: Callable[[float], optim.Optimizer] | optim.Optimizer = optim.Adam
    """Given the job's learning rate, unless the model sets its own."""
    test_metrics: Sequence[Metric] | None = None
    """Replaces `metrics` on the test data."""

    def trainer(self, optimizer: optim.Optimizer, scope: Scope, engine: Engine) -> Trainer:
        return Trainer(
            self.loss,
            optimizer,
            self.metrics,
            outputs=self.outputs,
            schema=self.schema,
            scope=scope,
            **engine.options,
        )

    def evaluate(self, executor: Executor, batches: Batches) -> Report:
        with shown_events() as events:
            return evaluate(executor, Measures(self.test_metrics or self.metrics), batches, events)


@dataclass(frozen=True)
class Recipe:
    title: str
    keys: tuple[str, ...]
    """The keys that `build` reads, under `hyper_parameters` unless they start with `runner.`."""
    build: Callable[[Settings], Task]
    _: KW_ONLY
    readers: tuple[str, ...] = ("criteo_reader",)
    """The names of PaddleRec's readers that the task's `read` stands in for."""
    telling_key: str | None = None
    """A key that no other PaddleRec model has."""
    import_weights: Callable[[Path, Mapping[str, Variable]], dict[str, Array]] | None = None
    """Reads a `rec.pdparams`. Without it, such a file is refused."""


def full_key(key: str) -> str:
    return key if key.startswith(("runner.", "hyper_parameters.")) else f"hyper_parameters.{key}"


def line_reading(parse: Parse) -> Callable[[Path, int, str], LineReader]:
    """The `read` of a task whose data has a row a line."""
    return lambda path, batch_size, role: LineReader(path, parse, batch_size)


def start_from(model: Value, initializers: Mapping[str, Initializer]) -> Value:
    """Sets how the parameters that each pattern picks start, later patterns winning. Returns `model`."""
    for pattern, initializer in initializers.items():
        for parameter in optim.select(model, pattern):
            parameter.initializer = initializer
    return model
