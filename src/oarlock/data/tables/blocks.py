"""Cuts a text file into blocks of whole lines that know their line numbers."""

import codecs
import re
from array import array
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO

import pyarrow as pa

from oarlock.data.byte_ops import NEWLINE
from oarlock.data.streams import read_into
from oarlock.data.tables.buffers import Padded, bytes_of, cut, padded, room
from oarlock.data.tables.scans import Census, census, count_byte, end_of_lines, with_line_feeds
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
    data: Padded
    """Valid UTF-8, in which every line ends in a line feed alone."""
    file: str
    first_line: int
    lines: int
    share: float
    """The share of the stored file that has been read."""
    is_last: bool

    @cached_property
    def text(self) -> bytes:
        """A copy, which only the slow paths need."""
        return bytes(self.data)

    def place(self, line: int) -> str:
        """The place of a line of this block, whose first is 0."""
        return f"{self.file} line {self.first_line + line}"


def read_blocks(
    file: StoredFile, encoding: str, whole: Callable[[Padded], int] = len, size: int | None = None, first_line: int = 1
) -> Generator[Block]:
    """`whole` says how much of some lines is whole rows, for a format whose rows can span lines."""
    with file.unpacked() as (stream, stored_bytes_read):
        if codecs.lookup(encoding).name != "utf-8":
            stream = pa.transcoding_input_stream(pa.input_stream(stream, compression=None), encoding, "utf-8")
        line, rest, ended, starting = 1, b"", False, True
        while not ended:
            try:
                buffer, filled, ended = _extended(rest, stream, size or BLOCK_BYTES)
            except UnicodeError as error:
                raise DataError(f"{file.name}: is not {encoding} text ({error}); name its encoding") from error
            if starting:
                _check_signature(file, bytes(buffer[: min(filled, 8)]))
                starting = False
            end = end_of_lines(buffer[:filled])
            rest = unfinished = bytes(buffer[end:filled])
            lines, facts = _plain(cut(buffer, end))
            count = facts.line_feeds
            while line < first_line and (above := _LINE.match(bytes_of(lines))):
                lines, line, count = lines[above.end() :], line + 1, count - 1
            share = 1.0 if ended else min(stored_bytes_read() / max(file.size, 1), 1.0)
            block = Block(lines, file.name, line, count, share, ended)
            if (start := _long_line(lines)) is not None or len(unfinished) > MAX_LINE_BYTES:
                place = block.place(block.text.count(b"\n", 0, start))
                raise DataError(f"{place}: is over the limit of {MAX_LINE_BYTES:,} bytes for a line")
            if not ended and (end := whole(lines)) < len(lines):
                rest = bytes(lines[end:]) + unfinished
                block = replace(block, data=padded(lines[:end]), lines=count - rest.count(b"\n"))
            if block.lines:
                yield _checked(block, facts)
            line += block.lines


def _extended(start: bytes, stream: IO[bytes], count: int) -> tuple[pa.Buffer, int, bool]:
    """`start` with `count` more bytes, their size, and whether the stream ended first, which ends the last line."""
    text = bytes_of(buffer := room(len(start) + count))
    text[: len(start)] = start
    end = len(start) + read_into(stream, text[len(start) : len(start) + count])
    if end == len(start) + count:
        return buffer, end, False
    text[end] = NEWLINE
    return buffer, end + (end > 0 and text[end - 1] != NEWLINE), True


def _plain(lines: Padded) -> tuple[Padded, Census]:
    """Without carriage returns and byte-order marks. Joining files leaves those at the start of later lines too."""
    facts = census(lines)
    if facts.has_return:
        facts = census(lines := with_line_feeds(lines))
    if not facts.is_ascii and count_byte(lines, codecs.BOM_UTF8[0]):
        lines = padded(bytes(lines).removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n"))
    return lines, facts


def _long_line(lines: Padded) -> int | None:
    """The start of the first that is over the limit."""
    start = 0
    while len(lines) - start > MAX_LINE_BYTES:
        if not (size := end_of_lines(lines.slice(start, MAX_LINE_BYTES + 1))):
            return start
        start += size
    return None


def _check_signature(file: StoredFile, text: bytes) -> None:
    for signature, problem in _SIGNATURES.items():
        if text.startswith(signature):
            raise DataError(f"{file.name}: {problem}")


def _is_utf8(text: pa.Buffer) -> bool:
    """Decoding would allocate up to four times the text."""
    offsets = pa.py_buffer(array("q", [0, len(text)]))
    with suppress(pa.ArrowInvalid):
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, text]).validate(full=True)
        return True
    return False


def _checked(block: Block, facts: Census) -> Block:
    if not facts.has_zero and (facts.is_ascii or _is_utf8(block.data)):
        return block
    try:
        if (offset := block.text.find(b"\0")) < 0:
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
