"""CSV and TSV. A native loop splits each block; only an untidy block is first gone through row by row."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from oarlock.data.tables.blocks import Block, read_blocks
from oarlock.data.tables.buffers import Padded, padded
from oarlock.data.tables.cells import LINE, SINGLE, Cells
from oarlock.data.tables.chunk import Chunk, quote, require_columns
from oarlock.data.tables.delimited_kernel import split_cells
from oarlock.data.tables.layout import Layout, find_layout
from oarlock.data.tables.scans import end_of_lines
from oarlock.data.tables.storage import StoredFile
from oarlock.data.tables.table import FileTable, Piece
from oarlock.errors import DataError

_STEP_BYTES, _SAMPLE_BYTES, _SAMPLE_LINES = 64 << 10, 512 << 10, 400
_TAIL_BYTES = 64 << 10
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
        with closing(read_blocks(file, self.options.encoding, size=_STEP_BYTES)) as blocks:
            return next(filter(None, (self._layout_from(_sample(first, blocks)) for first in blocks)), None)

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
        for block in read_blocks(file, self.options.encoding, layout.splitter.whole, first_line=layout.first_line):
            yield partial(self._parse, block, layout, columns), block.share

    def _parse(self, block: Block, layout: Layout, columns: list[str]) -> Chunk:
        rejected = 0
        if block.is_last and (totals := _totals_row(block.data, layout)):
            block = replace(block, data=padded(block.data[:totals]))
            self.options.reject(block.place(block.text.count(b"\n")), "the last row holds totals, not data")
            rejected += 1
        split = partial(split_cells, lines=block.lines, delimiter=layout.splitter.delimiter, width=len(layout.names))
        if cells := split(block.data, last_name=layout.header[-1].encode() if layout.header else b""):
            lines = cells.rows[:, LINE].copy()
        else:
            kept = {}
            for line, row, problem in _tidied_rows(block.text, layout):
                if problem:
                    self.options.reject(block.place(line), problem)
                    rejected += 1
                else:
                    kept[line] = row
            cells, lines = split(padded(b"\n".join([*kept.values(), b""]))), np.array(list(kept))
            assert cells, "tidied rows are tidy"
        batch = _batch(cells, layout, columns)
        return Chunk(batch, lambda row: block.place(int(lines[row])), decimals=layout.decimals, rejected=rejected)


def _sample(block: Block, blocks: Iterator[Block]) -> Block:
    """`block`, with as many of the next as it takes to show the layout."""
    while block.lines < _SAMPLE_LINES and len(block.data) < _SAMPLE_BYTES and (more := next(blocks, None)):
        block = replace(block, data=padded(block.text + more.text), lines=block.lines + more.lines)
    return block


def _totals_row(text: Padded, layout: Layout) -> int | None:
    """The offset of a last row such as `Total,,1250`, unless other rows use its first word too."""
    delimiter = layout.splitter.delimiter
    tail = bytes(text[-_TAIL_BYTES:]).rstrip(b' \n"' + delimiter)
    start = end_of_lines(text[: max(len(text) - _TAIL_BYTES, 0) + len(tail)])
    first, split, others = bytes(text[start:]).partition(delimiter)
    if not (_TOTAL.fullmatch(first := first.strip(b' \n"')) and split) or _LETTER.search(others.replace(split, b"")):
        return None
    return None if first in bytes(text[:start]) else start


def _batch(cells: Cells, layout: Layout, columns: list[str]) -> pa.RecordBatch:
    places = {name: place for place, name in enumerate(columns)}
    targets = [places.get(name, -1) for name in layout.names]
    return pa.record_batch(cells.columns(targets, [SINGLE] * len(columns)), names=columns)


def _tidied_rows(text: bytes, layout: Layout) -> Generator[tuple[int, bytes, str | None]]:
    """Each data row's line, its text in a tidy form, and what is wrong with it."""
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
