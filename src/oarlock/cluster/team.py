"""The driver's side of one job: it gives the crew its state, sends out pieces, and takes the state back."""

from __future__ import annotations

import time
import uuid
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from oarlock.cluster.actor import Halted, cause_of
from oarlock.cluster.crew import Crew
from oarlock.cluster.plan import Plan
from oarlock.cluster.server import Table
from oarlock.cluster.shares import Parse, Share
from oarlock.cluster.worker import Outcome
from oarlock.errors import FeedError
from oarlock.graph import Array, Variable
from oarlock.graph.node import digest
from oarlock.passes.cut import Cut
from oarlock.passes.sharding import place_on_servers
from oarlock.runtime import Executor
from oarlock.train.row_files import blocks, room_for

_GRACE_SECONDS = 15.0
"""After a failure, a worker that has not answered for this long is restarted."""


class Broken(Exception):
    """Something failed on the cluster, and the job may be able to go on."""

    def __init__(self, cause: Exception, at: int | None = None) -> None:
        self.cause, self.at = cause, at


class Team:
    def __init__(self, crew: Crew, step: Cut, executor: Executor, parse: Parse | None) -> None:
        self.compile_seconds = 0.0
        """Of starting actors, compiling and sending state."""
        self.crew, self._scope = crew, executor.scope
        settings, training = crew.settings, bool(step.update.updates)
        self.placement = placed = place_on_servers(step, settings.servers, training and settings.all_on_servers)
        self._variables = step.compute.variables | step.update.variables
        self._updated = step.update.updates.keys()
        self._tables = {name: self._table(variable) for name, variable in placed.split.items()}
        exchanged = {*step.summed, *step.listed}
        split_feeds = {name for ids in placed.split_ids for name in (ids, *step.joined[ids])}
        engine = replace(executor.engine, threads=crew.engine.threads, device=crew.engine.device)
        self._plan = Plan(
            digest(placed.compute.key, placed.worker.update.key, engine, sorted(placed.homes)),
            training,
            settings,
            engine,
            executor.frozen and not training,
            parse,
            replace(step, compute=placed.compute, update=placed.worker.update),
            placed.worker.norms,
            placed.lookup,
            placed.tables,
            {name: table.shape[0] for name, table in self._tables.items()},
            tuple(placed.split_ids),
            {name: home for name, home in placed.homes.items() if name in placed.compute.variables},
            tuple(frozenset(exchanged & each.update.inputs.keys() | split_feeds) for each in placed.servers),
            any(each.norms.outputs for each in (placed.worker, *placed.servers)),
        )
        self._out: deque[list[Any]] = deque()
        self._started = False
        self._source = 0
        """A worker whose state is as new as any."""

    def _table(self, variable: Variable) -> Table:
        if variable.name in self._scope or variable.initializer is None or not isinstance(variable.shape[0], int):
            if not variable.type.admits(shape := self._scope.provide(variable).shape):
                raise FeedError(f"{variable.name} wants {variable.type}, but the scope holds the shape {shape}")
            return Table(shape, variable.dtype, None)
        return Table(variable.shape, variable.dtype, variable.initializer)  # type: ignore[arg-type]

    def start(self, done: int = 0, skipped: Collection[int] = ()) -> None:
        """Everyone starts from the scope, after batch `done`."""
        started, crew, placed = time.perf_counter(), self.crew, self.placement
        try:
            self._started = False
            crew.muster()
            self._out.clear()
            self._source = 0
            tables = {name: self._table(variable) for name, variable in placed.split.items()}
            own = (placed.compute.variables | placed.worker.update.variables).keys() - placed.homes.keys()
            plan, state = ray.put(self._plan), ray.put(self._state(own))
            calls = [worker.load.remote(plan, state) for worker in crew.workers]
            engine = replace(self._plan.engine, threads=1, device=None)
            for place, (server, holding) in enumerate(zip(crew.servers, placed.servers, strict=True)):
                names = {*holding.update.variables, *(name for name, home in placed.homes.items() if home == place)}
                part = holding, engine, (place, len(crew.servers)), tables, self._state(names - tables.keys())
                progress = self._scope.seed, self._plan.step.summed, done, skipped
                calls.append(server.load.remote(self._plan.training, *part, *progress))
            _answers(calls)
            self._send_tables(name for name, table in tables.items() if table.initializer is None)
            meeting, everyone = uuid.uuid4().hex, ray.put(_answers([each.identify.remote() for each in crew.workers]))
            joining = enumerate(crew.workers)
            _answers([self._call(each, "join", meeting, rank, everyone, crew.servers, done) for rank, each in joining])
            self._started = True
        finally:
            self.compile_seconds += time.perf_counter() - started

    def _state(self, names: Iterable[str]) -> dict[str, Array]:
        return {name: self._scope.provide(self._variables[name]) for name in names}

    def _send_tables(self, names: Iterable[str]) -> None:
        servers = self.crew.servers
        for name in names:
            shards = [self._scope.view(name)[place :: len(servers)] for place in range(len(servers))]
            for rows in blocks(shards[0].shape, shards[0].dtype):
                pairs = zip(servers, shards, strict=True)
                _answers([self._call(server, "fill", name, rows.start, shard[rows]) for server, shard in pairs])

    def send(self, shares: Sequence[Sequence[Share]]) -> None:
        """A piece: each worker's shares."""
        self._out.append([self._call(each, "run", own) for each, own in zip(self.crew.workers, shares, strict=True)])

    def receive(self) -> list[Outcome]:
        """The workers' outcomes of the oldest piece that is out."""
        outcomes = {}
        for call, outcome in _as_they_come(self._out[0]):
            if outcome.error:
                raise Broken(outcome.error, outcome.at)
            outcomes[call] = outcome
        ordered = [outcomes[call] for call in self._out.popleft()]
        if self._plan.training:
            self.crew.seconds.update(ordered[0].seconds)
        return ordered

    def halt(self, broken: Broken) -> list[Outcome]:
        """Brings everyone to a stop, and returns what was still out. `broken` then names the first cause."""
        for server in self.crew.servers:
            self._call(server, "halt")
        workers = self.crew.workers
        calls = [self._call(worker, "leave") for worker in workers]
        stuck = ray.wait(calls, num_returns=len(calls), timeout=_GRACE_SECONDS)[1] if calls else []
        self.crew.restart([worker for worker, call in zip(workers, calls, strict=True) if call in stuck])
        outcomes: list[Outcome] = list(filter(None, _survivors([call for piece in self._out for call in piece], 0)))
        self._out.clear()
        echoes = Halted, ray.exceptions.RayError
        if failed := [each for each in outcomes if each.error and not isinstance(each.error, echoes)]:
            first = min(failed, key=lambda outcome: outcome.at or 0)
            broken.cause, broken.at = first.error or broken.cause, first.at
        elif isinstance(broken.cause, echoes):
            broken.cause, broken.at = RuntimeError("a process was lost, or ran out of memory"), None
        return outcomes

    def agreed_step(self, skipped: Collection[int]) -> int | None:
        """After a halt: the batch that the surviving state ends with, if that state is whole."""
        if not self._started:
            return None
        crew = self.crew
        marks = _survivors([self._call(server, "done") for server in crew.servers], _GRACE_SECONDS)
        if self.placement.worker.update.updates:
            own = _survivors([self._call(worker, "done") for worker in crew.workers], _GRACE_SECONDS)
            marks.append(furthest := max((mark for mark in own if mark is not None), default=None))
            self._source = own.index(furthest) if own else 0
        if None in marks or not marks:
            return None
        least = min(marks)
        # In asynchronous training, steps that only some servers have applied are just done again.
        agreed = not crew.settings.synchronous or all(each in skipped for each in range(least + 1, max(marks) + 1))
        return least if agreed else None

    def whole_state(self) -> dict[str, Array]:
        """What training changes, without the tables that are split."""
        holders = [*reversed(self.crew.servers), self.crew.workers[self._source]]
        states = _answers([self._call(holder, "state") for holder in holders])
        return {name: array for state in states for name, array in state.items() if name in self._updated}

    def table_state(self) -> dict[str, Array]:
        servers, tables = self.crew.servers, {}
        for name, table in self._tables.items():
            if name in self._updated or name not in self._scope:
                tables[name] = whole = room_for(table.shape, table.dtype)
                for rows in blocks(table.shard_shape(0, len(servers)), table.dtype):
                    for place, part in enumerate(_answers([self._call(each, "read", name, rows) for each in servers])):
                        whole[place :: len(servers)][rows] = part
        return tables

    def write_tables(self, weights: Collection[str], folder: str) -> dict[str, str]:
        written = _answers([self._call(server, "write", folder, set(weights)) for server in self.crew.servers])
        return {name: checksum for each in written for name, checksum in each.items()}

    def _call(self, actor: Any, method: str, *arguments: Any) -> Any:
        return actor.call.remote(self._plan.training, method, *arguments)


def _as_they_come(calls: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """So that one failure is seen while the other actors wait for the one that failed."""
    waiting = list(calls)
    while waiting:
        (call,), waiting = ray.wait(waiting)
        try:
            yield call, ray.get(call)
        except ray.exceptions.RayError as error:
            raise Broken(cause_of(error)) from None


def _answers(calls: Sequence[Any]) -> list[Any]:
    answers: Mapping[Any, Any] = dict(_as_they_come(calls))
    return [answers[call] for call in calls]


def _survivors(calls: Sequence[Any], seconds: float) -> list[Any]:
    """None for each call that fails or is late."""
    answers = dict.fromkeys(calls)
    for call in ray.wait(list(calls), num_returns=len(calls), timeout=seconds)[0] if calls else ():
        with suppress(ray.exceptions.RayError):
            answers[call] = ray.get(call)
    return list(answers.values())
