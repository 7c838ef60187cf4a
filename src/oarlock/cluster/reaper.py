"""A script that outlives the driver: `reaper.py FOLDER PID...` ends those processes once its input closes.

When a driver is killed, Ray's agents spend a minute on telling its head, which is gone, and its folder would stay.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil


def reap(folder: str, *numbers: str) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM):  # They may reach the whole group, and this must be the last to end.
        signal.signal(kind, signal.SIG_IGN)
    processes = []
    for number in numbers:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(number)))  # Notes when it began, so a reused number is left alone.
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    reap(*sys.argv[1:])
