"""The files of CoNLL-2005: a word a line, and beside them a column of bracketed roles for each predicate."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from oarlock.data.corpora import Words, lines
from oarlock.errors import DataError

_WORDS, _ROLES = "test.wsj.words", "test.wsj.props"
_CELL = re.compile(rb"(?:\(([^()*]+))?\*(\))?")


class Proposition(NamedTuple):
    words: Words
    predicate: bytes
    tags: Words
    """B-ROLE, I-ROLE or O for each word."""

    @property
    def place(self) -> int:
        return self.tags.index(b"B-V")

    @property
    def context(self) -> Words:
        """The predicate's word, with two on each side."""
        return [b"bos", b"bos", *self.words, b"eos", b"eos"][self.place : self.place + 5]


def propositions(path: Path) -> Iterator[Proposition]:
    words, roles = lines(path, _WORDS, _ROLES)
    pairs = enumerate(itertools.zip_longest(words, roles, fillvalue=b""), 1)
    rows = ((number, word.strip(), cells.split()) for number, (word, cells) in pairs)
    for is_sentence, group in itertools.groupby(rows, lambda row: bool(row[1] or row[2])):
        if is_sentence:
            numbers, sentence, table = zip(*group, strict=True)
            try:
                yield from _of_sentence(list(sentence), table)
            except ValueError as error:
                raise DataError(f"{path}: {_ROLES}, the sentence at line {numbers[0]}: {error}") from None


def _of_sentence(words: Words, table: tuple[Words, ...]) -> Iterator[Proposition]:
    predicates = [row[0] for row in table if row and row[0] != b"-"]
    if not all(words) or any(len(row) != 1 + len(predicates) for row in table):
        raise ValueError(f"wants a line for each of {_WORDS}, with a predicate or -, and a column for each predicate")
    for column, predicate in enumerate(predicates, 1):
        yield Proposition(words, predicate, _tags([row[column] for row in table]))


def _tags(cells: Words) -> Words:
    tags, role = [], None
    for cell in cells:
        if not (parts := _CELL.fullmatch(cell)) or (role and parts[1]) or (parts[2] and not (role or parts[1])):
            raise ValueError(f"wants brackets such as (A0*, * and *) that do not nest, got {cell!r:.40}")
        tags.append(b"B-" + parts[1] if parts[1] else b"I-" + role if role else b"O")
        role = None if parts[2] else parts[1] or role
    if role or b"B-V" not in tags:
        raise ValueError("wants each column to close its brackets, and to have a (V*)")
    return tags
