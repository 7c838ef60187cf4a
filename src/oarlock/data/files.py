"""Finds the files that a data path names, and tells whether they have changed."""

import glob
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.locks import claimed
from oarlock.data.renaming import move
from oarlock.errors import DataError, OarlockError

_SAMPLE_BYTES = 16 << 10


def find_files(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, the parts in a folder, or the matches of a glob, in sorted order."""
    path = Path(path).expanduser()
    try:
        if path.exists():
            matches = [path]
        elif glob.escape(str(path)) == str(path):
            raise DataError(f"{path}: no such file or folder")
        else:
            # Path.glob refuses absolute patterns.
            found = glob.glob(str(path), recursive=True)  # noqa: PTH207
            matches = [match for match in map(Path, found) if is_part(match)]
            if not matches:
                raise DataError(f"{path}: no file matches this pattern")
        files = {file.absolute() for match in matches for file in (_parts(match) if match.is_dir() else [match])}
    except OSError as error:
        raise unreadable(path, error) from error
    if not files:
        raise DataError(f"{path}: the folder holds no data files (hidden files and subfolders are not read)")
    for file in files:
        if not file.is_file():
            raise DataError(f"{file}: not a regular file; pipes and broken links cannot be read")
    # Paths themselves compare without case on Windows only.
    return sorted(files, key=lambda file: file.parts)


def survey(files: Sequence[Path]) -> tuple[list[int], str]:
    """The files' sizes, and a fingerprint of their names, sizes and first and last bytes.

    Folders and times are left out of it, so that a run can resume on a copy of its data.
    """
    sizes = []
    digest = hashlib.blake2b(digest_size=8)
    for file in files:
        try:
            with file.open("rb") as stream:
                head = stream.read(_SAMPLE_BYTES)
                size = stream.seek(0, os.SEEK_END)
                stream.seek(max(size - _SAMPLE_BYTES, 0))
                digest.update(os.fsencode(f"{file.name}/{size}/") + head + stream.read(_SAMPLE_BYTES))
        except OSError as error:
            raise unreadable(file, error) from error
        sizes.append(size)
    return sizes, digest.hexdigest()


def checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def read_rows_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """A .npy file with at least one row, mapped so that it is read only as it is used."""
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(Path(path).expanduser(), mode="r")
    except OSError as error:
        raise unreadable(path, error) from error
    except ValueError as error:
        raise DataError(f"{path}: this model reads a .npy file of numbers, and this is not one ({error})") from error
    if not array.ndim or not len(array):
        raise DataError(f"{path}: the array has no rows")
    return array


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:  # Windows flushes only what is open for writing.
        os.fsync(file.fileno())


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Where to write `path`, so that it appears whole or not at all. A second writer is refused."""
    aside = path.with_name(f".{path.name}.partial")
    with claimed(path, DataError):
        try:
            yield aside
            flush_to_disk(aside)
            move(aside, path)
        except OSError as error:
            raise unwritable(path, error) from error
        finally:
            with suppress(OSError):
                aside.unlink()


def unreadable(path: object, error: OSError, kind: type[OarlockError] = DataError) -> OarlockError:
    return kind(f"{path}: cannot be read: {error.strerror or error}")


def unwritable(path: object, error: OSError, kind: type[OarlockError] = DataError) -> OarlockError:
    return kind(f"{path}: cannot be written: {error.strerror or error}")


def _parts(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if is_part(entry) and not entry.is_dir()]


def is_part(path: PurePath) -> bool:
    """Hadoop and Spark leave markers such as _SUCCESS and .part-0.crc beside their output."""
    return not path.name.startswith((".", "_"))
