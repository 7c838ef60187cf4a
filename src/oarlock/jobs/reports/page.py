"""A run's report: one HTML file that runs no script and loads nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import numpy as np

from oarlock.jobs.reports.charts import Line, add, add_chart
from oarlock.jobs.reports.recording import Recording
from oarlock.jobs.reports.sample import Sample
from oarlock.metrics import calibration, calibration_curve, pr_auc, roc_curve
from oarlock.train import Report, folders
from oarlock.train.about import METRIC_TITLES

_ROC_POINTS = 400
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1160px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em } h2 { font-size: 1.2em; margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
p { margin: .3em 0 }
table { border-collapse: collapse; margin: .6em 0 } tr + tr { border-top: 1px solid #e6e9ee }
th, td { padding: .25em 1.6em .25em 0; text-align: left; vertical-align: top }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(340px, 1fr)); gap: 1.4em; margin: 1em 0 }
figure { margin: 0 } figcaption { font-weight: 600 }
text { font-size: 13px; fill: #4a5565; text-anchor: middle } text.end { text-anchor: end } .grid { stroke: #e6e9ee }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round } circle { fill: currentColor }
.first { color: #0b66b0 } .second { color: #c2500a } .guide { color: #6b7482; stroke-dasharray: 5 4; stroke-width: 1 }
.legend { text-align: center; font-size: 13px } .legend span { margin: 0 .7em }
.legend span::before { content: ""; display: inline-block; width: 1.4em; margin: 0 .4em .25em 0; border-top: 2px solid }
.legend .guide::before { border-top: 1px dashed }
"""


@dataclass(frozen=True)
class Summary:
    title: str
    report: Report
    notes: Sequence[str]
    metrics: Mapping[str, Mapping[str, float]]
    """As in METRIC_TITLES. The first are also those whose scores were recorded, if any were."""
    features: Sequence[Sequence[str]] = ()
    """A table, with its heading first."""
    labels: Sequence[str] = ()


def write_report(folder: Path, summary: Summary, recording: Recording) -> Path | None:
    """Adds the report to a model that is already saved, and whose manifest does not list it."""

    def write(path: Path) -> None:
        path.write_text(render(summary, recording), encoding="utf-8", errors="backslashreplace")

    return folders.write_by_product(folder / folders.REPORT, write)


def render(summary: Summary, recording: Recording) -> str:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", content=_POLICY).set("http-equiv", "Content-Security-Policy")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", summary.title)
    add(head, "style", _STYLE)
    add(body, "h1", summary.title)
    report = summary.report
    epochs = f"{len(recording.epochs):,} epoch{'s' * (len(recording.epochs) != 1)}"
    speed = f"Ran {epochs}: {report.rows:,} rows in {report.seconds:.1f} s ({report.rows_per_second:,.0f} rows/s)."
    best = [
        f"The saved weights are from step {it.step:,}." for it in recording.epochs if it.validation == report.metrics
    ]
    for note in (*summary.notes, " ".join([speed, *best[:1]])):
        add(body, "p", note)

    add(body, "h2", "Metrics")
    titles, sets = [METRIC_TITLES[rows] for rows in summary.metrics], summary.metrics.values()
    names = dict.fromkeys(name for metrics in sets for name in metrics)
    rows = [[name, *(_number(metrics[name]) if name in metrics else "" for metrics in sets)] for name in names]
    _add_table(body, [["metric", *titles], *rows], range(1, len(sets) + 1))
    _add_learning_curves(body, recording)
    for name, sample in recording.scores.items():
        _add_score_curves(body, name, sample, titles[0])
    if summary.features:
        add(body, "h2", "Features")
        for label in summary.labels:
            add(body, "p", label)
        _add_table(body, summary.features, (2, 3))
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _add_learning_curves(body: Element, recording: Recording) -> None:
    if not (epochs := recording.epochs):
        return
    add(body, "h2", "Learning curves")
    charts = add(body, "div", style="charts")
    for name in dict.fromkeys(name for it in epochs for name in (*it.recent, *(it.validation or ()))):
        recent = [(it.step, it.recent.get(name, math.nan)) for it in epochs]
        validation = [(it.step, (it.validation or {}).get(name, math.nan)) for it in epochs]
        training = (
            Line("training", recording.losses, "first")
            if name == "loss"
            else Line("an epoch's last steps", recent, "first")
        )
        add_chart(charts, name, "step", "", [training, Line("validation", validation, "second")])


def _add_score_curves(body: Element, name: str, sample: Sample, source: str) -> None:
    rows = sample.rows()
    scores, labels, *rest = (rows[field] for field in rows.dtype.names)
    inputs = scores, labels, rest[0] if rest else None
    task = name.removesuffix("auc").rstrip("/_")
    add(body, "h2", f"ROC and calibration{f': {task}' if task else ''}")
    false, true = roc_curve(*inputs)
    if not len(false):
        add(body, "p", f"{source}: there are no curves, which need rows of both labels.")
        return
    is_chance = scores.min() >= 0 and scores.max() <= 1
    facts = f"PR-AUC {_number(pr_auc(*inputs))}"
    facts += f"; mean score over mean label {_number(calibration(*inputs))}" if is_chance else ""
    add(body, "p", f"{source} ({len(rows):,} scored for these curves): {facts}.")
    charts = add(body, "div", style="charts")
    kept = np.unique((false + true).searchsorted(np.linspace(0, 2, _ROC_POINTS)))
    kept = np.union1d(kept, (kept - 1).clip(0))  # Both ends of a long, straight run of ties.
    curve = Line("model", list(zip(false[kept], true[kept], strict=True)), "first")
    lines = [Line("chance", [(0, 0), (1, 1)], "guide"), curve]
    add_chart(charts, "ROC", "false positive rate", "true positive rate", lines)
    if is_chance:
        points = [(each.predicted, each.observed) for each in calibration_curve(*inputs)]
        top = max(map(max, points))
        lines = [Line("ideal", [(0, 0), (top, top)], "guide"), Line("each tenth of the rows", points, "first")]
        add_chart(charts, "Calibration", "mean score", "share of positives", lines)


def _add_table(parent: Element, rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> None:
    table = add(parent, "table")
    for count, cells in enumerate(rows):
        row = add(table, "tr")
        for place, cell in enumerate(cells):
            add(row, "td" if count else "th", cell, "number" if place in numeric else "")


def _number(value: float) -> str:
    return f"{value:,.4f}" if math.isfinite(value) else "undefined"
