"""Runs a saved model on data files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock.data import SlotReader, SlotSchema
from oarlock.data.files import read_rows_array
from oarlock.errors import JobError, ModelFileError, NonFiniteError
from oarlock.graph import Array, Value
from oarlock.interop.paddlerec import WEIGHTS_FILE
from oarlock.jobs.clicks import evaluate_clicks
from oarlock.jobs.score_files import Columns, check_apart, check_format, write_scores
from oarlock.runtime import Engine
from oarlock.train import Report, SavedModel, load
from oarlock.train.batches import Batches, Feed, origin
from oarlock.train.display import shown_events
from oarlock.train.evaluation import Results, sweep

BATCH_SIZE = 512
_SMALL_VALUE = 1 << 23
"""Elements. If no value of a batch has more, each thread can afford a batch of its own."""


def click_parts(model: SavedModel) -> tuple[SlotSchema, Value]:
    """The slots that a click model reads, and its score."""
    if not isinstance(model.schema, SlotSchema) or len(model.program.outputs) != 1:
        raise JobError(
            "only a click model of slot text, or a table's model, can be measured on files; "
            "use `oarlock evaluate -m JOB.yaml` for a PaddleRec job, or `Trainer.evaluate`"
        )
    (score,) = model.program.outputs.values()
    return model.schema, score


def refuse_table_options(reading: Mapping[str, object]) -> None:
    if reading:
        raise JobError("the options for reading a table need a MODEL that was trained on one")


def evaluate_saved(model: SavedModel, data: Path) -> Report:
    schema, score = click_parts(model)
    return evaluate_clicks(model.executor, score, SlotReader(data, schema, BATCH_SIZE))


def predict_saved(model: SavedModel, path: Path, data: Path, out: Path, keep: Sequence[str]) -> Report:
    """Writes a row of `out` for each row of `data`, in order: the kept columns, then the outputs."""
    data, out = data.expanduser(), out.expanduser()
    schema = model.schema if isinstance(model.schema, SlotSchema) else None
    outputs = model.program.outputs
    names = dict.fromkeys(outputs, "score") if len(outputs) == 1 else {name: name for name in outputs}
    kept = {name: _slot_getter(schema, name) for name in keep}
    check_format(out, len(kept) + len(outputs))
    batches: Batches
    if schema is None:
        batches, sources = _array_batches(model, path, data), [data]
    else:
        batches = SlotReader(data, schema, BATCH_SIZE, labelled=schema.label in keep)
        sources = batches.files
    check_apart(out, sources)

    def columns(results: Results) -> Iterator[Columns]:
        for count, (batch, arrays) in enumerate(results, 1):
            rows = len(next(iter(batch.values())))
            for name, array in arrays.items():
                if array.shape[:1] != (rows,):
                    raise JobError(f"{path}: the output {name} has the shape {array.shape}, not one entry per row")
                if np.isnan(array).any():
                    raise NonFiniteError(f"{origin(batch, count)}: {name} is NaN; look for extreme values there")
            yield {name: get(batch) for name, get in kept.items()} | {names[name]: arrays[name] for name in arrays}

    return score_to_file(model, batches, out, columns)


def score_to_file(
    model: SavedModel,
    batches: Batches,
    out: Path,
    columns: Callable[[Results], Iterator[Columns]],
    progress: bool = True,
) -> Report:
    def write(results: Results) -> dict[str, float]:
        write_scores(out, columns(results))
        return {}

    is_small = model.program.largest_value(BATCH_SIZE) <= _SMALL_VALUE
    with shown_events(progress) as events:
        return sweep(model.executor, model.program, batches, write, events, "Scoring", side_by_side=is_small)


def load_for_scoring(path: Path, engine: Engine, mapped: bool = True) -> SavedModel:
    path = path.expanduser()
    if path.suffix == ".pdparams" or (path / WEIGHTS_FILE).is_file():
        raise ModelFileError(f"{path}: these are PaddleRec's weights; make a model of them with `oarlock import`")
    if path.suffix == ".params":
        raise ModelFileError(f"{path}: this is an MXNet checkpoint; make a model of it with `oarlock import`")
    return load(path, mapped=mapped, **engine.options)


def _slot_getter(schema: SlotSchema | None, name: str) -> Callable[[Feed], Array]:
    if schema is None:
        raise JobError(f"cannot keep {name!r}: this model reads a .npy array, which has no named columns")
    if name == schema.label:
        return lambda batch: batch["label"].astype(np.int64)
    if name == schema.dense_slot:
        return lambda batch: batch["dense"]
    if name in schema.id_slots:
        place = schema.id_slots.index(name)
        return lambda batch: batch["ids"][:, place]
    raise JobError(f"cannot keep {name!r}: the slots that this model reads are {', '.join(schema.names)}")


def _array_batches(model: SavedModel, path: Path, data: Path) -> list[Feed]:
    """Views of a mapped file, so that it is read only as it is scored."""
    if len(inputs := model.program.inputs) != 1:
        raise JobError(f"{path}: a .npy file feeds one input, and this model has {len(inputs)}; use ok.load in Python")
    array = read_rows_array(data)
    return [dict.fromkeys(inputs, array[start : start + BATCH_SIZE]) for start in range(0, len(array), BATCH_SIZE)]
