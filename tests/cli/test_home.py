"""A path may start with ~, which Python and Windows' shells leave as it is."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from tests.train.toy import Toy, rows

FROZEN = Path(__file__).parents[1] / "formats/version-1"
QUICK = "--backend=reference"


@pytest.fixture(autouse=True)
def home(oarlock, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    yield home
    assert list(tmp_path.iterdir()) == [home]


def test_in_python(oarlock, home):
    trainer = Toy().trainer()
    trainer.fit([rows(8)], checkpoints=ok.Checkpoints("~/run"))
    trainer.save("~/model")
    (model := ok.load("~/model")).save("~/copy")
    assert ok.inspection.load_weights(trainer.outputs["score"], ok.Scope(), "~/copy") == []
    np.save(home / "x.npy", x := rows(3)["x"])
    oarlock.run("predict", "~/run/step-1", "~/x.npy", "--out", "~/y.npy", QUICK)
    np.testing.assert_allclose(np.load(home / "y.npy"), model.predict({"x": x})["score"], atol=1e-6)


def test_a_table_job(oarlock, home):
    shutil.copy(FROZEN / "table/train.csv", home)
    oarlock.run("init", "--data", "~/train.csv", "--label", "click", "--epochs", 1, "--out", "~/job.yaml")
    oarlock.run("train", "-m", "~/job.yaml", "--out", "~/model", "--checkpoints", "~/run", QUICK)
    assert oarlock.json("evaluate", "~/model", "~/train.csv", QUICK)["rows"] == 120
    assert any((home / "run").iterdir())


def test_a_paddlerec_job(oarlock, home):
    shutil.copytree(FROZEN / "deepfm", home / "deepfm")
    oarlock.run("import", "~/deepfm/model", "-m", "~/deepfm/config.yaml", "--out", "~/imported")
    oarlock.run("predict", "~/imported", "~/deepfm/test", "--out", "~/scores.csv", QUICK)
    oarlock.run("demo", "files", "--out", "~/demo")
    assert (home / "scores.csv").exists() and (home / "demo/monday.csv").exists()
