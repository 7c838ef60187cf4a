"""Cuts text files, plain or gzip, into blocks of whole lines."""

import gzip
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import cycle
from pathlib import Path

from oarlock.data.files import unreadable

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 20
PADDING_BYTES = 16  # Room for a final newline, and for a parser that loads whole words.
_GZIP_READ_BYTES = 64 << 10  # The gzip module allocates as much as it is asked for, at each read.


@dataclass(frozen=True)
class TextBlock:
    """`buffer[:size]` is whole lines. They start `offset` bytes into the text of file number `file`."""

    buffer: bytearray
    size: int
    file: int
    offset: int
    stored: tuple[int, int]
    """The bytes of the file on disk that this block spans."""
    problem: str | None = None
    """Why the line after this block cannot be read."""


def block_of(lines: bytes) -> TextBlock:
    """Text that is in memory already. Its last line needs no line end."""
    return TextBlock(bytearray(lines + b"\n" + bytes(PADDING_BYTES)), len(lines) + 1, 0, 0, (0, 0))


def read_blocks(files: Sequence[Path], first_file: int, offset: int, buffers: int) -> Generator[TextBlock]:
    """The text from `offset` in `files[first_file]` onwards. Each block overwrites the one `buffers` before it.

    A line longer than MAX_LINE_BYTES may be cut short, though not to within that limit, so a parser must refuse it.
    """
    ring = cycle(bytearray(MAX_LINE_BYTES + 1 + BLOCK_BYTES + PADDING_BYTES) for _ in range(buffers))
    for file in range(first_file, len(files)):
        try:
            yield from _read_file(files[file], file, offset if file == first_file else 0, ring)
        except OSError as error:
            raise unreadable(files[file], error) from error


def _read_file(path: Path, file: int, offset: int, ring: Iterator[bytearray]) -> Iterator[TextBlock]:
    compressed = path.suffix.lower() == ".gz"
    with path.open("rb") as disk, gzip.open(disk) if compressed else nullcontext(disk) as stream:
        # Gzip cannot seek. It is read up to the offset in blocks without text, so that the reading can be abandoned.
        to_skip = offset if compressed else 0
        stored = disk.seek(offset - to_skip)
        unfinished_line = bytearray()
        at_end = False
        while not at_end:
            buffer = next(ring)
            kept = len(unfinished_line)
            buffer[:kept] = unfinished_line
            room = memoryview(buffer)[kept : kept + min(to_skip or BLOCK_BYTES, BLOCK_BYTES)]
            count, problem = _fill(room, stream, _GZIP_READ_BYTES if compressed else BLOCK_BYTES)
            at_end = count < len(room)
            if to_skip:
                to_skip -= count
                count = 0
            end = kept + count
            size = _end_of_whole_lines(buffer, end)
            if size < end and ((at_end and not problem) or end - size > MAX_LINE_BYTES + 1):
                buffer[end] = ord("\n")
                size = end = end + 1
            unfinished_line = buffer[size:end]
            yield TextBlock(buffer, size, file, offset, (stored, disk.tell()), problem)
            offset += size
            stored = disk.tell()


def _fill(room: memoryview, stream: BufferedIOBase, step: int) -> tuple[int, str | None]:
    """Reads until `room` is full or the stream ends. Returns the count of bytes and any damage that came after them."""
    filled = 0
    try:
        while filled < len(room) and (count := stream.readinto1(room[filled : filled + step])):
            filled += count
    except EOFError:
        return filled, "the gzip data ends early; the file is truncated"
    except (gzip.BadGzipFile, zlib.error) as error:
        return filled, f"the file is damaged or is not gzip data: {error}"
    return filled, None


def _end_of_whole_lines(buffer: bytearray, end: int) -> int:
    after_newline = buffer.rfind(b"\n", 0, end) + 1
    # A carriage return in the last byte may be the first half of CRLF.
    return max(after_newline, buffer.rfind(b"\r", after_newline, max(end - 1, 0)) + 1)
