"""Counts rows and time, and works out the speed and the time left."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from oarlock.train.events import Progressed
from oarlock.train.report import Report

REFRESH_SECONDS = 0.5
_SAMPLES = 20


class Compiled(Protocol):
    @property
    def compile_seconds(self) -> float: ...


class _Sample(NamedTuple):
    seconds: float
    rows: int
    waited: float
    fraction: float


class Pace:
    """The clock starts when this is made. The loop that owns it adds to `rows` and `waited`."""

    def __init__(self, function: Compiled, threads: int, fraction: float | None = 0.0) -> None:
        self.rows = 0
        self.waited = 0.0
        self.first_step_at: float | None = None
        self._function = function
        self._threads = threads
        self._origin = self._clock()
        self._samples = deque([_Sample(0.0, 0, 0.0, fraction or 0.0)], _SAMPLES)

    def _clock(self) -> float:
        return time.perf_counter() - self._function.compile_seconds

    @property
    def seconds(self) -> float:
        return self._clock() - self._origin

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._origin += self._clock() - started

    def progress(self, activity: str, fraction: float | None, recent: dict[str, float], steps: int) -> Progressed:
        then, now = self._samples[0], _Sample(self.seconds, self.rows, self.waited, fraction or 0.0)
        self._samples.append(now)
        seconds, gained = max(now.seconds - then.seconds, 1e-9), now.fraction - then.fraction
        left = seconds * (1 - now.fraction) / gained if gained > 0 else None
        speed, waiting = (now.rows - then.rows) / seconds, (now.waited - then.waited) / seconds
        return Progressed(activity, self.rows, fraction, speed, left, waiting, self._threads, recent, steps)

    def report(self, seconds: float, metrics: dict[str, float]) -> Report:
        waiting = self.waited / seconds if seconds else 0.0
        return Report(self.rows, seconds, self._function.compile_seconds, waiting, self.first_step_at, metrics)
