"""Evaluates and scores raw rows with a model that carries its features."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.data.tables.table import FileTable
from oarlock.errors import DataError, JobError, NonFiniteError
from oarlock.features.census import Census
from oarlock.features.encoder import Encoder
from oarlock.features.streaming import KEPT
from oarlock.graph import Array
from oarlock.jobs.score_files import Columns, check_apart, check_format
from oarlock.jobs.scoring import score_to_file
from oarlock.jobs.tables.describing import describe_census
from oarlock.jobs.tables.tasks import metrics_of, output_name
from oarlock.metrics import Metric
from oarlock.train import Report, SavedModel
from oarlock.train.batches import origin
from oarlock.train.display import say, shown_events
from oarlock.train.evaluation import Results, evaluate
from oarlock.train.measures import Measures

_SKIPPING_NEEDS_KEYS = "to leave rows out when scoring, also name with --keep a column that tells whose each score is"


@dataclass(frozen=True)
class Scored:
    """A pass over a table: its speed and metrics, and its counts of missing, unseen and rejected values."""

    report: Report
    census: Census

    @property
    def metrics(self) -> dict[str, float]:
        """The report's. There are none after predicting."""
        return self.report.metrics


def evaluate_table(
    model: SavedModel,
    data: Any,
    *,
    progress: bool = True,
    watch: Callable[[list[Metric]], list[Metric]] = list,
    **reading: Any,
) -> Scored:
    """`reading` is for `open_table`. `watch` may replace the metrics."""
    batches = model.batches(data, **reading)
    with shown_events(progress) as events:
        report = evaluate(
            model.executor, Measures(watch(metrics_of(model.encoder, model.program.outputs))), batches, events
        )
    return _scored(report, batches.census, progress)


def predict_table(
    model: SavedModel,
    data: Any,
    out: str | os.PathLike[str],
    keep: Sequence[str] = (),
    *,
    progress: bool = True,
    **reading: Any,
) -> Scored:
    """Writes a row of `out` for each row of `data`, in order: the kept columns, and then the scores.

    Bad rows may be left out only if a column is kept.
    """
    if reading.get("on_bad_row") == "skip" and not keep:
        raise JobError(_SKIPPING_NEEDS_KEYS)
    encoder, out = model.encoder, Path(out).expanduser()
    check_format(out, len(keep) + len(model.program.outputs))
    batches = model.batches(data, labelled=False, keep=keep, **reading)
    if isinstance(batches.table, FileTable):
        check_apart(out, [Path(file.name) for file in batches.table.files])

    def columns(results: Results) -> Iterator[Columns]:
        for count, (batch, arrays) in enumerate(results, 1):
            if any(np.isnan(array).any() for array in arrays.values()):
                raise NonFiniteError(f"{origin(batch, count)}: a score is NaN; look for extreme values there")
            scores = arrays if out.suffix.lower() == ".npy" else _with_classes(encoder, arrays)
            yield {f"{name}_input" if name in scores else name: batch[KEPT + name] for name in keep} | scores

    try:
        report = score_to_file(model, batches, out, columns, progress)
    except DataError as error:
        if keep or "--skip-bad-rows" not in str(error):
            raise
        raise DataError(f"{error}; {_SKIPPING_NEEDS_KEYS}") from None
    return _scored(report, batches.census, progress)


def _with_classes(encoder: Encoder, outputs: dict[str, Array]) -> Columns:
    """A multi-class output becomes the likeliest class, and a column for each class."""
    classes = {output_name(encoder, each): each.classes for each in encoder.targets if each.task == "multiclass"}
    columns: Columns = {}
    for name, array in encoder.with_item_keys(outputs).items():
        if name in classes:
            columns[name.replace("score", "class", 1)] = np.array(classes[name])[array.argmax(1)]
            columns |= {f"{name}_{each}": array[:, place] for place, each in enumerate(classes[name])}
        else:
            columns[name] = array
    return columns


def _scored(report: Report, census: Census, progress: bool) -> Scored:
    for line in describe_census(census) if progress else ():
        say(line)
    return Scored(report, census)
