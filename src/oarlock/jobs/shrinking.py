"""Makes a model with smaller tables, and measures what that does to its scores."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import JobError
from oarlock.graph.types import FLOATS
from oarlock.passes.tables import lookup_tables, shrink_tables
from oarlock.runtime import Executor, Scope
from oarlock.train import SavedModel, folders, saved_model
from oarlock.train.about import About


@dataclass(frozen=True)
class Shrunk:
    tables: list[str]
    bytes_before: int
    bytes_after: int
    """Of all the weights."""
    rows: int
    made_up: bool
    """Whether the compared rows were made up, for want of data."""
    largest_change: float
    mean_change: float
    """Of the outputs that are floats."""
    changed_share: float | None
    """Of the whole-number outputs, such as the likeliest class."""
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    """`before` and `after`, on the test data."""


def shrink(
    saved: str | os.PathLike[str],
    out: str | os.PathLike[str],
    tables: str = "int8",
    *,
    data: Any = None,
    test: Any = None,
    **reading: Any,
) -> Shrunk:
    """Saves the model with its tables as `int8` or `float16`, and with only what scoring needs.

    Scores are compared on the first rows of `data`, or of `test`, or else on made-up ones. `test` has labels.
    """
    folders.check_new(out := Path(out).expanduser())
    path = folders.resolve(Path(saved).expanduser()).path
    model = saved_model.load(path)
    smaller, shrunk = with_smaller_tables(model, tables, test if data is None else data, **reading)
    if test is not None:
        measured = {"before": _measure(model, test, reading), "after": _measure(smaller, test, reading)}
        shrunk = replace(shrunk, metrics=measured)
    about = About.read(path)
    note = f"Its tables were shrunk to {tables} after training, and the metrics below are from before that."
    about = replace(about, notes=(*about.notes, note))
    smaller.save(out, about)
    return shrunk


def with_smaller_tables(model: SavedModel, storage: str, data: Any = None, **reading: Any) -> tuple[SavedModel, Shrunk]:
    from oarlock.interop.replay import take_samples, without_state  # `import oarlock` should not wait for these.

    if not (tables := lookup_tables(model.program)):
        raise JobError(
            "this model has no table to shrink: a float32 matrix that it reads only by looking rows up, outside loops"
        )
    before = {name: model.executor.scope.provide(x) for name, x in model.program.variables.items()}
    program, after = shrink_tables(model.program, before, storage)
    executor = Executor(scope=Scope.sharing(after), frozen=True, **model.executor.engine.options)
    smaller, (pure, state) = SavedModel(program, executor, model.schema), without_state(model)
    sample = take_samples(pure, data, state, **reading)[-1]
    changes, changed = [np.empty(0)], [np.empty(0, bool)]
    scores = without_state(smaller)[0].predict(sample.feeds)
    for got, expected in ((scores[name], sample.outputs[name]) for name in model.program.outputs):
        differs = (got != expected).ravel()
        if got.dtype.name in FLOATS:  # Equal infinities do not differ.
            changes.append(np.subtract(got.ravel(), expected.ravel(), np.zeros(got.size), where=differs))
        else:
            changed.append(differs)
    sizes, flags = abs(np.concatenate(changes)), np.concatenate(changed)
    return smaller, Shrunk(
        [table.name for table in tables],
        sum(each.nbytes for each in before.values()),
        sum(each.nbytes for each in after.values()),
        sample.rows,
        data is None,
        float(sizes.max(initial=0)),
        float(sizes.sum() / max(sizes.size, 1)),
        float(flags.mean()) if flags.size else None,
    )


def _measure(model: SavedModel, test: Any, reading: dict[str, Any]) -> dict[str, float]:
    from oarlock.jobs.scoring import evaluate_saved

    if not model.reads_tables:
        return evaluate_saved(model, Path(test)).metrics
    from oarlock.jobs.tables import evaluate_table

    return evaluate_table(model, test, progress=False, **reading).metrics
