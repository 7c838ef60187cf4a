"""Public text data sets as word ids. A loader's `_words` function lists the words in the order of their ids."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oarlock.data import corpora
from oarlock.data.checks import whole_number
from oarlock.data.columns import Columns
from oarlock.data.corpora import END, START, UNKNOWN, Words, decoded, encoded, numbered, sequences
from oarlock.data.semantic_roles import propositions
from oarlock.data.sources import Folder, Split, checked_split, locate
from oarlock.errors import DataError

_LONGEST_TRANSLATION = 80
_WMT_UNKNOWN, _CONLL_UNKNOWN = 2, 0


def imdb(split: Split = "train", folder: Folder = None, *, cutoff: int = 150) -> Columns:
    """Maas and others' film reviews: `words`, in lower case without punctuation, and `labels`, 1 for a good review."""
    checked_split(split)
    reviews = _imdb_reviews(folder)
    bad, good = reviews[f"{split}/neg"], reviews[f"{split}/pos"]
    ids = numbered(_imdb_words(reviews, cutoff))
    words = encoded(map(corpora.without_punctuation, [*good, *bad]), ids, ids[UNKNOWN])
    return {"words": words, "labels": np.repeat(np.array([1, 0], np.int64), [len(good), len(bad)])}


def imdb_words(folder: Folder = None, *, cutoff: int = 150) -> list[str]:
    """Those that both splits together have more than `cutoff` times, and last `<unk>`."""
    return decoded(_imdb_words(_imdb_reviews(folder), cutoff))


def _imdb_reviews(folder: Folder) -> dict[str, list[bytes]]:
    parts, path = (
        ("train/neg", "train/pos", "test/neg", "test/pos"),
        locate("imdb", folder, "aclImdb_v1.tar.gz", "aclImdb"),
    )
    return dict(zip(parts, corpora.texts(path, *(f"{part}/*.txt" for part in parts)), strict=True))


def _imdb_words(reviews: dict[str, list[bytes]], cutoff: int) -> Words:
    return corpora.by_frequency(
        (corpora.without_punctuation(text) for part in reviews.values() for text in part), cutoff
    )


def sentiment(split: Split = "train", folder: Folder = None) -> Columns:
    """Pang and Lee's film reviews, bad and good by turns: `words`, and `labels`, 1 for good. The first 80% trains."""
    checked_split(split)
    reviews = _polar_reviews(folder)
    ids, boundary = numbered(corpora.by_frequency(reviews, 0)), len(reviews) * 4 // 5
    chosen = slice(boundary) if split == "train" else slice(boundary, None)
    labels = np.arange(len(reviews), dtype=np.int64) % 2
    return {"words": encoded(reviews[chosen], ids, ids[UNKNOWN]), "labels": labels[chosen]}


def sentiment_words(folder: Folder = None) -> list[str]:
    """All words and marks, and last `<unk>`."""
    return decoded(corpora.by_frequency(_polar_reviews(folder), 0))


def _polar_reviews(folder: Folder) -> list[Words]:
    path = locate("sentiment", folder, "movie_reviews.zip", "movie_reviews")
    bad, good = corpora.texts(path, "neg/*.txt", "pos/*.txt")
    if len(bad) != len(good):
        raise DataError(f"{path}: has {len(bad):,} bad reviews and {len(good):,} good ones, and should have as many")
    return [corpora.words_and_marks(text) for pair in zip(bad, good, strict=True) for text in pair]


def imikolov(
    split: Split | Literal["validation"] = "train", folder: Folder = None, *, n: int | None = None, cutoff: int = 50
) -> Columns:
    """Mikolov's Penn Treebank. Each sentence gives `words`, which start with `<s>`, and the `following`, up to `<e>`.

    With `n`, a row is instead a run of `n` of those: `words` (rows, n − 1), and the one `following`.
    """
    checked_split(split, ("train", "validation", "test"))
    train, validation, *test = _treebank(folder, *["test"] * (split == "test"))
    ids = numbered(corpora.by_frequency([*train, *validation], cutoff))
    sentences = encoded(test[0] if test else train if split == "train" else validation, ids, ids[UNKNOWN])
    if n is None:
        return {"words": sequences(s[:-1] for s in sentences), "following": sequences(s[1:] for s in sentences)}
    n = whole_number("n", n, 2)
    if not (windows := [sliding_window_view(sentence, n) for sentence in sentences if len(sentence) >= n]):
        raise DataError(f"no sentence has {n} words, counting its two marks; choose a smaller n")
    runs = np.concatenate(windows)
    return {"words": runs[:, :-1].copy(), "following": runs[:, -1].copy()}


def imikolov_words(folder: Folder = None, *, cutoff: int = 50) -> list[str]:
    """Those that training and validation together have more than `cutoff` times, and last `<unk>`."""
    return decoded(corpora.by_frequency((sentence for part in _treebank(folder) for sentence in part), cutoff))


def _treebank(folder: Folder, *further: str) -> list[list[Words]]:
    path = locate("imikolov", folder, "simple-examples.tgz", "simple-examples", "ptb.train.txt", "ptb.train.txt.gz")
    names = (f"ptb.{part}.txt" for part in ("train", "valid", *further))
    parts = corpora.lines(path.parent if path.name.startswith("ptb.") else path, *names)
    return [[[START, *words, END] for line in part if (words := line.split())] for part in parts]


class RoleWords(NamedTuple):
    words: list[str]
    predicates: list[str]
    tags: list[str]
    """B and I of each role, and last O, as the chunk metrics number them."""


def conll05(split: Literal["test"] = "test", folder: Folder = None) -> Columns:
    """The public part of Carreras and Màrquez's semantic roles, with a row for each predicate of each sentence.

    `words`, `tags` and `marks` are sequences; a mark is 1 within two words of the `predicate`, and `context` is
    those five words.
    """
    checked_split(split, ("test",))
    path = locate("conll05", folder, "conll05st-tests.tar.gz", "conll05st-release")
    rows, (words, predicates, tags) = list(propositions(path)), map(numbered, _role_words(folder))
    if not rows:
        raise DataError(f"{path}: has no predicates")
    try:
        return {
            "words": encoded((row.words for row in rows), words, _CONLL_UNKNOWN),
            "predicate": np.array([predicates[row.predicate] for row in rows], np.int64),
            "context": np.stack(list(encoded((row.context for row in rows), words, _CONLL_UNKNOWN))),
            "marks": sequences(abs(np.arange(len(row.words)) - row.place) <= 2 for row in rows),
            "tags": sequences([tags[tag] for tag in row.tags] for row in rows),
        }
    except KeyError as error:
        raise DataError(
            f"{path}: has {decoded(error.args)[0]!r:.60}, which verbDict.txt or targetDict.txt lacks"
        ) from None


def conll05_words(folder: Folder = None) -> RoleWords:
    """From PaddlePaddle's dictionaries, in which an unknown word is 0."""
    return RoleWords(*map(decoded, _role_words(folder)))


def conll05_vectors(folder: Folder = None) -> Path:
    """PaddlePaddle's parameter file with a vector for each word, for `interop.read_paddle_vectors`."""
    return locate("conll05", folder, "emb")


def _role_words(folder: Folder) -> list[Words]:
    paths = (locate("conll05", folder, f"{kind}Dict.txt") for kind in ("word", "verb", "target"))
    words, predicates, tags = (list(map(bytes.strip, corpora.lines(path.parent, path.name)[0])) for path in paths)
    roles = sorted({tag[2:] for tag in tags if tag.startswith((b"B-", b"I-"))})
    return [words, predicates, [*(kind + role for role in roles for kind in (b"B-", b"I-")), b"O"]]


def wmt14(split: Split | Literal["gen"] = "train", folder: Folder = None, *, size: int = 30_000) -> Columns:
    """PaddlePaddle's sample of WMT-14's French and English, in the first `size` words of each language.

    `source` stands between `<s>` and `<e>`, `target` starts with `<s>`, and its `following` words end with `<e>`.
    """
    checked_split(split, ("train", "test", "gen"))
    path, (source_words, target_words, lines) = _translations(folder, size, f"{split}/{split}")
    pairs = [(sides[0].split(), sides[1].split()) for line in lines if len(sides := line.strip().split(b"\t")) == 2]
    pairs = [(source, target) for source, target in pairs if max(len(source) + 2, len(target)) <= _LONGEST_TRANSLATION]
    if not pairs:
        raise DataError(f"{path}: {split}/{split} has no line of two short sentences with a tab between them")
    sources, targets = (
        encoded(([START, *pair[side], END] for pair in pairs), numbered(words), _WMT_UNKNOWN)
        for side, words in enumerate([source_words, target_words])
    )
    return {
        "source": sources,
        "target": sequences(each[:-1] for each in targets),
        "following": sequences(each[1:] for each in targets),
    }


def wmt14_words(folder: Folder = None, *, size: int = 30_000) -> tuple[list[str], list[str]]:
    """The source's and the target's. Both start with `<s>`, `<e>` and `<unk>`."""
    source, target = _translations(folder, size)[1]
    return decoded(source), decoded(target)


def _translations(folder: Folder, size: int, *further: str) -> tuple[Path, list[list[bytes]]]:
    size, path = whole_number("the size", size, _WMT_UNKNOWN + 1), locate("wmt14", folder, "wmt14.tgz", "wmt14")
    source, target, *rest = corpora.lines(path, "src.dict", "trg.dict", *further)
    return path, [*(list(map(bytes.strip, words[:size])) for words in (source, target)), *rest]
