"""Streams batches from PaddleRec's slot text."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oarlock.data import text_blocks
from oarlock.data.batch import Batch, Position
from oarlock.data.checks import whole_number
from oarlock.data.files import find_files, survey
from oarlock.data.read_ahead import map_ahead
from oarlock.data.slot_schema import SlotSchema
from oarlock.data.text_blocks import TextBlock, read_blocks
from oarlock.errors import DataError

if TYPE_CHECKING:
    from oarlock.data.slot_parser import ParsedRows

_PARSER_THREADS = 2


class _Span(NamedTuple):
    """Rows `first` up to `stop` of a run, which comes after `lines_before` lines of its file."""

    run: "ParsedRows"
    lines_before: int
    first: int
    stop: int

    def line(self, row: int) -> int:
        return self.lines_before + self.run.places.item(row, 0)


class SlotReader:
    """Batches of `ids`, `dense` and, if `labelled`, `label`, from a file, a folder of parts or a glob.

    Rows come in file order. Batches span files, and only the last may be short.
    """

    def __init__(
        self, path: str | os.PathLike[str], schema: SlotSchema, batch_size: int, labelled: bool = True
    ) -> None:
        self.batch_size = whole_number("the batch size", batch_size)
        self.path = Path(path)
        self.files = find_files(path)
        self.schema = schema
        self.labelled = labelled

    def __iter__(self) -> Generator[Batch]:
        return self.batches()

    def batches(self, start: Position | None = None) -> Generator[Batch]:
        """The batches after the one whose `position` is `start`, or all of them."""
        sizes, fingerprint = survey(self.files)
        if start is None:
            return self._read(sizes, fingerprint, file=0, offset=0, line=0)
        match start:
            case {"files": str(files)} if files != fingerprint:
                raise DataError(
                    f"{self.path}: the data files have changed since the position to resume from was saved; "
                    "restore them, or start afresh"
                )
            case {"files": str(), "file": int(file), "offset": int(offset), "line": int(line)} if (
                0 <= file < len(sizes) and offset > 0
            ):
                return self._read(sizes, fingerprint, file, offset, line)
        raise DataError(f"{self.path}: cannot resume from {start!r}, which is not a position in slot text")

    def _read(self, sizes: Sequence[int], fingerprint: str, file: int, offset: int, line: int) -> Generator[Batch]:
        make_batch = partial(self._batch, fingerprint, [0, *accumulate(sizes)])
        spans: list[_Span] = []
        wanted = self.batch_size
        has_rows = offset > 0
        # A small part of a block is parsed sooner than threads start.
        threads = _PARSER_THREADS if 16 * sum(sizes) > text_blocks.BLOCK_BYTES else 0
        with closing(self._runs(file, offset, line, threads)) as runs:
            for run, lines_before in runs:
                first, rows = 0, len(run.places)
                while first < rows:
                    has_rows = True
                    stop = min(first + wanted, rows)
                    spans.append(_Span(run, lines_before, first, stop))
                    wanted -= stop - first
                    first = stop
                    if not wanted:
                        yield make_batch(spans)
                        spans, wanted = [], self.batch_size
        if spans:
            yield make_batch(spans)
        if not has_rows:
            raise DataError(f"{self.path}: there are no rows to read; the data is empty")

    def _parser(self) -> Callable[[TextBlock], list["ParsedRows"]]:
        from oarlock.data.slot_parser import SlotParser  # Numba is slow to import.

        return SlotParser(self.schema, self.labelled).parse

    def _runs(self, file: int, offset: int, line: int, threads: int) -> Generator[tuple["ParsedRows", int]]:
        """Each run of rows, with the count of lines before it in its file."""
        with (
            closing(read_blocks(self.files, file, offset, buffers=_PARSER_THREADS)) as blocks,
            closing(map_ahead(self._parser(), blocks, threads)) as parsed_blocks,
        ):
            for runs in parsed_blocks:
                for run in runs:
                    if run.block.file != file:
                        file, line = run.block.file, 0
                    yield run, line
                    line += run.lines
                    if run.problem:
                        raise DataError(f"{self.files[file]}, line {line + 1}: {run.problem}")

    def _batch(self, fingerprint: str, file_starts: Sequence[int], spans: Sequence[_Span]) -> Batch:
        run, _, first, stop = last = spans[-1]
        if len(spans) == 1:
            arrays = {name: array[first:stop] for name, array in run.arrays.items()}
        else:
            arrays = {
                name: np.concatenate([span.run.arrays[name][span.first : span.stop] for span in spans])
                for name in run.arrays
            }
        block = run.block
        end = run.places.item(stop - 1, 1)
        position: Position = {
            "files": fingerprint,
            "file": block.file,
            "offset": block.offset + end,
            "line": last.line(stop - 1),
        }
        stored_start, stored_end = block.stored
        done = file_starts[block.file] + stored_start + (stored_end - stored_start) * end / block.size
        lines = [(span.run.block.file, span.line(span.first), span.line(span.stop - 1)) for span in spans]
        return Batch(arrays, position, min(done / file_starts[-1], 1.0), partial(describe_lines, self.files, lines))


def describe_lines(files: Sequence[Path], lines: Sequence[tuple[int, int, int]]) -> str:
    """Words for (file, first line, last line) ranges, joining those of one file."""
    parts = []
    for file, group in groupby(lines, key=lambda lines: lines[0]):
        ranges = list(group)
        first, last = ranges[0][1], ranges[-1][2]
        parts.append(f"{files[file].name} " + (f"line {first}" if first == last else f"lines {first}-{last}"))
    return ", ".join(parts)
