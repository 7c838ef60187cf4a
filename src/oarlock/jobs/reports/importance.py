"""How much worse a model does when a raw column is shuffled among the rows."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.errors import DataError, JobError
from oarlock.features.declared import Cross
from oarlock.features.encoded import ROW, as_feeds, cut, joined
from oarlock.features.reading import Keys, RowReader, Rows
from oarlock.features.streaming import TableBatches
from oarlock.jobs.reports.outcomes import Outcomes, require_table_model
from oarlock.jobs.reports.sample import Sample, records
from oarlock.jobs.tables.describing import announcer
from oarlock.optim.settings import expect_count
from oarlock.train import SavedModel
from oarlock.train.display import shown_events

_RANKING_METRICS = ("logloss", "rmse", "ndcg")
_VALUES = "values/"
_FEATURE = "feature/"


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
    require_table_model(model, "importance")
    expect_count("importance", repeats=repeats)
    outcomes, spec = Outcomes(model), model.encoder.spec
    names = outcomes.metrics
    metric = metric or next(name for name in names if name.rpartition("/")[2].startswith(_RANKING_METRICS))
    if metric not in names:
        raise JobError(f"this model has no metric {metric!r}; choose from {', '.join(names)}")
    sample, function = Sample(rows, seed, joined), model.executor.compile(outcomes.program)
    table = TableBatches(model.encoder, data, **reading).table
    reader = RowReader(spec, model.encoder.targets, True, reading.get("on_bad_row") == "skip")

    def measure(packed: pa.RecordBatch) -> dict[str, float]:
        feeds = as_feeds(model.encoder.encode(_unpacked(packed, last)).rows)
        results = np.concatenate([records(function(batch)) for batch in cut(feeds, 1024)])
        return {name: each.value(results) for name, each in names.items()}

    with shown_events(progress) as events:
        announce = announcer(events)
        with closing(reader.map(lambda read: read, table, spec.labelled_columns)) as stream:
            for last in stream:
                sample.add(_packed(last))
                announce("Reading", sample.seen, last.chunk.fraction)
        if not sample.seen:
            raise DataError(f"{table.name}: there are no rows to read")
        plain = measure(held := sample.rows())
        columns = {}
        for done, column in enumerate(spec.columns, 1):
            made = [it.name for it in spec.features if not isinstance(it, Cross) and column in it.sources]
            moved = {kind + name for name in made for kind in (_FEATURE, _VALUES)}
            # Every column gets the same shuffles, so that their luck matters less to the ranking.
            orders = (np.random.default_rng([seed, repeat + 1]).permutation(len(held)) for repeat in range(repeats))
            trials = [measure(_shuffled(held, moved, order)) for order in orders]
            columns[column] = {
                name: _harm(
                    [plain[name] - it[name] if each.higher_is_better else it[name] - plain[name] for it in trials]
                )
                for name, each in names.items()
            }
            announce("Shuffling columns", done * repeats * len(held), done / len(spec.columns))
    ranked = sorted(columns, key=lambda column: -columns[column][metric].mean)
    return Importance(len(held), sample.seen, repeats, metric, plain, {column: columns[column] for column in ranked})


def _harm(changes: list[float]) -> Harm:
    return Harm(float(np.mean(changes)), float(np.std(changes, ddof=1)) if len(changes) > 1 else math.nan)


def _shuffled(rows: pa.RecordBatch, moved: set[str], order: Any) -> pa.RecordBatch:
    return pa.record_batch(
        {name: rows[name].take(order) if name in moved else rows[name] for name in rows.schema.names}
    )


def _packed(rows: Rows) -> pa.RecordBatch:
    """Numbers and hashes, whose types are the same in every chunk, as the raw columns' need not be."""
    columns: dict[str, Any] = {ROW: rows.places}
    columns |= {f"label/{place}": labels for place, labels in enumerate(rows.labels)}
    columns |= {_FEATURE + name: numbers for name, numbers in rows.numbers.items()}
    for name, keys in rows.keys.items():
        lists = keys.offsets is not None
        columns[_FEATURE + name] = pa.ListArray.from_arrays(keys.offsets, keys.hashes) if lists else keys.hashes
        if keys.values is not None:
            columns[_VALUES + name] = pa.ListArray.from_arrays(keys.offsets, keys.values)
    return pa.record_batch(columns | ({} if rows.weights is None else {"weight": rows.weights}))


def _unpacked(packed: pa.RecordBatch, like: Rows) -> Rows:
    def array(name: str) -> Any:
        return packed[name].to_numpy().copy()

    def keys(name: str) -> Keys:
        if like.keys[name].offsets is None:
            return replace(like.keys[name], hashes=array(_FEATURE + name))
        lists = packed[_FEATURE + name]
        offsets = lists.offsets.to_numpy()
        values = None if like.keys[name].values is None else packed[_VALUES + name].flatten().to_numpy()
        return Keys(like.keys[name].text, lists.flatten().to_numpy().copy(), offsets - offsets[0], values)

    return Rows(
        like.chunk,
        array(ROW),
        {name: array(_FEATURE + name) for name in like.numbers},
        {name: keys(name) for name in like.keys},
        [array(f"label/{place}") for place in range(len(like.labels))],
        None if like.weights is None else array("weight"),
    )
