"""A table job in a saved model, and a trainer's state carried over to grown tables."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from oarlock.data.documents import typed
from oarlock.data.tables.table import FileTable, Table
from oarlock.errors import JobError, ModelFileError
from oarlock.features.declared import Category
from oarlock.features.encoder import Encoder
from oarlock.features.growth import Growth, fields_of
from oarlock.graph import Array, Program, Value
from oarlock.graph.sizes import resolve_shape
from oarlock.jobs.continuation import AVERAGE_STEP, AVERAGE_SUM, Marks, mark
from oarlock.jobs.tables.job import TRAINING_SETTINGS, Reading, TableJob
from oarlock.jobs.tables.tasks import Task
from oarlock.train import Trainer, folders
from oarlock.train.about import source_name
from oarlock.train.row_files import read_whole

_BY_ITEM = ("item_counts", "item_vectors", "item_known")
_PENALTY_STEP = "/last_penalized"


def job_settings(job: TableJob) -> dict[str, Any]:
    """A model's function is code, which a saved model never holds. Nor does it hold options other than JSON's."""
    try:
        options = json.loads(json.dumps(dict(job.model_options), default=np.generic.item, allow_nan=False))
    except (TypeError, ValueError):
        options = None
    numbers = {name: np.asarray(getattr(job, name)).item() for name in TRAINING_SETTINGS}
    numbers["validation"] = TableJob.validation if job.validation_share is None else float(job.validation_share)
    reading = {name: it for name, it in asdict(job.reading).items() if name not in ("on_bad_row", "header")}
    model = job.model if isinstance(job.model, str) else None
    return {"model": model, "model_options": options, "reading": reading, "training": numbers}


def checked_settings(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Raises unless they are as `job_settings` gives them, so that a saved model cannot name a file to read."""
    hints = get_type_hints(TableJob) | {"validation": float}
    return {
        "model": None if saved["model"] is None else typed(str, saved["model"]),
        "model_options": None if saved["model_options"] is None else typed(dict[str, Any], saved["model_options"]),
        "reading": asdict(typed(Reading, saved["reading"])),
        "training": {name: typed(hints[name], saved["training"][name]) for name in (*TRAINING_SETTINGS, "validation")},
    }


def job_from(
    settings: Mapping[str, Any],
    encoder: Encoder,
    data: Any,
    model: Callable[..., Value] | None,
    model_options: Mapping[str, Any] | None,
    reading: Mapping[str, Any],
) -> TableJob:
    function, options = (
        model or settings["model"],
        settings["model_options"] if model_options is None else model_options,
    )
    if function is None or options is None:
        wanted = "model=" if function is None else "model_options="
        raise JobError(f"this model was built by your own code, which is not saved; pass {wanted} to ok.update")
    known = Reading(**{**settings["reading"], **reading})
    labels = encoder.spec.labels or encoder.spec.item
    return TableJob(data, labels, reading=known, model=function, model_options=options, **settings["training"])


def table_marks(table: Table) -> Marks:
    marks = {}
    for file in table.files if isinstance(table, FileTable) else ():
        with file.reading():
            marks[file.name] = mark(file.size, file.open_to_stream)
    return marks


def without_paths(encoder: Encoder) -> Encoder:
    """The place of pretrained vectors may be a signed URL."""
    features = [
        replace(each, vectors=source_name(each.vectors)) if isinstance(each, Category) and each.vectors else each
        for each in encoder.spec.features
    ]
    return replace(encoder, spec=replace(encoder.spec, features=tuple(features)))


def carry_over(
    trainer: Trainer, task: Task, decay: float, old: Encoder, growth: Growth, files: Mapping[str, Path]
) -> None:
    """Fills the trainer's scope from a saved model's files. `decay` is that of its averaged weights.

    A new key starts from the row that it fell back to, so that growing changes no score.
    """
    weights, state = read_whole(files, folders.WEIGHTS), read_whole(files, folders.OPTIMIZER)
    tables, scope = [table.weight.name for table in task.fields.tables.values()], trainer.scope
    variables = Program(task.outputs).variables | trainer.step_program.variables

    def moved(name: str, tensor: Array) -> Array:
        if name in tables:
            return _taken(tensor, growth.stand_ins)
        if tensor.ndim and any(f"/{table}/" in name for table in tables):
            return _taken(tensor, growth.stand_ins if name.endswith(_PENALTY_STEP) else growth.sources)
        if name in _BY_ITEM and old.spec.item:
            before, after = (fields_of(each)[old.spec.item] for each in (old, growth.encoder))
            return _taken(tensor, growth.sources[after.first_row :][: after.rows] - before.first_row)
        return tensor

    for name, variable in variables.items():
        prefix, _, rest = name.partition("/")
        parameter = rest.rpartition("/")[0]
        try:
            if name.endswith(AVERAGE_SUM):  # The sum whose mean is the saved weight.
                steps = state[f"{prefix}/{parameter}/averaged_steps"]
                mean = weights[parameter] if parameter in weights else state[parameter]
                tensor = moved(parameter, mean) * np.float32(1 - decay**steps)
            elif name.endswith((AVERAGE_STEP, _PENALTY_STEP)) and name not in state:
                tensor = np.full(resolve_shape(variable.shape, {}), state[f"{prefix}/steps"], np.float64)
            else:
                tensor = moved(name, state[name] if name in state else weights[name])
        except KeyError:
            raise ModelFileError(f"the saved model has no {name}; it was built by another model or options") from None
        if not variable.type.admits(tensor.shape):
            raise ModelFileError(f"the saved {name} has the shape {tensor.shape}, and the model wants {variable.type}")
        scope[name] = tensor


def _taken(tensor: Array, rows: Array) -> Array:
    """Zeros for a negative row."""
    taken: Array = tensor[np.maximum(rows, 0)]
    taken[rows < 0] = 0
    return taken
