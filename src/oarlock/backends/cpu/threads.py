"""The threads that help with steps. See `emit.team` for how they share the work."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import math
import os
import sys
import threading
from functools import cache
from pathlib import Path

import psutil

from oarlock.backends.cpu.machine_code import Library, cached_object
from oarlock.backends.cpu.placement import aligned_zeros
from oarlock.backends.cpu.target import Target
from oarlock.backends.cpu.words import REST, REST_ARGUMENT, THREADS, YIELD, team_words

_CGROUP = Path("/sys/fs/cgroup")


def default_threads() -> int:
    """One for each physical core that this process may use, within its container's quota."""
    logical = psutil.cpu_count() or 1
    allowed = logical if sys.platform == "darwin" else len(psutil.Process().cpu_affinity())
    return max(1, min(allowed, psutil.cpu_count(logical=False) or logical, _quota() or logical))


def _quota() -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # Control groups 2, then 1.
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_bytes().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


@cache
def _ways_to_wait() -> tuple[int, ...]:
    """The addresses of a call that offers the core to another thread and of one that sleeps, and how long to sleep."""
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        functions, duration = (kernel.SwitchToThread, kernel.Sleep), 0  # Any longer sleep lasts up to 16 ms.
    else:
        libc = ctypes.CDLL(None)
        functions, duration = (libc.sched_yield, libc.usleep), 1
    return *(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions), duration


class Team:
    """Hold `lock` for the length of a step."""

    def __init__(self, target: Target, threads: int) -> None:
        self.lock = threading.Lock()
        self.words = aligned_zeros(8 * team_words(threads)).view("int64")
        self.words[[THREADS, YIELD, REST, REST_ARGUMENT]] = threads, *_ways_to_wait()
        self.address = self.words.ctypes.data
        self.asleep: list[threading.Semaphore] = []
        self._closing = False
        self._helpers = [
            threading.Thread(target=self._help, args=(seat,), name=f"oarlock-{seat}", daemon=True)
            for seat in range(1, threads)
        ]
        if self._helpers:
            from oarlock.backends.cpu.emit.module import Module
            from oarlock.backends.cpu.emit.team import export_assist

            module = Module(target)
            export_assist(module)
            self._library = Library(cached_object(str(module), target), target, ["assist"])
            self._assist = self._library.function("assist", None, ctypes.c_void_p, ctypes.c_int64)
            for helper in self._helpers:
                helper.start()
            atexit.register(self._close)

    def wake(self) -> None:
        while self.asleep:
            self.asleep.pop().release()

    def _help(self, seat: int) -> None:
        alarm = threading.Semaphore(0)
        while True:
            self.asleep.append(alarm)
            if self._closing or not alarm.acquire() or self._closing:
                return
            self._assist(self.address, seat)

    def _close(self) -> None:
        """The helpers must be out of the generated code before the interpreter unloads it."""
        self._closing = True
        self.wake()
        for helper in self._helpers:
            helper.join(timeout=5)


@cache
def _shared_team(target: Target, threads: int) -> Team:
    return Team(target, threads)


def team_for(target: Target, threads: int) -> Team:
    """Programs share helpers. Those that need none get a team each, so they can run at the same time."""
    return Team(target, 1) if threads == 1 else _shared_team(target, threads)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_shared_team.cache_clear)
