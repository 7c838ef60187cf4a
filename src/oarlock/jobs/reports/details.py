"""Every metric of a model on a table: for each task, within groups, and for each slice of a column."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.errors import DataError, JobError
from oarlock.features.census import Census
from oarlock.features.hashing import hash_keys
from oarlock.features.streaming import KEPT
from oarlock.graph import Program, ops
from oarlock.graph.ragged import OFFSETS, ROWS, ragged_input
from oarlock.jobs.reports.outcomes import Outcomes, Records, weights_of
from oarlock.jobs.reports.sample import Sample
from oarlock.metrics import AUC, MRR, NDCG, RecallAtK, calibration, calibration_curve, group_auc, pr_auc
from oarlock.metrics.curves import CalibrationBin
from oarlock.metrics.ordering import run_starts
from oarlock.optim.settings import expect_count
from oarlock.runtime import Executor
from oarlock.train import Report, SavedModel
from oarlock.train.batches import Feed
from oarlock.train.measures import Measures

MAX_SLICES = 1000
_USUAL_K = 10
_GROUP, _SLICE = "group", "slice"


@dataclass(frozen=True)
class Slice:
    """The metrics of the rows that have one value in a column."""

    value: str | None
    """None stands for the rows without a value."""
    rows: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Details:
    """What `evaluate_in_detail` finds."""

    report: Report
    census: Census
    calibration: dict[str, list[CalibrationBin]]
    """By binary label."""
    slices: list[Slice]
    """The largest first."""

    @property
    def metrics(self) -> dict[str, float]:
        """Of all rows together."""
        return self.report.metrics


def evaluate_in_detail(
    model: SavedModel,
    data: Any,
    *,
    group: str | None = None,
    slice_by: str | None = None,
    k: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> Details:
    """`group` names the column of the user or query within whose rows the order counts."""
    binary = [target.name for target in model.encoder.targets if target.task == "binary"]
    expect_count("evaluating", k=_USUAL_K if k is None else k)
    if group is not None and not binary:
        raise JobError("--group ranks each group's rows against a binary label, and this model has none")
    if k is not None and group is None and not model.encoder.spec.item:
        raise JobError("--k counts within each user's or query's rows; name their column with --group")
    columns = {role: name for role, name in ((_GROUP, group), (_SLICE, slice_by)) if name is not None}
    batches = model.batches(data, keep=list(columns.values()), **reading)
    values: dict[int, str | None] = {}

    def keys(batch: Feed) -> dict[str, Any]:
        texts = {role: _as_text(batch[KEPT + name], name) for role, name in columns.items()}
        if _SLICE in texts:
            distinct = texts[_SLICE].unique()
            values.update(zip(hash_keys(distinct).tolist(), distinct.to_pylist(), strict=True))
            if len(values) > MAX_SLICES:
                raise DataError(f"{slice_by} has over {MAX_SLICES:,} values; slice by a column that has fewer")
        return {role: hash_keys(text) for role, text in texts.items()}

    outcomes, sample = Outcomes(model, k), Sample(None)
    report = outcomes.collect(batches, sample, keys, progress)
    rows, ranking = sample.rows(), None if group is None else _Ranking(model.executor, k or _USUAL_K)
    slices = []
    for key, value in values.items():
        own = rows[rows[_SLICE] == np.uint64(key)]
        slices.append(Slice(value, len(own), _measure(outcomes, own, ranking)))
    slices.sort(key=lambda each: (-each.rows, each.value or ""))
    scored = (each.arrays(rows) for each in outcomes.metrics.values() if isinstance(each.metric, AUC))
    curves = {
        name: calibration_curve(scores, labels, weights_of(rows))
        for name, (scores, labels) in zip(binary, scored, strict=True)
    }
    return Details(replace(report, metrics=_measure(outcomes, rows, ranking)), batches.census, curves, slices)


def _as_text(column: Any, name: str) -> pa.Array:
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise DataError(f"{name} holds {column.type}; a group or a slice needs one number or text a row") from None
    return pc.if_else(pc.equal(text, ""), None, text)


def _measure(outcomes: Outcomes, rows: Records, ranking: _Ranking | None) -> dict[str, float]:
    metrics = {name: each.value(rows) for name, each in outcomes.metrics.items()}
    for name, each in outcomes.metrics.items():
        if isinstance(each.metric, AUC):
            (scores, labels), weights = each.arrays(rows), weights_of(rows)
            more = {"pr_auc": pr_auc(scores, labels, weights), "calibration": calibration(scores, labels, weights)}
            if ranking:
                known = rows[rows[_GROUP] != 0]
                scores, labels = each.arrays(known)
                more["group_auc"] = group_auc(scores, labels, known[_GROUP], weights_of(known))
                more |= ranking.measure(scores, labels, known[_GROUP])
            metrics |= {name.removesuffix("auc") + own: value for own, value in more.items()}
    return metrics


class _Ranking:
    def __init__(self, executor: Executor, k: int) -> None:
        scores = ragged_input("scores")
        lists = scores, scores.with_rows(ops.input("labels", scores.rows.shape)), k
        self._measures = Measures([RecallAtK(*lists), NDCG(*lists).named(f"ndcg@{k}"), MRR(*lists).named(f"mrr@{k}")])
        self._function = executor.compile(Program(self._measures.outputs))

    def measure(self, scores: NDArray[Any], labels: NDArray[Any], groups: NDArray[Any]) -> dict[str, float]:
        if not len(groups) or np.isnan(scores).any():
            return dict.fromkeys(self._measures.higher_is_better, math.nan)
        # Of equal scores the negative comes first, so that a file's order cannot flatter a model.
        order = np.lexsort((labels, groups))
        offsets = np.append(np.flatnonzero(run_starts(groups[order])), len(order))
        feeds = {"scores" + ROWS: scores[order], "scores" + OFFSETS: offsets, "labels": labels[order]}
        return self._measures.pool([(len(offsets) - 1, self._function(feeds))])
