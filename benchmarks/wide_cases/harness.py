"""Times the sides of a case in turn, and reports ratios and growth."""

import ctypes
import gc
import math
import os
import re
import time
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from common import finished

OURS = "Oarlock"
THREADS = len(os.sched_getaffinity(0))
TURNS = 3
LONG_SECONDS = 0.3
"""A side whose call takes longer is timed just once, and is left out from then on if it is also far behind."""
FAR_BEHIND = 3
MOST_GROWTH = 14
"""For ten times the work. The rest allows for a sort's logarithm, and for data that outgrows a cache."""
LEAST_BYTES = 4 << 20
"""Smaller peaks are lost in what the allocator holds anyway."""
CASES = {}
_cpu_time = time.process_time if THREADS == 1 else time.perf_counter


@dataclass(frozen=True)
class Case:
    name: str
    sides: Callable
    sizes: tuple[int, ...]
    unit: str
    note: str


@dataclass(frozen=True)
class Result:
    case: Case
    size: int
    seconds: dict[str, float]
    peak: int

    @property
    def peer(self):
        return min(self.seconds.keys() - {OURS}, key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds[self.peer] / self.seconds[OURS]

    def __str__(self):
        times = ", ".join(f"{side} {1e3 * self.seconds[side]:,.3f} ms" for side in (OURS, self.peer))
        return f"{self.ratio:6.2f}x  {self.case.name}, {self.size:,} {self.case.unit}: {times}"


def case(*sizes, unit="rows", name=None, grows=True):
    """Registers `sides(folder, size)`, which yields a function for Oarlock and for each peer, by name.

    It runs at `sizes`, and if it `grows`, at ten times the last. Its docstring says how the sides' jobs differ.
    """

    def register(sides):
        title = f"{sides.__module__.rpartition('.')[2]}.{name or sides.__name__}"
        CASES[title] = Case(title, contextmanager(sides), sizes + (10 * sizes[-1],) * grows, unit, sides.__doc__ or "")
        return sides

    return register


class Command:
    """A side that is a process of its own. `before` runs outside its time."""

    def __init__(self, *arguments, before=lambda: None, **options):
        self._arguments, self._before, self._options = arguments, before, options

    def measure(self):
        self._before()
        run = finished(*self._arguments, **self._options)
        return run.cpu_seconds if THREADS == 1 else run.seconds, run.peak


class Remote:
    """A side whose work is done by the server `process`, so that only the clock can time it."""

    def __init__(self, request, process):
        self.request, self.process = request, process


def _kilobytes(process, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text(encoding="utf-8"))[1])


def _first_call(side):
    """Its seconds, and how far it raises the process's memory."""
    if isinstance(side, Command):
        return side.measure()
    process = side.process if isinstance(side, Remote) else "self"
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path(f"/proc/{process}/clear_refs").write_text("5", encoding="utf-8")  # Resets the peak.
    before = _kilobytes(process, "VmRSS")
    seconds = _seconds(side, 1)
    return seconds, 1024 * max(_kilobytes(process, "VmHWM") - before, 0)


def _seconds(side, calls):
    if isinstance(side, Command):
        return side.measure()[0]
    call, clock = (side.request, time.perf_counter) if isinstance(side, Remote) else (side, _cpu_time)
    started = clock()
    for _ in range(calls):
        call()
    return (clock() - started) / calls


def _race(sides, seconds):
    """Each side's least time over some turns, and Oarlock's peak memory."""
    firsts = {name: _first_call(side) for name, side in sides.items()}
    best = {name: first for name, (first, _) in firsts.items()}
    for turn in range(TURNS):
        for name, side in sides.items():
            # A function's first call may have compiled or imported something.
            if best[name] < LONG_SECONDS or not (turn or isinstance(side, Command)):
                ending = time.perf_counter() + seconds / TURNS
                while True:
                    best[name] = min(best[name], _seconds(side, math.ceil(1e-3 / best[name])))
                    if time.perf_counter() > ending:
                        break
    return best, firsts[OURS][1]


def _results(case, folder, seconds):
    behind = set()
    for size in case.sizes:
        (own := folder / f"{case.name}-{size}").mkdir()
        with case.sides(own, size) as sides:
            result = Result(case, size, *_race({name: sides[name] for name in sides if name not in behind}, seconds))
        limit = max(LONG_SECONDS / 10, FAR_BEHIND * result.seconds[result.peer])
        behind |= {name for name, each in result.seconds.items() if name != OURS and each > limit}
        others = (f"; {name} {1e3 * each:,.3f} ms" for name, each in result.seconds.items() if name != OURS)
        print(f"{result}{''.join(each for each in others if result.peer not in each)}; {result.peak / 1e6:,.0f} MB")
        del sides
        gc.collect(1)
        yield result


def _growth(usual, large):
    growths = {
        "time": large.seconds[OURS] / usual.seconds[OURS],
        "memory": large.peak / max(usual.peak, LEAST_BYTES),
    }
    beside = {"time": f" ({large.peer}'s {large.seconds[large.peer] / usual.seconds[large.peer]:.0f}x)"}
    return [
        f"{usual.case.name}: {what} grows {times:.0f}x{beside.get(what, '')} from {usual.size:,} to {large.size:,}"
        for what, times in growths.items()
        if times > MOST_GROWTH
    ]


def run(cases, folder, seconds):
    """Gives the names of the cases that failed."""
    worst, growing, failed = [], [], []
    for case in cases:
        try:
            results = list(_results(case, folder, seconds))
        except Exception:
            traceback.print_exc()
            failed.append(case.name)
            continue
        worst.append((min(results, key=lambda result: result.ratio), results[-1]))
        growing += _growth(*results[-2:]) if len(results) > 1 else []
    if worst:
        print("\nGrowing faster than the work:", *growing or ["nothing"], sep="\n  ")
        print("\nThe fastest peer's time over Oarlock's, at each case's worst size:")
    for result, largest in sorted(worst, key=lambda pair: pair[0].ratio):
        print(result if result is largest else f"{result}; {largest.ratio:.2f}x at {largest.size:,}")
        if result.case.note and result.ratio < 1:
            print(f"         {result.case.note}")
    return failed
