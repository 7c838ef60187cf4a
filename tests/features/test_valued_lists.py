import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import DataError, JobError
from oarlock.features import Fields, History, Multi
from oarlock.features.records import FieldError, RecordReader
from oarlock.jobs.reports.importance import importance
from oarlock.jobs.tables import TableJob, train_table
from oarlock.runtime import Engine
from tests.features.rows import feeds_of, fitted

WORDS = Multi("k", values="v", min_count=1, max_length=2)
TEXT = {"k": ["a|b", "", "c||b|a", None, "b"], "v": ["0.5|-20", "", "1|2|3|", "7", "1e300"]}
LISTS = {
    "k": [["a", "b"], [], ["c", None, "b", "a"], None, ["b"]],
    "v": [[0.5, -20], None, [1, 2, 3, None], [7], [1e300]],
}


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("data", [TEXT, LISTS])
def test_values_stay_with_their_keys_in_tables_and_in_records(data):
    encoder = fitted(data, WORDS)
    feeds = feeds_of(encoder, data)
    assert [encoder.vocabularies["k"].keys[row - 2].as_py() for row in feeds["k.rows"]] == list("abbab")
    assert feeds["k.values.rows"].tolist() == pytest.approx([0.5, -20, 3, 1, 1e38])
    for name, array in encoder.coder.feeds(RecordReader(encoder).read(records(data)))[0].items():
        np.testing.assert_array_equal(array, feeds[name], strict=True)


def test_a_list_is_the_mean_of_its_rows_times_their_damped_values(backend):
    encoder = fitted(TEXT, WORDS)
    feeds, table = feeds_of(encoder, TEXT), np.arange(8, dtype=np.float32).reshape(4, 2)
    executor = ok.Executor(backend, scope=ok.Scope({"id_vectors.weight": table}))
    pooled, (a, b) = executor.run(Fields(encoder.layout).flat(2), feeds), table[feeds["k.rows"][:2]]
    expected = [(0.5 * a - (1 + np.log(20)) * b) / 2, [0, 0], ((1 + np.log(3)) * b + a) / 2]
    np.testing.assert_allclose(pooled[:3], expected, 1e-5)


@pytest.mark.parametrize(("values", "message"), [("1", "one number for each key of k"), ("1|x", "not a finite number")])
def test_values_that_do_not_fit_are_named(values, message):
    encoder, data = fitted(TEXT, WORDS), {"k": ["a", "a|b", "b"], "v": ["2", values, "3"]}
    with pytest.raises(DataError, match=message):
        feeds_of(encoder, data)
    with pytest.raises(FieldError, match=rf"rows\[1\], field 'v': .*{message}"):
        RecordReader(encoder).read(records(data))
    assert feeds_of(encoder, data, on_bad_row="skip")["k.values.rows"].tolist() == [2, 3]
    with pytest.raises(JobError, match="this is a history"):
        History("seen", of="item", values="v")


def test_wide_libsvm_is_learned_from_its_values(tmp_path):
    """Every row has the index 0, and only its value's sign tells the label."""
    signs = np.random.default_rng(0).choice([-1, 1], 600)
    text = "".join(f"{sign} 0:{sign * 2.5} {2 * row + 1}:1 {2 * row + 2}:0.5\n" for row, sign in enumerate(signs))
    (data := tmp_path / "wide.libsvm").write_text(text, encoding="utf-8")
    job = TableJob(data, "label", model="lr", test=data, epochs=3, learning_rate=0.05)
    trained = train_table(job, tmp_path / "m", engine=Engine("reference"), progress=False)
    assert trained.metrics["auc"] > 0.99
    assert importance(trained.model, data, repeats=1, progress=False).columns["value"]["auc"].mean > 0.3
    assert ok.export(tmp_path / "m", tmp_path / "m.onnx").replay.difference < 1e-6
