"""Folders that an earlier Oarlock saved. If one fails, mend the reader: they are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.jobs.tables import read_job, train_table
from oarlock.train import folders
from tests.formats.freeze import MODELS, NETWORKS, REFERENCE, fit_network, fit_slots, scores, update

pytestmark = pytest.mark.parametrize("root", sorted(Path(__file__).parent.glob("version-*")), ids=lambda it: it.name)


def assert_scores(root, name, path, backend="reference"):
    expected = json.loads((root / "scores.json").read_bytes())[name]
    found = scores(path, name.partition("/")[0], root, backend=backend)
    assert found.keys() == expected.keys()
    for output in found:
        np.testing.assert_allclose(found[output], expected[output], rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_it_is_whole_and_scores_the_same(root, name):
    assert ok.inspection.describe_saved(root / name)["bytes"].keys() == folders.verified_files(root / name).keys()
    for backend in ("reference", "cpu"):
        assert_scores(root, name, root / name, backend)


@pytest.mark.parametrize("kind", ["deepfm", *NETWORKS])
def test_a_checkpoint_resumes(root, kind, tmp_path):
    shutil.copytree(root / kind / "checkpoints", checkpoints := tmp_path / "checkpoints")
    report, ended = fit_slots(root / kind, tmp_path) if kind == "deepfm" else fit_network(kind, checkpoints)
    assert report.rows == (52 if kind == "deepfm" else 8)
    assert_scores(root, f"{kind}/resumed", ended)


@pytest.mark.parametrize("epochs", [2, 3])
def test_a_table_jobs_checkpoint_resumes(root, epochs, tmp_path):
    """It is from the end of the second of two epochs, which gave the frozen model."""
    shutil.copytree(root / "table/checkpoints", tmp_path / "model.checkpoints")
    job = read_job(root / "table/config.yaml", epochs=epochs)
    trained = train_table(job, tmp_path / "model", engine=REFERENCE, resume=True, progress=False)
    assert [(each.epoch, each.step) for each in trained.epochs] == [(2, 18)][: epochs - 2]
    if not trained.epochs:
        assert_scores(root, "table/model", tmp_path / "model")


@pytest.mark.parametrize("kind", ["deepfm", "table"])
def test_a_model_is_updated(root, kind, tmp_path):
    assert_scores(root, f"{kind}/updated", update(kind, root, tmp_path / "updated"))
