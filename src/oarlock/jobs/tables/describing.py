"""Features, labels and progress in words."""

from __future__ import annotations

import time

from oarlock.features.census import Census
from oarlock.features.declared import Category, Cross, Feature, History, Multi, Number, Spec, Time
from oarlock.features.encoder import Encoder
from oarlock.features.fitting import Progress
from oarlock.features.targets import Target
from oarlock.train.events import Events, Progressed
from oarlock.train.pace import REFRESH_SECONDS
from oarlock.train.text import aligned, printable

_CLASSES_SHOWN = 8


def describe_features(asked: Spec, encoder: Encoder, census: Census) -> str:
    rows = feature_table(asked, encoder, census)
    weight = [f"Rows are weighted by {printable(asked.weight)}."] if asked.weight else []
    return "\n".join(["Features:", *aligned(rows, right=(2, 3)), *map(describe_target, encoder.targets), *weight])


def feature_table(asked: Spec, encoder: Encoder, census: Census) -> list[tuple[str, str, str, str, str]]:
    """`asked` is the spec before fitting, which may have had more features."""
    missing, unseen = census.missing_rates, census.unseen_rates
    rows = [("feature", "kind", "missing", "rare", "encoding")]
    rows += [
        (printable(name), each.kind, _percent(missing.get(name)), _percent(unseen.get(name)), _encoding(each, encoder))
        for name, each in asked.named.items()
    ]
    return rows


def describe_target(target: Target) -> str:
    start = f"Label {printable(target.name)}: {target.task}"
    if target.task == "regression":
        return f"{start}, with mean {target.mean:.6g} and deviation {target.deviation:.6g}."
    shares = [
        f"{name!r} {count / sum(target.counts):.2%}" for name, count in zip(target.classes, target.counts, strict=True)
    ]
    more = f" and {len(shares) - _CLASSES_SHOWN:,} more" if len(shares) > _CLASSES_SHOWN else ""
    score = f"; the score is the chance of {target.classes[1]!r}" if target.task == "binary" else ""
    return f"{start}, {', '.join(shares[:_CLASSES_SHOWN])}{more}{score}."


def describe_counts(census: Census) -> str:
    return f"{census.read:,} read, {census.used:,} used, {census.rejected:,} rejected"


def describe_census(census: Census) -> list[str]:
    """Of data that the features were not fitted on."""
    lines = []
    if census.rejected:
        lines.append(f"Rows: {describe_counts(census)}.")
    ranked = sorted(census.unseen_rates.items(), key=lambda each: -each[1])
    if rates := [f"{printable(name)} {_percent(rate)}" for name, rate in ranked if rate]:
        lines.append(f"Values that were unseen or rare in training: {', '.join(rates)}.")
    return lines


def announcer(events: Events) -> Progress:
    starts: dict[str, float] = {}
    last = time.perf_counter()
    due = last + 2 * REFRESH_SECONDS

    def announce(activity: str, rows: int, fraction: float) -> None:
        nonlocal last, due
        start, last = starts.setdefault(activity, last), time.perf_counter()
        if last >= due and fraction:
            due, seconds = last + REFRESH_SECONDS, last - start
            events.emit(
                Progressed(activity, rows, fraction, rows / seconds, seconds / fraction - seconds, None, 2, {}, 0)
            )

    return announce


def _encoding(feature: Feature, encoder: Encoder) -> str:
    if feature.name not in encoder.spec.named:
        return "left out: no value occurs often enough"
    parts = []
    match feature:
        case Number():
            fitted = encoder.numbers[feature.name]
            scaled = "logged and standardised" if fitted.logged else "standardised"
            parts += {"omit": [], "none": ["as it is"]}.get(feature.scale, [scaled])
            parts += [f"{fitted.rows(kind) - 1} {kind} buckets" for kind in feature.bucket_kinds]
        case Category() if feature.owner != feature.name:
            parts.append(f"the rows of {printable(feature.owner)}")
        case Category() if feature.hash_buckets:
            parts.append(f"hashed into {feature.hash_buckets:,} buckets")
        case Category():
            parts.append(f"{len(encoder.vocabularies[feature.name]):,} keys seen {feature.min_count}+ times")
            parts += ["counted approximately, to fit in memory"] * (feature.name in encoder.inexact)
        case Time():
            parts += feature.parts
        case Cross():
            rows = next(each.rows for each in encoder.layout.ids if each.name == feature.name)
            parts.append(f"{' x '.join(map(printable, encoder.spec.crossed_fields(feature)))} in {rows:,} rows")
    if isinstance(feature, History):
        parts.append(f"history of {printable(feature.of)}")
    if isinstance(feature, Multi):
        parts.append(f"the last {feature.max_length}, split at {feature.separator!r}")
        parts += [f"times {printable(feature.values)}"] * bool(feature.values)
    return ", ".join(parts)


def _percent(rate: float | None) -> str:
    return "" if rate is None else "<0.1%" if 0 < rate < 0.0005 else f"{rate:.1%}"
