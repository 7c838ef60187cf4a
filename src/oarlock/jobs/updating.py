"""Goes on training a saved model on new rows, and saves the outcome as its next version."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oarlock.data.locks import claimed
from oarlock.errors import ModelFileError
from oarlock.graph import Value
from oarlock.jobs.continuation import Continuation
from oarlock.jobs.resuming import checkpoints_beside, telling_how_to_resume
from oarlock.optim.settings import expect_count, expect_positive, expect_range
from oarlock.runtime import Engine
from oarlock.train import Checkpoints, EarlyStopping, EpochEnded, Report, Trainer, folders
from oarlock.train.about import About
from oarlock.train.batches import Batches
from oarlock.train.checkpoints import remove_checkpoints
from oarlock.train.display import say

if TYPE_CHECKING:
    from oarlock.features.census import Census
    from oarlock.features.growth import KeyChange


@dataclass(frozen=True)
class Request:
    """The arguments of `update`, and what it found in the model's folder."""

    version: folders.Version
    continuation: Continuation
    about: About
    out: Path
    data: Any
    test: Any
    epochs: int | None
    validation: float | None
    learning_rate: float | None
    expire_after: int | None
    again: bool
    model: Callable[..., Value] | None
    model_options: Mapping[str, Any] | None
    engine: Engine
    checkpoints: Checkpoints
    progress: bool
    reading: Mapping[str, Any]

    def tell(self, text: str) -> None:
        if self.progress:
            say(text)

    def fit(
        self,
        trainer: Trainer,
        batches: Batches,
        epochs: int,
        validation: Batches | None = None,
        stopping: EarlyStopping | None = None,
    ) -> tuple[Report, int | None]:
        """Also gives the number of epochs done, unless a resumed run had none left."""
        ended: list[EpochEnded] = []
        trainer.on(EpochEnded, ended.append)
        with telling_how_to_resume(self.tell):
            report = trainer.fit(batches, epochs, validation, self.checkpoints, stopping)
        return report, ended[-1].epoch + 1 if ended else None

    def save(self, writers: folders.Writers) -> None:
        folders.write_folder(self.out, writers)
        self.tell(f"Saved the model: {self.out}")
        remove_checkpoints(Path(self.checkpoints.folder))


@dataclass(frozen=True)
class Updated:
    path: Path
    report: Report
    metrics: dict[str, dict[str, float]]
    """`before_update` (of the validation rows, or else all), `validation` or `recent_training`, and `test`."""
    keys: dict[str, KeyChange] = field(default_factory=dict)
    census: Census | None = None


def update(
    saved: str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    test: Any = None,
    epochs: int | None = None,
    validation: float | None = None,
    learning_rate: float | None = None,
    expire_after: int | None = None,
    again: bool = False,
    model: Callable[..., Value] | None = None,
    model_options: Mapping[str, Any] | None = None,
    engine: Engine | None = None,
    resume: bool = False,
    save_every: timedelta | int = Checkpoints.every,
    progress: bool = True,
    **reading: Any,
) -> Updated:
    """Trains the newest version of `saved` on `data`, and writes `out`, which by default is the next version.

    `epochs` (at most) and `validation` (a share of `data`) are by default the job's.
    A key that `expire_after` updates in a row have not seen loses its row. Rows that the model has learned from are
    refused, unless `again`. `model` is the job's function, if it was not one of the zoo. `reading` is for `open_table`.
    Until the model is saved, checkpoints are kept in `OUT.checkpoints`, from which `resume` goes on.
    """
    counts = {"epochs": epochs, "expire_after": expire_after}
    expect_count("update", **{name: count for name, count in counts.items() if count is not None})
    expect_range("update", below=1, validation=validation or 0)
    if learning_rate is not None:
        expect_positive("update", learning_rate=learning_rate)
    saved = Path(saved).expanduser()
    out = folders.next_version(saved) if out is None else Path(out).expanduser()
    version = folders.resolve(saved)  # Second, so that a version that appears meanwhile is never skipped.
    request = Request(
        version=version,
        continuation=Continuation.read(version),
        about=About.read(version.path),
        out=out,
        data=data,
        test=test,
        epochs=epochs,
        validation=validation,
        learning_rate=learning_rate,
        expire_after=expire_after,
        again=again,
        model=model,
        model_options=model_options,
        engine=engine or Engine(),
        checkpoints=Checkpoints(checkpoints_beside(out), save_every, resume),
        progress=progress,
        reading=reading,
    )
    with claimed(out, ModelFileError):
        folders.check_new(out)
        request.tell(f"Updating {version.path}.")
        return _updated(request)


def _updated(request: Request) -> Updated:
    if request.continuation.kind == "table":  # Each kind imports libraries that `import oarlock` should not wait for.
        from oarlock.jobs.tables.updating import update_table

        return update_table(request)
    from oarlock.jobs.paddlerec.updating import update_paddlerec

    return update_paddlerec(request)
