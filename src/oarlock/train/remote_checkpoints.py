"""Checkpoints on any fsspec storage. Object stores cannot rename a folder, so the manifest, written last, commits."""

from __future__ import annotations

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from oarlock.errors import ModelFileError, OarlockError
from oarlock.train import folders
from oarlock.train.checkpoints import Checkpoints, CheckpointStore, Subject
from oarlock.train.events import Events, Notice

_NAME = re.compile(r"step-(\d+)(?:\.(\d+))?")


def open_store(checkpoints: Checkpoints, subject: Subject, events: Events) -> CheckpointStore:
    if folder := checkpoints.local_folder:
        return CheckpointStore(folder, subject, events)
    return RemoteCheckpointStore(str(checkpoints.folder), subject, events)


class RemoteCheckpointStore(CheckpointStore):
    """Files pass through a temporary folder, except for the parts that a table's shards write themselves."""

    def __init__(self, url: str, subject: Subject, events: Events) -> None:
        import fsspec

        super().__init__(Path(tempfile.mkdtemp(prefix="oarlock-checkpoint-")), subject, events)
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._url = url.rstrip("/")
        self._current = ""
        with self._reaching():
            self._storage, self._root = fsspec.core.url_to_fs(self._url)
            self._storage.makedirs(self._root, exist_ok=True)
            self._storage.pipe_file(probe := f"{self._root}/.writable", b"")
            self._storage.rm_file(probe)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OarlockError:
            raise
        except (OSError, ImportError, ValueError, NotImplementedError) as error:
            cause = str(error) or "it is read-only"
            raise ModelFileError(f"{self._url}: cannot keep checkpoints there: {cause}") from error

    def _named(self, path: Path) -> str:
        return self._url if path == self._folder else f"{self._url}/{self._current}"

    def _names(self) -> list[str]:
        """Newest first, committed or not."""
        self._storage.invalidate_cache()
        names = (entry.rstrip("/").rpartition("/")[2] for entry in self._storage.glob(f"{self._root}/step-*"))
        found = {name: (int(match[1]), int(match[2] or 0)) for name in names if (match := _NAME.fullmatch(name))}
        return sorted(found, key=found.__getitem__, reverse=True)

    def _candidates(self) -> Iterator[Path]:
        with self._reaching():
            for name in self._names():
                if self._storage.exists(f"{self._root}/{name}/{folders.MANIFEST}"):
                    self._current = name
                    self._storage.get(f"{self._root}/{name}", str(self._folder / name), recursive=True)
                    try:
                        yield self._folder / name
                    finally:
                        shutil.rmtree(self._folder / name, ignore_errors=True)

    def set_earlier_run_aside(self) -> None:
        with self._reaching():
            if self.latest or not (earlier := self._names()):
                return
            aside = next(name for n in count(1) if not self._storage.exists(f"{self._root}/{(name := f'earlier-{n}')}"))
            self._storage.makedirs(f"{self._root}/{aside}", exist_ok=True)
            for name in reversed(earlier):
                self._storage.mv(f"{self._root}/{name}", f"{self._root}/{aside}/{name}", recursive=True)
        self._events.emit(Notice(f"Starting afresh. Moved an earlier run's checkpoints to {self._url}/{aside}."))

    def _commit(self, path: Path, writers: folders.Writers, parts: folders.PartWriter | None, finished: bool) -> None:
        with self._reaching():
            # A step that is saved again gets a new name, so that the first copy stands until the second is whole.
            earlier = self._names()
            name = next(each for n in count() if (each := f"{path.name}.{n}" if n else path.name) not in earlier)
            self._storage.makedirs(target := f"{self._root}/{name}", exist_ok=True)
            checksums = parts(f"{self._url}/{name}") if parts else {}
            self._storage.invalidate_cache()
            if checksums.keys() - {entry.rpartition("/")[2] for entry in self._storage.find(target)}:
                raise ModelFileError(
                    f"{self._url}: the shards' files are not there; use storage that all machines share"
                )
            folders.write_folder(path, writers, lambda _: checksums)
            for file in writers:
                self._storage.put_file(str(path / file), f"{target}/{file}")
            self._storage.put_file(str(path / folders.MANIFEST), unfinished := f"{target}/.{folders.MANIFEST}")
            self._storage.mv(unfinished, f"{target}/{folders.MANIFEST}")
            shutil.rmtree(path)
            for each in earlier:
                if each != self._current:
                    self._remove(f"{self._root}/{each}")
            self._current = name

    def _remove(self, folder: str) -> None:
        """Only what Oarlock writes, and the manifest first."""
        files = {file.rpartition("/")[2]: file for file in self._storage.find(folder)}
        if all(folders.is_ours(name.removeprefix(".")) for name in files):
            if folders.MANIFEST in files:
                self._storage.rm_file(files[folders.MANIFEST])
            self._storage.rm(folder, recursive=True)
