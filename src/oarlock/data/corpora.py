"""The files of public text data sets, and words as ids. Words are bytes here, split and sorted as Paddle's were."""

import gzip
import io
import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.data.archives import MAX_MEMBER_BYTES, members
from oarlock.data.checks import whole_number
from oarlock.data.streams import read_up_to, reading
from oarlock.errors import DataError

Words: TypeAlias = list[bytes]

START, END, UNKNOWN = b"<s>", b"<e>", b"<unk>"
_PUNCTUATION = string.punctuation.encode("ascii")
_WORD_OR_MARKS = re.compile(rb"[\w\x80-\xff]+|[^\w\s\x80-\xff]+")


def texts(path: Path, *patterns: str) -> list[list[bytes]]:
    """For each pattern, the files of an archive or a folder whose paths end so, gzipped or not, by name."""

    def is_wanted(name: str) -> bool:
        return any(fnmatchcase(name.removesuffix(".gz"), pattern.rpartition("/")[2]) for pattern in patterns)

    found: dict[str, dict[str, bytes]] = {pattern: {} for pattern in patterns}
    for name, contents in members(path, is_wanted, nested=True):
        plain = PurePosixPath(name.removesuffix(".gz"))
        for pattern in patterns:
            if plain.match(pattern) and not plain.name.startswith("."):  # macOS adds ._NAME beside each file.
                found[pattern][str(plain)] = _text(path / name, contents)
    if missing := [pattern for pattern in patterns if not found[pattern]]:
        raise DataError(f"{path}: has no {missing[0]}")
    return [[files[name] for name in sorted(files)] for files in found.values()]


def lines(path: Path, *patterns: str) -> list[list[bytes]]:
    """For each pattern, the lines of the one file that it names."""
    found = texts(path, *patterns)
    for pattern, files in zip(patterns, found, strict=True):
        if len(files) > 1:
            raise DataError(f"{path}: has {len(files)} files called {pattern}, and should have one")
        if not files[0].strip():
            raise DataError(f"{path}: its {pattern} is empty; get the file again")
    return [files[0].splitlines() for files in found]


def _text(path: Path, contents: bytes) -> bytes:
    if path.suffix == ".gz":
        with reading(path), gzip.open(io.BytesIO(contents)) as stream:
            contents = bytes(read_up_to(stream, MAX_MEMBER_BYTES + 1))  # type: ignore[arg-type]
        if len(contents) > MAX_MEMBER_BYTES:
            raise DataError(f"{path}: unpacks to more than the limit of {MAX_MEMBER_BYTES:,} bytes")
    if b"\0" in contents:
        raise DataError(f"{path}: is not UTF-8 text; use the file as it was published")
    return contents.removeprefix(b"\xef\xbb\xbf")


def without_punctuation(text: bytes) -> Words:
    return text.translate(None, _PUNCTUATION).lower().split()


def words_and_marks(text: bytes) -> Words:
    return _WORD_OR_MARKS.findall(text.lower())


def by_frequency(sentences: Iterable[Words], cutoff: int) -> Words:
    """The words that occur more than `cutoff` times, commonest first and then alphabetically, and last `<unk>`."""
    cutoff, counts = whole_number("the cutoff", cutoff, 0), Counter[bytes]()
    for sentence in sentences:
        counts.update(sentence)
    kept = (word for word, count in counts.items() if count > cutoff and word != UNKNOWN)
    return [*sorted(kept, key=lambda word: (-counts[word], word)), UNKNOWN]


def numbered(words: Iterable[bytes]) -> dict[bytes, int]:
    return {word: number for number, word in enumerate(words)}


def decoded(words: Iterable[bytes]) -> list[str]:
    return [word.decode("utf-8", "backslashreplace") for word in words]


def encoded(sentences: Iterable[Sequence[bytes]], ids: Mapping[bytes, int], unknown: int) -> NDArray[Any]:
    return sequences([ids.get(word, unknown) for word in sentence] for sentence in sentences)


def sequences(lists: Iterable[ArrayLike]) -> NDArray[Any]:
    """An array of int64 arrays, even of one length. It batches like any column, and feeds a ragged input."""
    return np.fromiter((np.asarray(each, np.int64) for each in lists), object)
