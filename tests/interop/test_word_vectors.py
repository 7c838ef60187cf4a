import gzip
import struct

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.data.tables import blocks
from oarlock.errors import DataError, OarlockError
from oarlock.interop import WordVectors, load_paddle_weights, read_paddle_vectors, read_word2vec

WORDS = ["the", "红楼梦", "new\N{NO-BREAK SPACE}york", "7"]
NUMBERS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32) * np.float32([1, 1e-20, 1e20])
VECTORS = WordVectors(WORDS, NUMBERS)


def assert_same(found):
    assert found.words == WORDS
    np.testing.assert_array_equal(found.vectors, NUMBERS, strict=True)


def test_word2vec_text_is_exact(tmp_path):
    VECTORS.write_word2vec(path := tmp_path / "vectors.txt")
    assert path.read_bytes().startswith(b"4 3\nthe ")
    np.testing.assert_array_equal(np.loadtxt(path, "f4", None, " ", None, 1, (1, 2, 3), encoding="utf-8"), NUMBERS)
    assert_same(read_word2vec(path))
    assert read_word2vec(path, only=["7", "absent", "the"]).words == ["the", "7"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("word2vec.txt", b"2 2\n</s> 0.500000 -1.000000 \n, 2.000000 0.001000 \n"),
        ("glove.txt.gz", gzip.compress(b"</s> .5 -1\n, 2 1e-3")),
        ("windows.txt", b"\xef\xbb\xbf2 2\r\n</s>\t0.5\t-1\r\n\r\n,  2  1E-3\r\n"),
    ],
    ids=range(3),
)
def test_other_programs_text(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    found = read_word2vec(tmp_path / name)
    assert (found.words, found.vectors.tolist()) == (["</s>", ","], np.float32([[0.5, -1], [2, 1e-3]]).tolist())


def test_any_float32_reads_back_exactly_in_few_digits(tmp_path):
    bits = np.random.default_rng(0).integers(0, 0xFF << 23, 30_000)
    edges = (np.arange(255)[:, None] << 23) + [0, 1, (1 << 23) - 1]
    numbers = np.append(bits, edges).astype(np.uint32).view(np.float32)
    WordVectors("ab", [numbers, -numbers]).write_word2vec(path := tmp_path / "a")
    texts = path.read_text(encoding="utf-8").splitlines()[1].split()[1:]
    np.testing.assert_array_equal(np.float32(list(map(float, texts))), numbers)
    np.testing.assert_array_equal(read_word2vec(path).vectors, [numbers, -numbers])
    WordVectors("a", [[0, -0.0, 1, 100, 0.1, -1.25, 0.001, 16777216, 1e-20, 3e20]]).write_word2vec(path)
    assert path.read_bytes() == b"1 10\na 0 -0 1 100 0.1 -1.25 0.001 16777216 1e-20 3e20\n"


@pytest.mark.parametrize("line_end", [b"\n", b""])
def test_word2vec_binary(tmp_path, line_end):
    rows = [word.encode() + b" " + struct.pack("<3f", *row) for word, row in zip(WORDS, NUMBERS, strict=True)]
    (path := tmp_path / "a.bin.gz").write_bytes(gzip.compress(b"4 3\n" + line_end.join([*rows, b""])))
    assert_same(read_word2vec(path))
    assert read_word2vec(path, ["7", "absent"]).vectors.tolist() == NUMBERS[3:].tolist()
    VECTORS.write_word2vec(path := tmp_path / "a.bin", binary=True)
    assert path.read_bytes() == b"\n".join([b"4 3", *rows, b""])


def test_files_of_several_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    many = WordVectors(map(str, range(3000)), np.random.default_rng(0).normal(size=(3000, 100)))
    for binary in True, False:
        many.write_word2vec(path := tmp_path / "a", binary=binary)
        found = read_word2vec(path)
        assert (found.words, found.vectors.tobytes()) == (many.words, many.vectors.tobytes())


def test_only_the_wanted_lines_need_be_sound(tmp_path):
    (path := tmp_path / "a").write_text(f"a 1 2\n. . . 3 4\nb 0.5{'0' * 70} 6\nc 7 8\n", encoding="utf-8")
    assert read_word2vec(path, "bc").vectors.tolist() == [[0.5, 6], [7, 8]]


def test_a_paddle_parameter_file_in_both_forms(tmp_path):
    (dictionary := tmp_path / "words").write_text("".join(f"{word}\t12\n" for word in WORDS), encoding="utf-8")
    VECTORS.write_paddle(binary := tmp_path / "pass" / "_words.w0")
    assert binary.read_bytes() == struct.pack("<iIQ12f", 0, 4, 12, *NUMBERS.ravel())
    load_paddle_weights(binary.parent, nn.Embedding(4, 3, name="words").weight, scope := ok.Scope())
    np.testing.assert_array_equal(scope["words.weight"], NUMBERS)
    VECTORS.write_paddle(text := tmp_path / "text", text=True)
    header, rows = text.read_bytes().split(b"\n", 1)
    assert header == b"0,4,12"
    (revised := tmp_path / "revised").write_bytes(rows)
    for path in binary, text, revised:
        assert_same(read_paddle_vectors(path, dictionary))


def test_a_dictionarys_rows_are_picked_and_the_others_drawn():
    vectors = WordVectors("abca", [[1, 1], [-3, 3], [3, -3], [9, 9]])
    assert vectors.pick("cxa", nn.init.constant(0)).vectors.tolist() == [[3, -3], [0, 0], [1, 1]]
    words = ["b", *map(str, range(2000))]
    assert vectors.pick(words).vectors[1:].std() == pytest.approx(3, 0.05)
    np.testing.assert_array_equal(vectors.pick(words).vectors, vectors.pick(words).vectors)
    with pytest.raises(DataError, match="none of the 2 words"):
        vectors.pick("AB")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "has no vectors"),
        (b"3 2\na 1 2\n", "says 3 words, and it has 1"),
        (b"2 2\na 1 2\nb 1", "line 3: wants a word and 2 finite"),
        (b"a 1 2\nb c 1 2\n", "line 2"),
        (b"a 0,5 1,5\n", "like 0.25"),
        (b"a nan 1\n", "finite"),
        (b"a 1e39 1\n", "finite"),
        (b"1 1\na " + struct.pack("<f", -0.9), "not UTF-8"),
        (b"2 2\na " + bytes(8) + b"\nb " + bytes(7), "ends inside word 2"),
        (b"3 2\na " + bytes(8), "says 3 words, and it has 1"),
        (b"1 2\n\xe9 " + bytes(8), "word 1, .* is not utf-8"),
        (b"1 2\na " + struct.pack("<2f", 0, np.inf), "'a' holds a NaN"),
        (b"1 999999999999\na " + bytes(8), "width is at most 262,144"),
        pytest.param(b"2 1\na " + bytes(4) + b"b" * (3 << 20), "word 2 is over the limit", id="long"),
    ],
)
def test_bad_word2vec_text(tmp_path, contents, message):
    (tmp_path / "a").write_bytes(contents)
    with pytest.raises(DataError, match=message):
        read_word2vec(tmp_path / "a")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (struct.pack("<iIQ3f", 0, 4, 3, 1, 2, 3), "3 numbers, which do not fit 2 words"),
        (struct.pack("<iIQ3f", 0, 4, 4, 1, 2, 3), "truncated"),
        (struct.pack("<iIQ2f", 0, 4, 2, 1, np.nan), "'b' holds a NaN"),
        (b"1,2\n", "1 vectors, which do not fit"),
        (b"0,4,6\n1,2\n3,4\n", "says 6 numbers"),
        (b"1,2\n3\n", "line 2"),
    ],
)
def test_bad_paddle_files(tmp_path, contents, message):
    (tmp_path / "a").write_bytes(contents)
    with pytest.raises(OarlockError, match=message):
        read_paddle_vectors(tmp_path / "a", ["a", "b"])


@pytest.mark.parametrize("word", ["new york", "a\nb", ""])
def test_a_word_that_text_cannot_hold_leaves_the_old_file(tmp_path, word):
    VECTORS.write_word2vec(path := tmp_path / "a")
    with pytest.raises(DataError, match="cannot hold"):
        WordVectors([word], [[1]]).write_word2vec(path)
    assert_same(read_word2vec(path))
