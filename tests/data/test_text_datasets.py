import gzip
import io
import zipfile

import numpy as np
import pytest

import oarlock as ok
from oarlock import interop
from oarlock.data import ArrayBatches, corpora, datasets, sources
from oarlock.errors import DataError
from tests.data.test_datasets import tar_of
from tests.interop.old_files import paddle_bytes

pytestmark = pytest.mark.usefixtures("no_real_downloads")

NAMES = list(sources.DOWNLOADS)
_WSJ = "conll05st-release/test.wsj"
WORDS, ROLES = f"{_WSJ}/words/test.wsj.words.gz", f"{_WSJ}/props/test.wsj.props.gz"
_ROLES = b"""- (A0* *
- *) *
try (V*) *
- (A1* *
go *) (V*)

- *

go (V*)
""".replace(b"- *\n", b"-\n")
TEXT_FILES = {
    "aclImdb/train/pos/1_9.txt": "Good, GOOD film!<br />Café.\n".encode(),
    "aclImdb/train/pos/._1_9.txt": b"\0\5",
    "aclImdb/train/neg/0_2.txt": b"It's a bad film",
    "aclImdb/train/unsup/0_0.txt": b"a a a",
    "aclImdb/test/pos/0_8.txt": "its good café".encode(),
    "aclImdb/test/neg/0_1.txt": b"...",
    **{f"movie_reviews/neg/cv{n}.txt": b"it's dull ...\n" + b"very " * n for n in reversed(range(5))},
    **{f"movie_reviews/pos/cv{n}.txt": b"it's fine" for n in range(5)},
    "simple-examples/data/ptb.train.txt": b" the cat <unk> \n the dog \n",
    "simple-examples/data/ptb.valid.txt": b" cat <unk> <unk> \n",
    "simple-examples/data/ptb.test.txt": b" dog dog the \n",
    WORDS: gzip.compress(b"The\ncat\ntried\nto\ngo\n\nOh\n\nGo\n"),
    ROLES: gzip.compress(_ROLES),
    "wordDict.txt": b"<unk>\nbos\neos\ncat\ntried\nto\ngo\n",
    "verbDict.txt": b"go\ntry\n",
    "targetDict.txt": b"B-V\nO\nI-A1\nB-A1\nB-A0\n",
    "emb": paddle_bytes(np.arange(14, dtype=np.float32)),
    "wmt14/src.dict": b"<s>\n<e>\n<unk>\nle\nchat\n",
    "wmt14/trg.dict": b"<s>\n<e>\n<unk>\ncat\nthe\n",
    "wmt14/train/train": b"le chat\tthe black cat\nalone\n%s\tcat\nle\t%s\n" % (b"le " * 79, b"cat " * 80),
    "wmt14/test/test": b"chat\tcat\n",
    "wmt14/gen/gen": b"le\tthe\n",
}
ARCHIVES = {
    "aclImdb": "aclImdb_v1.tar.gz",
    "simple-examples": "simple-examples.tgz",
    "conll05st-release": "conll05st-tests.tar.gz",
    "wmt14": "wmt14.tgz",
}


def under(top):
    return {name: contents for name, contents in TEXT_FILES.items() if name.startswith(f"{top}/")}


def unpacked(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


@pytest.fixture(params=["downloaded", "unpacked"])
def folder(request, tmp_path):
    if request.param == "unpacked":
        return unpacked(tmp_path / "mine", TEXT_FILES)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, contents in under("movie_reviews").items():
            archive.writestr(name, contents)
    files = {name: contents for name, contents in TEXT_FILES.items() if "/" not in name}
    files |= {name: tar_of(under(top)) for top, name in ARCHIVES.items()} | {"movie_reviews.zip": stream.getvalue()}
    for name, contents in files.items():
        assert name in NAMES
        request.getfixturevalue("publish")(name, contents)
    return None


def spelled(sequences, words):
    return [" ".join(words[number] for number in sequence) for sequence in sequences]


def test_imdb(folder):
    words, train = datasets.imdb_words(folder, cutoff=1), datasets.imdb("train", folder, cutoff=1)
    assert words == ["good", "café", "its", "<unk>"]
    assert spelled(train["words"], words) == ["good good <unk> café", "its <unk> <unk> <unk>"]
    assert train["labels"].tolist() == [1, 0]
    (batch,) = ArrayBatches(datasets.imdb("test", folder, cutoff=1), 2)
    assert ok.Executor("reference").run(ok.ragged_input("words", (), "int64").lengths, batch).tolist() == [3, 0]


def test_sentiment(folder):
    words, test = datasets.sentiment_words(folder), datasets.sentiment("test", folder)
    assert words == ["'", "it", "s", "very", "...", "dull", "fine", "<unk>"]
    assert spelled(test["words"], words) == ["it ' s dull ... very very very very", "it ' s fine"]
    assert (test["labels"].tolist(), datasets.sentiment("train", folder)["labels"].tolist()) == ([0, 1], [0, 1] * 4)


def test_imikolov(folder):
    words = datasets.imikolov_words(folder, cutoff=1)
    assert words == ["<e>", "<s>", "cat", "the", "<unk>"]
    runs = datasets.imikolov("train", folder, n=4, cutoff=1)
    assert spelled(runs["words"], words) == ["<s> the cat", "the cat <unk>", "<s> the <unk>"]
    assert runs["following"].tolist() == [4, 0, 0]
    for split, sentence in {"validation": "cat <unk> <unk>", "test": "<unk> <unk> the"}.items():
        found = {name: spelled(each, words) for name, each in datasets.imikolov(split, folder, cutoff=1).items()}
        assert found == {"words": [f"<s> {sentence}"], "following": [f"{sentence} <e>"]}


def test_the_real_treebank(shared):
    assert len(datasets.imikolov_words(shared / "data" / "ptb")) == 2073  # As in PaddlePaddle's word2vec tutorial.
    assert sum(map(len, datasets.imikolov("test", shared / "data" / "ptb")["following"])) == 82_430


def test_conll05(folder):
    found, (words, predicates, tags) = datasets.conll05("test", folder), datasets.conll05_words(folder)
    assert tags == ["B-A0", "I-A0", "B-A1", "I-A1", "B-V", "I-V", "O"]
    assert spelled(found["words"], words) == ["<unk> cat tried to go"] * 2 + ["<unk>"]
    assert spelled(found["context"], words) == ["<unk> cat tried to go", "tried to go eos eos", "bos bos <unk> eos eos"]
    assert spelled([found["predicate"]], predicates) == ["try go go"]
    assert spelled(found["marks"], "01") == ["1 1 1 1 1", "0 0 1 1 1", "1"]
    assert spelled(found["tags"], tags) == ["B-A0 I-A0 B-V B-A1 I-A1", "O O O O B-V", "B-V"]
    assert interop.read_paddle_vectors(datasets.conll05_vectors(folder), words)["cat"].tolist() == [6, 7]


def test_wmt14(folder):
    train, (french, english) = datasets.wmt14("train", folder, size=4), datasets.wmt14_words(folder, size=4)
    assert spelled(train["source"], french) == ["<s> le <unk> <e>", "<s> le <e>"]
    assert spelled(train["target"], english) == ["<s> <unk> <unk> cat", "<s>" + " cat" * 80]
    assert spelled(train["following"], english)[0] == "<unk> <unk> cat <e>"
    assert [datasets.wmt14(split, folder)["source"][0].tolist() for split in ("test", "gen")] == [[0, 4, 1], [0, 3, 1]]


@pytest.mark.parametrize(
    ("load", "changes", "message"),
    [
        (lambda f: datasets.imdb("test", f, cutoff=-1), {}, "cutoff must be a whole number"),
        (lambda f: datasets.imdb("test", f), {"aclImdb/test/pos/0_8.txt": "a".encode("utf-16")}, "not UTF-8"),
        (lambda f: datasets.imdb("test", f / "wmt14"), {}, "has no aclImdb_v1"),
        (lambda f: datasets.sentiment("test", f), {"movie_reviews/pos/more.txt": b"a"}, "5 bad reviews and 6"),
        (lambda f: datasets.imikolov("valid", f), {}, 'or "validation"'),
        (lambda f: datasets.imikolov("test", f, n=1), {}, "2 or more"),
        (lambda f: datasets.imikolov("test", f, n=9), {}, "a smaller n"),
        (lambda f: datasets.imikolov("test", f), {"simple-examples/ptb.test.txt": b""}, "2 files called"),
        (lambda f: datasets.imikolov("test", f), {"simple-examples/data/ptb.valid.txt": b""}, "is empty"),
        (lambda f: datasets.conll05("train", f), {}, 'must be "test"'),
        (lambda f: datasets.conll05("test", f), {"verbDict.txt": b"go"}, "has 'try'"),
        (lambda f: datasets.conll05("test", f), {ROLES: gzip.compress(_ROLES)[:-9]}, "truncated"),
        (lambda f: datasets.conll05("test", f), {WORDS: gzip.compress(b"The\n")}, "line 1: wants a line for each"),
        (lambda f: datasets.conll05("test", f), {ROLES: gzip.compress(_ROLES[:-2])}, "line 9: .* close its brackets"),
        (lambda f: datasets.conll05("test", f), {ROLES: gzip.compress(_ROLES.replace(b"(A0", b""))}, "do not nest"),
        (lambda f: datasets.wmt14("gen", f), {"wmt14/gen/gen": b"le the\n"}, "with a tab"),
    ],
)
def test_a_fault_is_named(load, changes, message, tmp_path):
    with pytest.raises(DataError, match=message):
        load(unpacked(tmp_path, TEXT_FILES | changes))


def test_a_gzipped_member_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "MAX_MEMBER_BYTES", 10)
    with pytest.raises(DataError, match="limit of 10 bytes"):
        datasets.conll05("test", unpacked(tmp_path, TEXT_FILES))
