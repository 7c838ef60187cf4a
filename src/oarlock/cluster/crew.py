"""The actors of a cluster, in one placement group. Ray restarts one that dies; it comes back empty."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from oarlock.cluster.server import Server
from oarlock.cluster.session import Environment
from oarlock.cluster.settings import Settings
from oarlock.cluster.worker import Worker
from oarlock.errors import ClusterError
from oarlock.runtime import Engine

_PLACING_SECONDS = 5.0
_POLL_SECONDS = 0.2


class Crew:
    def __init__(self, settings: Settings, engine: Engine, environment: Environment) -> None:
        self.settings = settings
        self.engine = engine
        self.workers: list[Any] = []
        self.servers: list[Any] = []
        self.seconds: Counter[str] = Counter()
        """What the first worker has spent on each phase of training."""
        self._environment = environment
        self._needs = {"CPU": engine.threads or 1, **({"GPU": 1} if engine.on_gpu else {})}
        self._group: Any = None
        self._machines: set[str] = set()

    @property
    def can_grow(self) -> bool:
        """Whether a machine has joined that a missing worker might use."""
        return len(self.workers) < self.settings.workers and not _machines().keys() <= self._machines

    def muster(self) -> None:
        """Returns when every actor answers. If machines have come or gone, the actors are all new."""
        deadline = time.monotonic() + self.settings.patience
        while True:
            if self._group is None or self.can_grow or self._has_lost_a_machine():
                self.dismiss()
                self._hire()
            calls = [actor.identify.remote() for actor in (*self.workers, *self.servers)]
            while ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS)[1]:
                if self._has_lost_a_machine() or time.monotonic() > deadline:
                    break
            try:
                ray.get(calls, timeout=0)
                return
            except ray.exceptions.RayError as error:
                if time.monotonic() > deadline:
                    raise ClusterError(f"the workers do not start: {error}") from None
                if isinstance(error, ray.exceptions.ActorDiedError) and error.actor_init_failed:
                    raise ClusterError(f"a worker cannot start; is Oarlock installed everywhere? {error}") from None
                time.sleep(_POLL_SECONDS)

    def restart(self, actors: Sequence[Any]) -> None:
        for actor in actors:
            ray.kill(actor, no_restart=False)

    def dismiss(self) -> None:
        for actor in (*self.workers, *self.servers):
            ray.kill(actor)
        if self._group is not None:
            ray.util.remove_placement_group(self._group)
        self.workers, self.servers, self._group = [], [], None

    def _has_lost_a_machine(self) -> bool:
        return bool(ray.util.placement_group_table(self._group)["state"] != "CREATED")

    def _hire(self) -> None:
        count = self._reserve()

        def start(kind: type, place: int, needs: dict[str, int]) -> Any:
            bundle = PlacementGroupSchedulingStrategy(self._group, place)
            cores, gpus = needs["CPU"], needs.get("GPU", 0)
            remote: Any = ray.remote(num_cpus=cores, num_gpus=gpus, max_restarts=-1, scheduling_strategy=bundle)(kind)
            return remote.remote(self._environment)

        self.workers = [start(Worker, place, self._needs) for place in range(count)]
        self.servers = [start(Server, count + place, {"CPU": 1}) for place in range(self.settings.servers)]

    def _reserve(self) -> int:
        """Makes the placement group, for as many workers as there is room for."""
        settings, machines = self.settings, _machines()
        least = settings.min_workers or settings.workers
        room = sum(min(has.get(name, 0) // need for name, need in self._needs.items()) for has in machines.values())
        count = max(min(int(room), settings.workers), least)
        while True:
            bundles: list[Any] = [self._needs] * count + [{"CPU": 1}] * settings.servers
            self._group = ray.util.placement_group(bundles)
            self._machines = set(machines)
            if self._group.wait(settings.patience if count == least else _PLACING_SECONDS):
                return count
            self.dismiss()
            if count == least:
                raise ClusterError(
                    f"after {settings.patience:g} s the cluster still has no room for {least} workers with "
                    f"{self._needs} each and {settings.servers} servers; add machines, or ask for fewer"
                )
            count = max(count - max(count // 8, 1), least)


def _machines() -> dict[str, dict[str, float]]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
