"""A trainer's progress as TensorBoard's event files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Self

from oarlock.data.files import unwritable
from oarlock.errors import OarlockError
from oarlock.extras import install_command
from oarlock.optim.settings import expect_count
from oarlock.train import EpochEnded, StepEnded, Trainer


class TensorBoard:
    """Writes `loss/steps`, the mean of each `every` steps, and each epoch's `NAME/training` and `NAME/validation`."""

    def __init__(self, folder: str | os.PathLike[str], every: int = 100) -> None:
        expect_count("TensorBoard", every=every)
        try:
            from tensorboard.summary import Writer
        except ImportError as error:
            raise OarlockError(f"event files need TensorBoard; run: {install_command('report')}") from error
        try:
            (path := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
            self._writer = Writer(str(path))
        except OSError as error:
            raise unwritable(folder, error, OarlockError) from error
        self._every = every
        self._losses: list[float] = []
        self._closed = False

    def watch(self, trainer: Trainer) -> None:
        """Records the trainer's steps and epochs from now on."""
        trainer.on(StepEnded, self._note_step, late=True)
        trainer.on(EpochEnded, self._note_epoch)

    def close(self) -> None:
        """Writes what is still held, and closes the file."""
        if not self._closed:
            self._closed = True
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _note_step(self, event: StepEnded) -> None:
        self._losses.append(event.loss)
        if not event.step % self._every:
            self._write("steps", {"loss": sum(self._losses) / len(self._losses)}, event.step)
            self._losses.clear()

    def _note_epoch(self, event: EpochEnded) -> None:
        self._write("training", event.recent, event.step)
        self._write("validation", event.validation or {}, event.step)
        if not self._closed:
            self._writer.flush()

    def _write(self, rows: str, values: dict[str, float], step: int) -> None:
        for name, value in () if self._closed else values.items():
            self._writer.add_scalar(f"{name}/{rows}", value, step)


def check_apart(events: str | os.PathLike[str], model: Path) -> None:
    """Refuses event files inside a model's folder, which saving replaces."""
    if Path(events).expanduser().resolve().is_relative_to(model.resolve()):
        raise OarlockError(f"{events}: is inside {model}, which holds only the model; put the event files elsewhere")
