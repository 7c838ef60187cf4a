"""Keeps the newest whole version of a model ready to score."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from oarlock.data.files import checksum
from oarlock.errors import ModelFileError, OarlockError
from oarlock.serve.scorer import Scorer
from oarlock.train import SavedModel, folders

_READINGS = 3
_RETRY_SECONDS = 60
"""A version can also fail for a while only: memory is short, or another program holds a file."""


class Fault(NamedTuple):
    message: str
    stamp: folders.Stamp
    retry_at: float


class Versions:
    """Other threads may read `current` and `faults` at any time. Each is replaced, and never changed."""

    def __init__(
        self, model: Path, load: Callable[[Path], SavedModel], absent_is_missing: bool, tell: Callable[[str], object]
    ) -> None:
        self.current: Scorer
        self.faults: dict[int, Fault] = {}
        """Why each version that would be served, if it were whole, is not."""
        self.loads = self.failures = 0
        self._model, self._load, self._absent_is_missing, self._tell = model, load, absent_is_missing, tell
        self._serving: tuple[int, folders.Stamp] | None = None
        self.refresh()

    def watch(self, stop: threading.Event, seconds: float) -> None:
        """Looks for a new version every `seconds`, or never if that is 0."""
        settled = self.loads
        while not stop.wait(seconds or None):
            if settled != self.loads:  # The version before is done with, and its graph has cycles that hold weights.
                settled = self.loads
                gc.collect()
            self.refresh()

    def refresh(self) -> None:
        faults: dict[int, Fault] = {}
        for path in folders.versions(self._model):
            number = 0 if path == self._model else int(path.name)
            if (number, stamp := folders.stamp(path)) == self._serving:
                break
            fault = self.faults.get(number)
            if fault is None or fault.stamp != stamp or time.monotonic() > fault.retry_at:
                fault = self._switch(path, number)
            if fault is None:
                break
            faults[number] = fault
            if self._serving and number == self._serving[0]:  # Damaged where it lay. What is in memory is whole.
                break
        if self._serving is None:
            raise ModelFileError(next(iter(faults.values())).message)
        for number, fault in faults.items():
            if number not in self.faults or self.faults[number].message != fault.message:
                self.failures += 1
                self._tell(f"Not using version {number}: {fault.message}. Serving {self.current.version}.")
        self.faults = faults

    def _switch(self, path: Path, number: int) -> Fault | None:
        for _ in range(_READINGS):
            stamp = folders.stamp(path)
            try:
                model = self._load(path)
                version = f"{number}-{checksum(folders.locate(path) / folders.MANIFEST)[:8]}"
                if folders.stamp(path) != stamp:  # The files that were read may be of two versions.
                    raise ModelFileError(f"{path}: it is still being written")
                scorer = Scorer(model, version, self._absent_is_missing)
                break
            except Exception as error:  # Nothing in a folder may stop the version that is serving.
                message = str(error) if isinstance(error, OarlockError) else f"{type(error).__name__}: {error}"
                placed = message if str(self._model) in message else f"{path}: {message}"
                fault = Fault(placed, stamp, time.monotonic() + _RETRY_SECONDS)
                if folders.stamp(path) == stamp:
                    return fault
        else:
            return fault
        self.current, self._serving = scorer, (number, stamp)
        self.loads += 1
        alone = "" if scorer.joins else " It scores each request by itself, since its rows may affect each other."
        self._tell(f"Loaded version {version} from {path}.{alone}")
        return None
