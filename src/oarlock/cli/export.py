"""The command that writes a model for another runtime."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from oarlock.cli.options import Json, Saved
from oarlock.cli.versions import shrunk_lines


def export(
    saved: Saved,
    format: Annotated[str, Option(metavar="NAME", help="onnx or c.")],
    out: Annotated[Path, Option(metavar="PATH", help="The ONNX file, or the C library's folder.")],
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What the C library runs on, such as linux-arm64. By default, this machine.",
        ),
    ] = None,
    prefix: Annotated[
        str | None, Option(metavar="NAME", help="Starts the C library's file names and symbols. By default, model.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Rows to replay, as for predict. By default they are made up.")
    ] = None,
    tolerance: Annotated[float, Option(min=0, metavar="X", help="How far a replayed score may differ.")] = 1e-5,
    tables: Annotated[str | None, Option(metavar="TYPE", help="Stores embedding tables as int8 or float16.")] = None,
    as_json: Json = False,
) -> None:
    """Write MODEL as an ONNX file or a C library, once sample rows score the same in both."""
    from oarlock.jobs import export as job

    exported = job.export(
        saved, out, format, target=target, prefix=prefix, data=data, tolerance=tolerance, tables=tables
    )
    if as_json:
        print(json.dumps(asdict(exported), default=str))
        return
    print(f"Wrote {' and '.join(map(str, exported.paths))}")
    if exported.shrunk:
        print(*shrunk_lines(exported.shrunk), sep="\n")
    if replay := exported.replay:
        batches = " and ".join(f"{rows:,}" for rows in replay.batch_sizes)
        tipped = f" Whole-number results that differ: {replay.tipped:,}." if replay.tipped else ""
        print(f"Replayed at batch {batches}: scores differ by at most {replay.difference:.1e}.{tipped}")
    else:
        print("Not replayed, since it cannot run on this machine.")
