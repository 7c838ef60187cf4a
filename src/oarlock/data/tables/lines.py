"""Formats with a row on each line that names its own values, and so have no header."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.tables import blocks
from oarlock.data.tables.blocks import Block, read_blocks
from oarlock.data.tables.chunk import Chunk, quote
from oarlock.data.tables.storage import StoredFile
from oarlock.data.tables.table import FileTable, Piece
from oarlock.errors import DataError

SURVEY_BYTES = 16 << 20
MAX_COLUMNS = 4096
_CHUNK_CELLS = 1 << 22

Split = TypeVar("Split")
Parsed: TypeAlias = tuple[pa.RecordBatch, NDArray[np.integer], dict[int, str]]
"""A block's good rows, the line of each, and what is wrong with each bad line."""


class LineTable(FileTable):
    _complete = False
    """Whether the columns are learned from all of the data."""
    _only: tuple[pa.Buffer, tuple[Any, ...], Any] | None = None

    def require(self, columns: Sequence[str]) -> None:
        if not set(columns) <= set(self.columns):
            self.find_all_columns()
        super().require(columns)

    def find_all_columns(self) -> None:
        if not self._complete:
            self._complete, early = True, set(self.columns)
            self.columns = self._survey()
            self.late_columns = [name for name in self.columns if name not in early]

    @property
    def _watching(self) -> bool:
        return self.refuses_new_names and not self._complete

    def _refuse_new(self, place: str, name: str) -> NoReturn:
        raise DataError(
            f"{place}: the column {quote(name)} first occurs here, and the features were inferred from the first "
            f"{SURVEY_BYTES >> 20} MiB; to infer them from all rows, run `oarlock init` with the same data options and "
            f"train with its job file, or declare this one, as in -o features.{name}=number or --category {name}, "
            f"or pass --ignore {name}"
        )

    def _opening_blocks(self) -> Generator[Block]:
        """The start of the data, from which the columns are learned."""
        size = lines = 0
        for file in self.files:
            with closing(read_blocks(file, self.options.encoding)) as stream:
                for block in stream:
                    size, lines = size + len(block.data), lines + block.lines
                    self._line_bytes = size // lines
                    yield block
                    if size >= SURVEY_BYTES and not self._complete:
                        return
        self._complete = True

    def _split(self, split: Callable[..., Split], block: Block, *options: Any) -> Split:
        """Data of one block is split once, for the survey and for every pass, while its text is the same."""
        if len(self.files) > 1 or block.first_line > 1 or not block.is_last:
            return split(block, *options)
        if not (only := self._only) or only[:2] != (block.data, options):
            only = self._only = block.data, options, split(block, *options)
        return cast(Split, only[2])

    def _limit_columns(self, count: int) -> None:
        if count > MAX_COLUMNS:
            raise DataError(
                f"{self.name}: its rows use over {MAX_COLUMNS:,} names, and each would be a column; "
                "write names that vary as the values of one field"
            )

    def _pieces(self, file: StoredFile, columns: list[str]) -> Iterator[Piece]:
        # Short rows with many possible names take far more room as columns than as text.
        size = min(self._line_bytes * _CHUNK_CELLS // len(self.columns), blocks.BLOCK_BYTES)
        for block in read_blocks(file, self.options.encoding, size=size):
            yield partial(self._chunk, block, columns), block.share

    def _chunk(self, block: Block, columns: list[str]) -> Chunk:
        batch, lines, problems = self._parse(block, columns)
        self._reject(block, problems)
        return Chunk(batch, lambda row: block.place(int(lines[row])), rejected=len(problems))

    def _reject(self, block: Block, problems: dict[int, str]) -> None:
        if problems:
            self.options.reject(block.place(min(problems)), problems[min(problems)])

    @abstractmethod
    def _parse(self, block: Block, columns: list[str]) -> Parsed: ...
