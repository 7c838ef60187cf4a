"""What a saved model is, from its small files and the header of its weights."""

from __future__ import annotations

import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from oarlock.data.documents import interpreting, read_json, typed
from oarlock.train import folders
from oarlock.train.about import About
from oarlock.train.checkpoints import Cursor
from oarlock.train.row_files import shapes_in
from oarlock.train.saved_model import read_program


def describe_saved(model: str | os.PathLike[str]) -> dict[str, Any]:
    """The facts that `oarlock inspect --json` prints. The large files are neither read nor verified."""
    model = Path(model).expanduser()
    path, files, _ = folders.resolve(model, (folders.GRAPH, folders.FEATURES, folders.TRAINING))
    program = read_program(files[folders.GRAPH])
    with interpreting(files[folders.WEIGHTS]):
        stored = shapes_in(files, folders.WEIGHTS)
        shapes = {name: stored[name] for name in program.variables}
        sizes = {name: file.stat().st_size for name, file in files.items() if file.exists()}
    features, checkpoint = {}, None
    if folders.FEATURES in files:
        with interpreting(files[folders.FEATURES]):
            features = _features(read_json(files[folders.FEATURES]))
    if folders.TRAINING in files:
        with interpreting(files[folders.TRAINING]):
            cursor = typed(Cursor, read_json(files[folders.TRAINING])["cursor"])
        checkpoint = {"epoch": cursor.epoch, "step": cursor.step, "finished": cursor.finished}
    needed = [name for name in folders.FOR_UPDATING if name in files]
    return {
        "path": str(path),
        "versions": [each.name for each in reversed(folders.versions(model)) if each != model],
        **asdict(About.read(path)),
        "reads": "tensors",
        **features,
        "inputs": {name: str(value.type) for name, value in program.inputs.items()},
        "outputs": {name: str(value.type) for name, value in program.outputs.items()},
        "weights": {name: {"dtype": program.variables[name].dtype, "shape": shape} for name, shape in shapes.items()},
        "numbers": sum(map(math.prod, shapes.values())),
        "bytes": sizes,
        "updatable": folders.RECIPE in needed and all(name in sizes for name in needed),
        "checkpoint": checkpoint,
    }


def _features(saved: dict[str, Any]) -> dict[str, Any]:
    if slots := saved.get("slot_text"):
        ids = {name: {"kind": "id", "rows": slots["table_rows"]} for name in slots["id_slots"]}
        dense = {slots["dense_slot"]: {"kind": "numbers", "width": slots["dense_width"]}}
        return {"reads": "slot text", "features": ids | dense, "labels": {slots["label"]: {"task": "binary"}}}
    table, features = saved["table"], {}
    for feature in table["spec"]["features"]:
        shown = ("kind", "column", "side", "place", "hash_buckets", "shares", "of", "parts", "max_length", "values")
        name = feature["name"]
        features[name] = {key: feature[key] for key in shown if feature.get(key)}
        if name in table["vocabularies"]:
            features[name] |= {"keys": table["vocabularies"][name], "min_count": feature["min_count"]}
    labels = {
        each["name"]: {"task": each["task"], **({"classes": each["classes"]} if each["classes"] else {})}
        for each in table["targets"]
    }
    if item := table["spec"]["item"]:
        labels[item] = {"task": "retrieval"}
    return {"reads": "tables", "features": features, "labels": labels}
