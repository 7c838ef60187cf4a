"""Embeddings with their words: word2vec's text, and PaddlePaddle's parameter file, binary or as text."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from oarlock.data.files import written_aside
from oarlock.data.streams import open_bytes, read_up_to
from oarlock.data.text import numbered_lines
from oarlock.errors import DataError
from oarlock.graph import Array, Initializer
from oarlock.interop.paddle_v2 import HEADER, MAX_PARAMETER_BYTES, parameter_values
from oarlock.nn import init

Location = str | os.PathLike[str]
Lines = Iterator[tuple[int, str]]

_BLANKS = re.compile("[ \t]+")  # Other white space, such as a no-break space, may be part of a word.
_GROUP_LINES, _GROUP_NUMBERS = 256, 1 << 17


class WordVectors:
    """A float32 row of `vectors` for each of `words`. Of a word that comes twice, the first row counts."""

    def __init__(self, words: Iterable[str], vectors: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            self.words, self.vectors = list(words), np.asarray(vectors, np.float32)
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.words) or not self.vectors.size:
            raise DataError(f"wants a vector for each of {len(self.words):,} words, got the shape {self.vectors.shape}")
        if not (sound := np.isfinite(self.vectors).all(1)).all():
            raise DataError(f"the vector of {self.words[sound.argmin()]!r:.60} holds a NaN or an infinity")
        self._rows = {word: row for row, word in reversed(list(enumerate(self.words)))}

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

    def write_word2vec(self, path: Location) -> None:
        """A line with the two sizes, and then each word and its numbers, with spaces between."""
        if (odd := next((word for word in self.words if not re.fullmatch("[^ \t\r\n]+", word)), None)) is not None:
            raise DataError(f"{path}: word2vec text cannot hold {odd!r:.60}; join a word's parts with _")
        lines = (f"{word} {numbers}" for word, numbers in zip(self.words, self._lines(" "), strict=True))
        _write_lines(path, "{} {}".format(*self.vectors.shape), lines)

    def write_paddle(self, path: Location, *, text: bool = False) -> None:
        """The vectors alone, as a parameter file or as its `text` form with commas."""
        header = 0, self.vectors.itemsize, self.vectors.size
        if text:
            _write_lines(path, ",".join(map(str, header)), self._lines(","))
            return
        with written_aside(Path(path).expanduser()) as aside, aside.open("wb") as file:
            file.write(HEADER.pack(*header))
            self.vectors.astype("<f4", copy=False).tofile(file)

    def _lines(self, separator: str) -> Iterator[str]:
        """With the fewest digits that read back exactly."""
        import pyarrow as pa
        import pyarrow.compute as pc

        width = self.vectors.shape[1]
        for start in range(0, len(self), rows := -(-_GROUP_NUMBERS // width)):
            numbers = pa.array(self.vectors[start : start + rows].ravel()).cast(pa.string())
            lists = pa.ListArray.from_arrays(np.arange(0, len(numbers) + 1, width), numbers)
            yield from pc.binary_join(lists, separator).to_pylist()


def read_word2vec(path: Location, only: Iterable[str] | None = None, *, encoding: str = "utf-8-sig") -> WordVectors:
    """Lines of a word and its numbers, after a line of two sizes that GloVe's files lack. `only` keeps some words."""
    wanted, words, count = None if only is None else set(only), list[str](), 0

    def numbers_of_wanted(lines: Lines) -> Lines:
        nonlocal count
        for count, (number, line) in enumerate(lines, 1):  # noqa: B007
            word, *rest = _BLANKS.split(line, maxsplit=1)
            if wanted is None or word in wanted:
                words.append(word)
                yield number, "".join(rest)

    with closing(numbered_lines(path := Path(path).expanduser(), encoding)) as numbered:
        header, lines = _split_header(numbered, r"([0-9]{1,18})[ \t]+([0-9]{1,18})")
        vectors = _vectors(path, numbers_of_wanted(lines), header[1] if header else None, None)
    if header and header[0] != count:
        raise DataError(f"{path}: its first line says {header[0]:,} words, and it has {count:,}; correct that line")
    if not words:
        raise DataError(f"{path}: has no vectors{'' if wanted is None else ' for any of these words'}")
    return WordVectors(words, vectors)


def read_paddle_vectors(path: Location, words: Sequence[str] | Location) -> WordVectors:
    """A parameter file, binary or as text. `words` may name a dictionary, whose lines each start with a word."""
    if isinstance(words, str | os.PathLike):
        lines = _filled(numbered_lines(Path(words).expanduser()))
        words = [_BLANKS.split(line, maxsplit=1)[0] for _, line in lines]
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
    with closing(numbered_lines(path)) as numbered:
        header, lines = _split_header(numbered, "0,[48],([1-9][0-9]{0,17})")
        vectors = _vectors(path, lines, None, ",")
    if header and header[0] != (count := vectors.size):
        raise DataError(f"{path}: its first line says {header[0]:,} numbers, and it has {count:,}; correct that line")
    return vectors


def _filled(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    return ((number, text) for number, line in lines if (text := line.strip(" \t")))


def _split_header(numbered: Iterable[tuple[int, str]], pattern: str) -> tuple[list[int], Iterator[tuple[int, str]]]:
    """The numbers of a first line like `pattern`, if there is one, and the other lines that are not blank."""
    lines = _filled(numbered)
    first = list(itertools.islice(lines, 1))
    if first and (header := re.fullmatch(pattern, first[0][1])):
        return list(map(int, header.groups())), lines
    return [], itertools.chain(first, lines)


def _vectors(path: Path, lines: Lines, width: int | None, separator: str | None) -> Array:
    """A row for each line. Arrow converts a group of lines at once, and Python a group that Arrow refuses."""
    groups: list[Array] = []
    for number, line in lines:
        groups.append(_vector(f"{path}, line {number}", line, width, separator)[None])
        width = groups[0].size
        if group := list(itertools.islice(lines, min(_GROUP_LINES, _GROUP_NUMBERS // width))):
            rows = _converted_at_once([text for _, text in group], width, separator or " ")
            if rows is None:
                rows = np.array([_vector(f"{path}, line {place}", text, width, separator) for place, text in group])
            groups.append(rows)
    return np.concatenate(groups) if groups else np.empty(0, np.float32)


def _converted_at_once(lines: list[str], width: int, separator: str) -> Array | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    lists = pc.split_pattern(pa.array(lines, pa.large_string()), separator)
    with suppress(pa.ArrowInvalid):
        if (np.diff(lists.offsets) == width).all():
            numbers: Array = lists.flatten().cast(pa.float32()).to_numpy()
            return numbers.reshape(len(lines), width) if np.isfinite(numbers).all() else None
    return None


def _vector(place: str, line: str, width: int | None, separator: str | None) -> Array:
    numbers, (lead, separators) = line.split(separator), ("only", "commas") if separator else ("a word and", "spaces")
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray_chkfinite(numbers, np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if not len(vector) or width not in (None, len(vector)):
        wanted = f"{lead} {f'{width} ' if width else ''}finite numbers like 0.25, with {separators} between"
        raise DataError(f"{place}: wants {wanted}, got {len(numbers)} that start with {numbers[:3]!r:.60}")
    return vector


def _write_lines(path: Location, header: str, lines: Iterable[str]) -> None:
    with written_aside(Path(path).expanduser()) as aside, aside.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in itertools.chain([header], lines))
