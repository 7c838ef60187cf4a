import gzip

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from oarlock.data import read_letor, text_lines
from oarlock.errors import DataError


def test_lines_of_several_files(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffone\r\n\ndeux é".encode())
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"three \n"))
    assert list(text_lines(tmp_path)) == ["one", "", "deux é", "three "]
    (tmp_path / "a.txt").write_bytes("é".encode("latin-1"))
    assert list(text_lines(tmp_path / "a.txt", "latin-1")) == ["é"]
    with pytest.raises(DataError, match="name its encoding"):
        list(text_lines(tmp_path))
    (tmp_path / "a.txt").write_bytes(b"x" * (2 << 20))
    with pytest.raises(DataError, match="line 1: is over the limit"):
        list(text_lines(tmp_path))


def test_letor_agrees_with_scikit_learn(shared):
    path = shared / "data" / "letor-mq2008" / "S1.txt.gz"
    features, relevance, query = load_svmlight_file(str(path), query_id=True, dtype=np.float32)
    found = read_letor(path)
    np.testing.assert_array_equal(found["features"], features.toarray(), strict=True)
    np.testing.assert_array_equal(found["relevance"], relevance)
    np.testing.assert_array_equal(found["query"], query)


def test_absent_letor_features_are_zero(tmp_path):
    (path := tmp_path / "a").write_bytes(b"# title\r\n2 qid:7 3:1e-1 1:2 # caf\xe9\r\n\r\n0\tqid:8\r\n")
    np.testing.assert_allclose(read_letor(path, 4)["features"], [[2, 0, 0.1, 0], [0, 0, 0, 0]])


def test_a_letor_line_of_other_spaces_is_blank(tmp_path):
    (path := tmp_path / "a").write_text("1 qid:1 2:5 1:4\n\u00a0\n\f# note\n2 qid:2 1:3", encoding="utf-8")
    read = read_letor(path)
    assert (read["features"].tolist(), read["query"].tolist()) == ([[4, 5], [3, 0]], [1, 2])


@pytest.mark.parametrize(
    "line",
    ["1 1:2", "1 qid:1 0:1", "1 qid:1 1:1 1:2", "1 qid:1 1:nan", "1 qid:1 1:0,5", "1 qid:1 99999999999:1", "x qid:1"],
)
def test_bad_letor_lines(line, tmp_path):
    (path := tmp_path / "a").write_text(f"1 qid:1 1:1\n{line}\n", encoding="utf-8")
    with pytest.raises(DataError, match="line 2"):
        read_letor(path)


@pytest.mark.parametrize("odd_line", ["1 qid:9 2:0.5 1:0.25", "1\tqid:9  1:0.25 2:.5", "+1e0 qid:009 1:25e-2 2:0.5 #"])
def test_letor_lines_read_the_same_among_many_tidy_ones(tmp_path, odd_line):
    values = np.random.default_rng(0).normal(size=(600, 2))
    lines = [f"{place % 3} qid:{2**55 + place} 1:{a!r} 2:{b!r}" for place, (a, b) in enumerate(values.tolist())]
    lines[300], values[300] = odd_line, (0.25, 0.5)
    (path := tmp_path / "rows.txt").write_text("\n".join(lines), encoding="utf-8")
    read = read_letor(path)
    np.testing.assert_array_equal(read["features"], values.astype(np.float32))
    assert (read["query"][299:301].tolist(), read["relevance"][299:301].tolist()) == ([2**55 + 299, 9], [2, 1])
