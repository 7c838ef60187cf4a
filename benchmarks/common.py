"""What the benchmarks share: their arguments, the reference folder, the peers, and running Oarlock's command line."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SHARED = Path(os.environ.get("OARLOCK_SHARED") or Path(__file__).resolve().parents[2] / "shared")


def parser_of(description, parts):
    """With the argument `parts`, by default all of them. A misspelt one is refused, so that it cannot seem to pass."""

    def part(name):
        if name not in parts:
            raise argparse.ArgumentTypeError(f"there is no {name}; choose from {', '.join(parts)}")
        return name

    sys.stdout.reconfigure(line_buffering=True)
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", type=part, default=list(parts), help=f"of {', '.join(parts)}; by default all"
    )
    return parser


def run_json(*command, **options):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


class Finished(NamedTuple):
    output: bytes
    seconds: float
    cpu_seconds: float
    peak: int


def finished(*command, **options):
    """Runs Python with `command`, and watches its memory."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as messages:
        started, before, peak = time.perf_counter(), os.times(), 0
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=out, stderr=messages, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds, after = time.perf_counter() - started, os.times()
        out.seek(0), messages.seek(0)
        if process.returncode:
            raise RuntimeError(messages.read().decode())
        spent = after.children_user + after.children_system - before.children_user - before.children_system
        return Finished(out.read(), seconds, spent, peak)


def oarlock(*arguments, **options):
    return run_json("-m", "oarlock", *arguments, "--json", **options)


def peers(workload, *arguments):
    """Samples a second of PyTorch (the better of eager and compiled) and of JAX."""
    rates = run_json(SHARED / "tools" / "peers.py", workload, *arguments)
    return {"PyTorch": max(rate for name, rate in rates.items() if name.startswith("torch")), "JAX": rates["jax"]}


def compared(rate, others):
    return f"{rate:,.0f} a second: " + ", ".join(
        f"{rate / each:.2f}x {name} ({each:,.0f})" for name, each in others.items()
    )
