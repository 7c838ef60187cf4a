"""Finds where the rows of slot text lie without parsing them, so that other processes can each parse their own."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.files import unreadable
from oarlock.data.slot_parser import ParsedRows, SlotParser
from oarlock.data.slot_reader import SlotReader
from oarlock.data.text_blocks import PADDING_BYTES, TextBlock, block_of, read_blocks
from oarlock.errors import DataError

PLACES = "places"
_NEWLINE, _RETURN, _SPACE = b"\n\r "


class SlotPlaces(SlotReader):
    """The batches of `reader`, with the same positions. Each row is only its file, first byte and end, as `PLACES`."""

    def __init__(self, reader: SlotReader) -> None:
        vars(self).update(vars(reader))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker loads the parser's code when it is given this, and not in its first step."""
        vars(self).update(state)
        SlotParser(self.schema, self.labelled).parse(block_of(b""))

    @staticmethod
    def suits(reader: object) -> bool:
        """Gzip cannot be read from the middle."""
        return type(reader) is SlotReader and not any(file.suffix.lower() == ".gz" for file in reader.files)

    def _parser(self) -> Callable[[TextBlock], list[ParsedRows]]:
        return _locate

    def parse(self, located: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The feeds of some neighbouring rows."""
        places, parser = located[PLACES], SlotParser(self.schema, self.labelled)
        runs = []
        for rows in np.split(places, np.flatnonzero(np.diff(places[:, 0])) + 1):
            file, start, size = int(rows[0, 0]), int(rows[0, 1]), int(rows[-1, 2] - rows[0, 1])
            text = bytearray(size + PADDING_BYTES)
            try:
                with self.files[file].open("rb", buffering=0) as disk:
                    disk.seek(start)
                    length = disk.readinto(memoryview(text)[:size]) or 0
            except OSError as error:
                raise DataError(f"{unreadable(self.files[file], error)}; every worker needs the files") from error
            text[length : size + 1] = b"\n" * (size + 1 - length)  # The last line of a file may have no end.
            lines = 0
            for run in parser.parse(TextBlock(text, size, file, start, (start, start + size))):
                runs.append(run.arrays)
                lines += run.lines
                if run.problem:
                    line = self._lines_before(file, start) + lines + 1
                    raise DataError(f"{self.files[file]}, line {line}: {run.problem}")
        feeds = runs[0] if len(runs) == 1 else {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        if len(feeds["ids"]) != len(places):
            raise DataError(f"{self.path}: the files have changed while in use, or differ between machines")
        return feeds

    def _lines_before(self, file: int, offset: int) -> int:
        lines = 0
        for block in read_blocks(self.files[: file + 1], file, 0, buffers=1):
            lines += int((_line_ends(block) + block.offset <= offset).sum())
            if block.offset + block.size >= offset:
                break
        return lines


def _line_ends(block: TextBlock) -> NDArray[np.int64]:
    """The offset after each line."""
    text = np.frombuffer(block.buffer, np.uint8)
    controls = np.flatnonzero(text[: block.size] <= _RETURN)
    halves = (text[controls + 1] == _NEWLINE) & (controls + 1 < block.size)  # Of CRLF.
    ends: NDArray[np.int64] = controls[(text[controls] == _NEWLINE) | ((text[controls] == _RETURN) & ~halves)] + 1
    return ends


def _locate(block: TextBlock) -> list[ParsedRows]:
    ends = _line_ends(block)
    starts = np.concatenate([[0], ends])[:-1]
    first_bytes = np.frombuffer(block.buffer, np.uint8)[starts]
    filled = (first_bytes > _SPACE) & (first_bytes != codecs.BOM_UTF8[0])
    for line in np.flatnonzero(~filled):
        filled[line] = bool(block.buffer[starts[line] : ends[line]].removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"))
    rows = np.flatnonzero(filled)
    places = np.column_stack([np.full(len(rows), block.file), block.offset + starts[rows], block.offset + ends[rows]])
    numbered = np.column_stack([rows + 1, ends[rows]]).astype(np.int32)
    return [ParsedRows(block, {PLACES: places}, numbered, len(ends), block.problem)]
