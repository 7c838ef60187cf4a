"""The command that scores rows over HTTP."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from oarlock.cli.options import Saved, ScoringEngine
from oarlock.cli.table_options import with_option_groups
from oarlock.data.files import unreadable
from oarlock.errors import JobError


@with_option_groups
def serve(
    engine: ScoringEngine,
    saved: Saved,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="With 0, the system chooses.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the token that callers must send. Or set OARLOCK_TOKEN.")
    ] = None,
    absent_is_missing: Annotated[
        bool, Option("--absent-is-missing", help="Takes a field that a row lacks as null, and not as a mistake.")
    ] = False,
    poll: Annotated[
        float, Option(min=0, max=86400, metavar="SECONDS", help="How often to look for a new version. With 0, never.")
    ] = 1.0,
    mapped: Annotated[
        bool, Option("--map-tables", help="Reads large tables from disk as needed. Never copy over their files then.")
    ] = False,
    max_body_mb: Annotated[int, Option(min=1, metavar="N", help="The largest request.")] = 32,
    max_rows: Annotated[int, Option(min=1, metavar="N", help="The most rows in a request.")] = 10_000,
    max_queue: Annotated[int, Option(min=1, metavar="N", help="The most requests that may wait.")] = 1024,
) -> None:
    """Score rows over HTTP: POST /predict {"rows": [{...}]} gives {"scores": [...]}."""
    from oarlock.serve import Limits, Server
    from oarlock.serve.server import hide_libraries_from_collector

    hide_libraries_from_collector(engine)
    Server(
        saved,
        host=host,
        port=port,
        token=os.environ.get("OARLOCK_TOKEN") if token_file is None else _read_token(token_file),
        limits=Limits(max_body_mb << 20, max_rows, max_queue),
        absent_is_missing=absent_is_missing,
        poll_seconds=poll,
        mapped=mapped,
        engine=engine,
    ).run()


def _read_token(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise unreadable(path, error, JobError) from error
    except UnicodeDecodeError:
        raise JobError(f"{path}: is not UTF-8; save the token as plain text") from None
