import pickle

import numpy as np
import pytest

import oarlock as ok
from oarlock.data import SlotReader, SlotSchema
from oarlock.errors import ModelFileError
from oarlock.features import Fields
from oarlock.interop.paddle import read_pdparams
from oarlock.interop.paddlerec import read_paddlerec_weights
from oarlock.models import ClickModel, deepfm, slot_layout, xdeepfm

MODELS = {
    "xdeepfm": ClickModel(xdeepfm(Fields(slot_layout(1001)), cin=[12, 10, 8], deep=[32, 16])),
    "deepfm": ClickModel(deepfm(Fields(slot_layout(1001), padding_id=0), deep=[32, 16])),
}


@pytest.fixture
def golden(shared):
    return shared / "paddlerec" / "golden"


def read(path, model):
    return read_paddlerec_weights(path, ok.Program({"score": model.score}).variables)


@pytest.mark.parametrize("name", MODELS)
def test_the_weights_give_paddlerecs_scores(golden, name):
    scope = ok.Scope(read(golden / name / "start" / "rec.pdparams", MODELS[name]))
    (batch,) = SlotReader(golden / "data" / "test", SlotSchema(table_rows=1001), 100)
    scores = ok.Executor("reference", scope=scope).run(MODELS[name].score, batch)
    np.testing.assert_allclose(scores, np.loadtxt(golden / name / "scores.txt"), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("deepfm", MODELS["xdeepfm"], "they lack cin"),
        ("xdeepfm", MODELS["deepfm"], "they have cin.*which the model lacks"),
        (
            "deepfm",
            ClickModel(deepfm(Fields(slot_layout(500)), deep=[32, 16])),
            r"has the shape \(1001, 1\).*give \(500, 1\)",
        ),
    ],
)
def test_weights_of_another_model_are_refused(golden, name, model, message):
    with pytest.raises(ModelFileError, match=message):
        read(golden / name / "start" / "rec.pdparams", model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w * np.nan, "NaN"),
        (lambda w: w.astype(float) * 1e300, "infinity"),
        (np.transpose, "has the shape"),
        (lambda w: w.astype(int), "not floats"),
    ],
)
def test_a_spoilt_weight_is_named(golden, tmp_path, change, message):
    weights = read_pdparams(golden / "deepfm" / "start" / "rec.pdparams")
    weights["dnn.linear_1.weight"] = change(weights["dnn.linear_1.weight"])
    (tmp_path / "rec.pdparams").write_bytes(pickle.dumps(weights, 4))
    with pytest.raises(ModelFileError, match=rf"dnn\.linear_1\.weight .*{message}"):
        read(tmp_path / "rec.pdparams", MODELS["deepfm"])
