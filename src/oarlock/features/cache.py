"""Folders of encoded rows that later runs reuse. Only their owner can read them, and the oldest make room."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from oarlock.caching import cache_folder
from oarlock.data import locks
from oarlock.data.renaming import move
from oarlock.errors import DataError, OarlockError

_CHECKSUMS = "checksums.json"
_ENTRY, _USE = "encoded-", "use-"
_READ_BYTES = 1 << 20
_SECONDS_FOR_ANOTHER_RUN = 600


@contextmanager
def cached(recipe: object, fill: Callable[[Path], object], limit_bytes: float) -> Iterator[tuple[Path, str]]:
    """A folder that `fill` has filled, now or in an earlier run with an equal `recipe`, and a digest of its contents.

    Afterwards the cache is cut to `limit_bytes`. With a limit of 0 nothing is kept, and nothing else is removed.
    """
    root, name = cache_folder() / "tables", _digest(recipe)
    folder = root / (_ENTRY + name)
    with ExitStack() as stack:
        try:
            aside = stack.enter_context(_using(root, name, limit_bytes))
        except (OSError, OarlockError):  # A cache that cannot be written costs only time.
            aside, limit_bytes = None, 0
        if not (checksums := _verified(folder)):
            try:
                aside = aside or Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
                aside.mkdir(mode=0o700, exist_ok=True)
                fill(aside)
                checksums = _checksums(aside)
                (aside / _CHECKSUMS).write_text(json.dumps(checksums), encoding="utf-8")
            except OSError as error:
                raise DataError(
                    f"{aside.parent if aside else root}: the encoded rows cannot be written: {error.strerror or error}"
                    "; make room there, or name another folder in the environment variable OARLOCK_CACHE"
                ) from error
            folder = _published(aside, folder) if limit_bytes else aside
        with suppress(OSError):
            os.utime(folder)
        yield folder, _digest(checksums)


def _turn(root: Path) -> AbstractContextManager[None]:
    """For starting to use an entry, and for removing or replacing one."""
    return locks.claimed(root, DataError, inside=True, seconds=_SECONDS_FOR_ANOTHER_RUN)


@contextmanager
def _using(root: Path, name: str, limit_bytes: float) -> Iterator[Path]:
    """Keeps other runs from removing the entry, and gives a path for building it."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    aside = root / f"{_USE}{name}-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        with _turn(root):
            _remove_abandoned(root)
            if limit_bytes:
                stack.callback(_cut_to, root, limit_bytes)
            stack.enter_context(locks.claimed(aside, DataError))
        stack.callback(shutil.rmtree, aside, ignore_errors=True)
        yield aside


def _published(aside: Path, folder: Path) -> Path:
    with suppress(OSError, OarlockError), _turn(folder.parent):
        if not _verified(folder):  # Another run may have been quicker.
            shutil.rmtree(folder, ignore_errors=True)
            return move(aside, folder)
    return aside


def _verified(folder: Path) -> dict[str, int] | None:
    with suppress(OSError, ValueError, RecursionError):
        if json.loads((folder / _CHECKSUMS).read_bytes()) == (found := _checksums(folder)):
            return found
    return None


def _checksums(folder: Path) -> dict[str, int]:
    checksums = {path.name: 0 for path in sorted(folder.iterdir()) if path.name != _CHECKSUMS}
    for name in checksums:
        with (folder / name).open("rb") as file:
            while block := file.read(_READ_BYTES):
                checksums[name] = zlib.crc32(block, checksums[name])
    return checksums


def _uses(root: Path) -> list[str]:
    """The names of the paths that living runs have claimed."""
    files = root.resolve().glob(locks.lock_of(root / f"{_USE}*").name)
    return [file.name[1:].removesuffix(locks.SUFFIX) for file in files if locks.is_held(file)]


def _remove_abandoned(root: Path) -> None:
    for name in {folder.name for folder in root.glob(f"{_USE}*")}.difference(_uses(root)):
        shutil.rmtree(root / name, ignore_errors=True)


def _cut_to(root: Path, room: float) -> None:
    with suppress(OSError, OarlockError), _turn(root):
        in_use = {_ENTRY + use.split("-")[1] for use in _uses(root)}
        for folder in sorted(root.glob(f"{_ENTRY}*"), key=lambda folder: -folder.stat().st_mtime):
            if (size := sum(file.stat().st_size for file in folder.iterdir())) > room and folder.name not in in_use:
                shutil.rmtree(folder, ignore_errors=True)
            else:
                room -= size


def _digest(contents: object) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:32]
