"""Whole models through `export`, which runs ONNX's checker and replays them in ONNX Runtime."""

import json
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock as ok
from examples import language_model, sentiment, translate
from oarlock import models, nn
from oarlock.cli import main
from oarlock.errors import ExportError
from oarlock.features import Fields, History
from oarlock.jobs.tables import TableJob, train_table
from oarlock.models import RETRIEVERS, ZOO
from oarlock.runtime import Engine
from oarlock.train import SavedModel
from tests.features.rows import visits
from tests.jobs.test_table_retrieval import events
from tests.models import test_beyond_ranking, test_zoo

SIZES = test_zoo.SIZES | test_beyond_ranking.SIZES
REFERENCE = {"engine": Engine("reference"), "progress": False}


def model_of(outputs, scope=None):
    outputs = outputs if isinstance(outputs, dict) else {"score": outputs}
    return SavedModel(ok.Program(outputs), ok.Executor("reference", scope=scope), None)


@pytest.fixture
def operators(tmp_path):
    """Exports, and counts the operators outside loops."""

    def count(outputs, batches=(1, 1000), scope=None):
        replay = ok.export(model_of(outputs, scope), tmp_path / "model.onnx").replay
        assert (replay.batch_sizes, replay.difference < 1e-5) == ([*batches], True)
        return Counter(node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node)

    return count


@pytest.fixture
def few_rows(monkeypatch):
    """The reference back end is slow on images."""
    monkeypatch.setattr("oarlock.interop.replay.BATCH_SIZES", (1, 3))
    return 1, 3


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(operators, name):
    fields = Fields(test_beyond_ranking.layout_for(name), table_init=nn.init.normal(0.5))
    assert operators(nn.sigmoid(ZOO[name](fields, 1 + (name == "esmm"), **SIZES[name])))["Sigmoid"]


@pytest.mark.parametrize("name", RETRIEVERS)
def test_retrieval_from_raw_rows(tmp_path, name):
    options = {"features": [History("seen", of="item")], "infer": False, "model_options": {"top": 3}}
    model = train_table(TableJob(events(200, 0), "item", model=name, epochs=1, **options), **REFERENCE).model
    assert ok.export(model, tmp_path / "model.onnx").replay.batch_sizes == [1, 1000]


def test_image_networks_are_made_of_the_usual_operators(operators, few_rows):
    digits = ok.input("images", ("batch", 1, 28, 28))
    assert operators(nn.softmax(models.mlp(digits)), few_rows) == {"Reshape": 1, "Gemm": 3, "Relu": 2, "Softmax": 1}
    with ok.namespace("lenet"):
        assert operators(models.lenet(digits), few_rows) == {
            "Conv": 2,
            "Tanh": 3,
            "MaxPool": 2,
            "Reshape": 1,
            "Gemm": 2,
        }
    with ok.namespace("stn"):
        assert operators(models.lenet_stn(digits).argmax(), few_rows)["ArgMax"] == 1
    found = operators(models.resnet(ok.input("images", ("batch", 3, 32, 32)), 18), few_rows)
    assert (found["Conv"], found["Relu"], found["MaxPool"]) == (20, 17, 1)
    assert not found.keys() & {"Transpose", "Gather", "Slice", "Concat", "Expand", "Mul"}
    assert found["Add"] == 8


LAYERS = {
    "Conv": [
        lambda x: nn.Conv2d(8, (3, 2), (2, 1), "same", dilation=(1, 2), groups=2)(x),
        lambda x: nn.Conv2d(4, 3, 3, 4, groups=4)(x),
        lambda x: nn.Conv1d(3, 4, 3)(x.flatten(2)),
        lambda x: nn.Conv3d(3, 2, padding=1)(x[:, None]),
        lambda x: nn.Conv2d(2, 3, padding=1)(nn.Conv2d(19, 1)(x)),
        lambda x: nn.ConvTranspose2d(32, 3, 2, 1, output_padding=1)(x),
    ],
    "ConvTranspose": [lambda x: nn.ConvTranspose2d(1, 4, 2, 1)(nn.Conv2d(32, 1)(x))],
    "MaxPool": [lambda x: nn.max_pool(-x, 3, 2, 1, ceil_mode=True), nn.global_max_pool],
    "AveragePool": [
        lambda x: nn.avg_pool(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: nn.local_response_norm(x, 3, 0.5),
    ],
    "LayerNormalization": [lambda x: nn.LayerNorm()(x)],
    "Gelu": [nn.gelu, lambda x: nn.gelu(x, "tanh")],
    "LeakyRelu": [lambda x: nn.leaky_relu(x - 0.5, 0.2)],
    "LogSoftmax": [lambda x: nn.log_softmax(x, 1)],
    "TopK": [lambda x: ok.top_k(ok.floor(x * 4), 3)[1]],
    "CumSum": [lambda x: ok.cumsum(x, 1)],
}


@pytest.mark.parametrize(("operator", "layer"), [(name, each) for name in LAYERS for each in LAYERS[name]])
def test_a_layer_becomes_its_operator(operators, few_rows, operator, layer):
    found = operators(layer(ok.input("x", ("batch", 4, 9, 8))), few_rows)
    assert found[operator] and not found.keys() & {"Gather", "ScatterElements", "Loop"}


@pytest.mark.parametrize("name", sentiment.MODELS)
def test_the_sentiment_examples(operators, name):
    found = operators(sentiment.MODELS[name](ok.ragged_input("words", (), "int64"), 50))
    assert (found["LSTM"], found["Loop"]) == (2 * (name == "lstm"), 0)


def test_tagging_and_reading(operators):
    states, _ = nn.LSTM(8, 2, bidirectional=True)(ok.ragged_input("columns", (5,)))
    logits = states.map(nn.Linear(4)).map(lambda x: 50 * x)
    found = operators(nn.CRF().decode(logits).outputs("tags") | nn.ctc_decode(logits, 3).outputs("read"))
    assert found["LSTM"] == 4 and found["Loop"]


def test_translation_by_beam_search(operators, monkeypatch):
    monkeypatch.setattr("oarlock.interop.replay.BATCH_SIZES", (1, 20))
    with ok.namespace():  # Names seed the weights, and some weights bring two beams within rounding of each other.
        _, best = translate.build(30, 20, 8)
    found = operators(best.outputs("best"), (1, 20))
    assert (found["GRU"], found["Loop"]) == (2, 1)


def test_a_memory_is_an_input_and_an_output(tmp_path):
    model = model_of(language_model.word_losses(30, 8))
    ok.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    state = {name: model.executor.scope[name] for name in model.program.updates}
    assert state
    for steps in (4, 9):
        words = dict(
            zip(("words", "following"), np.random.default_rng(steps).integers(30, size=(2, 20, steps)), strict=True)
        )
        losses, *following = session.run(["score", *(f"{name}.next" for name in state)], words | state)
        np.testing.assert_allclose(losses, model.predict(words)["score"], 0, 1e-5)
        state = dict(zip(state, following, strict=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_table_stays_half(operators, tmp_path, dtype):
    table = ok.Parameter("table", (300_000, 2), nn.init.normal(), dtype)
    operators(table[ok.input("ids", ("batch", 3), "int64")].astype("float32").sum(1))
    assert (tmp_path / "model.onnx").stat().st_size < 1_210_000


def test_a_padding_id_costs_nothing(operators):
    found = operators(nn.Embedding(3, 2, padding_id=1)(ok.input("ids", ("batch", 4), "int64")))
    assert found == {"Less": 1, "Where": 1, "Gather": 1}


def test_large_weights_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock.interop.onnx.files._MOST_INSIDE", 100_000)
    x = nn.MLP([300, 100, 1])(nn.Embedding(5000, 70)(ok.input("ids", ("batch",), "int64")))
    for _ in range(2):
        assert [path.name for path in ok.export(model_of(x), tmp_path / "a b.onnx").paths] == [
            "a b.onnx",
            "a b.onnx.data",
        ]
    assert (tmp_path / "a b.onnx").stat().st_size < 10_000
    onnx.checker.check_model(tmp_path / "a b.onnx", full_check=True)


def test_the_command_on_a_tables_model(tmp_path, capsys):
    train_table(TableJob(visits(300), "click", model="deepfm", epochs=1), tmp_path / "model", **REFERENCE)
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path / "model"), "--format", "onnx", "--out", str(out := tmp_path / "模型.onnx")])
    assert "Replayed at batch 1 and 1,000" in capsys.readouterr().out
    exported = onnx.load(out)
    metadata = {each.key: json.loads(each.value) for each in exported.metadata_props}
    assert [each.name for each in exported.graph.input] == list(metadata["oarlock.ports"]["inputs"])
    assert "city" in [field["name"] for field in metadata["oarlock.features"]["layout"]["ids"]]
    assert exported.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_an_output_may_be_an_input_or_a_constant(operators):
    words = ok.ragged_input("words")
    assert operators(words.outputs("words") | {"one": ok.constant(1.0), "again": words.rows})["Identity"]


def test_a_missing_library_comes_with_its_fix(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "oarlock.interop.onnx", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ExportError, match=r"pip install .*\[onnx\]"):
        ok.export(model_of(ok.input("x", ())), tmp_path / "model.onnx")
