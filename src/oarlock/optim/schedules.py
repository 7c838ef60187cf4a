"""Learning rates as functions of the step. They are part of the graph, so they resume with the optimiser's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.optim.settings import expect_count, expect_positive, expect_range

Schedule: TypeAlias = Callable[[Value], Value]
"""Maps the number of updates made so far (a float64 scalar, 0 in the first step) to the learning rate."""


def as_schedule(rate: float | Schedule) -> Schedule:
    """A schedule as it is, or a number as a constant one."""
    return rate if callable(rate) else constant(rate)


def constant(rate: float) -> Schedule:
    """The same rate at every step."""
    expect_range("constant", rate=rate)
    return lambda _: ops.constant(rate, "float64")


def step_decay(rate: float, every: int, factor: float = 0.1, *, minimum: float = 0.0) -> Schedule:
    """rate · factor^⌊n / every⌋, and at least `minimum`."""
    expect_range("step_decay", rate=rate, minimum=minimum)
    expect_positive("step_decay", factor=factor)
    expect_count("step_decay", every=every)
    return lambda done: ops.maximum(rate * ops.exp(done // every * math.log(factor)), minimum)


def exponential(rate: float, factor: float, every: float = 1) -> Schedule:
    """rate · factor^(n / every)."""
    expect_range("exponential", rate=rate)
    expect_positive("exponential", factor=factor, every=every)
    return lambda done: rate * ops.exp(done * (math.log(factor) / every))


def inverse_time(rate: float, decay: float, power: float = 1.0) -> Schedule:
    """rate / (1 + decay · n)^power."""
    expect_range("inverse_time", rate=rate, decay=decay, power=power)
    return lambda done: rate * ops.exp(-power * ops.log1p(decay * done))


def polynomial(rate: float, steps: float, power: float = 1.0, *, end: float = 0.0) -> Schedule:
    """end + (rate − end) · (1 − n / steps)^power, and `end` after `steps`."""
    expect_range("polynomial", rate=rate, end=end)
    expect_positive("polynomial", steps=steps, power=power)
    return lambda done: end + (rate - end) * (1 - _progress(done, steps)) ** power


def linear(rate: float, steps: float, *, end: float = 0.0) -> Schedule:
    """A straight line from `rate` to `end`, where it stays."""
    return polynomial(rate, steps, end=end)


def cosine(rate: float, steps: float, *, end: float = 0.0) -> Schedule:
    """Half a cosine wave from `rate` to `end`, where it stays."""
    expect_range("cosine", rate=rate, end=end)
    expect_positive("cosine", steps=steps)
    return lambda done: end + (rate - end) / 2 * (1 + ops.cos(math.pi * _progress(done, steps)))


def piecewise(pieces: Mapping[int, float | Schedule]) -> Schedule:
    """Each rate or schedule holds from its step until the next one's. A schedule counts from its own start."""
    if 0 not in pieces or min(pieces) < 0:
        refuse(f"piecewise: the first piece must start at step 0, but the pieces start at {sorted(pieces)}")
    schedules = {start: as_schedule(pieces[start]) for start in sorted(pieces)}

    def schedule(done: Value) -> Value:
        rate = schedules[0](done)
        for start in list(schedules)[1:]:
            rate = ops.where(done >= start, schedules[start](done - start), rate)
        return rate

    return schedule


def warm_up(then: float | Schedule, steps: int) -> Schedule:
    """Climbs in `steps` equal strides to the first rate of `then`, which takes over from there."""
    expect_count("warm_up", steps=steps)
    later = as_schedule(then)
    return lambda done: _progress(done + 1, steps) * later(ops.maximum(done - steps, 0))


def _progress(done: Value, steps: float) -> Value:
    return ops.minimum(done / steps, 1)
