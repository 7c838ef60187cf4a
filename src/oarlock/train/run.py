"""The training loop."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import NoReturn

from oarlock.backends import Pending
from oarlock.data import Resumable
from oarlock.errors import DataError, FeedError, IdError, NonFiniteError
from oarlock.graph import Array
from oarlock.runtime import Executor, Function
from oarlock.train.batches import (
    Batches,
    Feed,
    compile_and_read,
    fraction_done,
    origin,
    position_after,
    read,
    row_counter,
)
from oarlock.train.checkpoints import Checkpoints, Cursor, Subject
from oarlock.train.evaluation import evaluate
from oarlock.train.events import EpochEnded, EpochStarted, Events, Notice, Progressed, StepEnded
from oarlock.train.interrupts import Interrupt
from oarlock.train.measures import Measures, recent_window
from oarlock.train.pace import REFRESH_SECONDS, Pace
from oarlock.train.remote_checkpoints import open_store
from oarlock.train.report import Report
from oarlock.train.row_files import Shards
from oarlock.train.stopping import BestEpoch

FETCHED = "fetched/"
"""Starts the names of the step's outputs that go to its event."""
_STEPS_AHEAD = 3  # Of the last whose outputs have been read, so that a GPU always has its next step.


class Run:
    """One call of `Trainer.fit`."""

    _function: Function
    _pace: Pace

    def __init__(
        self,
        executor: Executor,
        subject: Subject,
        measures: Measures,
        events: Events,
        batches: Batches,
        epochs: int,
        validation: Batches | None,
        checkpoints: Checkpoints | None,
        predictor: Callable[[], Executor],
        best: BestEpoch | None,
    ) -> None:
        self._executor = executor
        self._predictor = predictor
        self._best = best
        self._subject = subject
        self._measures = measures
        self._events = events
        self._batches = batches
        self._epochs = epochs
        self._validation = validation
        self._interrupt = Interrupt()
        self._fetched = [
            (name.removeprefix(FETCHED), name) for name in subject.step.outputs if name.startswith(FETCHED)
        ]
        self._under_way: deque[tuple[Pending, int, Feed, int]] = deque()
        self._recent: deque[tuple[int, Mapping[str, Array]]] = deque()
        self._store = checkpoints and open_store(checkpoints, subject, events)
        restored = self._store.restore() if self._store and checkpoints and checkpoints.resume else None
        self.resumed = restored is not None
        self._cursor = restored or Cursor()
        every = checkpoints.every if checkpoints else None
        self._save_seconds = every.total_seconds() if isinstance(every, timedelta) else math.inf
        self._save_steps = None if isinstance(every, timedelta) else every
        self._save_at = math.inf

    @property
    def epochs_done(self) -> int:
        return self._cursor.epoch + 1

    def fit(self) -> Report:
        gave_up = self._cursor.finished and self._has_given_up()
        if self._cursor.finished:
            if isinstance(self._batches, Resumable):
                self._batches.batches(self._cursor.position)  # Refuses changed data.
            self._cursor = Cursor(self._cursor.epoch + 1, self._cursor.step)
        if gave_up or self._cursor.epoch >= self._epochs:
            state = "of a run that stopped early" if gave_up else "past the last epoch"
            self._events.emit(Notice(f"The checkpoint is {state}, so there is nothing to train."))
            return Report(0, 0.0, 0.0, 0.0, None, self._go_back(self._cursor.epoch - 1) or self._validate() or {})
        with self._started() as stream, self._interrupt.deferred():
            self._save_at = time.perf_counter() + self._save_seconds
            self._train(stream)
            while True:
                seconds = self._pace.seconds
                with self._pace.paused():
                    metrics = self._end_epoch()
                if self._cursor.finished:
                    return self._pace.report(seconds, self._go_back(self._cursor.epoch) or metrics)
                self._cursor = Cursor(self._cursor.epoch + 1, self._cursor.step)
                with closing(read(self._batches)) as following:
                    self._train(following)

    @contextmanager
    def _started(self) -> Iterator[Iterator[Feed]]:
        """Compiles, starts the clock, and gives the rest of the epoch's batches."""
        start = self._cursor.batches, self._cursor.position
        with compile_and_read(self._executor, self._subject.step, self._batches, *start) as (self._function, stream):
            self._pace = Pace(self._function, self._executor.threads, self._overall_fraction())
            yield stream

    def _train(self, stream: Iterator[Feed]) -> None:
        """The rest of an epoch. This loop runs between steps of a tenth of a millisecond, so it only counts."""
        function, pace, cursor, interrupt = self._function, self._pace, self._cursor, self._interrupt
        count_rows, clock = row_counter(self._subject.step), time.perf_counter
        under_way, save_steps = self._under_way, self._save_steps
        ahead = _STEPS_AHEAD if function.overlaps and not self._events.awaited(StepEnded) else 0
        self._events.emit(EpochStarted(cursor.epoch, cursor.step))
        batch = None
        asked = clock()
        refresh_at = asked + REFRESH_SECONDS
        try:
            for batch in stream:
                pace.waited += clock() - asked
                cursor.step += 1
                cursor.batches += 1
                try:
                    under_way.append((function.start(batch), count_rows(batch), batch, cursor.step))
                except (NonFiniteError, IdError, FeedError) as error:
                    self._fail(error, batch, cursor.step)
                self._end_steps(ahead)
                asked = clock()
                save_due = asked >= self._save_at or (save_steps and not cursor.step % save_steps)
                if save_due or asked >= refresh_at or interrupt.requested:
                    cursor.fraction = fraction_done(self._batches, batch, cursor.batches)
                    if save_due or interrupt.requested:
                        self._end_steps()
                        self._mark(batch)
                        self._stop_if_interrupted()
                        self._save()
                    if asked >= refresh_at:
                        self._events.emit(self._progress())
                        refresh_at = clock() + REFRESH_SECONDS
                    asked = clock()
        finally:
            self._end_steps()  # If one of them failed, that came before whatever ended the loop.
        if batch is not None:
            self._mark(batch)
        self._require_batches()

    def _require_batches(self) -> None:
        if not self._cursor.batches:
            epoch = self._cursor.epoch
            raise DataError(f"epoch {epoch} found no batches: the data is empty, or an iterator was used up")

    def _end_steps(self, leaving: int = 0) -> None:
        """Waits for the steps that are under way, oldest first."""
        while len(self._under_way) > leaving:
            pending, rows, batch, step = self._under_way.popleft()
            try:
                outputs = pending()
            except (NonFiniteError, IdError, FeedError) as error:
                self._under_way.clear()  # They have failed with it, and changed nothing.
                self._fail(error, batch, step)
            self._pace.rows += rows
            if not self._recent:
                self._first_step_ended(outputs)
            self._recent.append((rows, outputs))
            if self._events.wanted(StepEnded):
                values = {name: outputs[output] for name, output in self._fetched} if self._fetched else {}
                self._events.emit(StepEnded(self._cursor.epoch, step, rows, float(outputs["loss"]), values))

    def _first_step_ended(self, outputs: Mapping[str, Array]) -> None:
        self._pace.first_step_at = time.time()
        self._recent = recent_window(outputs)
        if self._store:  # Only now, so that a run that cannot start moves nothing.
            self._store.set_earlier_run_aside()

    def _end_epoch(self) -> dict[str, float]:
        cursor, recent = self._cursor, self._recent_metrics()
        validation = self._validate()
        if self._best and validation:
            self._best.judge(cursor.epoch, validation)
        self._events.emit(EpochEnded(cursor.epoch, cursor.step, recent, len(self._recent), validation))
        if cursor.epoch + 1 < self._epochs and not self._has_given_up():
            self._stop_if_interrupted()
        else:
            cursor.finished = True
            self._save()
            if self._interrupt.requested:
                raise KeyboardInterrupt
        return validation or recent

    def _has_given_up(self) -> bool:
        return self._best is not None and self._best.has_given_up(self._cursor.epoch)

    def _go_back(self, last_epoch: int) -> dict[str, float] | None:
        """Returns to the best epoch, if that is an earlier one, and gives its validation."""
        if self._best is None or self._best.epoch == last_epoch:
            return None
        metric = self._best.rule.metric
        if self._best.epoch is None:
            self._events.emit(Notice(f"No validation gave a finite {metric}. Keeping the last weights."))
            return None
        self._events.emit(Notice(f"Epoch {self._best.epoch} had the best {metric}. Going back to its weights."))
        self._store = None  # The last checkpoint must keep the last weights, whatever interrupts the validation.
        self._best.restore()
        return self._validate()

    def _validate(self) -> dict[str, float] | None:
        if self._validation is None:
            return None
        events = Events()
        events.on(Progressed, self._events.emit)
        events.on(Progressed, lambda _: self._stop_if_interrupted())
        return evaluate(self._predictor(), self._measures, self._validation, events).metrics

    def _recent_metrics(self) -> dict[str, float]:
        return self._measures.pool(self._recent) if self._recent else {}

    def _overall_fraction(self) -> float | None:
        within = self._cursor.fraction
        return None if within is None else (self._cursor.epoch + within) / self._epochs

    def _progress(self) -> Progressed:
        activity = f"Epoch {self._cursor.epoch}, step {self._cursor.step:,}"
        return self._pace.progress(activity, self._overall_fraction(), self._recent_metrics(), len(self._recent))

    def _mark(self, batch: Feed) -> None:
        if self._store:
            self._cursor.position = position_after(self._batches, batch)
            self._cursor.fraction = fraction_done(self._batches, batch, self._cursor.batches)

    def _save(self, shards: Shards | None = None) -> None:
        if self._store:
            with self._pace.paused():
                self._store.save(self._cursor, shards)
            self._save_at = time.perf_counter() + self._save_seconds

    def _stop_if_interrupted(self) -> None:
        if self._interrupt.requested:
            self._events.emit(Notice(f"Interrupted after step {self._cursor.step:,}."))
            self._save()
            raise KeyboardInterrupt

    def _fail(self, error: NonFiniteError | IdError | FeedError, batch: Feed, step: int) -> NoReturn:
        cursor = self._cursor
        text = f"step {step:,} (epoch {cursor.epoch}, {origin(batch, cursor.batches - cursor.step + step)}): {error}"
        if isinstance(error, NonFiniteError):
            text += ". Look for extreme values in those rows, or lower the learning rate"
            if self._store and self._store.latest:
                text += f". The last good checkpoint is {self._store.latest}"
        raise type(error)(text) from None
