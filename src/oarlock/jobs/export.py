"""Exports a saved model: written aside, replayed, and only then renamed into place."""

from __future__ import annotations

import importlib
import json
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from oarlock.data.files import checksum, flush_to_disk, unwritable
from oarlock.data.locks import claimed
from oarlock.data.renaming import folder_beside, move
from oarlock.errors import ExportError
from oarlock.graph.types import HALVES
from oarlock.jobs.shrinking import Shrunk, with_smaller_tables
from oarlock.runtime import Engine, Executor
from oarlock.train import SavedModel, folders

if TYPE_CHECKING:
    from oarlock.interop.replay import Replay, Scorer

FORMATS = {"onnx": "oarlock.interop.onnx", "c": "oarlock.interop.c"}
MANIFEST = "oarlock-export.json"
"""In an exported folder, the checksums by which a later export knows that replacing it loses nothing."""


class Format(Protocol):
    """The module of a format, or an object that it makes."""

    def write(self, model: SavedModel, path: Path, target: str | None) -> None:
        """Makes a file or a folder at `path`, and any files that go beside it. `path` has its final name."""

    def scorer(self, path: Path, target: str | None) -> AbstractContextManager[Scorer | None]:
        """Runs what `write` made, and adds nothing to it. None if it cannot run on this machine."""


@dataclass(frozen=True)
class Exported:
    paths: list[Path]
    replay: Replay | None
    """None for a target that cannot run here."""
    shrunk: Shrunk | None = None


def export(
    model: SavedModel | str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str = "onnx",
    *,
    target: str | None = None,
    prefix: str | None = None,
    data: Any = None,
    tolerance: float = 1e-5,
    tables: str | None = None,
    **reading: Any,
) -> Exported:
    """Writes `model` for another runtime, unless replaying samples shows a score that differs by over `tolerance`.

    The samples are the first rows of `data`, or else made up. `reading` is for `open_table`.
    With `tables`, what is written and replayed is the model as `shrink` makes it.
    `prefix` starts the names of a C library's files and symbols.
    """
    from oarlock.interop.replay import replay, take_samples, without_state  # `import oarlock` need not wait.
    from oarlock.jobs.scoring import load_for_scoring

    if format not in FORMATS:
        raise ExportError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    if not tolerance >= 0:
        raise ExportError(f"the tolerance must be 0 or more, not {tolerance}")
    if prefix is not None and format != "c":
        raise ExportError("only a C library has a prefix; leave it out")
    module, out = importlib.import_module(FORMATS[format]), Path(out).expanduser().resolve()
    if not isinstance(model, SavedModel):
        model = load_for_scoring(Path(model), Engine())
    model, state = without_state(_in_float32(model))
    try:
        _check_destination(out)
        if format == "onnx" and out.is_file() and out.suffix.lower() != ".onnx":
            raise ExportError(
                f"{out}: will not be overwritten, since its name does not end in .onnx; name another file"
            )
        model, shrunk = with_smaller_tables(model, tables, data, **reading) if tables else (model, None)
        samples = take_samples(model, data, state, **reading)
        writer = cast(Format, module.CLibrary(prefix or "model", samples, tolerance) if format == "c" else module)
        with claimed(out, ExportError), folder_beside(out) as aside:
            (new := aside / "new").mkdir()
            writer.write(model, new / out.name, target)
            with writer.scorer(new / out.name, target) as scorer:
                outcome = replay(samples, scorer, tolerance) if scorer else None
            return Exported(_publish(new / out.name, out, aside / "replaced"), outcome, shrunk)
    except OSError as error:
        raise unwritable(out, error, ExportError) from error


def _in_float32(model: SavedModel) -> SavedModel:
    """No export mixes precisions, so the scores that it must give are those without that."""
    if (engine := model.executor.engine).precision not in HALVES:
        return model
    executor = Executor(scope=model.executor.scope, frozen=True, **engine.options | {"precision": None})
    return SavedModel(model.program, executor, model.schema)


def _check_destination(out: Path) -> None:
    if (out.parent / folders.MANIFEST).exists():
        raise ExportError(f"{out}: is inside a saved model, which holds only its own files; export somewhere else")
    if out.is_dir():
        try:
            written = json.loads((out / MANIFEST).read_bytes()) if (out / MANIFEST).exists() else {}
        except ValueError:
            written = {}
        for file in _files(out):
            name = file.relative_to(out).as_posix()
            if not (isinstance(written, dict) and name in written and written[name] == checksum(file)):
                raise ExportError(
                    f"{out}: will not be overwritten, since it holds {name}, which is not as an export left it; "
                    "move it, or export somewhere else"
                )


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if not file.is_dir() and file != folder / MANIFEST)


def _publish(made: Path, out: Path, replaced: Path) -> list[Path]:
    """An earlier export goes before its companions change, so that it is never found with the new one's."""
    if out.exists() and out.is_dir() != made.is_dir():
        kinds = ("a folder", "a file") if out.is_dir() else ("a file", "a folder")
        raise ExportError(f"{out}: is {kinds[0]}, and this export is {kinds[1]}; move it, or export somewhere else")
    if made.is_dir():
        checksums = {file.relative_to(made).as_posix(): checksum(file) for file in _files(made)}
        folders.write_json(checksums, made / MANIFEST)
    for file in _files(made.parent):
        flush_to_disk(file)
    _check_destination(out)
    companions = sorted(each for each in made.parent.iterdir() if each != made)
    if out.is_dir() or (companions and out.exists()):
        move(out, replaced)
    try:
        return [move(each, out.with_name(each.name)) for each in (*companions, made)][::-1]
    except OSError:
        if replaced.exists():
            move(replaced, out)
        raise
