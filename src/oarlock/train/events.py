"""What a run announces, and who hears it. Epochs count from 0, and `step` is the number of steps done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from oarlock.graph import Array

Event = TypeVar("Event")


@dataclass(frozen=True)
class EpochStarted:
    """Also comes when a run resumes within the epoch."""

    epoch: int
    step: int


@dataclass(frozen=True, slots=True)
class StepEnded:
    """After each step, with its batch's rows and loss."""

    epoch: int
    step: int
    rows: int
    loss: float
    values: dict[str, Array]
    """What the trainer was told to `fetch`, from before the step's update."""


@dataclass(frozen=True)
class Progressed:
    """Comes at most twice a second. The speed and the share spent waiting are those of the last few seconds."""

    activity: str
    rows: int
    fraction: float | None
    rows_per_second: float
    seconds_left: float | None
    input_wait_share: float | None
    threads: int
    recent: dict[str, float]
    """The loss and the metrics of the last `recent_steps` training steps."""
    recent_steps: int


@dataclass(frozen=True)
class EpochEnded:
    """After an epoch and its validation. `recent` has the metrics of the last `recent_steps` steps."""

    epoch: int
    step: int
    recent: dict[str, float]
    recent_steps: int
    validation: dict[str, float] | None


@dataclass(frozen=True)
class CheckpointSaved:
    """A checkpoint is whole and in its place."""

    step: int
    path: Path | str
    """Text where it is a URL."""


@dataclass(frozen=True)
class Notice:
    """A line for the user, such as that a run has resumed."""

    text: str


class Events:
    def __init__(self) -> None:
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}
        self._awaited: set[type] = set()

    def on(self, kind: type[Event], handler: Callable[[Event], object], *, late: bool = False) -> None:
        self._handlers.setdefault(kind, []).append(handler)
        if not late:
            self._awaited.add(kind)

    def awaited(self, kind: type) -> bool:
        """Whether a handler must hear of it before anything further is started."""
        return kind in self._awaited

    def wanted(self, kind: type) -> bool:
        return kind in self._handlers

    def emit(self, event: object) -> None:
        for handler in self._handlers.get(type(event), ()):
            handler(event)
