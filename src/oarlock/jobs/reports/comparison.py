"""Models side by side on the same rows."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.data import SlotReader
from oarlock.errors import JobError
from oarlock.features.encoded import ROW
from oarlock.features.streaming import TableBatches
from oarlock.jobs.reports.outcomes import Outcomes
from oarlock.jobs.reports.sample import Sample
from oarlock.metrics import AUC
from oarlock.metrics.intervals import Estimate, Interval
from oarlock.train import SavedModel
from oarlock.train.batches import Feed


@dataclass(frozen=True)
class Compared:
    """One model's metrics, with their intervals."""

    name: str
    metrics: dict[str, Interval]
    differences: dict[str, Interval]
    """This model's metrics less the first model's. The first has none."""


@dataclass(frozen=True)
class Comparison:
    """Several models on the same `rows`, which are a sample of `rows_read`."""

    rows: int
    rows_read: int
    confidence: float
    higher_is_better: dict[str, bool]
    models: list[Compared]


def compare(
    models: Iterable[tuple[str, SavedModel]],
    data: Any,
    *,
    rows: int = 2_000_000,
    seed: int = 0,
    k: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> Comparison:
    """Takes names and models, one at a time. Of more than `rows` rows, all models get the same seeded sample."""
    first: _Measured | None = None
    compared = []
    for name, model in models:
        if k is not None and not (model.reads_tables and model.encoder.spec.item):
            raise JobError(f"{name}: --k shortens a retrieval model's list of items, and this is not such a model")
        outcomes = Outcomes(model, k)
        if first and (task := _task(outcomes)) != first.task:
            raise JobError(f"{name} cannot be compared with {first.name}: it has {task}, against {first.task}")
        own = _Measured(name, outcomes, outcomes.batches(data, reading), Sample(rows, seed), progress)
        if first and own.row_checksum != first.row_checksum:
            raise JobError(f"{name} and {first.name} skip different bad rows; mend or remove those rows")
        if first and own.label_checksum != first.label_checksum:
            raise JobError(f"{name} and {first.name} take different classes for the positive one; train them alike")
        differences = (
            {key: (own.estimates[key] - it).interval() for key, it in first.estimates.items()} if first else {}
        )
        compared.append(Compared(name, {key: it.interval() for key, it in own.estimates.items()}, differences))
        first = first or own
        del model, outcomes, own  # Before the next is loaded.
    if first is None:
        raise JobError("there are no models to compare")
    return Comparison(first.rows, first.rows_read, 0.95, first.higher_is_better, compared)


def _task(outcomes: Outcomes) -> str:
    return f"{', '.join(sorted(outcomes.metrics))} of {outcomes.subject}"


class _Measured:
    def __init__(
        self, name: str, outcomes: Outcomes, batches: TableBatches | SlotReader, sample: Sample, progress: bool
    ) -> None:
        self.name, self.task, self.row_checksum = name, _task(outcomes), 0
        self._sample = sample
        outcomes.collect(batches, sample, self._note_rows, progress)
        rows, metrics = sample.rows(), outcomes.metrics
        self.rows, self.rows_read = len(rows), sample.seen
        self.estimates: dict[str, Estimate] = {key: each.estimate(rows) for key, each in metrics.items()}
        self.higher_is_better = {key: each.higher_is_better for key, each in metrics.items()}
        self.label_checksum = {
            key: zlib.crc32(each.arrays(rows)[1].astype(bool).tobytes())
            for key, each in metrics.items()
            if isinstance(each.metric, AUC)
        }

    def _note_rows(self, batch: Feed) -> dict[str, Any]:
        # Slot text has no row numbers, since none of its rows is ever skipped.
        places = batch[ROW] if ROW in batch else self._sample.seen + np.arange(len(batch["label"]))
        self.row_checksum = zlib.crc32(places.astype(np.int64).tobytes(), self.row_checksum)
        return {}
