"""Cache entries that check themselves, so that a cache that is damaged, read-only or full costs only time."""

import hashlib
import io
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parent
_KEPT_SECONDS = 14 * 24 * 3600
_IMPORTED_AT = time.time_ns()


def cache_folder() -> Path:
    return Path(os.environ.get("OARLOCK_CACHE") or _usual_folder())


@cache
def _usual_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("oarlock", appauthor=False)


def source_version(*folders: str) -> str | None:
    """A digest of the source in these of Oarlock's folders, at any depth.

    It is None if that may not be what this process runs: a file is newer than the import, or there is no source.
    """
    digest = hashlib.sha256()
    with suppress(OSError):
        for folder in folders:
            if not (files := list(_sources(_PACKAGE / folder))):
                return None
            for file in files:
                with io.FileIO(file) as opened:
                    contents, facts = opened.readall(), os.fstat(opened.fileno())
                if max(facts.st_mtime_ns, facts.st_ctime_ns) >= _IMPORTED_AT:
                    return None
                digest.update(f"{file.name} {len(contents)} ".encode() + contents)
        return digest.hexdigest()
    return None


def _sources(folder: os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    """Every start pays for this, and `Path.rglob` takes several times as long."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def read_entry(path: Path, key: str) -> memoryview | None:
    """What `write_entry` left there under the same key, if it is whole."""
    with suppress(OSError):
        stored = memoryview(path.read_bytes())
        if stored[:_CHECKSUM_BYTES] == _checksum(key, contents := stored[_CHECKSUM_BYTES:]):
            return contents
    return None


def write_entry(path: Path, key: str, contents: bytes) -> None:
    """Any number of processes may do this at once. Where it cannot be done, nothing happens."""
    aside = path.with_stem(os.urandom(8).hex())
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        aside.touch(0o600)
        with aside.open("wb") as file:
            file.writelines([_checksum(key, contents), contents])
        aside.replace(path)
    except OSError:
        with suppress(OSError):
            aside.unlink()


def _checksum(key: str, contents: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(contents)
    return digest.digest()


class Shelf:
    """The entries of one `kind` in the cache folder.

    Those used longest ago go when all take more than `room` bytes. So do those that have lain unused for two weeks,
    since they may hold the weights of a model that has been deleted.
    """

    def __init__(self, kind: str, room: int) -> None:
        self._suffix, self.room = f".oarlock-{kind}", room
        self._tidy_once = cache(self._tidy)

    def __contains__(self, key: str) -> bool:
        return os.access(self._path(key), os.R_OK)

    def read(self, key: str) -> memoryview | None:
        if (contents := read_entry(path := self._path(key), key)) is not None:
            with suppress(OSError):
                os.utime(path)
            self._tidy_once(path.parent)
        return contents

    def write(self, key: str, contents: bytes) -> None:
        write_entry(path := self._path(key), key, contents)
        self._tidy(path.parent)

    def _tidy(self, folder: Path) -> None:
        room, oldest = self.room, time.time() - _KEPT_SECONDS
        with suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry in listing if entry.name.endswith(self._suffix)]
            for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
                if (room := room - entry.stat().st_size) < 0 or entry.stat().st_mtime < oldest:
                    Path(entry).unlink()

    def _path(self, key: str) -> Path:
        return cache_folder() / (hashlib.sha256(key.encode()).hexdigest() + self._suffix)
