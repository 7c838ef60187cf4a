"""Oarlock's folders on disk: written aside, checksummed, and renamed into place."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from oarlock.data import locks
from oarlock.data.documents import read_json
from oarlock.data.files import checksum, flush_to_disk, unreadable, unwritable
from oarlock.data.renaming import move
from oarlock.errors import ModelFileError, OarlockError
from oarlock.train.display import say

MANIFEST = "oarlock.json"
GRAPH = "graph.json"
FEATURES = "features.json"
VOCABULARIES = "vocabularies.arrow"
WEIGHTS = "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"
TRAINING = "training.json"
RECIPE = "recipe.json"
SIGHTINGS = "sightings.safetensors"
REPORT, ABOUT = "report.html", "about.json"
"""For people. They may change after the save, so the manifest leaves them out, and loading never looks at them."""
FOR_UPDATING = (RECIPE, OPTIMIZER, SIGHTINGS)
_FILES = (MANIFEST, GRAPH, FEATURES, VOCABULARIES, WEIGHTS, TRAINING, *FOR_UPDATING)
FOR_SCORING = (GRAPH, FEATURES, VOCABULARIES, WEIGHTS)
_BY_PRODUCTS = (REPORT, ABOUT, f".{REPORT}.partial", f".{ABOUT}.partial", ".DS_Store", "Thumbs.db")
_FORMAT_VERSION = 1
_SECONDS_FOR_ANOTHER_SAVE = 30
_UNFINISHED_VERSION = re.compile(r"\.[0-9]+\.partial")
_PART = re.compile(r"(weights|optimizer)(?:-[0-9]+){3}(\.safetensors)")
_NUMBERED = re.compile(r"(?P<number>0|[1-9][0-9]*)|\.(?P<replaced>0|[1-9][0-9]*)\.replaced")

Writers = Mapping[str, Callable[[Path], object]]
"""By file name, a function that writes the file at the path that it is given."""
Stamp = tuple[tuple[str, int, int, int], ...]
PartWriter = Callable[[str], dict[str, str]]
"""Has further files written into the folder that it is given, and returns their checksums by name."""


def whole_name(name: str) -> str:
    """The file that `name` holds a part of, or else `name`."""
    return part[1] + part[2] if (part := _PART.fullmatch(name)) else name


def is_ours(name: str) -> bool:
    return whole_name(name) in (*_FILES, *_BY_PRODUCTS)


class Version(NamedTuple):
    path: Path
    """Names this version to `resolve` and `ok.load`."""
    files: dict[str, Path]
    checksums: dict[str, str]


def versions(model: Path) -> list[Path]:
    """Newest first, whole or not; it only lists a folder. A folder without numbered ones is its own only version."""
    numbers = _version_numbers(model)
    if numbers and (model / MANIFEST).is_file():
        numbers.add(0)
    return [model / str(number) for number in sorted(numbers, reverse=True)] or [model]


def resolve(model: Path, needed: Collection[str] = FOR_SCORING, tell: Callable[[str], object] = say) -> Version:
    """The highest version whose `needed` files are whole. It tells of each one that it passes over."""
    faults: list[ModelFileError] = []
    for path in versions(model):
        try:
            version = _verified(path, needed)
        except ModelFileError as error:
            faults.append(error)
            continue
        for fault in faults:
            tell(f"{fault}. Using {path} instead.")
        return version
    raise faults[0]


def next_version(model: Path) -> Path:
    """Where a newer version goes: inside `model`, or beside it if it is one of a folder's numbered versions."""
    beside = versions(model.parent) if model.name and not _version_numbers(model) else []
    if model in beside and (len(beside) > 1 or model.name == "0"):
        model = model.parent
    return model / str(max(_version_numbers(model), default=0) + 1)


def _version_numbers(model: Path) -> set[int]:
    try:
        with os.scandir(model) as entries:
            matches = [_NUMBERED.fullmatch(entry.name) for entry in entries if entry.is_dir()]
    except OSError:
        return set()  # Reading it as one model says what is wrong.
    return {int(match["number"] or match["replaced"]) for match in matches if match}


def check_destination(path: Path) -> None:
    """Raises unless a folder can be written at `path` without losing anything that Oarlock did not write."""
    try:
        if path.is_dir():
            if any(locks.is_held(file) for file in path.resolve().glob(f"*{locks.SUFFIX}")):
                raise locks.busy(path)
            names = sorted(entry.name for entry in path.iterdir() if not _UNFINISHED_VERSION.fullmatch(entry.name))
            ours = MANIFEST in names
            if (newest := versions(path)[0]) != path and (newest / MANIFEST).is_file():
                raise ModelFileError(
                    f"{path}: will not be overwritten, since it holds versions of a model, up to {newest.name}; "
                    f"save the next one as {next_version(path)}, or somewhere else"
                )
            if foreign := [name for name in names if not (ours and is_ours(name))]:
                raise ModelFileError(
                    f"{path}: will not be overwritten, since it holds {foreign[0]}, which Oarlock did not write; "
                    "move it, or save somewhere else"
                )
        elif path.exists():
            raise ModelFileError(f"{path}: is a file, and a model is a folder; move it, or save somewhere else")
        nearest = next(parent for parent in path.resolve().parents if parent.exists())
        Path(tempfile.mkdtemp(dir=nearest)).rmdir()
    except OSError as error:
        raise unwritable(path, error, ModelFileError) from error


def check_new(path: Path) -> None:
    """As `check_destination`, for what must replace no model."""
    check_destination(path)
    if (locate(path) / MANIFEST).exists():
        raise ModelFileError(f"{path}: holds a model already, which will not be replaced; name a new folder")


def write_folder(path: Path, writers: Writers, parts: PartWriter | None = None) -> None:
    """A kill or a full disk at any moment leaves either the earlier folder or the new one readable."""
    with locks.claimed(path, ModelFileError, seconds=_SECONDS_FOR_ANOTHER_SAVE):
        _write_and_rename(path, writers, parts)


def _write_and_rename(path: Path, writers: Writers, parts: PartWriter | None) -> None:
    check_destination(path)
    target = path.resolve()
    partial, replaced = _aside(target, "partial"), _aside(target, "replaced")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for name, write in writers.items():
            write(partial / name)
        checksums = {name: checksum(partial / name) for name in writers if name not in _BY_PRODUCTS}
        checksums |= parts(str(partial)) if parts else {}
        write_json({"format": _FORMAT_VERSION, "sha256": checksums}, partial / MANIFEST)
        for file in partial.iterdir():
            shutil.copymode(partial / MANIFEST, file)  # safetensors makes files that only their owner can read.
            flush_to_disk(file)
        _flush_names(partial)
        if target.exists():  # No system renames over a full folder.
            shutil.rmtree(replaced, ignore_errors=True)
            move(target, replaced)
        move(partial, target)
        _flush_names(target.parent)
        shutil.rmtree(replaced, ignore_errors=True)
    except OSError as error:
        raise unwritable(path, error, ModelFileError) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_by_product(path: Path, write: Callable[[Path], object]) -> Path | None:
    """Adds or replaces REPORT or ABOUT in a saved model. A failure is only told, since the run has succeeded."""
    partial = _aside(path, "partial")
    try:
        write(partial)
        return move(partial, path)
    except Exception as error:
        with suppress(OSError):
            partial.unlink()
        say(f"The model is saved, but {path} could not be written: {getattr(error, 'strerror', None) or error}")
        return None


def remove_folder(path: Path) -> None:
    """Deletes a folder that holds only Oarlock's files. It never shows half deleted."""
    try:
        check_destination(path)
        shutil.rmtree(_aside(path, "replaced"), ignore_errors=True)  # Or it would pass for the folder.
        shutil.rmtree(path.rename(_aside(path, "partial")))
    except (OarlockError, OSError):
        return  # It holds someone else's files, or is in use. Keeping it does no harm.


def mend_unfinished(parent: Path, pattern: str) -> None:
    """Clears up after killed saves of the folders in `parent` whose names fit. Nobody may be saving those."""
    for replaced in parent.glob(_aside(parent / pattern, "replaced").name):
        if not (path := parent / replaced.stem[1:]).exists():
            with suppress(OSError):
                move(replaced, path)
        else:
            shutil.rmtree(replaced, ignore_errors=True)
    for partial in parent.glob(_aside(parent / pattern, "partial").name):
        shutil.rmtree(partial, ignore_errors=True)
    for lock in parent.glob(locks.lock_of(parent / pattern).name):
        locks.is_held(lock)


def locate(path: Path) -> Path:
    """The folder that holds the files of the version `path`."""
    if path.exists():
        return path
    if (replaced := _aside(path.resolve(), "replaced")).exists():  # A save was killed between its two renames.
        return replaced
    return path.parent if path.name == "0" and (path.parent / MANIFEST).is_file() else path


def stamp(path: Path) -> Stamp:
    """Changes when a file that scoring reads does."""
    folder, found = locate(path), []
    for name in (MANIFEST, *FOR_SCORING):
        with suppress(OSError):
            facts = (folder / name).stat()
            found.append((name, facts.st_ino, facts.st_size, facts.st_mtime_ns))
    return tuple(found)


def verified_files(path: Path, needed: Collection[str] = _FILES) -> dict[str, Path]:
    """One version's files by name. The `needed` ones are checked against the manifest."""
    return _verified(path, needed).files


def _verified(version: Path, needed: Collection[str]) -> Version:
    path = locate(version)
    if not (path / MANIFEST).is_file():
        if not path.exists():
            raise ModelFileError(f"{path}: there is no such folder")
        raise ModelFileError(f"{path}: not a model that Oarlock saved, which is a folder with {MANIFEST} in it")
    try:
        checksums = _read_manifest(path / MANIFEST)
        files = {name: path / name for name in checksums}
        for name, file in files.items():
            if not file.is_file() and file.exists():  # Reading a pipe or a device may never end.
                raise ModelFileError(f"{file}: is not a regular file")
            if whole_name(name) in needed and checksum(file) != checksums[name]:
                raise ModelFileError(f"{file}: the file is truncated or damaged; its checksum does not match")
    except OSError as error:
        raise unreadable(error.filename or path, error, ModelFileError) from error
    return Version(version, files, checksums)


def write_json(contents: object, path: Path) -> None:
    path.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        manifest = read_json(path)
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": int(version)} if version != _FORMAT_VERSION:
            raise ModelFileError(f"{path}: has format {version}, and this Oarlock reads {_FORMAT_VERSION}; upgrade")
        case {"format": int(), "sha256": dict(checksums)}:
            if {GRAPH, WEIGHTS} <= checksums.keys() and all(whole_name(name) in _FILES for name in checksums):
                return checksums
    raise ModelFileError(f"{path}: the file is truncated or damaged")


def _flush_names(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and journals its renames.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _aside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")
