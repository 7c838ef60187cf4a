"""Embeddings with their words: word2vec's file and PaddlePaddle's parameter file, each binary or as text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from oarlock.data.checks import check_encoding
from oarlock.data.files import written_aside
from oarlock.data.streams import open_bytes, read_up_to
from oarlock.data.text import numbered_lines
from oarlock.errors import DataError
from oarlock.graph import Array, Initializer
from oarlock.interop.paddle_v2 import HEADER, MAX_PARAMETER_BYTES, parameter_values
from oarlock.interop.vector_files import is_binary, read_binary_rows, read_text_rows, text_rows
from oarlock.nn import init

Location = str | os.PathLike[str]

_BLANKS = re.compile("[ \t\r\n]")  # Other white space, such as a no-break space, may be part of a word.
_BUFFER_BYTES = 256 << 10


class WordVectors:
    """A float32 row of `vectors` for each of `words`. Of a word that comes twice, the first row counts."""

    def __init__(self, words: Iterable[str], vectors: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            self.words, self.vectors = list(words), np.asarray(vectors, np.float32)
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.words) or not self.vectors.size:
            raise DataError(f"wants a vector for each of {len(self.words):,} words, got the shape {self.vectors.shape}")
        if not (sound := np.isfinite(self.vectors)).all():
            raise DataError(f"the vector of {self.words[sound.all(1).argmin()]!r:.60} holds a NaN or an infinity")
        self._rows = dict(zip(reversed(self.words), reversed(range(len(self.words))), strict=True))

    def __contains__(self, word: str) -> bool:
        return word in self._rows

    def __getitem__(self, word: str) -> Array:
        vector: Array = self.vectors[self._rows[word]]
        return vector

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __len__(self) -> int:
        return len(self.words)

    def pick(self, words: Iterable[str], missing: Initializer | None = None, seed: int = 0) -> WordVectors:
        """The rows of another dictionary, in its order. `missing` draws those of words that have none.

        By default they are normal, with the deviation of these vectors.
        """
        words = list(words)
        rows = np.array([self._rows.get(word, -1) for word in words], np.int64)
        if not (rows >= 0).any():
            raise DataError(f"none of the {len(words):,} words has a vector; those that do start with {self.words[:3]}")
        picked = self.vectors[rows]
        draw = missing or init.normal(float(picked[rows >= 0].std()))
        picked[rows < 0] = draw(picked[rows < 0].shape, np.random.default_rng(seed))
        return WordVectors(words, picked)

    def write_word2vec(self, path: Location, *, binary: bool = False) -> None:
        """A line with the two sizes, and then each word and its numbers: with spaces between, or as `binary`."""
        if (odd := next((word for word in self.words if not word or _BLANKS.search(word)), None)) is not None:
            raise DataError(f"{path}: word2vec's file cannot hold {odd!r:.60}; join a word's parts with _")
        rows = (
            (each.astype("<f4").tobytes() + b"\n" for each in self.vectors) if binary else text_rows(self.vectors, " ")
        )
        lines = (word.encode() + b" " + row for word, row in zip(self.words, rows, strict=True))
        _write(path, b"%d %d\n" % self.vectors.shape, lines)

    def write_paddle(self, path: Location, *, text: bool = False) -> None:
        """The vectors alone, as a parameter file or as its `text` form with commas."""
        header = 0, self.vectors.itemsize, self.vectors.size
        if text:
            _write(path, b"%d,%d,%d\n" % header, text_rows(self.vectors, ","))
        else:
            _write(path, HEADER.pack(*header), [np.ascontiguousarray(self.vectors, "<f4").data])


def read_word2vec(
    path: Location, only: Iterable[str] | None = None, *, binary: bool | None = None, encoding: str = "utf-8"
) -> WordVectors:
    """Each word and its numbers, after a line of two sizes that GloVe's files lack. `only` keeps some words.

    By default, the first vector shows whether the file is `binary`.
    """
    path, wanted = Path(path).expanduser(), None if only is None else set(only)
    check_encoding(encoding)
    if binary or (binary is None and is_binary(path)):
        rows = read_binary_rows(path, wanted, encoding)
    else:
        rows = read_text_rows(path, " ", wanted, encoding)
    if rows.header and (said := rows.header[0]) != rows.count:
        raise DataError(f"{path}: its first line says {said:,} words, and it has {rows.count:,}; correct that line")
    if not rows.words:
        raise DataError(f"{path}: has no vectors{'' if wanted is None else ' for any of these words'}")
    return WordVectors(rows.words, rows.vectors)


def read_paddle_vectors(path: Location, words: Sequence[str] | Location) -> WordVectors:
    """A parameter file, binary or as text. `words` may name a dictionary, whose lines each start with a word."""
    if isinstance(words, str | os.PathLike):
        lines = (line.strip(" \t") for _, line in numbered_lines(Path(words).expanduser()))
        words = [_BLANKS.split(line, maxsplit=1)[0] for line in lines if line]
    with open_bytes(path := Path(path).expanduser()) as stream:
        is_text = b"\0" not in (header := stream.read(HEADER.size))
        contents = header if is_text else header + read_up_to(stream, MAX_PARAMETER_BYTES)
    values = _paddle_text(path) if is_text else parameter_values(path.parent, path.name, contents)[0]
    if not len(words) or values.size % len(words) or (is_text and len(values) != len(words)):
        held = f"{len(values):,} {'vectors' if is_text else 'numbers'}"
        raise DataError(
            f"{path}: has {held}, which do not fit {len(words):,} words; use the dictionary that it was made with"
        )
    return WordVectors(words, values.reshape(len(words), values.size // len(words)))


def _paddle_text(path: Path) -> Array:
    rows = read_text_rows(path, ",")
    vectors = rows.vectors
    if rows.header and (said := rows.header[0]) != vectors.size:
        raise DataError(f"{path}: its first line says {said:,} numbers, and it has {vectors.size:,}; correct that line")
    return vectors


def _write(path: Location, header: bytes, rows: Iterable[bytes | memoryview]) -> None:
    with written_aside(Path(path).expanduser()) as aside, aside.open("wb", _BUFFER_BYTES) as file:
        file.write(header)
        file.writelines(rows)
