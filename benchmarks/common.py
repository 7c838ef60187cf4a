"""What the benchmarks share: the reference folder, the peers, and running Oarlock's command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

SHARED = Path(os.environ.get("OARLOCK_SHARED") or Path(__file__).resolve().parents[2] / "shared")


def run_json(*command, **options):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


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
