"""Gives a code to each name that a native loop meets in a block of text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import byte_at, first_bytes, word_at
from oarlock.data.tables.buffers import Ints
from oarlock.data.tables.cells import VALUE, Cells
from oarlock.jit import helper

Facts = NDArray[np.int64]

_START, _LENGTH, _HEAD, LAST_ROW, SIGNS, FIRST_LINE, VALUED_LINE = range(7)
"""What is known of a name. Rows and lines count from 1 here, so that 0 is none. Each format has its own signs."""

_FEW_NAMES, _GROWTH = 128, 16
_SPREAD = 0x2545F4914F6CDD1D


def room_for_names(most: int) -> Iterator[tuple[Ints, Facts]]:
    """A hash table of codes plus one, which stays mostly free, and a row of facts for each code.

    A loop that runs out of room starts again with the next, which is larger. None is far larger than `most`.
    """
    count = _FEW_NAMES
    while True:
        yield np.zeros(8 * count, np.int32), np.zeros((count, 7), np.int64)
        count = min(count * _GROWTH, 1 << most.bit_length())


@dataclass(frozen=True, kw_only=True)
class NamedCells(Cells):
    facts: Facts

    @cached_property
    def codes(self) -> dict[str, int]:
        """By name, in the order in which they first occur."""
        text, spans = memoryview(self.text), enumerate(self.facts[:, :_HEAD].tolist())
        return {str(text[start : start + size], "utf-8"): code for code, (start, size) in spans if start >= 0}

    def named_columns(self, sources: Mapping[str, tuple[int | None, int]], span: int = VALUE) -> dict[str, pa.Array]:
        """A column for each of `sources`, which has its code, if any, and its shape."""
        if not sources:
            return {}
        targets = np.full(len(self.facts), -1, np.int32)
        for column, (code, _) in enumerate(sources.values()):
            if code is not None:
                targets[code] = column
        return dict(zip(sources, self.columns(targets, [shape for _, shape in sources.values()], span), strict=True))


@helper
def reserve(facts: Facts, count: int) -> None:
    """Keeps the first codes for cells that have no name."""
    for code in range(count):
        facts[code, _START] = -1


@helper
def length_if_named(start: int, after: int, facts: Facts, code: int) -> int:
    """The length of this code's name if it is short, and is at `start` with the byte `after` it. Or else 0."""
    length: int = facts[np.uint32(code), _LENGTH]
    fits = length <= 8 and first_bytes(word_at(start), length) == facts[np.uint32(code), _HEAD]
    return length if fits and byte_at(start + length) == after else 0


@helper
def code_of(text: int, start: int, length: int, table: Ints, facts: Facts, count: int) -> int:
    """The code of the name at the address `start`. That of a new one is `count`, for which there must be room."""
    bits = head = first_bytes(word_at(start), length)
    done = 8
    while done < length:
        bits = (bits ^ bits >> 29) * _SPREAD ^ first_bytes(word_at(start + done), length - done)
        done += 8
    slot = (bits ^ bits >> 29) * _SPREAD >> 32
    while table[np.uint64(slot & len(table) - 1)]:
        code: int = table[np.uint64(slot & len(table) - 1)] - 1
        if facts[code, _HEAD] == head and facts[code, _LENGTH] == length:
            known, done = text + facts[code, _START], 8
            while done < length and not first_bytes(word_at(start + done) ^ word_at(known + done), length - done):
                done += 8
            if done >= length:
                return code
        slot += 1
    table[slot & len(table) - 1] = count + 1
    facts[count, _START], facts[count, _LENGTH], facts[count, _HEAD] = start - text, length, head
    return count
