"""The commands that judge saved models, and the printing of what they find."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from oarlock.cli import results
from oarlock.cli.options import Json, Saved, ScoringEngine
from oarlock.cli.table_options import ReadingOptions, with_option_groups

if TYPE_CHECKING:
    from oarlock.jobs.reports.details import Details
    from oarlock.metrics.intervals import Interval

MostRows = Annotated[int, Option(min=1, metavar="N", help="Of a longer table, a random sample of so many is used.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds what is random.")]
TopK = Annotated[int | None, Option("--k", min=1, metavar="N", help="How many of a ranked list's items count.")]


@with_option_groups
def compare(
    reading: ReadingOptions,
    engine: ScoringEngine,
    saved: Annotated[list[Path], Argument(metavar="MODEL...", help="Saved models. The first is the baseline.")],
    data: Annotated[str, Option(metavar="PATH", help="Labelled rows that none of them was trained on.")],
    k: TopK = None,
    rows: MostRows = 2_000_000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Put models side by side on the same rows, with confidence intervals."""
    from oarlock.jobs.reports.comparison import compare
    from oarlock.jobs.scoring import load_for_scoring

    models = ((str(path), load_for_scoring(path, engine)) for path in saved)
    found = compare(models, data, rows=rows, seed=seed, k=k, **reading.given)
    if as_json:
        print(json.dumps(_without_nan(asdict(found))))
        return
    print(f"On {_rows_used(found.rows, found.rows_read)}, with {found.confidence:.0%} intervals:")
    table = [["metric", "model", "value", "difference from the first", ""]]
    for name, higher in found.higher_is_better.items():
        for model in found.models:
            change = model.differences.get(name)
            paired = [_interval(change, "+"), _verdict(change, higher)] if change else ["", ""]
            table.append([name, model.name, _interval(model.metrics[name]), *paired])
    _print_table(table)


@with_option_groups
def importance(
    reading: ReadingOptions,
    engine: ScoringEngine,
    saved: Saved,
    data: Annotated[str, Argument(metavar="DATA", help="Labelled rows that it was not trained on.")],
    metric: Annotated[str | None, Option(metavar="NAME", help="To rank by. By default the first label's loss.")] = None,
    repeats: Annotated[int, Option(min=2, metavar="N", help="Shuffles of each column.")] = 5,
    rows: MostRows = 50_000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rank the columns of DATA by how much worse MODEL does when each is shuffled."""
    from oarlock.jobs.reports.importance import importance
    from oarlock.jobs.scoring import load_for_scoring

    model = load_for_scoring(saved, engine)
    found = importance(model, data, metric=metric, repeats=repeats, rows=rows, seed=seed, **reading.given)
    if as_json:
        print(json.dumps(_without_nan(asdict(found))))
        return
    used = _rows_used(found.rows, found.rows_read)
    print(f"How much worse each metric gets on {used}: the mean (and deviation) of {repeats} shuffles.")
    names = sorted(found.metrics, key=lambda name: name != found.ranked_by)
    table = [["column", *(f"{name} {found.metrics[name]:.6f}" for name in names)]]
    for column, harms in found.columns.items():
        table.append([column, *(f"{harms[name].mean:+.6f} ({harms[name].deviation:.6f})" for name in names)])
    _print_table(table)


def print_details(path: Path, details: "Details", slice_by: str | None, as_json: bool) -> None:
    curves = {label: [asdict(each) for each in bins] for label, bins in details.calibration.items()}
    extra = {"calibration_curves": curves, "slices": [asdict(each) for each in details.slices]}
    census = results.census_fields(details.census)
    results.print_evaluations([(path, details.report)], as_json, data=census, **_without_nan(extra))
    if slice_by is not None and not as_json:
        table = [[slice_by, "rows", *details.metrics]]
        for each in details.slices:
            table.append([each.value or "(missing)", f"{each.rows:,}", *(f"{it:.6f}" for it in each.metrics.values())])
        _print_table(table, range(1, len(table[0])))


def _print_table(rows: list[list[str]], right: range = range(0)) -> None:
    from oarlock.train.text import aligned, printable

    print("\n".join(aligned([[printable(cell) for cell in row] for row in rows], right)))


def _rows_used(used: int, read: int) -> str:
    return f"{used:,} rows" if used == read else f"a sample of {used:,} of {read:,} rows"


def _interval(interval: "Interval", sign: str = "") -> str:
    return f"{interval.value:{sign}.6f} [{interval.low:{sign}.6f}, {interval.high:{sign}.6f}]"


def _verdict(change: "Interval", higher_is_better: bool) -> str:
    if not (change.low > 0 or change.high < 0):
        return "no clear difference"
    return "better" if (change.value > 0) == higher_is_better else "worse"


def _without_nan(value: Any) -> Any:
    """JSON has null instead."""
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_nan(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
