"""Opens data files, and reads no more into memory than they really hold."""

import gzip
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from oarlock.data.files import unreadable
from oarlock.errors import DataError

_STEP_BYTES = 1 << 20
DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError, zipfile.BadZipFile)
"""What the standard library raises for a broken compressed file or archive."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read or unpack `path` into a DataError."""
    try:
        yield
    except DAMAGE as error:
        raise DataError(f"{path}: the file is truncated or damaged ({error})") from error
    except OSError as error:
        raise unreadable(path, error) from error


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """The file's contents, decompressed if its name ends in .gz."""
    path = Path(path).expanduser()
    with reading(path), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        yield cast(IO[bytes], stream)


def read_into(stream: Any, room: memoryview) -> int:
    """Reads until `room` is full or the stream ends, and gives the count. A network gives short reads."""
    # The gzip module allocates as much again as it is asked for.
    filled, step = 0, _STEP_BYTES if isinstance(stream, gzip.GzipFile) else len(room)
    while filled < len(room) and (count := stream.readinto(room[filled : filled + step])):
        filled += count
    return filled


def read_up_to(stream: IO[bytes], count: int) -> bytearray:
    """Unlike `read(count)`, allocates only as bytes arrive, so a false size in a header costs nothing."""
    contents = bytearray()
    while len(contents) < count and (piece := stream.read(min(count - len(contents), _STEP_BYTES))):
        contents += piece
    return contents
