"""A run's checkpoints: saving, keeping the last two, and finding the one to resume from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from oarlock.data import locks
from oarlock.data.documents import interpreting, read_json, typed
from oarlock.data.files import unwritable
from oarlock.data.renaming import move
from oarlock.errors import ModelFileError, OarlockError
from oarlock.graph import Array, Program
from oarlock.runtime import Scope
from oarlock.train import folders
from oarlock.train.events import CheckpointSaved, Events, Notice
from oarlock.train.row_files import Shards, read_whole, store
from oarlock.train.saved_model import Schema, model_writers
from oarlock.train.tensors import check_tensors, write_tensors
from oarlock.version import VERSION

_NAME = re.compile(r"step-(\d+)")


@dataclass(frozen=True)
class Checkpoints:
    """Where a run keeps its checkpoints, and how often it saves one: a time, or a number of steps.

    `folder` may be a URL that fsspec can write to.
    """

    folder: str | os.PathLike[str]
    every: timedelta | int = timedelta(minutes=10)
    resume: bool = False

    def __post_init__(self) -> None:
        if (self.every.total_seconds() if isinstance(self.every, timedelta) else self.every) <= 0:
            raise OarlockError(f"the interval between checkpoints must be above zero, not {self.every}")

    @property
    def local_folder(self) -> Path | None:
        """None where `folder` is a URL."""
        return None if "://" in str(self.folder) else Path(self.folder).expanduser()

    def claimed(self) -> AbstractContextManager[None]:
        """Keeps other runs out. Storage behind a URL has no locks."""
        folder = self.local_folder
        return locks.claimed(folder, ModelFileError, inside=True) if folder else nullcontext()


@dataclass
class Cursor:
    """How far a run has come. `batches` and `position` count within `epoch`."""

    epoch: int = 0
    step: int = 0
    batches: int = 0
    position: dict[str, Any] | None = None
    fraction: float | None = 0.0
    finished: bool = False
    """The run ended with this epoch, and the epoch's handlers have run."""


@dataclass(frozen=True)
class Subject:
    """What a run trains. A checkpoint holds `model` as a saved model, and the rest of the state of `step` beside it."""

    step: Program
    model: Program
    scope: Scope
    schema: Schema | None
    batch_size: int | None
    notes: dict[str, Array] = field(default_factory=dict)
    """Tensors that belong to the run and to no program."""

    @property
    def identity(self) -> dict[str, object]:
        return {
            "model": self.step.outputs["loss"].key,
            "optimiser": sorted(self.step.updates),
            "batch size": self.batch_size,
        }

    @property
    def settings(self) -> str:
        """Changes with the optimiser's numbers, such as the learning rate."""
        return Program({name: self.step.updates[name] for name in sorted(self.step.updates)}).key


@dataclass(frozen=True)
class _Training:
    """The contents of `training.json`."""

    cursor: Cursor
    identity: dict[str, Any]
    settings: str
    seed: int
    notes: list[str]
    oarlock: str


class CheckpointStore:
    def __init__(self, folder: Path, subject: Subject, events: Events) -> None:
        self.latest: Path | str | None = None
        self._folder = folder
        self._subject = subject
        self._events = events
        self._superseded: Path | None = None
        folders.check_destination(folder / "step-0")
        folders.mend_unfinished(folder, "step-*")

    def restore(self) -> Cursor | None:
        """Loads the newest whole checkpoint into the scope."""
        damage = None
        for path in self._candidates():
            try:
                files = folders.verified_files(path)
            except ModelFileError as error:
                damage = damage or error
                continue
            if damage:
                self._events.emit(Notice(f"{damage}. Going back to an earlier checkpoint."))
            return self._load(path, files)
        if damage:
            raise ModelFileError(f"{damage}. No whole checkpoint is left; start afresh, without resuming")
        self._events.emit(Notice(f"There is no checkpoint in {self._named(self._folder)}; starting afresh."))
        return None

    def _candidates(self) -> Iterable[Path]:
        return _newest_first(self._folder)

    def _named(self, path: Path) -> Path | str:
        """What users know `path` as."""
        return path

    def _load(self, path: Path, files: dict[str, Path]) -> Cursor:
        if folders.TRAINING not in files:
            raise ModelFileError(f"{path}: cannot resume: it is a saved model, without the state of a run")
        subject = self._subject
        with interpreting(files[folders.TRAINING]):
            training = typed(_Training, read_json(files[folders.TRAINING]))
            if min(training.cursor.epoch, training.cursor.step, training.cursor.batches) < 0:
                raise ValueError("it has a negative count")
            theirs = {aspect: training.identity[aspect] for aspect in subject.identity}
            tensors = read_whole(files, folders.WEIGHTS) | read_whole(files, folders.OPTIMIZER)
            notes = {name: tensors.pop(name) for name in training.notes}
        if training.oarlock != VERSION:  # Its layers may have had other graphs, so only the state can tell.
            theirs["model"] = subject.identity["model"]
        for aspect, ours in subject.identity.items():
            if theirs[aspect] != ours:
                numbers = f" ({theirs[aspect]}, not {ours})" if isinstance(theirs[aspect], int) and ours else ""
                raise ModelFileError(
                    f"{path}: cannot resume: the checkpoint is of a run with another {aspect}{numbers}; "
                    "restore that run's settings, or start afresh, without resuming"
                )
        variables = subject.step.variables
        check_tensors({name: tensors[name] for name in tensors if name in variables}, variables, path)
        for name, tensor in tensors.items():
            store(subject.scope, name, tensor)
        subject.notes.update(notes)
        subject.scope.seed, cursor = training.seed, training.cursor
        self.latest = self._named(path)
        changed = "" if training.settings == subject.settings else ", with the optimiser's new settings"
        self._events.emit(Notice(f"Resuming from {self.latest}, after step {cursor.step:,}{changed}."))
        return cursor

    def set_earlier_run_aside(self) -> None:
        """Moves another run's checkpoints out of the way of this one's."""
        if self.latest or not (earlier := _newest_first(self._folder)):
            return
        aside = next(path for number in count(1) if not (path := self._folder / f"earlier-{number}").exists())
        finished = _has_finished(earlier[0])
        try:
            aside.mkdir()
            for path in reversed(earlier):
                move(path, aside / path.name)
        except OSError as error:
            raise unwritable(self._folder, error, ModelFileError) from error
        if finished:
            self._superseded = aside
            text = f"Moved a finished run's checkpoints to {aside}; they are deleted when this run finishes."
        else:
            text = f"Starting afresh. Moved an unfinished run's checkpoints to {aside}; move them back to resume it."
        self._events.emit(Notice(text))

    def save(self, cursor: Cursor, shards: Shards | None = None) -> None:
        subject, path = self._subject, self._folder / f"step-{cursor.step}"
        scope, split = (shards.scope, shards.names) if shards else (subject.scope, ())
        rest = [name for name in subject.step.variables if name not in subject.model.variables and name not in split]
        noted = Scope(parent=scope)
        for name, tensor in subject.notes.items():
            noted.move(name, tensor)
        facts = subject.identity, subject.settings, subject.scope.seed, list(subject.notes), VERSION
        writers: folders.Writers = {
            **model_writers(subject.model, scope, subject.schema, but=split),
            folders.OPTIMIZER: partial(write_tensors, noted, [*rest, *subject.notes]),
            folders.TRAINING: partial(folders.write_json, asdict(_Training(cursor, *facts))),
        }
        self._commit(path, writers, shards.write if shards else None, cursor.finished)
        self.latest = self._named(path)
        self._events.emit(CheckpointSaved(cursor.step, self.latest))

    def _commit(self, path: Path, writers: folders.Writers, parts: folders.PartWriter | None, finished: bool) -> None:
        folders.write_folder(path, writers, parts)
        if path != self.latest:
            _remove_all(self._folder, but=(path, self.latest))
        if finished and self._superseded:
            remove_checkpoints(self._superseded)


def remove_checkpoints(folder: Path) -> None:
    """And the folder, unless it holds an unfinished run's, or someone's own files."""
    folders.mend_unfinished(folder, "step-*")
    _remove_all(folder, but=())
    with suppress(OSError):
        folder.rmdir()


def _newest_first(folder: Path) -> list[Path]:
    steps = {path: int(match[1]) for path in folder.glob("step-*") if (match := _NAME.fullmatch(path.name))}
    return sorted(steps, key=steps.__getitem__, reverse=True)


def _remove_all(folder: Path, but: tuple[Path | str | None, ...]) -> None:
    for path in _newest_first(folder):
        if path not in but:
            folders.remove_folder(path)


def _has_finished(path: Path) -> bool:
    try:
        return read_json(path / folders.TRAINING)["cursor"]["finished"] is True
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False
