"""The files of a table, on disk or behind a URL, compressed or not."""

import lzma
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from oarlock.data.files import find_files, is_part
from oarlock.data.streams import DAMAGE
from oarlock.errors import DataError
from oarlock.extras import install_command

_ARROW_CODECS = {".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_ARROW_CODECS, ".gz", ".xz", ".zip")


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    """Zero where a server does not say."""
    version: str
    """Changes when the file is written."""
    open_to_seek: Callable[[], IO[bytes]]
    open_to_stream: Callable[[], IO[bytes]]
    failures: tuple[type[Exception], ...] = (*DAMAGE, lzma.LZMAError, OSError, pa.ArrowException)

    @property
    def compression(self) -> str:
        return next((ending for ending in _COMPRESSED if self.name.lower().endswith(ending)), "")

    @property
    def ending(self) -> str:
        """The ending that tells the format: ".csv" for "day.csv.gz"."""
        return PurePosixPath(self.name.lower().removesuffix(self.compression)).suffix

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns a failure to fetch, unpack or decode the file into a DataError."""
        try:
            yield
        except DataError:
            raise
        except self.failures as error:
            raise DataError(f"{self.name}: cannot be read, and may be truncated or damaged ({error})") from error

    @contextmanager
    def unpacked(self) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
        """The contents, and a function that gives the count of stored bytes read so far."""
        with self.reading(), ExitStack() as stack:
            stream = stored = stack.enter_context(
                self.open_to_seek() if self.compression == ".zip" else self.open_to_stream()
            )
            if self.compression == ".zip":
                stream = stack.enter_context(self._only_member(zipfile.ZipFile(stored)))
            elif self.compression == ".gz":
                stream = stack.enter_context(_gunzipped(stored))
            elif self.compression == ".xz":
                stream = stack.enter_context(lzma.LZMAFile(stored))
            elif self.compression:
                stream = stack.enter_context(pa.CompressedInputStream(stored, _ARROW_CODECS[self.compression]))
            yield stream, stored.tell

    def _only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        members = [each for each in archive.infolist() if not each.is_dir() and is_part(PurePosixPath(each.filename))]
        if len(members) != 1:
            raise DataError(f"{self.name}: holds {len(members):,} files, and must hold one; unpack it first")
        try:
            return archive.open(members[0])
        except RuntimeError as error:  # A password, or an unknown compression.
            raise OSError(error) from error


@contextmanager
def _gunzipped(stored: IO[bytes]) -> Iterator[Any]:
    from isal import igzip, isal_zlib

    try:
        with igzip.open(stored) as stream:  # type: ignore[no-untyped-call]
            yield stream
    except isal_zlib.error as error:  # type: ignore[misc]
        raise OSError(error) from error


def stored_files(source: str | os.PathLike[str]) -> list[StoredFile]:
    if isinstance(source, str) and "://" in source:
        return _remote_files(source)
    files = []
    for path in find_files(source):
        status, opener = path.stat(), partial(_open_local, path)
        if status.st_size:
            # Copying and unpacking can keep the time of modification, but not that of the last change.
            version = f"{status.st_mtime_ns} {status.st_ctime_ns}"
            files.append(StoredFile(str(path), status.st_size, version, opener, opener))
    return files


def _open_local(path: Path) -> IO[bytes]:
    return path.open("rb")


def _remote_files(url: str) -> list[StoredFile]:
    from fsspec.core import url_to_fs

    web = url.startswith(("http://", "https://"))
    # A query often holds a signature, which does not belong in messages.
    shown = url.partition("?")[0] if web else url
    try:
        system, path = url_to_fs(url)
        found = {path: system.info(path)} if web and "*" not in shown else _listing(system, path)
    except ImportError as error:
        fix = install_command("http") if web else error
        raise DataError(f"{shown}: needs a package that is not installed: {fix}") from error
    except FileNotFoundError as error:
        raise DataError(f"{shown}: no such file or folder, or its server cannot be reached") from error
    except Exception as error:
        raise DataError(f"{shown}: cannot be read: {error}") from error
    if not found:
        raise DataError(f"{shown}: no data file matches (hidden files and subfolders are not read)")
    return [
        StoredFile(
            name.partition("?")[0] if web else system.unstrip_protocol(name),
            info["size"] or 0,
            str(sorted((key, str(value)) for key, value in info.items() if key not in ("name", "url"))),
            partial(system.open, name),
            # A block size of zero makes one plain request, which a server without ranges can answer.
            partial(system.open, name, block_size=0 if web else None),
            (Exception,),  # Each file system raises its own library's errors.
        )
        for name, info in sorted(found.items())
        if info["size"] != 0
    ]


def _listing(system: Any, path: str) -> dict[str, Any]:
    if system.isfile(path):
        return {path: system.info(path)}
    matches = system.glob(f"{path.rstrip('/')}/*" if system.isdir(path) else path, detail=True)
    return {name: info for name, info in matches.items() if info["type"] == "file" and is_part(PurePosixPath(name))}
