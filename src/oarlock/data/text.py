"""Lines of text."""

import io
import os
from collections.abc import Generator
from contextlib import closing
from itertools import chain
from pathlib import Path

from oarlock.data.checks import check_encoding
from oarlock.data.files import find_files
from oarlock.data.reader import Reader
from oarlock.data.streams import open_bytes
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError

_STEP_CHARACTERS = 64 << 10


def text_lines(path: str | os.PathLike[str], encoding: str = "utf-8-sig") -> Reader:
    """The lines of a file, a folder of parts or a glob, without their line ends. A .gz file is unpacked."""
    check_encoding(encoding)
    files = find_files(path)
    return Reader(lambda: chain.from_iterable(lines for file in files for _, lines in line_groups(file, encoding)))


def numbered_lines(path: Path, encoding: str = "utf-8-sig") -> Generator[tuple[int, str]]:
    with closing(line_groups(path, encoding)) as groups:
        for first, lines in groups:
            yield from enumerate(lines, first)


def line_groups(path: Path, encoding: str = "utf-8-sig", errors: str = "strict") -> Generator[tuple[int, list[str]]]:
    """Many lines at a time, without their line ends, after the number of the first."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, errors) as text:
        number, unfinished = 1, ""
        try:
            while more := text.read(_STEP_CHARACTERS):
                lines = more.split("\n")
                lines[0] = unfinished + lines[0]
                if len(lines[0]) > MAX_LINE_BYTES:
                    raise DataError(f"{path}, line {number}: is over the limit of {MAX_LINE_BYTES:,} characters")
                unfinished = lines.pop()
                yield number, lines
                number += len(lines)
        except UnicodeError as error:
            raise DataError(f"{path}: is not {encoding} text; name its encoding, such as latin-1 or utf-16") from error
    if unfinished:
        yield number, [unfinished]
