"""Running means of the weights, which often predict better than the last weights do.

A table's row stands still between the steps that use it, so its sums catch up exactly when it is next used or read.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from oarlock.graph import Array, Program, Value, Variable, ops
from oarlock.optim.settings import expect_count, expect_positive, expect_range
from oarlock.optim.step import Step, by_row, filled
from oarlock.runtime import Executor, Scope


class Average(ABC):
    """Step numbers are float64, and start at 1."""

    roles: ClassVar[tuple[str, ...]]
    """Names its sums, which start at zero."""

    @abstractmethod
    def advanced(self, sums: Sequence[Value], weight: Value, since: Value, until: Value) -> list[Value]:
        """The sums after step `until`, from those after step `since`, where the steps between all left `weight`."""

    @abstractmethod
    def total_share(self, steps: Value) -> Value:
        """What the sums, added up, are divided by."""

    def track(self, step: Step, before: Value, after: Value) -> None:
        """Adds the updates that take in a step from the weight `before` to the weight `after`."""
        slots = [step.slot(role) for role in self.roles]
        sums = [step.read(slot) for slot in slots]
        steps = _steps(step)
        replace(step, ids=None).write(steps, steps + 1)
        if step.ids is not None:
            last_used = _last_used(step)
            sums = self.advanced(sums, before, by_row(step.read(last_used), before), steps)
            step.write(last_used, ops.broadcast_to(steps + 1, step.ids.shape))
        for slot, value in zip(slots, self.advanced(sums, after, steps, steps + 1), strict=True):
            step.write(slot, value)

    def read(self, step: Step, scope: Scope) -> Array | None:
        """The mean of the step's parameter, or None if nothing has been averaged yet."""
        steps, last_used, weight = _steps(step), _last_used(step), step.parameter
        if not scope.get(steps.name, 0):
            return None
        sums: list[Value] = [step.slot(role) for role in self.roles]
        if last_used.name in scope:
            sums = self.advanced(sums, weight, by_row(last_used, weight), steps)
        mean = sum(sums[1:], sums[0]) / step.scalar(self.total_share(steps))
        # Over views, so that tensors on a device stay there.
        views = {name: scope.view(name) for name in Program({"mean": mean}).variables if name in scope}
        return Executor("reference", scope=Scope.sharing(views)).run(mean)


def _steps(step: Step) -> Variable:
    return step.slot("averaged_steps", axes=0, dtype="float64")


def _last_used(step: Step) -> Variable:
    return step.slot("last_averaged", axes=1, dtype="float64")


@dataclass(frozen=True)
class ExponentialAverage(Average):
    """The weights of k steps ago count decayᵏ. The shares add up to 1, and the first weights get none."""

    decay: float = 0.999
    roles = ("exponential_sum",)

    def __post_init__(self) -> None:
        expect_positive("ExponentialAverage", decay=self.decay)
        expect_range("ExponentialAverage", below=1, decay=self.decay)

    def advanced(self, sums: Sequence[Value], weight: Value, since: Value, until: Value) -> list[Value]:
        return [sums[0] + filled(self.decay, until - since).astype(weight.dtype) * (weight - sums[0])]

    def total_share(self, steps: Value) -> Value:
        return filled(self.decay, steps)


@dataclass(frozen=True)
class WindowedAverage(Average):
    """The plain mean over the current run of `window` steps and the whole run before it."""

    window: int
    roles = ("earlier_window_sum", "window_sum")

    def __post_init__(self) -> None:
        expect_count("WindowedAverage", window=self.window)

    def advanced(self, sums: Sequence[Value], weight: Value, since: Value, until: Value) -> list[Value]:
        earlier, current = sums
        start = self._start(until)
        windows_on = (start - self._start(since)) / self.window
        closed = ops.where(windows_on > 1, 0, current)
        closed += ops.minimum(start - since, self.window).astype(weight.dtype) * weight
        opened = ops.where(windows_on > 0, 0, current)
        opened += (until - ops.maximum(start, since)).astype(weight.dtype) * weight
        return [ops.where(windows_on > 0, closed, earlier), opened]

    def total_share(self, steps: Value) -> Value:
        return steps - ops.maximum(self._start(steps) - self.window, 0)

    def _start(self, step: Value) -> Value:
        """The last step before the window that `step` lies in."""
        return (step - 1) // self.window * self.window
