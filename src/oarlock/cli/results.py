"""Prints results on standard output, for people or as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from oarlock.train import Report
from oarlock.train.about import METRIC_TITLES
from oarlock.train.process import started_at
from oarlock.train.report import describe_metrics, json_metrics

if TYPE_CHECKING:
    from oarlock.features.census import Census
    from oarlock.jobs.tables import Trained

_DIGITS = 6


def print_training(report: Report, tested: bool, as_json: bool) -> None:
    source = "test" if tested else "recent_training"
    if as_json:
        print_json(report, metrics_from=source)
        return
    print_outcome(report, {source: report.metrics})


def print_outcome(report: Report, metrics: Mapping[str, Mapping[str, float]]) -> None:
    if report.rows:
        print(f"Trained on {_speed(report)}, {report.input_wait_share:.1%} of the time waiting for input.")
    for line in metric_lines(metrics):
        print(line)


def metric_lines(metrics: Mapping[str, Mapping[str, float | None]]) -> list[str]:
    return [f"{METRIC_TITLES.get(rows, rows)}: {metrics_text(each)}" for rows, each in metrics.items() if each]


def print_table_training(trained: Trained, as_json: bool) -> None:
    if as_json:
        extra = {
            "metrics_from": trained.metrics_from,
            "validation": trained.validation and json_metrics(trained.validation),
            "epochs": len(trained.epochs),
            "prepare_seconds": trained.prepare_seconds,
            "data": census_fields(trained.census),
            "test_data": trained.test and census_fields(trained.test.census),
        }
        print_json(trained.report, **extra)
        return
    print_outcome(trained.report, {"validation": trained.validation or {}, trained.metrics_from: trained.metrics})


def census_fields(census: Census) -> dict[str, object]:
    counts = {"rows_read": census.read, "rows_used": census.used, "rows_rejected": census.rejected}
    return {**counts, "missing": census.missing_rates, "unseen": census.unseen_rates}


def print_evaluations(outcomes: Iterable[tuple[Path, Report]], as_json: bool, **extra: object) -> None:
    """The JSON object is the last model's, and lists every model's metrics."""
    if as_json:
        reports = dict(outcomes)
        models = [{"path": str(path), "metrics": json_metrics(report.metrics)} for path, report in reports.items()]
        print_json([*reports.values()][-1], models=models, **extra)
        return
    for path, report in outcomes:
        print(f"{path}: {describe_metrics(report.metrics, _DIGITS)} on {_speed(report)}", flush=True)


def print_prediction(out: Path, report: Report, as_json: bool, **extra: object) -> None:
    if as_json:
        print_json(report, **extra)
    else:
        print(f"Wrote {out}: {_speed(report)}")


def metrics_text(metrics: Mapping[str, float | None]) -> str:
    return describe_metrics({name: math.nan if value is None else value for name, value in metrics.items()}, _DIGITS)


def in_units(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"


def _speed(report: Report) -> str:
    return f"{report.rows:,} rows in {report.seconds:.1f} s ({report.rows_per_second:,.0f} rows/s)"


def print_json(report: Report, **extra: object) -> None:
    fields = {
        "rows": report.rows,
        "seconds": report.seconds,
        "rows_per_second": report.rows_per_second,
        "compile_seconds": report.compile_seconds,
        "first_step_seconds": report.first_step_at and report.first_step_at - started_at(),
        "input_wait_share": report.input_wait_share,
        "metrics": json_metrics(report.metrics),
    }
    print(json.dumps(fields | extra))
