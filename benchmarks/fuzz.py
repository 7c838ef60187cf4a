"""Mutates valid files and gives them to Oarlock's parsers. Exits non-zero if any does more than raise OarlockError.

    python benchmarks/fuzz.py [TARGET ...] [--seconds 20 | --cases N] [--first 0]

A case depends only on its target and its number, so `--first NUMBER --cases 1` repeats one. Cases run in a forked
process, under a cap on memory and on processor time, and may open only their own folder and Python's. Needs Linux.
"""

import argparse
import contextlib
import io
import math
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import psutil

from oarlock.errors import OarlockError

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))
from tests.formats.mutations import mutated  # noqa: E402
from tests.formats.targets import TARGETS  # noqa: E402

FORK = multiprocessing.get_context("fork")
SPARE_BYTES, CASE_SECONDS = 2 << 30, 10
FORBIDDEN = ("socket.", "subprocess.", "os.system", "os.exec", "os.spawn", "os.posix_spawn")
CHANGES = ("os.remove", "os.rename", "os.mkdir", "os.rmdir")


class TrespassError(BaseException):
    """No parser catches it."""


def confine(home, runs_programs):
    libraries = (sys.prefix, sys.base_prefix, *filter(None, sys.path), "/proc", "/sys")
    readable = tuple(map(os.path.realpath, (home, *libraries)))

    def watch(event, arguments):
        if event.startswith(FORBIDDEN) and not runs_programs:
            raise TrespassError(event, arguments)
        if (event == "open" or event in CHANGES) and isinstance(arguments[0], str | Path):
            path = os.path.normpath(home / arguments[0])
            writes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if not path.startswith(str(home) if writes and "__pycache__" not in path else readable):
                raise TrespassError(event, path)

    if not runs_programs:  # A sanitizer reserves terabytes.
        cap = psutil.Process().memory_info().vms + SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    sys.addaudithook(watch)


@contextlib.contextmanager
def copied(valid):
    folder = shutil.copytree(valid, valid.with_name("case"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def processor_seconds():
    return sum(os.times()[:4])


def run_cases(name, valid, seeds, numbers, seconds, counts):
    """`counts` has the case in hand, and how many were accepted, refused and faulty."""
    target, places = TARGETS[name], set()
    confine(valid.parents[1], name == "c-weights")
    for counts[0] in numbers:
        if processor_seconds() > seconds:
            break
        chance = random.Random(f"{name} {counts[0]}")
        with copied(valid) as folder, contextlib.redirect_stderr(io.StringIO()):
            file = folder / (seed := chance.choice(seeds))
            file.write_bytes(mutated(file.name, file.read_bytes(), chance))
            signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
            try:
                target.use(folder, file)
                counts[1] += 1
            except OarlockError:
                counts[2] += 1
            except BaseException as error:
                counts[3] += 1
                ours = [each for each in traceback.extract_tb(error.__traceback__) if str(REPOSITORY) in each.filename]
                if (place := f"{Path(ours[-1].filename).name}:{ours[-1].lineno}") not in places:
                    places.add(place)
                    print(f"{name} {counts[0]} ({seed}): {place}: {ascii(error)[:200]}", flush=True)


def fuzz(name, home, options):
    (valid := home / name / "valid").mkdir(parents=True)
    target, counts = TARGETS[name], FORK.RawArray("q", [options.first - 1, 0, 0, 0])
    target.write(valid)
    seeds = sorted(file.relative_to(valid) for file in valid.glob(target.damaged))
    for seed in {seeds[0], seeds[-1]}:  # They must be accepted, and that loads the code that every fork needs.
        with copied(valid) as folder, contextlib.redirect_stderr(io.StringIO()):
            target.use(folder, folder / seed)
    until = processor_seconds() + (math.inf if options.cases else options.seconds)
    while True:
        numbers = range(counts[0] + 1, options.first + (options.cases or sys.maxsize))
        left = until - processor_seconds()
        (process := FORK.Process(target=run_cases, args=(name, valid, seeds, numbers, left, counts))).start()
        process.join()
        if not process.exitcode:
            break
        counts[3] += 1
        ending = "ran out of time" if process.exitcode == -signal.SIGPROF else f"ended the process ({process.exitcode})"
        print(f"{name} {counts[0]}: {ending}", flush=True)
        shutil.rmtree(valid.with_name("case"), ignore_errors=True)
    print("{}: {:,} accepted, {:,} refused, {:,} faults".format(name, *counts[1:]), flush=True)
    return counts[3]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20, help="of processor time for each target")
    parser.add_argument("--cases", type=int, help="for each target")
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["OARLOCK_CACHE"] = tempfile.tempdir = home = os.path.realpath(home)
        sys.exit(sum(fuzz(name, Path(home), options) for name in options.targets) > 0)


if __name__ == "__main__":
    main()
