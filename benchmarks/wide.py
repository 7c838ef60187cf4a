"""Every feature beside its fastest peer, at three sizes. It ends with the ratios, worst first.

    python benchmarks/wide.py [NAME ...] [--threads 1] [--seconds 0.1]

A NAME is a group, such as `readers`; some of its cases, such as `readers.json*`; or another benchmark with its
arguments, such as "clicks headline". The default is every group, and `all` adds every other benchmark but `full_log`.
Needs Linux, a C compiler, the `bench` and `test` extras, and the reference data.
"""

import argparse
import compileall
import fnmatch
import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

GROUPS = "readers", "features", "metrics", "search", "scoring", "saving", "interfaces", "starting"
OTHERS = "clicks", "zoo", "tables", "images", "layers", "sequences", "inference", "serving", "precision", "updates"


def hold_to(threads):
    """Libraries read these when they are imported, and child processes inherit them."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[name] = str(threads)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=GROUPS, help=" ".join([*GROUPS, *OTHERS, "full_log"]))
    parser.add_argument("--threads", type=int, default=1, help="with 1 a time is CPU time, and else the clock's")
    parser.add_argument("--seconds", type=float, default=0.1, help="spent on each side at each size, or a few calls")
    options = parser.parse_args()
    names = [*GROUPS, *OTHERS] if options.names == ["all"] else options.names
    patterns = [name if "." in name else f"{name}.*" for name in names if name.partition(".")[0] in GROUPS]
    scripts = [shlex.split(name) for name in names if name.partition(".")[0] not in GROUPS]
    sys.stdout.reconfigure(line_buffering=True)

    failed = []
    for name, *arguments in scripts:
        if not (script := Path(__file__).with_name(f"{name}.py")).exists():
            parser.error(f"there is no group or benchmark {name}")
        print(f"== {name}")
        failed += [name] * bool(subprocess.run([sys.executable, script, *arguments]).returncode)

    hold_to(options.threads)
    from wide_cases import harness

    # As pip does for an installed package, and has done for the peers.
    compileall.compile_dir(Path(importlib.util.find_spec("oarlock").origin).parent, quiet=1)

    for group in dict.fromkeys(pattern.partition(".")[0] for pattern in patterns):
        importlib.import_module(f"wide_cases.{group}")
    if unmatched := [pattern for pattern in patterns if not fnmatch.filter(harness.CASES, pattern)]:
        parser.error(f"{unmatched[0]} is none of {', '.join(harness.CASES)}")
    chosen = [case for name, case in harness.CASES.items() if any(fnmatch.fnmatch(name, each) for each in patterns)]
    with tempfile.TemporaryDirectory() as folder:
        failed += harness.run(chosen, Path(folder), options.seconds)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
