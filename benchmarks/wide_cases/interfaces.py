"""From raw rows to scores, through Python, C, the server and the command line, beside `peer_scorer`."""

import http.client
import json
from contextlib import closing
from functools import cache, partial

import numpy as np
import polars as pl
from serving import listening

from oarlock.features.streaming import TableBatches
from oarlock.interop import onnx
from wide_cases import peer_scorer
from wide_cases.c_library import Library
from wide_cases.harness import OURS, Command, Remote, case
from wide_cases.samples import KEYS, log, log_model

BY_HAND = "ONNX Runtime by hand"
VOWPAL_WABBIT = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"


@cache
def saved(root):
    """A folder with the model, its export, and for each column its keys' ids and the id of any other key."""
    (folder := root / "log-model").mkdir()
    (model := log_model()).save(folder / "model")
    onnx.write(model, folder / "model.onnx", None)
    table = log(20_000)
    ids = np.concatenate([batch["ids"] for batch in TableBatches(model.encoder, table, labelled=False)])
    columns = []
    for field, column in zip(model.encoder.layout.ids, ids.T.tolist(), strict=True):
        pairs, other = zip(table[field.name].to_pylist(), column, strict=True), field.first_row + 1
        columns.append((field.name, {key: row for key, row in pairs if row != other}, other))
    (folder / "keys.json").write_text(json.dumps(columns), encoding="utf-8")
    return folder


def agreeing(ours, theirs):
    np.testing.assert_allclose(ours(), theirs(), 0, 1e-5)
    return {OURS: ours, BY_HAND: theirs}


@case(1, 100)
def python_rows(folder, rows):
    """Oarlock also checks each row, and brings keys to one spelling."""
    given, peer = log(rows).select(KEYS).to_pylist(), peer_scorer.Scorer(saved(folder.parent))
    yield agreeing(lambda: log_model().score(given)["score"], partial(peer.of_rows, given))


@case(1, 100)
def python_columns(folder, rows):
    """As `python_rows`. The peer is given rows."""
    table, peer = log(rows).select(KEYS), peer_scorer.Scorer(saved(folder.parent))
    columns = table.to_pydict()
    yield agreeing(lambda: log_model().score(columns)["score"], partial(peer.of_rows, table.to_pylist()))


@case(300, 10_000)
def python_frame(folder, rows):
    """As `python_rows`."""
    frame, peer = pl.from_arrow(log(rows)), peer_scorer.Scorer(saved(folder.parent))
    yield agreeing(lambda: log_model().score(frame)["score"], partial(peer.of_frame, frame))


@cache
def library(root):
    return Library(log_model(), saved(root))


@case(1, 100)
def c_rows(folder, rows):
    """The peer is called from Python."""
    given, peer = log(rows).select(KEYS).to_pylist(), peer_scorer.Scorer(saved(folder.parent))
    yield agreeing(library(folder.parent).scorer([row.values() for row in given]), partial(peer.of_rows, given))


@case(1, 100)
def server(folder, rows):
    """One request at a time, by the clock. Oarlock also checks each row, batches requests, and keeps statistics."""
    body, made = json.dumps({"rows": log(rows).select(KEYS).to_pylist()}).encode(), saved(folder.parent)

    def post(connection):
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        return connection.getresponse().read()

    with (
        listening("-m", "oarlock", "serve", made / "model", "--port") as ours,
        listening(peer_scorer.__file__, made, "serve") as theirs,
        closing(http.client.HTTPConnection("127.0.0.1", ours.port)) as first,
        closing(http.client.HTTPConnection("127.0.0.1", theirs.port)) as second,
    ):
        agreeing(*(lambda each=each: json.loads(post(each))["scores"] for each in (first, second)))
        yield {OURS: Remote(partial(post, first), ours.pid), BY_HAND: Remote(partial(post, second), theirs.pid)}


def warmed(command, rows):
    """The smallest size fills the caches."""
    if rows < 1000:
        command.measure()
    return command


def log_file(folder, rows):
    pl.from_arrow(log(rows)).select("click", *KEYS).write_csv(path := folder / "log.csv")
    return path


@case(300, 30_000)
def predict_command(folder, rows):
    """Whole processes. The peer holds the file in memory."""
    made, path, out = saved(folder.parent), log_file(folder, rows), folder / "scores.csv"
    yield {
        OURS: warmed(Command("-m", "oarlock", "predict", made / "model", path, "--out", out), rows),
        BY_HAND: Command(peer_scorer.__file__, made, "predict", path, folder / "theirs.csv"),
    }


@case(300, 30_000)
def evaluate_command(folder, rows):
    """Whole processes. The peer holds the file in memory."""
    made, path = saved(folder.parent), log_file(folder, rows)
    yield {
        OURS: warmed(Command("-m", "oarlock", "evaluate", made / "model", path), rows),
        BY_HAND: Command(peer_scorer.__file__, made, "evaluate", path),
    }


@case(300, 30_000)
def train_command(folder, rows):
    """Logistic regression, as whole processes. Oarlock also infers features, fits vocabularies and validates."""
    named = (pl.concat_str(pl.lit(f"{name}="), name) for name in KEYS)
    lines = pl.concat_str(pl.col("click") * 2 - 1, pl.lit("|"), *named, separator=" ")
    pl.from_arrow(log(rows)).select(lines).write_csv(text := folder / "log.vw", include_header=False)
    options = "--label", "click", "--model", "lr", "--epochs", 1, "-o", "training.cache_gb=0", "--out", folder / "model"
    yield {
        OURS: warmed(Command("-m", "oarlock", "train", "--data", log_file(folder, rows), *options), rows),
        "Vowpal Wabbit": Command("-c", VOWPAL_WABBIT, "--loss_function=logistic", f"-d{text}", f"-f{folder / 'vw'}"),
    }
