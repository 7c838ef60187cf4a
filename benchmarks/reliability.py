"""Kills training, fills its disk, and starts it twice at once. Exits non-zero at the first loss or changed bit.

    python benchmarks/reliability.py [kills] [full] [twice] [--times 100] [--seed 0] [--small-disk FOLDER]

Each part alternates between a PaddleRec job and a table job, as `oarlock train` in forked processes, so it needs POSIX.
`full` limits the size of files. To fill a real disk instead, give it one of its own:

    unshare --map-root-user --mount sh -c \
        'mount -t tmpfs -o size=4m none /mnt && python benchmarks/reliability.py full --small-disk /mnt'
"""

import contextlib
import io
import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from functools import partial
from pathlib import Path

from common import parser_of

import oarlock as ok
from oarlock.caching import cache_folder
from oarlock.cli import main as oarlock
from oarlock.train import folders

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.formats.sources import write_slot_job, write_table_job

FORK = multiprocessing.get_context("fork")
REFUSED = 3


class Job:
    """Learns what an unbroken run saves, and what an earlier run with another seed left in its place."""

    def __init__(self, file, key, home):
        self.name, self._file, self._key, self.work = file.parent.name, file, key, home / "work"
        self.out, self._earlier = self.work / "out", file.with_name("earlier")
        assert not (refusal := self.train("--seed", "1")), refusal
        self.sound = {bits for files in self.saved().values() for bits in files}
        shutil.move(self.work, self._earlier)
        self.reset()
        self.train()  # Also warms this process, which the others are forked from.
        self.unbroken = self.saved()
        self.sound |= {bits for files in self.unbroken.values() for bits in files}
        self.reset()
        self.changes = self.run()[1]

    def reset(self):
        for folder in (self.work, cache_folder() / "tables"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self._earlier, self.work, ignore=shutil.ignore_patterns("checkpoints"))

    def train(self, *options):
        """What it refused with, if it did."""
        out = ["-o", f"{self._key}={self.out}"] if self._key else ["--out", str(self.out)]
        said = io.StringIO()
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            try:
                oarlock(["train", "-m", str(self._file), *out, "--threads=1", "--save-every=3", "--resume", *options])
            except SystemExit as stop:
                return said.getvalue().splitlines()[-1] if stop.code else None

    def start(self, moment=None, act=None):
        """A process that calls `act` just before its change to the disk of that number."""
        count, reason = FORK.RawValue("q"), FORK.RawArray("c", 1000)

        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"):
                count.value += 1
                if count.value == moment:
                    act()

        def child():
            sys.addaudithook(watch)
            if message := self.train():
                reason.value = message.encode()[:999]
                sys.exit(REFUSED)

        (process := FORK.Process(target=child)).start()

        def outcome():
            process.join()
            return process.exitcode, count.value, reason.value.decode()

        return outcome

    def run(self, moment=None, act=None):
        return self.start(moment, act)()

    def models(self):
        return [self.out / str(epoch) for epoch in range(2)] if self._key else [self.out]

    def saved(self):
        names = (folders.WEIGHTS, folders.OPTIMIZER)
        return {path: [folders.verified_files(path)[name].read_bytes() for name in names] for path in self.models()}

    def check_models_load(self):
        assert all(bits in self.sound for files in self.saved().values() for bits in files), "a model is of neither run"
        for path in [*self.models(), *self.work.glob("**/step-*")]:
            ok.load(path)

    def check_finished(self):
        assert self.saved() == self.unbroken, "the bits differ from the unbroken run's"
        assert not (left := [it for it in self.work.glob("**/.*") if not folders.is_ours(it.name)]), (
            f"left behind: {left}"
        )


def kill(chance):
    """At that very change to the disk, or at any instruction of the next few milliseconds."""
    now = partial(os.kill, os.getpid(), signal.SIGKILL)
    return now() if chance.random() < 0.5 else threading.Timer(chance.uniform(0, 0.01), now).start()


def kills(job, chance, options):
    """A run that is killed and resumed until it ends."""
    tally = Counter()
    while True:
        moment = chance.randint(1, job.changes // 2) if tally["kills"] < options.left else None
        status, _, reason = job.run(moment, partial(kill, random.Random(chance.random())))
        assert status in (0, -signal.SIGKILL), reason
        job.check_models_load()
        if not status:
            return tally
        tally["kills"] += 1
        tally["of them inside a save"] += any(job.work.glob("**/.*.partial")) or any(job.work.glob("**/.*.replaced"))


def full(job, chance, options):
    room, ballast = chance.choice([0, chance.randint(0, 20_000)]), job.work.with_name("ballast")

    def fill():
        if options.small_disk:
            ballast.write_bytes(bytes(max(shutil.disk_usage(ballast.parent).free - room, 0)))
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room // 4, room // 4))

    status, _, reason = job.run(chance.randint(1, job.changes), fill)
    assert not status or (status == REFUSED and "cannot be written" in reason), reason
    job.check_models_load()
    ballast.unlink(missing_ok=True)
    assert not (again := job.run())[0], again
    return Counter({"full disks": 1, "of them stopped the run": bool(status)})


def twice(job, chance, options):
    """The second run starts while the first is at any point, with an empty cache of features between them."""
    reached, ended = FORK.Event(), FORK.Event()
    moment = chance.randint(1, job.changes // 2)
    first = job.start(moment, lambda: (reached.set(), ended.wait(60)))
    assert reached.wait(60)
    outcomes = [job.run()]
    ended.set()
    outcomes.append(first())
    refused = [reason for status, _, reason in outcomes if status]
    assert len(refused) < 2 and all("another run is writing there" in reason for reason in refused), refused
    return Counter({"second runs": 1, "of them refused": len(refused)})


PARTS = {kills: "kills", full: "full disks", twice: "second runs"}


def main():
    parser = parser_of(__doc__, [part.__name__ for part in PARTS])
    parser.add_argument("--times", type=int, default=100, help="for each part, over both jobs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(dir=options.small_disk) as disk:
        os.environ["OARLOCK_CACHE"] = str(Path(home, "cache"))
        for write, key in ((write_slot_job, "runner.model_save_path"), (write_table_job, None)):
            job = Job(write(Path(home, "deepfm" if key else "table")), key, Path(disk))
            for part in (part for part in PARTS if part.__name__ in options.parts):
                tally = Counter()
                for trial in itertools.count():
                    if (left := -(-options.times // 2) - tally[PARTS[part]]) <= 0:
                        break
                    job.reset()
                    options.left = left
                    tally += part(job, random.Random(f"{options.seed} {job.name} {part.__name__} {trial}"), options)
                    job.check_finished()
                counts = ", ".join(f"{count} {name}" for name, count in tally.items())
                print(f"{job.name}: {counts}; every model loaded, and every run ended bit for bit", flush=True)
            shutil.rmtree(job.work)


if __name__ == "__main__":
    main()
