"""Oarlock's own job file: reading it, with overrides, and writing one to edit."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from oarlock.data.files import unwritable
from oarlock.errors import JobError, OarlockError
from oarlock.features.declared import KINDS, Category, Declaration, Feature, Label, Spec
from oarlock.jobs.settings import Settings
from oarlock.jobs.tables.job import TRAINING_SETTINGS, Reading, TableJob

Declared = TypeVar("Declared", bound=Declaration)

_TRAINING = (*TRAINING_SETTINGS, "cache_gb")
_DATA = ("train", "test", "validation", "weight", "ignore", "infer", "skip_bad_rows")
_READING = tuple(each.name for each in fields(Reading) if each.name != "on_bad_row")
_KEYS = [*(f"data.{name}" for name in (*_DATA, *_READING)), *(f"training.{name}" for name in _TRAINING), "model.name"]
_OPTIONS = {"kind", *(each.name for kind in (*KINDS.values(), Label) for each in fields(kind)[1:])}
_SPACES = {"space": " ", "tab": "\t"}
"""The job file's reader trims text, so these have names."""


def read_job(path: str | os.PathLike[str] | None, overrides: Sequence[str] = (), **given: Any) -> TableJob:
    """The job in the file, if any, with KEY=VALUE `overrides`, and then with the TableJob's fields that are `given`.

    Paths in the file start from its folder.
    """
    settings = Settings(None if path is None else Path(path))
    keys = [pair.partition("=")[0].strip() for pair in overrides]
    settings.override(overrides, [*_KEYS, *(key for key in keys if key.startswith(("labels.", "features.", "model.")))])

    def location(key: str) -> str:
        if "://" in (text := settings.text(key)) or key in keys or path is None:
            return text
        return str(settings.path.parent / settings.location(key))

    def data(name: str, read: Callable[[str], Any], to: str = "") -> dict[str, Any]:
        return {to or name: read(f"data.{name}")} if f"data.{name}" in settings else {}

    is_share = re.fullmatch(r"[-\d.e%]+", settings.text("data.validation", "0"))
    found = data("train", location, "data") | data("test", location) | data("weight", settings.text)
    found |= data("validation", settings.share if is_share else location)
    found |= data("ignore", lambda key: _names(settings.text(key))) | data("infer", settings.flag)
    found |= _typed(settings, TableJob, {name: f"training.{name}" for name in _TRAINING})
    skipping = "skip" if settings.flag("data.skip_bad_rows", False) else "error"
    found["reading"] = Reading(on_bad_row=skipping, **_typed(settings, Reading, {n: f"data.{n}" for n in _READING}))
    found["model"] = settings.text("model.name", settings.text("model", TableJob.model))  # type: ignore[arg-type]
    found["model_options"] = {key: _option(settings, f"model.{key}") for key in _under(settings, "model")}
    found["features"] = [_feature(settings, *each, location) for each in _grouped(settings, "features", "kind").items()]
    found["label"] = [_declared(settings, Label, *each) for each in _grouped(settings, "labels", "task").items()]
    found["label"] += map(Label, _names(settings.text("labels", "")))
    for key in settings.unasked():
        settings.refuse_unknown(key, _KEYS)
    found |= given
    for name, key, flag, fix in (
        ("data", "data.train", "--data", "name the table to learn from"),
        ("label", "labels", "--label", "name the column to predict"),
    ):
        if name not in found or (name == "label" and not found[name]):
            raise JobError(f"{path}: {key} is not set; add it, or pass {flag}" if path else f"{flag} is missing; {fix}")
    return TableJob(**found)


def _under(settings: Settings, section: str) -> list[str]:
    return [key.removeprefix(f"{section}.") for key in settings.unasked() if key.startswith(f"{section}.")]


def _grouped(settings: Settings, section: str, short_for: str) -> dict[str, dict[str, str]]:
    """Each name's keys, by option. `NAME: VALUE` is short for one option. A name may have dots in it."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for rest in _under(settings, section):
        name, _, option = rest.rpartition(".")
        if not name or (option not in _OPTIONS and name not in groups):
            name, option = rest, short_for
        groups[name][option] = f"{section}.{rest}"
    return groups


def _feature(settings: Settings, name: str, keys: dict[str, str], location: Callable[[str], str]) -> Feature:
    key = keys.pop("kind", f"features.{name}.kind")
    if (kind := settings.text(key)) not in KINDS:
        raise JobError(f"{settings.place(key)}: the kind of {name} must be one of {', '.join(KINDS)}, not {kind!r}")
    feature = _declared(settings, KINDS[kind], name, keys, settings.place(key))
    if isinstance(feature, Category) and feature.vectors:
        return replace(feature, vectors=location(keys["vectors"]))
    return feature


def _declared(settings: Settings, kind: type[Declared], name: str, keys: dict[str, str], place: str = "") -> Declared:
    options = {each.name: each for each in fields(kind)[1:]}
    for option in keys.keys() - options.keys():
        raise JobError(f"{settings.place(keys[option])}: {name} has no option {option}; it has {', '.join(options)}")
    values = _typed(settings, kind, keys)
    try:
        for each in options.values():
            if each.default is MISSING and each.name not in values:
                raise JobError(f"{name}: `{each.name}` is not set")
        return kind(name, **values)
    except OarlockError as error:
        raise JobError(f"{place or settings.place(next(iter(keys.values())))}: {error}") from None


def _typed(settings: Settings, owner: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    """Reads each key as the type of the dataclass field that it is for."""
    readers: dict[str, Callable[[str], Any]] = {
        "int": lambda key: settings.whole(key, at_least=0),
        "float": settings.amount,
        "bool": settings.flag,
        "tuple[str,": lambda key: _names(settings.text(key)),
    }
    types = {each.name: str(each.type).split()[0] for each in fields(owner)}
    values = {name: readers.get(types[name], settings.text)(key) for name, key in keys.items() if key in settings}
    return values | {
        name: _SPACES.get(values[name], values[name]) for name in values.keys() & {"separator", "delimiter"}
    }


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.removeprefix("[").removesuffix("]").split(","))))


def _option(settings: Settings, key: str) -> Any:
    def value(text: str) -> Any:
        if text.startswith("["):
            return [value(item) for item in _names(text)]
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text):
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        return yaml.SafeLoader.bool_values.get(text.lower(), text)

    return value(settings.text(key))


def write_job(job: TableJob, path: Path) -> None:
    path = path.expanduser()
    (table := job.open(job.data)).find_all_columns()
    text = _job_text(job, job.spec(table), path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise JobError(
            f"{path}: exists already, and may hold your edits; delete it, or name another with --out"
        ) from None
    except OSError as error:
        raise unwritable(path, error, JobError) from error


def _job_text(job: TableJob, spec: Spec, folder: Path) -> str:
    """A job file in `folder` that names every feature, and so does not change when the data gains a column."""

    def located(source: Any) -> Any:
        if not isinstance(source, str | os.PathLike) or "://" in str(source):
            return source
        path, base = Path(source).expanduser().absolute(), folder.absolute()
        return (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()

    def written(options: Mapping[str, Any]) -> dict[str, Any]:
        names = {text: name for name, text in _SPACES.items()}
        return {
            key: list(it) if isinstance(it, tuple) else located(it) if key == "vectors" else names.get(it, it)
            for key, it in options.items()
        }

    reading = {each.name: it for each in fields(Reading) if (it := getattr(job.reading, each.name)) != each.default}
    data = {"train": located(job.data), "test": located(job.test), "validation": located(job.validation)}
    data |= {"weight": job.weight or None, "skip_bad_rows": bool(reading.pop("on_bad_row", False)), "infer": False}
    sections = {
        "data": data | written(reading),
        "labels": {each.name: {"task": each.task, **each.options()} for each in job.labels},
        "features": {each.name: {"kind": each.kind, **written(each.options())} for each in spec.features},
        "model": {"name": job.model, **job.model_options},
        "training": {name: getattr(job, name) for name in _TRAINING},
    }
    comments = {
        "data": "Paths start from this file's folder. `validation` is a share of the rows, or a path.",
        "labels": "A task is auto, binary, multiclass or regression.",
        "features": f"A kind is one of {', '.join(KINDS)}. Delete a line to leave its column out.",
        "model": "Any other key here is an option of the model.",
        "training": "What is null follows from the count of rows.",
    }
    parts = []
    for name, section in sections.items():
        style = None if name in ("labels", "features") else False
        text = yaml.safe_dump(
            {name: section}, sort_keys=False, allow_unicode=True, default_flow_style=style, width=1000
        )
        parts.append(f"# {comments[name]}\n{text}")
    return "\n".join(parts)
