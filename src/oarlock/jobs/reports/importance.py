"""How much worse a model does when a raw column is shuffled among the rows."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.data import SlotReader
from oarlock.errors import JobError
from oarlock.features.encoded import cut, joined
from oarlock.jobs.reports.outcomes import Outcomes
from oarlock.jobs.reports.raw_columns import SlotColumns, TableColumns
from oarlock.jobs.reports.sample import Sample, records
from oarlock.jobs.tables.describing import announcer
from oarlock.optim.settings import expect_count
from oarlock.train import SavedModel
from oarlock.train.display import shown_events

_RANKING_METRICS = ("logloss", "rmse", "ndcg")


@dataclass(frozen=True)
class Harm:
    """How much worse a metric gets: the mean over the shuffles, and their standard deviation."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Importance:
    """The harm that shuffling each column does to each metric, on `rows` of `rows_read`."""

    rows: int
    rows_read: int
    repeats: int
    ranked_by: str
    metrics: dict[str, float]
    """With nothing shuffled."""
    columns: dict[str, dict[str, Harm]]
    """The most important first."""


def importance(
    model: SavedModel,
    data: Any,
    *,
    metric: str | None = None,
    repeats: int = 5,
    rows: int = 50_000,
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> Importance:
    """All that is made of a column moves with it, crosses too. Of more than `rows` rows, a seeded sample is used."""
    expect_count("importance", repeats=repeats)
    outcomes = Outcomes(model)
    names = outcomes.metrics
    metric = metric or next(name for name in names if name.rpartition("/")[2].startswith(_RANKING_METRICS))
    if metric not in names:
        raise JobError(f"this model has no metric {metric!r}; choose from {', '.join(names)}")
    sample, function = Sample(rows, seed, joined), model.executor.compile(outcomes.program)
    batches = outcomes.batches(data, reading)
    source = (
        SlotColumns(batches) if isinstance(batches, SlotReader) else TableColumns(model.encoder, batches.table, reading)
    )

    def measure(packed: pa.RecordBatch) -> dict[str, float]:
        feeds = source.feeds(packed)
        results = np.concatenate([records(function(batch)) for batch in cut(feeds, 1024)])
        return {name: each.value(results) for name, each in names.items()}

    with shown_events(progress) as events:
        announce = announcer(events)
        with closing(source.parts()) as parts:
            for part, fraction in parts:
                sample.add(part)
                announce("Reading", sample.seen, fraction)
        plain = measure(held := sample.rows())
        columns = {}
        for done, (column, moved) in enumerate(source.columns.items(), 1):
            # Every column gets the same shuffles, so that their luck matters less to the ranking.
            orders = (np.random.default_rng([seed, repeat + 1]).permutation(len(held)) for repeat in range(repeats))
            trials = [measure(_shuffled(held, moved, order)) for order in orders]
            columns[column] = {
                name: _harm(
                    [plain[name] - it[name] if each.higher_is_better else it[name] - plain[name] for it in trials]
                )
                for name, each in names.items()
            }
            announce("Shuffling columns", done * repeats * len(held), done / len(source.columns))
    ranked = sorted(columns, key=lambda column: -columns[column][metric].mean)
    return Importance(len(held), sample.seen, repeats, metric, plain, {column: columns[column] for column in ranked})


def _harm(changes: list[float]) -> Harm:
    return Harm(float(np.mean(changes)), float(np.std(changes, ddof=1)) if len(changes) > 1 else math.nan)


def _shuffled(rows: pa.RecordBatch, moved: set[str], order: Any) -> pa.RecordBatch:
    return pa.record_batch(
        {name: rows[name].take(order) if name in moved else rows[name] for name in rows.schema.names}
    )
