import csv
import json

import numpy as np
import pyarrow as pa
import pytest

from oarlock.errors import DataError
from oarlock.jobs.score_files import write_scores

BATCHES = [
    {"id": np.int64([2**53 + 1]), "score": np.float32([[0.1, 1e-8]])},
    {"id": np.int64([2]), "score": np.float32([[0.25, -np.inf]])},
]


@pytest.mark.parametrize(("name", "separator"), [("s.csv", ","), ("s.TSV", "\t")])
def test_tables(tmp_path, name, separator):
    write_scores(tmp_path / name, BATCHES)
    expected = "id,score_0,score_1\n9007199254740993,0.1,1e-8\n2,0.25,-inf\n"
    assert (tmp_path / name).read_bytes() == expected.replace(",", separator).encode()


def test_json_lines(tmp_path):
    write_scores(tmp_path / "s.jsonl", BATCHES)
    rows = list(map(json.loads, (tmp_path / "s.jsonl").read_bytes().splitlines()))
    assert rows == [{"id": 2**53 + 1, "score": [0.1, 1e-8]}, {"id": 2, "score": [0.25, None]}]


def test_an_array_grows_batch_by_batch(tmp_path):
    scores = np.random.default_rng(0).random((100_001, 2), np.float32)
    write_scores(tmp_path / "new" / "s.npy", ({"score": part} for part in np.split(scores, [1, 12, 5000])))
    assert np.array_equal(np.load(tmp_path / "new" / "s.npy"), scores)


def test_a_failure_leaves_the_earlier_file(tmp_path):
    def failing():
        yield BATCHES[0]
        raise DataError("bad line")

    (path := tmp_path / "s.csv").write_bytes(b"earlier")
    with pytest.raises(DataError, match="bad line"):
        write_scores(path, failing())
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("ending", ["csv", "npy", "parquet"])
def test_bfloat16_is_written_as_float32(tmp_path, ending):
    for dtype in ("bfloat16", "float32"):
        write_scores(tmp_path / f"{dtype}.{ending}", [{"score": np.array([1.5, -3]).astype(dtype)}])
    assert (tmp_path / f"bfloat16.{ending}").read_bytes() == (tmp_path / f"float32.{ending}").read_bytes()


@pytest.mark.parametrize("width", [1, 2])
def test_pythons_reader_gets_back_any_text(tmp_path, width):
    texts = ["a,b", 'say "hi"', "two\nlines", "a\rb", "", None, "点击", " x "]
    batches = [{f"a,{place}": pa.array(part, pa.string()) for place in range(width)} for part in (texts, [], ["z"])]
    write_scores(tmp_path / "s.csv", batches)
    with (tmp_path / "s.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [list(batches[0]), *([text or ""] * width for text in [*texts, "z"])]


@pytest.mark.parametrize(("ending", "expected"), [("csv", "id\nab\n"), ("jsonl", '{"id": "ab"}\n')])
@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2), pa.dictionary(pa.int8(), pa.binary())])
def test_kept_bytes_are_written_as_text_or_refused(tmp_path, ending, expected, kind):
    write_scores(path := tmp_path / f"s.{ending}", [{"id": pa.array([b"ab"], kind)}])
    assert path.read_text(encoding="utf-8") == expected
    with pytest.raises(DataError, match=r"'id' holds bytes.*write \.parquet"):
        write_scores(path, [{"id": pa.array([b"\xff\xfe"], kind)}])
