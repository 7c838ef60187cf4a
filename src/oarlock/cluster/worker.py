"""A worker: it runs the steps of a whole piece for each call from the driver."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from oarlock.cluster.actor import Actor, Halted, Identity, cause_of
from oarlock.cluster.client import Client, Pull
from oarlock.cluster.plan import Plan
from oarlock.cluster.shares import Share
from oarlock.cluster.sharing import MOST_SHARING, SharingGroup
from oarlock.graph import Array
from oarlock.graph.sizes import resolve_shape
from oarlock.passes.cut import FIRST_ROW, SHARE
from oarlock.passes.sharding import PULLED
from oarlock.runtime import Executor, Scope

if TYPE_CHECKING:
    from oarlock.cluster.group import Group


@dataclass
class Outcome:
    """Of one worker's part of a piece."""

    results: dict[int, tuple[int, dict[str, Array]]] = field(default_factory=dict)
    """By the batch's number, this worker's count of rows and its outputs."""
    feeds: dict[int, Mapping[str, Array]] = field(default_factory=dict)
    """In scoring, those that this worker parsed."""
    error: Exception | None = None
    at: int | None = None
    """The batch that it failed on."""
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By phase."""


class Worker(Actor):
    def load(self, plan: Plan, state: Mapping[str, Array]) -> None:
        if (part := self._parts.get(plan.training)) and part.plan.key == plan.key:
            part.reload(plan, state)
        else:
            if part:
                self._parts.pop(plan.training).leave()
            self._parts[plan.training] = Steps(plan, state)


class Steps:
    def __init__(self, plan: Plan, state: Mapping[str, Array]) -> None:
        self.plan = plan
        self._scope = Scope(state)
        for name in plan.homes:
            variable = plan.step.compute.variables[name]
            self._scope[name] = np.zeros(resolve_shape(variable.shape, {}), variable.dtype)
        executor = Executor(scope=self._scope, frozen=plan.frozen, **plan.engine.options)
        # The update comes first, since it decides how tables lie in memory.
        programs = plan.step.update, plan.norms, plan.lookup
        self._update, self._norms, self._lookup = (executor.compile(x) if x.results else None for x in programs)
        self._compute = executor.compile(plan.step.compute)
        self._exchanged = {*plan.step.summed, *plan.step.listed}
        self._summed = [name for name in plan.step.summed if name in plan.step.update.inputs]
        self._joined = [name for name in plan.step.listed if name in plan.step.update.inputs]
        self._group: Group | SharingGroup | None = None
        self._client: Client | None = None
        self._ready = False
        self._done: int | None = None

    def reload(self, plan: Plan, state: Mapping[str, Array]) -> None:
        self.leave()
        self.plan, self._done = plan, None
        self._scope.update(state)

    def join(self, meeting: str, rank: int, everyone: Sequence[Identity], servers: Sequence[Any], done: int) -> None:
        plan, settings = self.plan, self.plan.settings
        self._client = Client(plan, servers, rank) if servers else None
        if plan.in_lockstep and len(everyone) > 1:
            together = len({each.machine for each in everyone}) == 1 and len(everyone) <= MOST_SHARING
            if together and settings.shared_memory and not plan.engine.on_gpu:
                self._group = SharingGroup(meeting, rank, [each.process for each in everyone], settings.patience)
            else:
                from oarlock.cluster.group import Group  # PyTorch is slow to import, and large.

                self._group = Group(meeting, rank, len(everyone), plan.engine.on_gpu, settings.patience)
        self._ready, self._done = True, done

    def leave(self) -> None:
        group, self._group, self._ready = self._group, None, False
        if group:
            group.close()

    def done(self) -> int | None:
        """The last batch that this worker's state takes in."""
        return self._done

    def state(self) -> dict[str, Array]:
        return {name: self._scope[name] for name in self.plan.step.update.updates}

    def run(self, shares: Sequence[Share]) -> Outcome:
        """After a failure, it does nothing until it joins again."""
        self._outcome = outcome = Outcome()
        self._clock = time.perf_counter()
        try:
            if not self._ready:
                raise Halted("an earlier piece failed")
            for share, feeds in self._fed(shares):
                outcome.at = share.number
                self._step(share, feeds)
            if self._client:
                self._client.settle()
            return outcome
        except Exception as error:
            outcome.error = cause_of(error).with_traceback(None)
        self.leave()
        if self._client:
            with suppress(ray.exceptions.RayError):
                self._client.settle()
        return outcome

    def _fed(self, shares: Sequence[Share]) -> Iterator[tuple[Share, dict[str, Any]]]:
        """Where staleness allows it, a share's rows are asked for before the step that precedes it."""
        plan = self.plan
        early = self._client and (not plan.training or (plan.settings.staleness or 0) >= plan.settings.workers)
        upcoming = None
        for place, share in enumerate(shares):
            feeds, pull = upcoming or self._prepared(share)
            if self._client and pull:
                self._outcome.at = share.number
                rows, whole = self._client.finish_pull(pull)
                self._scope.update(whole)
                feeds |= {PULLED + name: array for name, array in rows.items()}
                self._lap("pull")
            upcoming = self._prepared(shares[place + 1]) if early and place + 1 < len(shares) else None
            yield share, feeds

    def _prepared(self, share: Share) -> tuple[dict[str, Any], Pull | None]:
        plan, self._outcome.at = self.plan, share.number
        if not share.rows:
            return {}, None
        feeds = share.feeds
        if plan.parse:
            feeds = plan.parse(feeds)
            if not plan.training:
                self._outcome.feeds[share.number] = feeds
        self._lap("read")
        pull = None
        if self._client:
            after = 0 if not plan.training or plan.in_lockstep else share.number - 1 - (plan.settings.staleness or 0)
            pull = self._client.start_pull(after, self._lookup(feeds) if self._lookup else {})
            self._lap("pull")
        return {**feeds, SHARE: np.array(share.rows / share.batch_rows), FIRST_ROW: np.array(share.first_row)}, pull

    def _step(self, share: Share, feeds: Mapping[str, Array]) -> None:
        outputs = self._compute(feeds) if share.rows else self._nothing()
        self._lap("compute")
        if self.plan.training:
            self._learn(share.number, outputs)
        if share.rows:
            kept = {name: array for name, array in outputs.items() if name not in self._exchanged}
            self._outcome.results[share.number] = share.rows, kept

    def _learn(self, number: int, gradients: dict[str, Array]) -> None:
        client = self._client
        norms: dict[str, Array] = {}
        if client:
            client.push(number, gradients)
            if self._group:  # So whoever gets through the exchange knows that the servers have every push.
                client.settle()
            self._lap("push")
        if self._group:
            parts = [gradients[name] for name in self._summed], [gradients[name] for name in self._joined]
            gradients = dict(zip([*self._summed, *self._joined], self._group.exchange(*parts), strict=True))
            self._lap("exchange")
        if client:
            if self.plan.clips:
                for part in (*client.norms(number), self._norms(gradients) if self._norms else {}):
                    norms |= {name: norms.get(name, 0) + term for name, term in part.items()}
            client.apply(number, norms)
        self._done = None  # An update that fails may have changed some weights.
        if self._update:
            self._update(gradients | norms)
        self._done = number
        self._lap("update")

    def _nothing(self) -> dict[str, Array]:
        """The gradients of a share without rows."""
        outputs, sizes = self.plan.step.compute.outputs, defaultdict[str, int](int)
        return {
            name: np.zeros(resolve_shape(outputs[name].shape, sizes), outputs[name].dtype) for name in self._exchanged
        }

    def _lap(self, phase: str) -> None:
        now = time.perf_counter()
        self._outcome.seconds[phase] += now - self._clock
        self._clock = now
