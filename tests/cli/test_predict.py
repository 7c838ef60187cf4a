import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.data import SlotReader
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.runtime import Engine
from oarlock.train import saved_model
from tests.jobs.small_job import SCHEMA, TEXT, XDEEPFM_KEYS, write_job
from tests.train.toy import Toy, rows


@pytest.fixture(params=["deepfm", "xdeepfm"])
def trained(request, oarlock, job):
    """Saves `model`, and gives the test rows with the trainer's own scores."""
    parsed = PaddleRecJob(write_job(job.parent, TEXT + XDEEPFM_KEYS), model=request.param)
    trainer = parsed.task.trainer(parsed.optimizer, ok.Scope(), Engine())
    trainer.fit(parsed.reader("train"))
    trainer.save("model")
    (batch,) = SlotReader(job.parent / "test", SCHEMA, 40)
    return batch, trainer.executor.run(parsed.task.outputs["score"], batch)


def test_a_new_process_gives_the_same_scores_on_a_narrow_console(trained, job):
    command = [sys.executable, "-m", "oarlock", "predict", "model", job.parent / "test", "--out", "分数.npy"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert np.array_equal(np.load("分数.npy"), trained[1])


def test_a_row_scores_the_same_alone(trained):
    (batch, scores), model = trained, ok.load("model")
    alone = [model.predict({name: array[[row]] for name, array in batch.items()})["score"][0] for row in range(40)]
    np.testing.assert_allclose(alone, scores, atol=1e-6, rtol=0)


def test_slots_are_kept_and_labels_are_optional(oarlock, trained, job):
    batch, scores = trained
    oarlock.run("predict", "model", job.parent / "test", "--out", "s.csv", "--keep", "click", "--keep", "2")
    header, *lines = Path("s.csv").read_text(encoding="utf-8").splitlines()
    assert header == "click,2,score"
    assert np.array_equal(np.loadtxt(lines, "float32", delimiter=",").T, [batch["label"], batch["ids"][:, 1], scores])

    unlabelled = [line.partition(b" ")[2] for line in (job.parent / "test" / "part-0").read_bytes().splitlines()]
    Path("new.txt").write_bytes(b"\n".join(unlabelled))
    assert oarlock.json("predict", "model", "new.txt", "--out", "s.npy")["rows"] == 40
    assert np.array_equal(np.load("s.npy"), scores)


def test_mistakes_are_named(oarlock, job):
    oarlock.run("train", "-m", job)
    predict = ["predict", "output/0", job.parent / "test", "--out"]
    assert ".csv, .tsv, .jsonl, .npy" in oarlock.error(*predict, "s.xlsx")
    assert "cannot keep 'user'" in oarlock.error(*predict, "s.csv", "--keep", "user")
    assert "holds one array" in oarlock.error(*predict, "s.npy", "--keep", "click")
    assert "not a model that Oarlock saved" in oarlock.error("evaluate", "output/checkpoints", job.parent / "test")
    Path("output/0/weights.safetensors").write_bytes(b"\0" * 100)
    assert "weights.safetensors: the file is truncated or damaged" in oarlock.error(*predict, "s.csv")
    assert not list(Path().glob("*s.*"))


def test_a_model_of_plain_tensors_reads_and_writes_arrays(oarlock):
    Toy().trainer().save("model")
    np.save("x.npy", x := rows(700)["x"])
    oarlock.run("predict", "model", "x.npy", "--out", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), ok.load("model").predict({"x": x})["score"], atol=1e-6)

    assert "will not be overwritten" in oarlock.error("predict", "model", "x.npy", "--out", "x.npy")
    assert "x wants" in oarlock.error("predict", "model", "y.npy", "--out", "z.npy")
    assert "reads a .npy file" in oarlock.error("predict", "model", "model/graph.json", "--out", "z.npy")
    assert "only a click model" in oarlock.error("evaluate", "model", "x.npy")


@pytest.mark.parametrize("threads", [1, 3])
def test_row_i_is_scored_as_row_i_on_any_number_of_threads(oarlock, threads):
    x = ok.input("x", ("batch", 2))
    saved_model.save(Path("model"), {"score": x[:, 0] - x[:, 1]}, ok.Scope())
    np.save("x.npy", array := np.random.default_rng(0).random((30_000, 2), np.float32))
    oarlock.run("predict", "model", "x.npy", "--out", "s.npy", "--threads", str(threads))
    assert np.array_equal(np.load("s.npy"), array[:, 0] - array[:, 1])
    assert "need a MODEL" in oarlock.error("predict", "model", "x.npy", "--out", "s.npy", "--skip-bad-rows")
