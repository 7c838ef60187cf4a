"""The training loop of a cluster. The driver deals out pieces, announces their steps, and recovers from failures.

Between epochs the trainer's scope has the whole state, as on one machine. Within one, the state is with the workers and
servers, and the scope or the last checkpoint is what the run can fall back on.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.cluster.ledger import Ledger, Task
from oarlock.cluster.shares import Divider, batch_size_of, deferred
from oarlock.errors import FeedError, NonFiniteError
from oarlock.graph import Array, Value
from oarlock.passes.cut import MakeUpdates, cut
from oarlock.runtime import Scope
from oarlock.train.batches import Feed, fraction_done, position_after, read
from oarlock.train.checkpoints import Cursor
from oarlock.train.events import EpochStarted, Notice, StepEnded
from oarlock.train.measures import recent_window
from oarlock.train.pace import REFRESH_SECONDS, Pace
from oarlock.train.row_files import Shards, store, write_rows
from oarlock.train.run import Run

if TYPE_CHECKING:
    from oarlock.cluster.cluster import Cluster
    from oarlock.cluster.team import Broken
    from oarlock.cluster.worker import Outcome

_GROWTH_SECONDS = 2.0

Parts = Sequence[tuple[int, Mapping[str, Array]]]
"""Of one step: each worker's count of rows and its outputs."""


class ClusterRun(Run):
    _fallback: Cursor | None
    """Where the run stood when the scope had its state, or None if the last checkpoint is newer."""

    def __init__(self, cluster: Cluster, outputs: Mapping[str, Value], make_updates: MakeUpdates, *others: Any) -> None:
        super().__init__(*others)
        self._cluster, self._settings = cluster, cluster.settings
        self._size = batch_size_of(self._subject.step) if self._settings.synchronous else None
        self._step = cut(outputs, make_updates, self._size, narrow=not self._settings.all_on_servers)
        self._batches, self._parse = deferred(self._batches)
        self._divider = Divider(self._subject.step, self._parse is not None)
        self._parts: Any = ()
        self._announced = self._cursor.step

    @contextmanager
    def _started(self) -> Iterator[Iterator[Feed]]:
        with closing(read(self._batches, self._cursor.batches, self._cursor.position)) as stream:
            first = list(islice(stream, 1))  # Bad data shows before Ray starts.
            crew = self._cluster.crew(self._executor.engine)
            from oarlock.cluster.team import Team

            self.team = Team(crew, self._step, self._executor, self._parse)
            threads = self._settings.workers * (crew.engine.threads or 1)
            self._pace = Pace(self.team, threads, self._overall_fraction())
            yield chain(first, stream)

    def _train(self, stream: Iterator[Feed]) -> None:
        from oarlock.cluster.team import Broken

        self._events.emit(EpochStarted(self._cursor.epoch, self._cursor.step))
        self._fallback = replace(self._cursor)
        self._opening = list(islice(stream, not self._cursor.batches))
        ledger = Ledger(chain(self._opening, stream), self._cursor.batches, self._settings.skip_failing)
        with ExitStack() as streams:
            while True:
                try:
                    self._start(ledger)
                    if self._work(ledger):
                        break
                except Broken as broken:
                    with self._pace.paused():
                        self._recover(ledger, broken, streams)
        if ledger.skipped:
            self._events.emit(Notice(f"Epoch {self._cursor.epoch} left out {len(ledger.skipped):,} failing batches."))
        self._require_batches()

    def _start(self, ledger: Ledger) -> None:
        before = len(self.team.crew.workers)
        self.team.start(self._cursor.batches, ledger.skipped)
        if (count := len(self.team.crew.workers)) != before:
            servers, split = self._settings.servers, self.team.placement.split.keys() & self._step.compute.variables
            held = f", and {servers} server{'s' * (servers > 1)} for {', '.join(sorted(split)) or 'no table'}"
            self._events.emit(Notice(f"Training on {count} worker{'s' * (count > 1)}{held if servers else ''}."))

    def _work(self, ledger: Ledger) -> bool:
        """Runs until the epoch ends, which it tells, or until the crew can grow. The scope then has the state."""
        clock, cursor, team = time.perf_counter, self._cursor, self.team
        refresh_at, growth_at, growing = clock() + REFRESH_SECONDS, clock() + _GROWTH_SECONDS, False
        saved = cursor.step
        while True:
            started = clock()
            every = self._save_steps
            due = (saved // every + 1) * every if every else math.inf
            timely = started >= self._save_at and bool(ledger.out or cursor.step > saved)
            pausing = timely or growing or self._interrupt.requested
            while not pausing and self._send(ledger, due - cursor.step - sum(map(len, ledger.out))):
                pass
            if ledger.out:
                outcomes = team.receive()
                self._count(ledger.finish(clock() - started), outcomes)
            elif self._interrupt.requested:
                self._events.emit(Notice(f"Interrupted after step {cursor.step:,}."))
                self._save_live()
                self._take_back()
                raise KeyboardInterrupt
            elif timely or cursor.step == due:
                self._save_live()
                saved = cursor.step
            else:
                self._take_back()
                return not growing
            if clock() >= refresh_at:
                self._events.emit(self._progress())
                refresh_at = clock() + REFRESH_SECONDS
            if clock() >= growth_at:
                growing, growth_at = team.crew.can_grow, clock() + _GROWTH_SECONDS

    def _send(self, ledger: Ledger, most: float) -> bool:
        count, size, asked = len(self.team.crew.workers), self._size, time.perf_counter()
        idle, piece = not ledger.out, ledger.deal(most, least=count if size is None else 1)
        self._pace.waited += idle * (time.perf_counter() - asked)
        shares: list[list[Any]] = [[] for _ in range(count)]
        for number, batch in piece:
            try:
                if size is None:
                    shares[number % count].append(self._divider.whole(number, batch))
                else:
                    for own, share in zip(shares, self._divider.divided(number, batch, size, count), strict=True):
                        own.append(share)
            except FeedError as error:
                self._fail(error, batch, self._cursor.step + number - self._cursor.batches)
        if piece:
            self.team.send(shares)
        return bool(piece)

    def _count(self, tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> None:
        """Moves the cursor over steps that are done. One that is done again is announced only the first time."""
        cursor = self._cursor
        for number, batch in tasks:
            cursor.step, cursor.batches = cursor.step + 1, number
            if cursor.step > self._announced:
                self._announced, rows = cursor.step, self._divider.count_rows(batch)
                self._pace.rows += rows
                if parts := [each.results[number] for each in outcomes if number in each.results]:
                    self._announce(rows, parts)
        if tasks:
            cursor.position = position_after(self._batches, tasks[-1].batch)
            cursor.fraction = fraction_done(self._batches, tasks[-1].batch, cursor.batches)

    def _announce(self, rows: int, parts: Parts) -> None:
        if not self._parts:
            self._first_step_ended(parts[0][1])
            self._parts = recent_window(parts[0][1])
        self._parts.append(parts)
        self._recent.append(parts[0])
        if self._events.wanted(StepEnded):
            values = {name: self._combined(output, parts) for name, output in self._fetched}
            loss = sum(count * float(outputs["loss"]) for count, outputs in parts) / sum(count for count, _ in parts)
            self._events.emit(StepEnded(self._cursor.epoch, self._cursor.step, rows, loss, values))

    def _combined(self, name: str, parts: Parts) -> Array:
        """Rows are put together, and any other value is averaged."""
        arrays, shape = [outputs[name] for _, outputs in parts], self._step.compute.outputs[name].shape
        if shape and not isinstance(shape[0], int):
            return np.concatenate(arrays)
        if arrays[0].dtype.kind != "f" or len({array.shape for array in arrays}) > 1:
            return arrays[0]
        return np.asarray(np.average(arrays, 0, [count for count, _ in parts]), arrays[0].dtype)

    def _recent_metrics(self) -> dict[str, float]:
        return self._measures.pool(chain.from_iterable(self._parts)) if self._parts else {}

    def _take_back(self) -> None:
        with self._pace.paused():
            for name, tensor in (self.team.whole_state() | self.team.table_state()).items():
                store(self._subject.scope, name, tensor)
        self._fallback = replace(self._cursor)

    def _save_live(self) -> None:
        """Each server writes its own rows."""
        if not self._store:
            self._save_at = math.inf
        elif not (split := self.team.placement.split):
            self._take_back()
            self._save()
        else:
            with self._pace.paused():
                scope = Scope(self.team.whole_state(), parent=self._subject.scope)
            self._save(Shards(split, scope, partial(self.team.write_tables, self._subject.model.variables)))
            self._fallback = None

    def _save(self, shards: Shards | None = None) -> None:
        if shards is None and (split := self.team.placement.split):
            tables = {name: self._subject.scope.view(name) for name in split}
            write = partial(write_rows, tables=tables, weights=self._subject.model.variables)
            shards = Shards(split, self._subject.scope, write)
        super()._save(shards)

    def _recover(self, ledger: Ledger, broken: Broken, streams: ExitStack) -> None:
        """Goes on from what survives if that is whole, and otherwise goes back."""
        from oarlock.cluster.team import Broken

        outcomes = self.team.halt(broken)
        if isinstance(broken.cause, NonFiniteError):
            blamed = [task for piece in ledger.out for task in piece if task.number == broken.at]
            if not blamed:
                raise broken.cause
            self._fail(broken.cause, blamed[0].batch, self._cursor.step + blamed[0].number - self._cursor.batches)
        skipping = ledger.fail(broken.at, broken.cause)
        self._events.emit(Notice(skipping or f"Recovering: {broken.cause}."))
        if (done := self.team.agreed_step(ledger.skipped)) is not None:
            self._count(ledger.recall(done), outcomes)
            try:
                self._take_back()
                return
            except Broken as again:
                self.team.halt(again)
        self._go_back_to_safety(ledger, streams)

    def _go_back_to_safety(self, ledger: Ledger, streams: ExitStack) -> None:
        cursor = replace(self._fallback) if self._fallback else self._store and self._store.restore()
        assert cursor, "there is always something to fall back on"
        self._fallback = replace(cursor)
        if cursor.step == self._cursor.step:
            ledger.recall(cursor.batches)
            return
        self._events.emit(Notice(f"Going back to step {cursor.step:,}."))
        self._cursor = cursor
        # Without a position, a reader would take this for its next epoch.
        opening = [] if cursor.batches else self._opening
        start = (1, position_after(self._batches, opening[0])) if opening else (cursor.batches, cursor.position)
        streams.close()
        ledger.rewind(chain(opening, streams.enter_context(closing(read(self._batches, *start)))), cursor.batches)
