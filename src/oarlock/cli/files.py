"""`oarlock demo files`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def files(out: Annotated[Path, Option(metavar="DIR", help="Where to put them.")] = Path()) -> None:
    """Write a small generated click log and a PaddleRec job, on which to try the other commands."""
    from oarlock.jobs.demo_files import write_demo_files

    write_demo_files(out := out.expanduser())
    print(f"Wrote monday.csv, tuesday.csv, wednesday.csv, new.csv and xdeepfm/ in {out.resolve()}")
    print("There, try: oarlock train --data monday.csv --label click --test tuesday.csv --out model")
