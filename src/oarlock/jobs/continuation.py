"""What a job's model keeps so that `update` can go on training it. Scoring reads none of it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from oarlock.data.documents import interpreting, read_json, typed
from oarlock.data.files import find_files, unreadable
from oarlock.errors import DataError, ModelFileError
from oarlock.graph import Program
from oarlock.runtime import Executor
from oarlock.train import Trainer, folders
from oarlock.train.about import About
from oarlock.train.saved_model import model_writers
from oarlock.train.tensors import write_tensors

AVERAGE_SUM, AVERAGE_STEP = "/exponential_sum", "/last_averaged"
"""End the names of the optimiser's state that follows from the saved weights, and so is not saved."""

_MARKED_BYTES = 256 << 10
_REPEATED_SHARE = 0.05

Marks = dict[str, tuple[str, int]]
"""By a file's name, a digest of its size and its start, and its size."""


@dataclass(frozen=True)
class Continuation:
    kind: Literal["table", "paddlerec"]
    settings: Mapping[str, Any]
    """What builds the model and its trainer again. It has no paths."""
    rows: int = 0
    """Those trained on so far, each counted once."""
    days: list[list[str]] = field(default_factory=list)
    """The digests of each day's files."""

    def write(self, path: Path) -> None:
        folders.write_json(asdict(self), path)

    @staticmethod
    def read(version: folders.Version) -> Continuation:
        needed = [name for name in folders.FOR_UPDATING if name in version.files]
        if folders.RECIPE not in needed or not all(version.files[name].exists() for name in needed):
            raise ModelFileError(
                f"{version.path}: cannot be updated, since it holds only what scoring needs; update a model as "
                "`oarlock train` saved it, or go on in Python with inspection.load_weights and a Trainer"
            )
        with interpreting(recipe := folders.verified_files(version.path, needed)[folders.RECIPE]):
            continuation = typed(Continuation, read_json(recipe))
            if continuation.rows < 0:
                raise ValueError("it has a negative count of rows")
            return continuation

    def then(self, marks: Marks, rows: int = 0) -> Continuation:
        day = sorted({digest for digest, _ in marks.values()})
        return Continuation(self.kind, self.settings, self.rows + rows, [*self.days, day])

    def refuse_repeats(self, marks: Marks) -> None:
        """A few equal bytes are no mistake: empty parts are the same every day."""
        known = {digest: day for day, digests in enumerate(self.days) for digest in digests}
        uses = Counter(digest for digest, _ in marks.values())
        alike = [name for name, (digest, _) in marks.items() if digest in known]
        repeated = alike if len(alike) == len(marks) else [name for name in alike if uses[marks[name][0]] == 1]
        sizes = [max(size, 1) for _, size in marks.values()]
        if repeated and sum(max(marks[name][1], 1) for name in repeated) >= _REPEATED_SHARE * sum(sizes):
            raise repeat_error(repeated[0], known[marks[repeated[0]][0]])


def repeat_error(data: str, day: int) -> DataError:
    when = f"update {day}" if day else "its first training"
    return DataError(
        f"{data}: the model has learned from these rows already, in {when}; name only the new rows, "
        "or pass --again (in Python, again=True) to learn from them once more"
    )


def mark(size: int, open_file: Callable[[], IO[bytes]]) -> tuple[str, int]:
    with open_file() as stream:
        return hashlib.blake2b(b"%d " % size + stream.read(_MARKED_BYTES), digest_size=8).hexdigest(), size


def local_marks(data: Path) -> Marks:
    marks = {}
    for file in find_files(data):
        try:
            marks[str(file)] = mark(file.stat().st_size, partial(Path.open, file, "rb"))  # type: ignore[arg-type]
        except OSError as error:
            raise unreadable(file, error) from error
    return marks


def updatable_writers(
    trainer: Trainer, predictor: Executor, about: About, continuation: Continuation
) -> folders.Writers:
    """Where the saved weights are averages, the last weights go with the optimiser's state."""
    model = Program(trainer.outputs or {})
    saved: Iterable[str] = model.variables if predictor is trainer.executor else ()
    state = [name for name in trainer.step_program.variables if name not in saved]
    state = [name for name in state if not name.endswith((AVERAGE_SUM, AVERAGE_STEP))]
    return {
        **model_writers(model, predictor.scope, trainer.schema),
        folders.OPTIMIZER: partial(write_tensors, trainer.scope, state),
        folders.RECIPE: continuation.write,
        folders.ABOUT: about.write,
    }
