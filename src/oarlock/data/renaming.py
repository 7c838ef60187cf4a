"""Puts finished files and folders in their places, in the ways that Windows needs."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_IN_USE = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.05


def move(source: Path, target: Path) -> Path:
    """Replaces a file at `target`. Windows refuses while anything there is open, as a virus scanner has new files."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return source.replace(target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if time.monotonic() > deadline:
                reason = "it is in use or read-only; close the program or the loaded model that has it open"
                raise PermissionError(error.errno, reason) from error
        time.sleep(_PAUSE_SECONDS)


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """A temporary one. On Windows, files that are made in one of `tempfile`'s stay private wherever they move."""
    (folder := path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")).mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
