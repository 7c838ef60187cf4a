"""Cuts a text file into blocks of whole lines that know their line numbers."""

import codecs
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from oarlock.data.tables.storage import StoredFile
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError

BLOCK_BYTES = 4 << 20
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
    file: StoredFile, encoding: str, whole: Callable[[bytes], int] = len, size: int | None = None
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
                _check_signature(file, text)
                starting = False
            if codecs.BOM_UTF8[0] in text:
                # Joining files end to end leaves byte-order marks at the start of later lines too.
                text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
            if b"\r" in text:
                # A carriage return in the last byte may be the first half of CRLF.
                held = b"\r" if text.endswith(b"\r") and not ended else b""
                text = _with_line_feeds(text.removesuffix(held)) + held
            if ended and text and not text.endswith(b"\n"):
                text += b"\n"
            lines = text[: text.rfind(b"\n") + 1]
            unfinished = len(text) - len(lines)
            lines = lines if ended else lines[: whole(lines)]
            rest = text[len(lines) :]
            share = 1.0 if ended else min(stored_bytes_read() / max(file.size, 1), 1.0)
            count = int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n")))
            block = Block(lines, file.name, line, count, share, ended)
            if unfinished > MAX_LINE_BYTES:
                place = block.place(text.count(b"\n"))
                raise DataError(f"{place}: is over the limit of {MAX_LINE_BYTES:,} bytes for a line")
            if lines:
                yield _checked(block)
            line += count


def _with_line_feeds(text: bytes) -> bytes:
    codes = np.frombuffer(text, np.uint8)
    if text.endswith(b"\r") or ((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n"))).any():
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text.replace(b"\r", b"")  # Searching for one byte is several times quicker than for two.


def _extended(text: bytes, stream: IO[bytes], count: int) -> tuple[bytes, bool]:
    """`text` with `count` more bytes, and whether the stream ended first. A network gives short reads."""
    parts = [text]
    while count and (part := stream.read(count)):
        parts.append(part)
        count -= len(part)
    return b"".join(parts), count > 0


def _check_signature(file: StoredFile, text: bytes) -> None:
    for signature, problem in _SIGNATURES.items():
        if text.startswith(signature):
            raise DataError(f"{file.name}: {problem}")


def _checked(block: Block) -> Block:
    try:
        if (offset := block.text.find(b"\0")) < 0:
            if not block.text.isascii():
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
