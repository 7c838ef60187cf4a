"""Random programs on one back end, against the reference.

    python benchmarks/differential.py guarded --log differential.jsonl [--seeds 0 10000] [--every N] [--seconds S]

The same command goes on where the log ends. A seed that fails, crashes or hangs is named, with the fewest moves at
which it still does; `--show SEED MOVES` prints that program and runs it in this process. See docs/architecture.md.
"""

import argparse
import faulthandler
import json
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # The programs are the tests'.
from tests.backends.differential.trials import EXPORTS, PACK, Settings, Trial
from tests.backends.random_graphs import MOST_MOVES

HANG_SECONDS = 300


def attempt(backend, seeds, most_moves):
    """What went wrong, if anything, and the CPU time."""
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    started, fault = time.process_time(), None
    try:
        trial = Trial(seeds, most_moves)
        trial.compare(backend)
    except Exception as error:
        fault = f"{error!r:.400} in {traceback.extract_tb(error.__traceback__)[-1].name}"
    faulthandler.cancel_dump_traceback_later()
    return fault, time.process_time() - started


class Worker:
    """A process that is replaced when it dies."""

    def __init__(self, backend):
        self.backend, self.pool, self.seconds = backend, ProcessPoolExecutor(1), 0

    def fault(self, seeds, most_moves=None):
        try:
            fault, seconds = self.pool.submit(attempt, self.backend, seeds, most_moves).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            return "the process crashed or hung"
        self.seconds += seconds
        return fault

    def faults(self, seeds):
        if not (together := self.fault(seeds)):
            return {}
        alone = {seed: fault for seed in seeds if (fault := self.fault([seed]))}
        named = {seed: f"from {self.fewest_moves(seed)} moves on: {fault}" for seed, fault in alone.items()}
        return named or dict.fromkeys(seeds, f"only in its pack: {together}")

    def fewest_moves(self, seed):
        return next((most for most in range(MOST_MOVES) if self.fault([seed], most)), MOST_MOVES)


def summarise(records):
    agreed, failed, seconds = Counter(), Counter(), Counter()
    for record in records:
        backend, faults = record["backend"], record["faults"]
        where = f"{backend} {record['isa'] or 'host'}" if backend in ("cpu", "guarded") else backend
        agreed[where] += PACK - len(faults)
        failed[where] += len(faults)
        seconds[where] += record["seconds"]
        for seed, fault in faults.items():
            print(f"{where}, seed {seed}, {fault}")
    for where in sorted(agreed):
        print(f"{where}: {agreed[where]:,} agree, {failed[where]} do not, in {seconds[where]:.0f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backend", choices=["guarded", "cpu", "torch", *EXPORTS])
    parser.add_argument("--log", type=Path, default=Path("differential.jsonl"))
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 10_000], metavar=("FIRST", "END"))
    parser.add_argument("--every", type=int, default=1, help="takes one pack in this many")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="starts no pack after this long")
    parser.add_argument("--retry", action="store_true", help="runs the packs that failed again")
    parser.add_argument("--show", type=int, nargs=2, metavar=("SEED", "MOVES"))
    options = parser.parse_args()
    if options.show:
        trial = Trial(options.show[:1], options.show[1])
        print(trial, trial.graphs[0].step_sizes, trial.program, sep="\n", flush=True)
        return trial.compare(options.backend)

    worker, deadline = Worker(options.backend), time.monotonic() + options.seconds
    with options.log.open("a+", encoding="utf-8", buffering=1) as log:
        log.seek(0)
        records = {(record["backend"], record["first"]): record for record in map(json.loads, log)}
        for first in range(options.seeds[0] // PACK * PACK, options.seeds[1], PACK * options.every):
            if time.monotonic() > deadline:
                break
            if (known := records.get((options.backend, first))) and not (options.retry and known["faults"]):
                continue
            worker.seconds = 0
            record = {"backend": options.backend, "first": first, "isa": Settings.of(first).isa}
            record |= {"faults": worker.faults(range(first, first + PACK)), "seconds": round(worker.seconds, 2)}
            records[options.backend, first] = record
            print(json.dumps(record), file=log)
    worker.pool.shutdown()
    summarise(records.values())
    sys.exit(any(record["faults"] for record in records.values()))


if __name__ == "__main__":
    main()
