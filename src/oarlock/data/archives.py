"""Reads the members of tar and zip files into memory. Nothing is ever unpacked onto the disk."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Generator
from pathlib import Path, PurePosixPath

from oarlock.data.files import find_files
from oarlock.data.reader import Reader
from oarlock.data.streams import read_up_to, reading
from oarlock.errors import DataError

MAX_MEMBER_BYTES = 1 << 30


def archive_files(path: str | os.PathLike[str]) -> Reader:
    """The `name` and `bytes` of each regular file in a tar or zip file, or in several, in stored order."""
    archives = find_files(path)
    return Reader(lambda: ({"name": name, "bytes": data} for each in archives for name, data in members(each)))


def members(
    path: Path, wanted: Callable[[str], bool] = lambda _: True, limit: int = MAX_MEMBER_BYTES, *, nested: bool = False
) -> Generator[tuple[str, bytes]]:
    """The path and the contents of each regular file whose own name is `wanted`, in an archive or a folder.

    A folder's own folders are searched only if `nested`.
    """

    def admit(name: str, size: int) -> bool:
        if (chosen := wanted(PurePosixPath(name).name)) and size > limit:
            raise DataError(f"{path}: {name} has {size:,} bytes, which is over the limit of {limit:,}")
        return chosen

    with reading(path):
        if path.is_dir():
            for file in sorted(path.rglob("*") if nested else path.iterdir()):
                if file.is_file() and admit(file.name, file.stat().st_size):
                    yield file.relative_to(path).as_posix(), file.read_bytes()
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                for info in zipped.infolist():
                    if not info.is_dir() and admit(info.filename, info.file_size):
                        try:
                            stream = zipped.open(info)
                        except RuntimeError as error:  # A password, or an unknown compression.
                            raise DataError(f"{path}: cannot be read: {error}") from error
                        with stream:
                            yield info.filename, bytes(read_up_to(stream, info.file_size))
        else:
            with tarfile.open(path) as tar:
                for entry in tar:
                    if entry.isfile() and admit(entry.name, entry.size) and (contents := tar.extractfile(entry)):
                        yield entry.name, bytes(read_up_to(contents, entry.size))


def named_members(path: Path, names: list[str]) -> list[bytes]:
    """The contents of the files with these names, wherever they lie in the archive."""
    found = {PurePosixPath(name).name: contents for name, contents in members(path, names.__contains__)}
    if missing := [name for name in names if name not in found]:
        raise DataError(f"{path}: has no {missing[0]}")
    return [found[name] for name in names]
