import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score


@pytest.fixture
def golden(shared):
    return shared / "paddlerec" / "golden"


def assert_scores(oarlock, model, golden, expected, backend):
    oarlock.run("predict", model, golden / "data" / "test", "--out", "scores.csv", "--backend", backend)
    np.testing.assert_allclose(np.loadtxt("scores.csv", skiprows=1), np.loadtxt(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["xdeepfm", "deepfm"])
def test_imported_weights_give_paddlerecs_scores(oarlock, golden, name, backend):
    oarlock.run("import", golden / name / "start" / "rec.pdparams", "-m", golden / name / "config.yaml", "--out", "m")
    assert_scores(oarlock, "m", golden, golden / name / "scores.txt", backend)


def test_five_steps_of_xdeepfm_match_the_reference(oarlock, golden, backend):
    shutil.copytree(golden / "xdeepfm" / "start", "start")
    oarlock.run("train", "-m", golden / "xdeepfm" / "config.yaml", "--backend", backend)
    assert_scores(oarlock, "output/0", golden, golden / "xdeepfm" / "scores-after-5-steps.txt", backend)


def test_an_imported_model_is_updated_as_the_reference_trains(oarlock, golden):
    job = golden / "xdeepfm" / "config.yaml"
    oarlock.run("import", golden / "xdeepfm" / "start", "-m", job, "--out", "m")
    oarlock.run("update", "m", "--data", golden / "data" / "train", "--backend", "reference")
    assert_scores(oarlock, "m", golden, golden / "xdeepfm" / "scores-after-5-steps.txt", "reference")


def test_a_folder_that_paddlerec_wrote_is_evaluated_and_never_overwritten(oarlock, golden):
    job = golden / "deepfm" / "config.yaml"
    shutil.copytree(golden / "deepfm" / "start", "output/0")
    scores = np.loadtxt(golden / "deepfm" / "scores.txt")
    labels = [b"click:1" in line for line in (golden / "data" / "test" / "part-0").read_bytes().splitlines()]
    expected = {"auc": roc_auc_score(labels, scores), "logloss": log_loss(labels, scores)}
    assert oarlock.json("evaluate", "-m", job)["metrics"] == pytest.approx(expected, abs=1e-5)

    assert "holds rec.pdparams" in oarlock.error("train", "-m", job, "-o", "runner.model_init_path=output/0")
    assert "holds rec.pdparams" in oarlock.error("import", "output/0", "-m", job, "--out", "output/0")
    assert "oarlock import" in oarlock.error("evaluate", "output/0", golden / "data" / "test")
    assert sorted(Path("output").rglob("*")) == [Path("output/0"), Path("output/0/rec.pdparams")]


def test_a_damaged_pdparams_is_named(oarlock, golden):
    Path("rec.pdparams").write_bytes((golden / "deepfm" / "start" / "rec.pdparams").read_bytes()[:5000])
    message = oarlock.error("import", "rec.pdparams", "-m", golden / "deepfm" / "config.yaml", "--out", "m")
    assert "rec.pdparams" in message and "truncated" in message
    assert not Path("m").exists()
