"""A worker's dealings with the parameter servers."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import ray

from oarlock.cluster.plan import Plan
from oarlock.graph import Array
from oarlock.graph.ops.indexing import checked_ids

_POLL_SECONDS = 0.001


class Pull(NamedTuple):
    wanted: Mapping[str, Array]
    requests: Sequence[tuple[int, dict[str, Array], list[str]]]
    calls: Sequence[Any]


class Client:
    def __init__(self, plan: Plan, servers: Sequence[Any], rank: int) -> None:
        self._plan, self._servers, self._rank = plan, servers, rank
        self._unanswered: list[Any] = []

    def start_pull(self, after: int, wanted: Mapping[str, Array]) -> Pull:
        """Asks for the weights as they are after step `after` or later, and the rows at the ids that are `wanted`."""
        plan, count = self._plan, len(self._servers)
        requests: list[Any] = [
            (after, {}, [name for name, home in plan.homes.items() if home == place]) for place in range(count)
        ]
        for label, ids in wanted.items():
            for table in plan.tables[label]:
                checked_ids(ids, plan.heights[table])
            for place, (_, rows, _) in enumerate(requests):
                rows |= dict.fromkeys(plan.tables[label], ids[ids % count == place] // count)
        return Pull(wanted, requests, [self._call(place, "pull", *each) for place, each in enumerate(requests)])

    def finish_pull(self, pull: Pull) -> tuple[dict[str, Array], dict[str, Array]]:
        """The tables' rows, and the whole variables."""
        answers = ray.get(list(pull.calls))
        for place, request in enumerate(pull.requests):
            while answers[place] is None:
                self.settle()  # The step that is awaited may be one of this worker's that has failed.
                time.sleep(_POLL_SECONDS)
                answers[place] = ray.get(self._call(place, "pull", *request))
        rows = {}
        for label, ids in pull.wanted.items():
            order = np.argsort((ids % len(answers)).astype(np.uint16), kind="stable")
            for table in self._plan.tables[label]:
                by_server = np.concatenate([answer[table] for answer in answers])
                rows[table] = np.empty_like(by_server)
                rows[table][order] = by_server
        return rows, {name: answers[home][name] for name, home in self._plan.homes.items()}

    def push(self, number: int, gradients: Mapping[str, Array]) -> None:
        plan, count = self._plan, len(self._servers)
        for place, feeds in enumerate(plan.server_feeds):
            own = {name: gradients[name] for name in feeds}
            for ids in plan.split_ids:
                here = np.flatnonzero(own[ids] % count == place)
                own |= {ids: own[ids][here] // count, **{rows: own[rows][here] for rows in plan.step.joined[ids]}}
            self._unanswered.append(self._call(place, "push", number, self._rank, own))

    def norms(self, number: int) -> list[Mapping[str, Array]]:
        return ray.get([self._call(place, "norms", number) for place in range(len(self._servers))])

    def apply(self, number: int, norms: Mapping[str, Array]) -> None:
        self._unanswered += [self._call(place, "apply", number, norms) for place in range(len(self._servers))]

    def settle(self) -> None:
        """Waits until the servers have dealt with everything that was sent."""
        calls, self._unanswered = self._unanswered, []
        if calls:
            ray.get(calls)

    def _call(self, place: int, method: str, *arguments: Any) -> Any:
        return self._servers[place].call.remote(self._plan.training, method, *arguments)
