"""The commands that describe a saved model, or make another version of it."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from oarlock.cli import results
from oarlock.cli.options import Json, Resume, Saved, SaveEvery, TrainingEngine, parse_interval
from oarlock.cli.table_options import ReadingOptions, with_option_groups
from oarlock.inspection.saved import describe_saved
from oarlock.jobs import shrinking, updating
from oarlock.train import folders
from oarlock.train.report import json_metrics
from oarlock.train.text import aligned, printable

_COUNTS = ("rows", "epochs")
_LISTED = 60


@with_option_groups
def update(
    reading: ReadingOptions,
    engine: TrainingEngine,
    saved: Saved,
    data: Annotated[str, Option(metavar="PATH", help="The new rows: a file, a folder, a glob or a URL.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder. By default, the next version: MODEL/1, MODEL/2...")
    ] = None,
    test: Annotated[str | None, Option(metavar="PATH", help="Rows on which to measure the new version.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="At most.")] = None,
    validation: Annotated[
        float | None,
        Option(metavar="SHARE", help="The new rows that choose the best epoch. By default as in training."),
    ] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="For this update only.")] = None,
    expire_after: Annotated[
        int | None, Option(min=1, metavar="N", help="Drops the keys that the last N updates have not seen.")
    ] = None,
    again: Annotated[bool, Option("--again", help="Accepts rows that the model has learned from.")] = False,
    save_every: SaveEvery = "10m",
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Go on training MODEL on new rows, and save its next version. Earlier versions stay as they are."""
    updated = updating.update(
        saved,
        data,
        out,
        test=test,
        epochs=epochs,
        validation=validation,
        learning_rate=learning_rate,
        expire_after=expire_after,
        again=again,
        engine=engine,
        resume=resume,
        save_every=parse_interval(save_every),
        **reading.given,
    )
    source = [*updated.metrics][-1]
    report = replace(updated.report, metrics=updated.metrics[source])
    if as_json:
        results.print_json(
            report,
            path=str(updated.path),
            metrics_from=source,
            **_json_metrics({rows: updated.metrics.get(rows, {}) for rows in ("before_update", "validation")}),
            keys={name: asdict(change) for name, change in updated.keys.items()},
            data=updated.census and results.census_fields(updated.census),
        )
        return
    results.print_outcome(report, updated.metrics)
    print(f"Wrote {updated.path}")


@with_option_groups
def shrink(
    reading: ReadingOptions,
    saved: Saved,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    tables: Annotated[str, Option(metavar="TYPE", help="int8 or float16.")] = "int8",
    data: Annotated[
        str | None, Option(metavar="PATH", help="Rows on which to compare scores. By default they are made up.")
    ] = None,
    test: Annotated[str | None, Option(metavar="PATH", help="Labelled rows on which to measure both models.")] = None,
    as_json: Json = False,
) -> None:
    """Save MODEL with smaller embedding tables, and report how far its scores move."""
    shrunk = shrinking.shrink(saved, out, tables, data=data, test=test, **reading.given)
    if as_json:
        print(json.dumps(asdict(shrunk) | {"path": str(out), "metrics": _json_metrics(shrunk.metrics)}))
    else:
        print(*shrunk_lines(shrunk), f"Wrote {out}", sep="\n")


def shrunk_lines(shrunk: shrinking.Shrunk) -> list[str]:
    rows = f"{shrunk.rows:,} {'made-up ' * shrunk.made_up}rows"
    moves = f"{shrunk.mean_change:.1e} on average and {shrunk.largest_change:.1e} at most"
    changed = "" if shrunk.changed_share is None else f", and {shrunk.changed_share:.2%} of whole-number results change"
    return [
        f"Weights: {results.in_units(shrunk.bytes_before)} became {results.in_units(shrunk.bytes_after)}.",
        f"On {rows}, scores move by {moves}{changed}.",
        *(f"Test data, {when}: {results.metrics_text(each)}" for when, each in shrunk.metrics.items()),
    ]


def inspect(saved: Saved, as_json: Json = False) -> None:
    """Show MODEL's inputs, features, sizes and metrics, and what it was trained on."""
    facts = describe_saved(saved)
    print(json.dumps(facts) if as_json else "\n".join(map(printable, _described(facts))))


def _described(facts: dict[str, Any]) -> list[str]:
    lines = [f"{facts['path']}: {facts['model'] or 'a model'}, which reads {facts['reads']}.", *facts["notes"]]
    if facts["versions"]:
        lines.append(f"Versions: {', '.join(facts['versions'][-_LISTED:])}.")
    if cursor := facts["checkpoint"]:
        lines.append(f"A checkpoint, after step {cursor['step']:,} in epoch {cursor['epoch']}.")
    for title in ("features", "labels", "inputs", "outputs", "weights"):
        rows = [(printable(name), _cell(each)) for name, each in facts.get(title, {}).items()]
        more = [f"  and {len(rows) - _LISTED:,} more; --json lists them"] * (len(rows) > _LISTED)
        lines += ["", f"{title.capitalize()}:", *aligned(rows[:_LISTED]), *more] if rows else []
    extra = sum(size for name, size in facts["bytes"].items() if name in (*folders.FOR_UPDATING, folders.TRAINING))
    scoring = f"{facts['numbers']:,} numbers; {results.in_units(sum(facts['bytes'].values()) - extra)} for scoring"
    lines += ["", f"Size: {scoring}{f', and {results.in_units(extra)} for training on' if extra else ''}."]
    lines += [f"`oarlock update` {'can' if facts['updatable'] else 'cannot'} go on from it.", ""]
    lines.append("Trained on:" if facts["trainings"] else "What it was trained on is not recorded.")
    for each in facts["trainings"]:
        counts = "".join(f", {each[key]:,} {key[: -1 if each[key] == 1 else None]}" for key in _COUNTS if each[key])
        lines.append(f"  {each['ended']}  {each['data']}{counts}")
        lines += [f"    {line}" for line in results.metric_lines(each["metrics"])]
    return lines


def _cell(facts: Any) -> str:
    if isinstance(facts, str):
        return facts
    if "dtype" in facts:
        return f"{facts['dtype']}{facts['shape']}"
    (_, kind), *others = facts.items()
    details = (f"{key} {it:,}" if isinstance(it, int) else f"{key} {it!r:.80}" for key, it in others)
    return ", ".join([kind, *details])


def _json_metrics(metrics: dict[str, dict[str, float]]) -> dict[str, Any]:
    return {rows: json_metrics(each) or None for rows, each in metrics.items()}
