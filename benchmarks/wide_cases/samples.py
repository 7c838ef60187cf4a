"""Data and models that several groups use."""

from functools import cache

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc

import oarlock as ok
from oarlock.data.tables import open_table
from oarlock.features import Category, Fields, Label
from oarlock.features.declared import Spec
from oarlock.features.fitting import fit
from oarlock.train import SavedModel
from wide_cases.harness import THREADS

NUMBERS = [f"n{place}" for place in range(7)]
KEYS = [f"k{place}" for place in range(11)]


def keys(random, count, prefix="", skew=1.2):
    """A few common ones and a long tail."""
    return pc.binary_join_element_wise(prefix, pa.array(random.zipf(skew, count) % 10**7).cast(pa.string()), "x")


@cache
def log(rows):
    """A label; counts and prices, with gaps; and keys of several lengths."""
    random = np.random.default_rng(rows)
    columns = {"click": random.integers(0, 2, rows)}
    for place, name in enumerate(NUMBERS):
        values = random.lognormal(place, 1, rows)
        columns[name] = pa.array(values.round(2) if place % 2 else values.astype(int), mask=random.random(rows) < 0.1)
    return pa.table(columns | {name: keys(random, rows, "key"[: place % 4] * 3) for place, name in enumerate(KEYS)})


def lists(random, values, rows):
    """`values` cut into `rows` lists."""
    offsets = np.sort(np.append([0, len(values)], random.integers(0, len(values) + 1, rows - 1)))
    return pa.ListArray.from_arrays(offsets, values)


def model_of(outputs, schema=None):
    """With its first weights."""
    program, scope = ok.Program(outputs), ok.Scope()
    for variable in program.variables.values():
        scope.initialize(variable)
    return SavedModel(program, ok.Executor(scope=scope, frozen=True, threads=THREADS), schema)


@cache
def log_model():
    """DeepFM on the log's keys alone, so that a peer's encoding is a lookup."""
    encoder = fit(open_table(log(20_000)), Spec(tuple(Category(name, min_count=2) for name in KEYS), (Label("click"),)))
    with ok.namespace():
        logits = ok.models.ZOO["deepfm"](Fields(encoder.layout), width=12, deep=(96, 40))
    return model_of({"score": ok.nn.sigmoid(logits[:, 0])}, encoder)


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
