"""Reads and writes the rows of vector files: lines of numbers, with or without a word, and word2vec's binary rows."""

import re
from collections.abc import Container, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np

from oarlock.data.streams import open_bytes
from oarlock.data.tables.blocks import Block, read_blocks
from oarlock.data.tables.buffers import int_table
from oarlock.data.tables.storage import stored_files
from oarlock.data.tables.value_kernels import numbers_between
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError
from oarlock.graph import Array
from oarlock.interop.vector_kernels import END, LINE, MOST_NUMBER_BYTES, ROW, START, WORD_END, split_lines, write_lines

_SIZES = re.compile(rb"([0-9]{1,18})[ \t]+([0-9]{1,18})")
_PADDLE_HEADER = re.compile(rb"0,[48],([1-9][0-9]{0,17})")
_FIRST_LINE = re.compile(rb"[ \t\n]*([^\n]*)")
_WORD = re.compile(rb"[^ \t]*")  # Other white space, such as a no-break space, may be part of a word.
_BINARY_WORD = re.compile(rb"\n?([^ ]*) ")
_NOT_TEXT = re.compile(rb"[^\t\n\r -~]")
_GROUP_NUMBERS = 1 << 15


@dataclass
class Rows:
    header: list[int] = field(default_factory=list)
    """The numbers of the first line, if it holds the sizes."""
    count: int = 0
    """Of all rows, kept or not."""
    words: list[str] = field(default_factory=list)
    groups: list[Array] = field(default_factory=list)

    @property
    def vectors(self) -> Array:
        return np.concatenate(self.groups) if self.groups else np.empty(0, np.float32)


def read_text_rows(path: Path, separator: str, wanted: Container[str] | None = None, encoding: str = "utf-8") -> Rows:
    """With spaces between, a word leads each line, and only the lines of `wanted` words need be sound."""
    rows, width = Rows(), None
    for file in stored_files(path):
        with closing(read_blocks(file, encoding)) as blocks:
            for block in blocks:
                if width is None and not rows.header:
                    rows.header, block = _split_header(block, _SIZES if separator == " " else _PADDLE_HEADER)
                    width = rows.header[1] if len(rows.header) > 1 else None
                if first := _first_line(block)[1]:
                    if width is None:
                        numbers = _WORD.sub(b"", first, 1).split() if separator == " " else first.split(b",")
                        width = len(numbers)
                    _add_block(rows, block, separator, width, wanted)
    return rows


def _first_line(block: Block) -> re.Match[bytes]:
    found = _FIRST_LINE.match(block.text)
    assert found, "the pattern matches empty text"
    return found


def _split_header(block: Block, pattern: re.Pattern[bytes]) -> tuple[list[int], Block]:
    first = _first_line(block)
    if not (header := pattern.fullmatch(first[1].rstrip())):
        return [], block
    above = block.text.count(b"\n", 0, first.end())
    return list(map(int, header.groups())), replace(
        block, data=block.data[first.end() :], first_line=block.first_line + above
    )


def _add_block(rows: Rows, block: Block, separator: str, width: int, wanted: Container[str] | None) -> None:
    """Python parses the lines that the native loops leave."""
    text, lines = block.text, np.empty((block.lines, 5), np.int32)
    most = min(block.lines, len(text) // (2 * width)) if width else 0
    numbers = int_table(most, 2 * width if most else 0).reshape(most, width if most else 0, 2)
    lines = lines[: split_lines(block.data.address, len(text), ord(separator), lines, numbers)]
    rows.count += len(lines)
    words = [text[start:end].decode() for start, end in lines[:, [START, WORD_END]].tolist()]
    if wanted is not None:
        kept = [place for place, word in enumerate(words) if word in wanted]
        words, lines = [words[place] for place in kept], lines[kept]
    if not words:
        return

    def parsed(place: int) -> Array:
        line, start, end = lines[place, [LINE, WORD_END, END]].tolist()
        return _vector(block.place(line), text[start:end].decode(), width, separator)

    places = lines[:, ROW]
    if places.max() < 0:
        vectors = np.array(list(map(parsed, range(len(lines)))))
    else:
        with np.errstate(over="ignore"):
            vectors = numbers_between(block.data, numbers[np.maximum(places, 0)]).astype(np.float32)
        for place in np.flatnonzero((places < 0) | ~np.isfinite(vectors).all(1)).tolist():
            vectors[place] = parsed(place)
    rows.words += words
    rows.groups.append(vectors)


def _vector(place: str, line: str, width: int, separator: str) -> Array:
    numbers = line.split() if separator == " " else line.split(separator)
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray_chkfinite(numbers, np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if not 0 < len(vector) == width:
        lead, separators = ("a word and", "spaces") if separator == " " else ("only", "commas")
        wanted = f"{lead} {f'{width} ' if width else ''}finite numbers like 0.25, with {separators} between"
        raise DataError(f"{place}: wants {wanted}, got {len(numbers)} that start with {numbers[:3]!r:.60}")
    return vector


def text_rows(vectors: Array, separator: str) -> Iterator[memoryview]:
    """A line for each vector, with few digits, which read back exactly."""
    size = -(-_GROUP_NUMBERS // vectors.shape[1])
    for start in range(0, len(vectors), size):
        group = np.array(vectors[start : start + size], order="C")
        text, ends = np.empty(MOST_NUMBER_BYTES * (group.size + 1), np.uint8), np.zeros(len(group) + 1, np.int64)
        write_lines(group, ord(separator), text.ctypes.data, ends[1:])
        yield from map(text.data.__getitem__, map(slice, ends[:-1].tolist(), ends[1:].tolist()))


def is_binary(path: Path) -> bool:
    """Whether a line of sizes comes first, and the first vector has bytes that no text of numbers has."""
    with open_bytes(path) as stream:
        if not (sizes := _sizes(stream)):
            return False
        start = stream.read(1024)
    # As text, the numbers would take at least two bytes each.
    first = re.match(rb"\s*\S*\s(.{0,%d})" % min(2 * sizes[1], 256), start, re.DOTALL)
    return bool(first and _NOT_TEXT.search(first[1]))


def _sizes(stream: IO[bytes]) -> list[int]:
    header = _SIZES.fullmatch(stream.readline(64).strip())
    return list(map(int, header.groups())) if header else []


def read_binary_rows(path: Path, wanted: Container[str] | None, encoding: str) -> Rows:
    """After the line of sizes, each word has a space, little-endian float32s, and from some programs a line end."""
    with open_bytes(path) as stream:
        rows, rest = Rows(_sizes(stream)), b""
        if not rows.header or not 0 < (size := 4 * rows.header[1]) <= MAX_LINE_BYTES:
            raise DataError(
                f"{path}: must start with a line of two sizes, of which the width is at most {MAX_LINE_BYTES // 4:,}"
            )
        while more := stream.read(MAX_LINE_BYTES):
            text, at, kept = rest + more, 0, []
            while (found := _BINARY_WORD.match(text, at)) and found.end() + size <= len(text):
                rows.count, at = rows.count + 1, found.end() + size
                try:
                    word = found[1].decode(encoding)
                except UnicodeError:
                    raise DataError(
                        f"{path}: word {rows.count:,}, {found[1]!r:.60}, is not {encoding} text; "
                        "name its encoding, or else the width in the first line is wrong"
                    ) from None
                if wanted is None or word in wanted:
                    rows.words.append(word)
                    kept.append(text[at - size : at])
            rows.groups.append(np.frombuffer(b"".join(kept), "<f4").reshape(-1, size // 4))
            if len(rest := text[at:]) > MAX_LINE_BYTES + size:
                raise DataError(f"{path}: word {rows.count + 1:,} is over the limit of {MAX_LINE_BYTES:,} bytes")
    if rest.strip():
        raise DataError(f"{path}: is truncated, or is not binary word2vec; it ends inside word {rows.count + 1:,}")
    return rows
