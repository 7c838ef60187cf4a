"""The `oarlock` command."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence

from oarlock.cli.commands import app
from oarlock.cli.options import refuse_several_paths, spread_overrides
from oarlock.errors import OarlockError


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As standard error does, for paths that the console cannot spell.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        refuse_several_paths(arguments)
        app(spread_overrides(arguments), prog_name="oarlock")
    except OarlockError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory; use a smaller model or batch size. {error}")


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
