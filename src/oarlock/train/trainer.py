"""Trains any loss on any batches."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import nullcontext
from pathlib import Path
from typing import SupportsIndex, Unpack

from oarlock.backends.torch.discovery import idle_gpu
from oarlock.errors import NonFiniteError, OarlockError
from oarlock.extras import install_command
from oarlock.graph import Program, Value, ops
from oarlock.graph.node import refuse
from oarlock.metrics import Metric
from oarlock.optim import Optimizer
from oarlock.runtime import EngineOptions, Executor, Scope
from oarlock.train import saved_model
from oarlock.train.about import About, Training, source_name
from oarlock.train.batches import Batches, check_source
from oarlock.train.checkpoints import Checkpoints, Subject
from oarlock.train.display import Display
from oarlock.train.evaluation import evaluate
from oarlock.train.events import Event, Events, Notice
from oarlock.train.measures import Measures
from oarlock.train.objectives import Objective, Objectives
from oarlock.train.report import Report
from oarlock.train.run import FETCHED, Run
from oarlock.train.stopping import BestEpoch, EarlyStopping
from oarlock.train.workers import current_workers


class Trainer:
    """Minimises `loss`, a mean over a batch's rows.

    Saved models and checkpoints compute `outputs`. With a `schema` they also score raw rows by themselves.
    Weights that `scope` lacks start from its seed, or from `seed` where no scope is given. `frozen` holds the patterns
    of parameters that this trainer leaves alone. The arrays of `fetch` come with each StepEnded event.
    `options` are the fields of `Engine`, such as `backend`, `threads` and `device`.
    """

    def __init__(
        self,
        loss: Value,
        optimizer: Optimizer | Sequence[Objective],
        metrics: Sequence[Metric] = (),
        *,
        outputs: Mapping[str, Value] | None = None,
        schema: saved_model.Schema | None = None,
        frozen: str | Sequence[str] = (),
        fetch: Mapping[str, Value] | None = None,
        seed: int = 0,
        scope: Scope | None = None,
        progress: bool = True,
        **options: Unpack[EngineOptions],
    ) -> None:
        if loss.ndim:
            refuse(f"the loss must be one number, not {loss.type}; take its mean")
        self.executor = Executor(scope=Scope(seed=seed) if scope is None else scope, **options)
        self.scope = self.executor.scope
        self.outputs = outputs
        self.schema = schema
        self.progress = progress
        self._loss = loss
        self._measures = Measures(metrics, loss)
        checked = self._measures.outputs | {"loss": ops.require_finite(loss, "the loss")}
        fetched = {FETCHED + name: value for name, value in (fetch or {}).items()}
        self._objectives = Objectives(loss, optimizer, frozen)
        self._step_outputs = checked | fetched
        self.step_program = Program(self._step_outputs, self._objectives.updates())
        self._averaged: Executor | None = None
        self._events = Events()
        self._display = Display(self._events)
        self._diverged = False
        self._about = About()

    def on(self, kind: type[Event], handler: Callable[[Event], object], *, late: bool = False) -> None:
        """Calls `handler` with each event of this kind, such as `ok.train.EpochEnded`.

        A `late` handler of StepEnded lets a GPU go on with the next steps, whose updates the scope may then show.
        """
        self._events.on(kind, handler, late=late)

    def fit(
        self,
        batches: Batches,
        epochs: int = 1,
        validation: Batches | None = None,
        checkpoints: Checkpoints | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> Report:
        """Trains on `batches`, an iterable of feed dicts that starts again for each epoch.

        The report's metrics are those of the last validation, or else of the last steps. With `early_stopping` the
        trainer ends as it was after its best epoch. Ctrl-C ends the current step, saves a checkpoint if there are
        `checkpoints`, and raises KeyboardInterrupt.
        """
        if not isinstance(epochs, SupportsIndex) or isinstance(epochs, Sized):
            raise OarlockError(
                f"`fit` takes batches, which hold the labels too, and then a whole number of epochs, "
                f"not a {type(epochs).__name__}; to batch arrays, use ok.data.ArrayBatches"
            )
        if epochs < 1:
            raise OarlockError(f"the number of epochs must be at least 1, not {epochs}")
        check_source(batches, epochs, "training")
        if validation is not None:
            check_source(validation, epochs, "validation")
        elif early_stopping:
            raise OarlockError("early stopping judges by the validation data; pass `validation`")
        model = Program(self.outputs or {"loss": self._loss})
        subject = Subject(self.step_program, model, self.scope, self.schema, getattr(batches, "batch_size", None))
        best = BestEpoch(early_stopping, subject, self._measures.higher_is_better) if early_stopping else None
        with checkpoints.claimed() if checkpoints else nullcontext(), self._display.showing(self.progress):
            workers = current_workers()
            make_run = workers.runner(self._step_outputs, self._objectives.updates) if workers else Run
            run = make_run(
                self.executor,
                subject,
                self._measures,
                self._events,
                batches,
                epochs,
                validation,
                checkpoints,
                self.predictor,
                best,
            )
            self._diverged &= not run.resumed
            self._require_sound_weights()
            self._objectives.prune(self.scope)
            self._mention_idle_gpu()
            try:
                report = run.fit()
            except NonFiniteError:
                self._diverged = True
                raise
        if report.rows:
            metrics = {"recent_training" if validation is None else "validation": report.metrics}
            data, done = source_name(getattr(batches, "path", None)), run.epochs_done
            self._about = self._about.then(Training(data, None if run.resumed else report.rows // done, done, metrics))
        return report

    def evaluate(self, batches: Batches) -> dict[str, float]:
        """The loss and the metrics, pooled exactly over every row."""
        self._require_sound_weights()
        with self._display.showing(self.progress):
            return evaluate(self.predictor(), self._measures, batches, self._events).metrics

    def save(self, path: str | os.PathLike[str], outputs: Mapping[str, Value] | None = None) -> None:
        """Writes a folder for `ok.load`, with only the weights that `outputs` need."""
        self._require_sound_weights()
        outputs = self.outputs if outputs is None else outputs
        if not (isinstance(outputs, Mapping) and outputs):
            refuse('say what the saved model computes, as in outputs={"score": score}')
        saved_model.save(Path(path), outputs, self.predictor().scope, self.schema, self._about)

    def predictor(self) -> Executor:
        """The executor that evaluates and saves: `executor`, or one that sees the averaged weights as they are now."""
        if not (means := self._objectives.averaged_weights(self.scope)):
            return self.executor
        if self._averaged is None:
            over = Scope(seed=self.scope.seed, parent=self.scope)
            self._averaged = Executor(scope=over, **self.executor.engine.options)
        self._averaged.scope.update(means)
        return self._averaged

    def _mention_idle_gpu(self) -> None:
        if self.progress and self.executor.engine.device is None and (name := idle_gpu()):
            use = f"""run {install_command("gpu")} and add --device cuda (in Python, device="cuda")"""
            self._events.emit(Notice(f"Training on the CPU while the {name} is idle. To use it, {use}."))

    def _require_sound_weights(self) -> None:
        if self._diverged:
            raise NonFiniteError(
                "a step met a NaN or an infinity and may have changed some weights; "
                "resume from a checkpoint, or make a new trainer"
            )
