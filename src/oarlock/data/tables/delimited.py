"""CSV and TSV. Arrow parses each block; only an untidy block is first gone through row by row."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oarlock.data.tables.arrays import trimmed
from oarlock.data.tables.blocks import Block, read_blocks
from oarlock.data.tables.chunk import Chunk, quote, require_columns
from oarlock.data.tables.layout import Layout, find_layout
from oarlock.data.tables.storage import StoredFile
from oarlock.data.tables.table import FileTable, Piece
from oarlock.errors import DataError

_SAMPLE_BYTES = 512 << 10
_TOTAL = re.compile(rb"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_LETTER = re.compile(rb"[A-Za-z]")


class DelimitedTable(FileTable):
    def _survey(self) -> list[str]:
        self._header = self.options.header
        self._latest: tuple[Block, Layout | None] | None = None
        for file in self.files:
            if layout := self._layout(file):
                self._header = self.has_header = layout.header is not None
                return layout.names
        return []

    def _layout(self, file: StoredFile) -> Layout | None:
        with closing(read_blocks(file, self.options.encoding, size=_SAMPLE_BYTES)) as blocks:
            return next(filter(None, map(self._layout_from, blocks)), None)

    def _layout_from(self, block: Block) -> Layout | None:
        """It takes longer to work out than a small file takes to parse, so it is kept while the text is the same."""
        if not (latest := self._latest) or latest[0] != block:
            latest = self._latest = block, find_layout(block, self.options, self._header)
        return latest[1]

    def _pieces(self, file: StoredFile, columns: list[str]) -> Iterator[Piece]:
        if not (layout := self._layout(file)):
            return
        if not self._header and len(layout.names) != len(self.columns):
            raise DataError(
                f"{file.name}: has {len(layout.names):,} columns, and the files before it have {len(self.columns):,}; "
                "without a header they cannot be matched"
            )
        require_columns(file.name, layout.names, columns)
        for block in read_blocks(file, self.options.encoding, layout.splitter.whole):
            if (above := min(layout.first_line - block.first_line, block.lines)) > 0:
                text = block.text.split(b"\n", above)[-1]
                block = replace(block, text=text, first_line=block.first_line + above, lines=block.lines - above)
            if block.text:
                yield partial(self._parse, block, layout, columns), block.share

    def _parse(self, block: Block, layout: Layout, columns: list[str]) -> Chunk:
        rejected = 0
        if block.is_last and (totals := _totals_row(block.text, layout)):
            block = replace(block, text=block.text[:totals])
            self.options.reject(block.place(block.text.count(b"\n")), "the last row holds totals, not data")
            rejected += 1
        batch = _parse_if_tidy(block.text, layout, columns)
        if batch is None:
            kept = []
            for line, row, problem in _tidied_rows(block.text, layout):
                if problem:
                    self.options.reject(block.place(line), problem)
                    rejected += 1
                else:
                    kept.append(row)
            batch = _arrow_parse(b"\n".join([*kept, b""]), layout, columns)

        @cache
        def lines() -> list[int]:
            return [line for line, _, problem in _tidied_rows(block.text, layout) if not problem]

        return Chunk(batch, lambda row: block.place(lines()[row]), decimals=layout.decimals, rejected=rejected)


def _totals_row(text: bytes, layout: Layout) -> int | None:
    """The offset of a last row such as `Total,,1250`, unless other rows use its first word too."""
    delimiter = layout.splitter.delimiter
    start = text.rfind(b"\n", 0, len(text.rstrip(b' \n"' + delimiter))) + 1
    first, *others = (cell.strip(b' \n"') for cell in text[start:].split(delimiter))
    if not (_TOTAL.fullmatch(first) and others) or any(_LETTER.search(cell) for cell in others):
        return None
    return None if first in text[:start] else start


def _parse_if_tidy(text: bytes, layout: Layout, columns: list[str]) -> pa.RecordBatch | None:
    """The rows, unless any may be ragged, blank, loosely quoted or a repeat of the header."""
    if not layout.splitter.is_strict(text):
        return None
    try:
        batch = _arrow_parse(text, layout, list(dict.fromkeys([layout.names[0], layout.names[-1], *columns])))
    except pa.ArrowInvalid:
        return None
    if layout.header and pc.any(pc.equal(batch.column(layout.names[-1]), layout.header[-1])).as_py():
        return None
    if all(column.null_count for column in batch.columns):
        blank = np.logical_and.reduce([column.is_null().to_numpy(zero_copy_only=False) for column in batch.columns])
        if blank.any():
            return None
    return batch.select(columns)


def _arrow_parse(text: bytes, layout: Layout, columns: list[str]) -> pa.RecordBatch:
    delimiter = layout.splitter.delimiter
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text or b"\n"),
        pyarrow.csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(delimiter=delimiter.decode(), newlines_in_values=b'"' in text),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(columns, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            include_columns=columns,
        ),
    )
    arrays = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if not text.isascii() or any(space in text for space in (b" ", b"\t", b'"') if space != delimiter):
        arrays = [trimmed(array) for array in arrays]
    return pa.record_batch(arrays, names=columns)


def _tidied_rows(text: bytes, layout: Layout) -> Generator[tuple[int, bytes, str | None]]:
    """Each data row's line, its text in a form that Arrow reads, and what is wrong with it."""
    splitter, width, header = layout.splitter, len(layout.names), layout.header
    last_name = header[-1].encode() if header else b"\n"
    for line, row, closed in splitter.rows(text):
        if row.count(splitter.delimiter) == width - 1 and b'"' not in row and last_name not in row and row.isascii():
            yield line, row, None
            continue
        if not closed:
            yield line, row, f"{quote(row)} opens a quote that does not close at the end of a field"
            continue
        fields = splitter.fields(row)
        if not any(fields) or fields[:width] == header:
            continue
        if len(fields) < width or any(fields[width:]):
            cause = "a value is missing" if len(fields) < width else "a value with the delimiter in it lacks quotes"
            yield line, row, f"{quote(row)} has {len(fields):,} fields, not {width:,} (perhaps {cause})"
        else:
            yield line, splitter.joined(fields[:width]), None
