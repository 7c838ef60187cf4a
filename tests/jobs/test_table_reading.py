"""What the start of a file, or a short file, does not show."""

import os

import numpy as np
import pytest

from oarlock.data.tables import blocks, lines, open_table
from oarlock.errors import DataError, JobError
from oarlock.features import Category, Number, Time
from oarlock.features.encoder import Encoder
from oarlock.features.fitting import fit
from oarlock.jobs.tables import TableJob, read_job
from oarlock.jobs.tables.job_file import write_job
from tests.features.rows import feeds_of, fitted

WIDE = "".join(f"{row % 2} " + " ".join(f"{row * 60 + each}:1" for each in range(60)) + "\n" for row in range(20))


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def encoder_of(job):
    return fit(table := job.open(job.data), job.spec(table))


@pytest.mark.parametrize(
    ("name", "early", "late", "column"),
    [
        ("a.jsonl", '{"label": 0, "a": 1}\n{"label": 1, "a": 2}\n', '{"label": 1, "b": 0.5}\n', "b"),
        ("a.slots", "label:0 a:1\nlabel:1 a:2\n", "label:1 b:0.5\n", "b"),
        ("a.libsvm", "0 1:1\n1 1:2\n", "1 7:0.5\n", "7"),
        ("a.libffm", "0 0:1:1\n1 0:2:1.0\n", "1 0:1:0.5\n", "0_value"),
    ],
)
def test_a_late_name_stops_training_and_each_fix_works(name, early, late, column, save, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "SURVEY_BYTES", 1)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr("oarlock.features.inference.SAMPLE_ROWS", 20)
    path = save(name, early * 30 + late)
    with pytest.raises(DataError, match=f"line 61: the column '{column}' .* --ignore {column}"):
        encoder_of(TableJob(path, "label"))
    assert column not in encoder_of(TableJob(path, "label", ignore=[column])).spec.named
    write_job(TableJob(path, "label"), tmp_path / "job.yaml")
    for job in (
        read_job(tmp_path / "job.yaml"),
        read_job(None, [f"features.{column}=number"], data=path, label="label"),
    ):
        assert encoder_of(job).numbers[column].mean > 0


def test_wide_libsvm_keeps_every_index(save):
    path = save("a.libsvm", WIDE)
    encoder = encoder_of(TableJob(path, "label"))
    assert list(encoder.spec.named) == ["index"]
    assert np.diff(feeds_of(encoder, path)["index.offsets"]).tolist() == [60] * 20


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [("a.libsvm", WIDE + "1 3:0.5\n", "value"), ("a.libffm", "0 0:1:0.5 0:2:3\n1 0:2:1 0:3:2\n", "0_value")],
    ids=["libsvm", "libffm"],
)
def test_the_values_of_listed_keys_are_dropped_only_on_request(name, text, column, save):
    (feature,) = (encoder := encoder_of(TableJob(path := save(name, text), "label"))).spec.features
    assert feature.values == column
    assert 0.5 in feeds_of(encoder, path)[f"{feature.name}.values.rows"]
    assert [each.values for each in encoder_of(TableJob(path, "label", ignore=[column])).spec.features] == [""]
    with pytest.raises(DataError, match=f"--ignore {column}"):
        encoder_of(TableJob(path, "label", ignore=[feature.name]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\tother\n1.234\ta\n2,5\tb\n", 1234),
        ("x;other\n1,234;a\n2,5;b\n", 1.234),
        ("x;other\n1.234;a\n2.5;b\n", 1.234),
    ],
)
def test_one_row_has_the_decimal_mark_of_the_training_file(text, expected, save, tmp_path):
    encoder = fitted(save("train.csv", text), Number("x", scale="none"))
    encoder.write_vocabularies(tmp_path / "keys")
    encoder = Encoder.from_saved(encoder.to_json(), tmp_path / "keys")
    one = save("one.csv", "\n".join(text.splitlines()[:2]))
    assert feeds_of(encoder, one)["dense"].item() == pytest.approx(expected)
    assert feeds_of(encoder, {"x": ["0.25"]})["dense"].item() == 0.25


def test_marks_that_disagree_are_not_guessed(save):
    encoder = fitted(save("train.csv", "x;tags\n1.234;1,5\n2.5;2\n"), Number("x", scale="none"))
    with pytest.raises(DataError, match="--decimal"):
        feeds_of(encoder, one := save("one.csv", "x;tags\n1.234;1,5\n"))
    assert feeds_of(encoder, one, decimal=",")["dense"].item() == 1234


@pytest.mark.parametrize(("telling", "month"), [("25/03/2024", 2), ("03/25/2024", 1)])
def test_one_row_has_the_date_order_of_the_training_file(telling, month):
    encoder = fitted({"day": ["01/02/2024", None, telling]}, Time("day", parts=("month",)))
    assert feeds_of(encoder, {"day": ["01/02/2024"]})["ids"].item() == month


def test_a_header_of_c0_and_c1_is_not_scored_as_a_row(save):
    path = save("a.csv", "c0,c1\na,b\na,c\n")
    job = TableJob(path, [], features=[Category("c1")], infer=False)
    encoder = fit(table := open_table(path, header=True), job.spec(table))
    assert len(feeds_of(encoder, path)["ids"]) == 2
    from_frame = fit(frame := open_table({"c0": ["a", "a"], "c1": ["b", "c"]}), job.spec(frame))
    assert len(feeds_of(from_frame, path)["ids"]) == 2


@pytest.mark.parametrize("role", ["test", "validation"])
def test_a_folder_does_not_train_on_its_held_out_file(role, save, tmp_path):
    _, held_out = (save(name, "x,y\n1,0\n2,1\n") for name in ("train.csv", "later.csv"))
    with pytest.raises(JobError, match=f"later.csv: is in both the training data and the {role} data"):
        TableJob(tmp_path, "y", **{role: held_out}).preparation()
    assert TableJob(tmp_path / "train*", "y", **{role: held_out}).preparation().table.name.endswith("train.csv")


@pytest.mark.skipif(os.name == "nt", reason="Windows does not record when a file was last changed")
def test_an_edit_that_keeps_the_size_and_the_time_changes_the_fingerprint(save):
    rows = "x,y\n" + "1,0\n" * 10_000
    before, status = open_table(path := save("a.csv", rows + "1,0\n")).fingerprint, path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # Until the file system's clock ticks.
        os.utime(save("a.csv", rows + "1,1\n"), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_table(path).fingerprint != before


def test_a_codec_that_is_not_for_text_is_refused(save):
    with pytest.raises(DataError, match="no encoding 'hex'"):
        open_table(save("a.csv", "x\n1\n"), encoding="hex")
