"""Cuts a text file into blocks of whole lines that know their line numbers."""

import codecs
import re
from array import array
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from oarlock.data.streams import read_into
from oarlock.data.tables.buffers import bytes_of, room
from oarlock.data.tables.scans import count_byte, end_of_lines, with_line_feeds
from oarlock.data.tables.storage import StoredFile
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError

BLOCK_BYTES = 4 << 20
_LINE = re.compile(rb"[^\n]*\n")
_UTF16 = 'is UTF-16 text; save it as UTF-8, or pass --encoding utf-16 (in Python, encoding="utf-16")'
_SIGNATURES = {
    b"\x1f\x8b": "is gzip data; give it a name that ends in .gz",
    b"PK\x03\x04": "is a zip file or a workbook; give a zip file a name that ends in .zip, or save the sheet as CSV",
    codecs.BOM_UTF16_LE: _UTF16,
    codecs.BOM_UTF16_BE: _UTF16,
}


@dataclass(frozen=True)
class Block:
    text: bytes
    """Valid UTF-8, in which every line ends in a line feed alone."""
    file: str
    first_line: int
    lines: int
    share: float
    """The share of the stored file that has been read."""
    is_last: bool

    def place(self, line: int) -> str:
        """The place of a line of this block, whose first is 0."""
        return f"{self.file} line {self.first_line + line}"


def read_blocks(
    file: StoredFile, encoding: str, whole: Callable[[bytes], int] = len, size: int | None = None, first_line: int = 1
) -> Generator[Block]:
    """`whole` says how much of some lines is whole rows, for a format whose rows can span lines."""
    with file.unpacked() as (stream, stored_bytes_read):
        if codecs.lookup(encoding).name != "utf-8":
            stream = pa.transcoding_input_stream(pa.input_stream(stream, compression=None), encoding, "utf-8")
        line, rest, ended, starting = 1, b"", False, True
        while not ended:
            try:
                text, ended = _extended(rest, stream, size or BLOCK_BYTES)
            except UnicodeError as error:
                raise DataError(f"{file.name}: is not {encoding} text ({error}); name its encoding") from error
            if starting:
                _check_signature(file, bytes(text[:8]))
                starting = False
            end = end_of_lines(text)
            text, unfinished = with_line_feeds(text[:end]), bytes(text[end:])
            while line < first_line and (above := _LINE.match(text)):
                text, line = text[above.end() :], line + 1
            lines = _without_marks(bytes(text))
            end = len(lines) if ended else whole(lines)
            lines, rest = lines[:end], lines[end:] + unfinished
            share = 1.0 if ended else min(stored_bytes_read() / max(file.size, 1), 1.0)
            block = Block(lines, file.name, line, count_byte(lines, ord("\n")), share, ended)
            if (start := _long_line(lines)) is not None or len(unfinished) > MAX_LINE_BYTES:
                place = block.place((lines + rest).count(b"\n", 0, start))
                raise DataError(f"{place}: is over the limit of {MAX_LINE_BYTES:,} bytes for a line")
            if lines:
                yield _checked(block)
            line += block.lines


def _extended(start: bytes, stream: IO[bytes], count: int) -> tuple[memoryview, bool]:
    """`start` with `count` more bytes, and whether the stream ended first, in which case so does the last line."""
    text = bytes_of(room(len(start) + count))
    text[: len(start)] = start
    end = len(start) + read_into(stream, text[len(start) :])
    if end == len(text):
        return text, False
    text[end] = ord("\n")
    return text[: end + (end > 0 and text[end - 1] != ord("\n"))], True


def _long_line(lines: bytes) -> int | None:
    """The start of the first that is over the limit."""
    start = 0
    while len(lines) - start > MAX_LINE_BYTES:
        if (end := lines.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)) < 0:
            return start
        start = end + 1
    return None


def _without_marks(lines: bytes) -> bytes:
    """Joining files end to end leaves byte-order marks at the start of later lines too."""
    if codecs.BOM_UTF8[0] not in lines:
        return lines
    return lines.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _check_signature(file: StoredFile, text: bytes) -> None:
    for signature, problem in _SIGNATURES.items():
        if text.startswith(signature):
            raise DataError(f"{file.name}: {problem}")


def _is_utf8(text: bytes) -> bool:
    """Decoding would allocate up to four times the text."""
    offsets = pa.py_buffer(array("q", [0, len(text)]))
    with suppress(pa.ArrowInvalid):
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(text)]).validate(full=True)
        return True
    return False


def _checked(block: Block) -> Block:
    try:
        if (offset := block.text.find(b"\0")) < 0:
            if not (block.text.isascii() or _is_utf8(block.text)):
                block.text.decode()
            return block
    except UnicodeDecodeError as error:
        offset = error.start
    place = block.place(block.text.count(b"\n", 0, offset))
    if not block.text[offset]:
        raise DataError(f"{place}: has a zero byte, so the file is binary, damaged or UTF-16; save it as UTF-8 text")
    raise DataError(
        f"{place}: the byte 0x{block.text[offset]:02x} is not UTF-8 text; "
        'save the file as UTF-8, or name its encoding, as in --encoding cp1252 (in Python, encoding="cp1252")'
    )
