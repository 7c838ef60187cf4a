"""Saving, loading and exporting a model: a table, and a perceptron on its rows."""

import hashlib
import os

import numpy as np
import safetensors.numpy
import torch

import oarlock as ok
from oarlock import nn
from oarlock.interop import onnx
from wide_cases.harness import OURS, THREADS, case
from wide_cases.samples import model_of, session
from wide_cases.scoring import torch_export

FIELDS, WIDTH, HIDDEN = 9, 20, 72
IDS = {"x": np.arange(FIELDS)[None]}


def networks(rows, layers=3):
    with ok.namespace():
        vectors = nn.Embedding(rows, WIDTH)(ok.input("x", ("batch", FIELDS), "int64"))
        model = model_of({"score": nn.MLP([HIDDEN] * layers)(vectors.flatten(1))})
    module = torch.nn.Sequential(torch.nn.Embedding(rows, WIDTH), torch.nn.Flatten())
    for place in range(layers):
        module.extend([torch.nn.Linear(HIDDEN if place else FIELDS * WIDTH, HIDDEN), torch.nn.ReLU()])
    return model, module[:-1]


def arrays_of(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")


@case(100, 150_000, unit="table rows")
def save(folder, rows):
    """The peers checksum and flush one file, in place. Oarlock locks, writes three aside, flushes all, and renames."""
    model, module = networks(rows)

    def safely(write, contents):
        write(contents, path := folder / "weights")
        digest(path)
        with path.open("rb") as file:
            os.fsync(file.fileno())

    yield {
        OURS: lambda: model.save(folder / "model"),
        "safetensors": lambda: safely(safetensors.numpy.save_file, arrays_of(module)),
        "PyTorch": lambda: safely(torch.save, module.state_dict()),
    }


def loading(folder, rows, layers):
    model, module = networks(rows, layers)
    model.save(folder / "model")
    onnx.write(model, exported := folder / "model.onnx", None)
    torch.save(module.state_dict(), weights := folder / "model.pt")

    @torch.inference_mode()
    def pytorch():
        digest(weights)
        module.load_state_dict(torch.load(weights, mmap=True), assign=True)
        return module(torch.from_numpy(IDS["x"]))

    return {
        OURS: lambda: ok.load(folder / "model", threads=THREADS).predict(IDS),
        "ONNX Runtime": lambda: (digest(exported), session(exported).run(None, IDS)),
        "PyTorch": pytorch,
    }


@case(100, 150_000, unit="table rows")
def load(folder, rows):
    """To the first score. All verify a checksum. PyTorch has its network already, and Oarlock's code is cached."""
    yield loading(folder, rows, 3)


@case(5, unit="layers")
def load_deep(folder, layers):
    """As `load`."""
    yield loading(folder, 100, layers)


def exporting(folder, rows, layers):
    model, module = networks(rows, layers)
    ids = np.zeros((1000, FIELDS), np.int64)

    def pytorch():
        exported = session(torch_export(module, torch.from_numpy(ids[:1]), folder / "torch.onnx", [0]))
        for x in (ids[:1], ids):
            with torch.inference_mode():
                np.testing.assert_allclose(exported.run(None, {"x": x})[0], module(torch.from_numpy(x)), 0, 1e-5)

    return {OURS: lambda: ok.export(model, folder / "model.onnx"), "PyTorch": pytorch}


@case(100, 100_000, unit="table rows")
def export(folder, rows):
    """Both replay the export. PyTorch uses its older exporter, which is the faster, and not ONNX's checker."""
    yield exporting(folder, rows, 3)


@case(5, unit="layers")
def export_deep(folder, layers):
    """As `export`."""
    yield exporting(folder, 100, layers)
