"""What every source of rows offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from oarlock.data.read_ahead import map_ahead
from oarlock.data.tables.chunk import Chunk, require_columns
from oarlock.data.tables.storage import StoredFile
from oarlock.errors import DataError

_THREADS = 2
_THREADED_BYTES = 4 << 20  # Less makes too few chunks to share.
_FINGERPRINT_BYTES = 16 << 10

Piece: TypeAlias = tuple[Callable[[], Chunk], float]
"""The work that makes a chunk, which any thread may do, and the share of its file that is done after it."""


@dataclass(frozen=True)
class Options:
    header: bool | None
    format: str | None
    delimiter: str | None
    on_bad_row: str
    encoding: str
    decimal: str | None

    def reject(self, place: str, problem: str) -> None:
        """Returns only if bad rows are to be skipped."""
        if self.on_bad_row != "skip":
            raise DataError(
                f"{place}: {problem}; mend the row, or leave such rows out with --skip-bad-rows "
                '(in Python, on_bad_row="skip")'
            )


class Table(ABC):
    """Rows that can be read any number of times, always in the same order."""

    name: str
    columns: list[str]
    stored_bytes: int
    options: Options
    rejected = 0
    """The count of rows that the latest pass has skipped."""
    has_header = False
    late_columns: Sequence[str] = ()
    """Those of `columns` that the start of the data lacks."""
    refuses_new_names = False
    """Whether a pass stops at a name that `columns` lacks, for a reader that means to use every column."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the data or the way of reading it does."""

    def threads(self, most: int) -> int:
        """How many threads it is worth starting, to work on its chunks."""
        return most if self.stored_bytes > _THREADED_BYTES else 0

    def chunks(self, columns: Sequence[str] | None = None) -> Generator[Chunk]:
        """The rows, with `columns` in the order given. No chunk is empty."""
        wanted = list(dict.fromkeys(self.columns if columns is None else columns))
        if isinstance(columns, str) or not wanted:
            raise DataError(f"columns must be a list of one name or more, not {columns!r}")
        self.require(wanted)
        return self._counted(self._read(wanted))

    def require(self, columns: Sequence[str]) -> None:
        """Raises a DataError that names those of `columns` that cannot be read."""
        require_columns(self.name, self.columns, columns)

    def find_all_columns(self) -> None:  # noqa: B027
        """Completes `columns`, which takes a pass where each row names its own values."""

    def _counted(self, chunks: Generator[Chunk]) -> Generator[Chunk]:
        self.rejected = rejected = 0
        with closing(chunks):
            for chunk in chunks:
                self.rejected = rejected = rejected + chunk.rejected
                if mark := self.options.decimal:
                    chunk = replace(chunk, decimals=dict.fromkeys(chunk.batch.schema.names, mark))
                if len(chunk):
                    yield chunk

    @abstractmethod
    def _read(self, columns: list[str]) -> Generator[Chunk]: ...


class FileTable(Table):
    def __init__(self, name: str, files: list[StoredFile], options: Options) -> None:
        self.name, self.files, self.options = name, files, options
        self.stored_bytes = sum(file.size for file in files)
        self.columns = self._survey()
        if not self.columns:
            raise DataError(f"{name}: there are no rows to read")

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.blake2b(repr(self.options).encode(), digest_size=16)
        for file in self.files:
            with file.reading(), file.open_to_stream() as stream:
                digest.update(ascii((file.name, file.size, file.version)).encode() + stream.read(_FINGERPRINT_BYTES))
        return digest.hexdigest()

    def _read(self, columns: list[str]) -> Generator[Chunk]:
        def pieces() -> Generator[Piece]:
            done = 0
            for file in self.files:
                for make, share in self._pieces(file, columns):
                    yield make, (done + share * file.size) / max(self.stored_bytes, 1)
                done += file.size

        with closing(pieces()) as work:
            yield from map_ahead(lambda piece: replace(piece[0](), fraction=piece[1]), work, self.threads(_THREADS))

    @abstractmethod
    def _survey(self) -> list[str]:
        """The columns' names, from the start of the data."""

    @abstractmethod
    def _pieces(self, file: StoredFile, columns: list[str]) -> Iterator[Piece]: ...
