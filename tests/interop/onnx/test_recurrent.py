"""Recurrent layers in ONNX Runtime, beside the reference back end."""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.errors import ExportError
from oarlock.interop.onnx import write
from oarlock.interop.onnx.running import Session
from oarlock.train import SavedModel

LENGTHS = [[3, 0, 7, 1, 7, 0], [4], [0, 0], []]
LAYERS = {
    "lstm": (partial(nn.LSTM, 5), {"LSTM": 1}),
    "deep": (partial(nn.LSTM, 3, 2, bidirectional=True), {"LSTM": 4}),
    "gru": (partial(nn.GRU, 5, reverse=True), {"GRU": 1}),
    "first gru": (partial(nn.GRU, 5, reset_after=False), {"GRU": 1}),
    "rnn": (partial(nn.RNN, 5, bidirectional=True), {"RNN": 2}),
    "relu": (partial(nn.RNN, 5, activation=nn.relu), {"RNN": 1}),
    "peepholes": (partial(nn.LSTM, 5, peepholes=True), {"Loop": 1}),
    "other activation": (partial(nn.RNN, 5, activation=ok.sin), {"Loop": 1}),
}


def exported(outputs, path):
    model = SavedModel(ok.Program(outputs), ok.Executor("reference"), None)
    write(model, path, None)
    kinds = Counter(node.op_type for node in onnx.load(path).graph.node)
    return model, Session(path), {name: kinds[name] for name in ("LSTM", "GRU", "RNN", "Loop") if kinds[name]}


def check(model, session):
    random = np.random.default_rng(0)
    for lengths in LENGTHS:
        feeds = {
            "x.offsets": np.cumsum([0, *lengths]),
            "x.rows": random.standard_normal((sum(lengths), 4), np.float32),
            "ids": random.integers(9, size=sum(lengths)),
            "first": random.standard_normal((len(lengths), 5), np.float32),
        }
        expected = model.predict(feeds)
        for name, array in session(feeds).items():
            np.testing.assert_allclose(array, expected[name], 0, 2e-6, err_msg=f"{name} of {lengths}", strict=True)


@pytest.mark.parametrize("is_started", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_its_operator_for_any_lengths(tmp_path, name, is_started):
    make, operators = LAYERS[name]
    x, layer = ok.ragged_input("x", (4,)), make()
    states, lasts = layer(x)
    if is_started:
        first = ok.input("first", ("batch", 5))
        states, lasts = layer(x, [first[:, : each.shape[1]] * (place + 1) / 8 for place, each in enumerate(lasts)])
    outputs = {"rows": states.rows, "first": states.first(), "last": states.last(), "lasts": ok.concat(lasts, 1)}
    model, session, found = exported({f"the {key}": each for key, each in outputs.items()}, tmp_path / "model.onnx")
    assert found == operators
    check(model, session)


@pytest.mark.parametrize(
    "step",
    [
        lambda h, x, static, u: ok.tanh(x + h @ u + static),
        lambda h, x, static, u: ok.tanh(x + (h * h) @ u),
        lambda h, x, static, u: ok.tanh(x + h + h @ u + 1),
        lambda h, x, static, u: ok.tanh(h @ u),
    ],
)
def test_steps_that_only_look_like_a_cell_keep_their_meaning(tmp_path, step):
    x, static = ok.ragged_input("x", (4,)), ok.input("first", ("batch", 5))[:, :4]
    weight = ok.Parameter("u", (4, 4), nn.init.normal(0.5))
    last, rows = ok.ragged_scan(lambda *seen: (step(*seen, weight),) * 2, static, x, static=static)
    check(*exported({"last": last, "rows": rows.rows}, tmp_path / "model.onnx")[:2])


def test_bad_ids_and_offsets_still_fail_the_run(tmp_path):
    x = ok.ragged_input("x", (4,))
    words = x.with_rows(nn.Embedding(9, 4)(ok.input("ids", x.rows.shape[:1], "int64")))
    model, session, _ = exported({"last": nn.GRU(5)(words)[0].last()}, tmp_path / "model.onnx")
    check(model, session)
    for ids, offsets in (([1, -1], [0, 2]), ([1, 9], [0, 2]), ([1, 1], [0, 1]), ([1, 1], [0, 2, 1, 2])):
        with pytest.raises(ExportError, match="cannot run"):
            session({"ids": np.array(ids), "x.offsets": np.array(offsets), "x.rows": np.zeros((2, 4), "float32")})
