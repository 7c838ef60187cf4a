"""Scoring tensors from Python and from C, beside ONNX Runtime on Oarlock's export."""

import tempfile
import warnings
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

import oarlock as ok
from oarlock import models, nn
from oarlock.features import Fields, IdField, Layout, ListField, NumberField
from oarlock.interop import onnx
from wide_cases.c_library import Library
from wide_cases.harness import OURS, case
from wide_cases.samples import model_of, session

IDS, NUMBERS, ROWS, STEPS, WIDTH = 17, 5, 3000, 23, 112
BEHAVIOUR = "din", "dien", "bst"
IN_C = "lr", "dcn_v2", "autoint", "din", "lenet", "lstm"


def zoo_model(name):
    ids = tuple(IdField(f"c{place}", place * ROWS, ROWS) for place in range(2 if name == "ncf" else IDS))
    numbers = tuple(NumberField(f"n{place}") for place in range(NUMBERS * (name != "ncf")))
    history = (ListField("history", 0, ROWS, max_length=STEPS, history_of="c0"),) * (name in BEHAVIOUR)
    outputs = 2 if ".multitask." in models.ZOO[name].__module__ else 1
    return nn.sigmoid(models.ZOO[name](Fields(Layout(ids, numbers, history)), outputs))


def text_model(encoder):
    words = ok.ragged_input("words", (), "int64").map(nn.Embedding(ROWS, WIDTH))
    return nn.Linear(3)(encoder(words))


NETWORKS = {name: partial(zoo_model, name) for name in models.ZOO} | {
    "lenet": lambda: models.lenet(ok.input("images", ("batch", 1, 28, 28))),
    "lstm": lambda: text_model(lambda words: nn.LSTM(WIDTH)(words)[0].last()),
    "gru": lambda: text_model(lambda words: nn.GRU(WIDTH)(words)[0].last()),
}


class Recurrent(torch.nn.Module):
    """Its export has ONNX's own recurrent operator, for sequences of one length."""

    def __init__(self, layer):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Embedding(ROWS, WIDTH), layer, torch.nn.Linear(WIDTH, 3)])

    def forward(self, words):
        return self.layers[2](self.layers[1](self.layers[0](words))[0][-1])


def torch_export(module, example, path, axes):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    return path


def feeds_for(model, rows):
    random, inputs = np.random.default_rng(rows), model.program.inputs
    lengths = random.integers(1, STEPS, rows)
    fields = inputs["ids"].shape[1] if "ids" in inputs else 0
    feeds = {
        "ids": random.integers(0, ROWS, (rows, fields)) + ROWS * np.arange(fields),
        "dense": random.random((rows, NUMBERS), np.float32),
        "history.rows": random.integers(0, ROWS, lengths.sum()),
        "history.offsets": np.append(0, lengths.cumsum()),
        "words.rows": random.integers(0, ROWS, rows * STEPS),
        "words.offsets": np.arange(rows + 1) * STEPS,
        "images": random.random((rows, 1, 28, 28), np.float32),
    }
    return {name: feeds[name] for name in inputs}


@lru_cache(1)
def built(name):
    """The model, and a session for Oarlock's export and for PyTorch's if that differs in kind."""
    with ok.namespace():
        model = model_of({"score": NETWORKS[name]()})
    with tempfile.TemporaryDirectory() as folder:
        onnx.write(model, path := Path(folder, "model.onnx"), None)
        if name not in ("lstm", "gru"):
            return model, session(path), None
        module = Recurrent(getattr(torch.nn, name.upper())(WIDTH, WIDTH))
        theirs = torch_export(module, torch.zeros(STEPS, 1, dtype=int), Path(folder, "torch.onnx"), [0, 1])
        return model, session(path), session(theirs)


def peers(name, feeds, score):
    """Scores are compared on one row, since more would take the memory that the first call is to show."""
    _, exported, native = built(name)
    if all(len(x) <= STEPS for x in feeds.values()):
        np.testing.assert_allclose(score(), exported.run(None, feeds)[0], 0, 1e-4)
    sides = {"ONNX Runtime": partial(exported.run, ["score"], feeds)}
    if native:
        words = {"x": feeds["words.rows"].reshape(-1, STEPS).T.copy()}
        sides["ONNX Runtime on PyTorch's export"] = partial(native.run, None, words)
    return sides


LIBRARIES = {}


def register(name):
    @case(1, 37, name=name)
    def from_python(folder, rows):
        feeds = feeds_for(model := built(name)[0], rows)
        yield {OURS: partial(model.predict, feeds)} | peers(name, feeds, lambda: model.predict(feeds)["score"])

    def from_c(folder, rows):
        """ONNX Runtime is called from Python, which adds some microseconds to its time."""
        feeds = feeds_for(model := built(name)[0], rows)
        if name not in LIBRARIES:
            LIBRARIES[name] = Library(model, folder, feeds)
        yield {OURS: LIBRARIES[name].runner(feeds)} | peers(name, feeds, LIBRARIES[name].first_output)

    def exported(folder, rows):
        """Both run in ONNX Runtime. Oarlock's export takes sequences of any lengths, and PyTorch's of one."""
        feeds = feeds_for(model := built(name)[0], rows)
        ours, theirs = peers(name, feeds, lambda: model.predict(feeds)["score"]).values()
        yield {OURS: ours, "PyTorch's export": theirs}

    if name in IN_C:
        case(1, 37, name=f"{name}_in_c")(from_c)
    if name == "lstm":
        case(1, 37, name=f"{name}_exported")(exported)


for name in NETWORKS:
    register(name)
