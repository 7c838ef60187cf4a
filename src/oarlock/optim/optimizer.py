"""What all optimisers share: gradients, accumulation, clipping, penalties, and counting steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from oarlock import graph
from oarlock.graph import Array, Parameter, Rows, Value, Variable, ops
from oarlock.graph.node import digest, made_by, refuse
from oarlock.graph.ops.markers import in_mode, with_accruals_of
from oarlock.optim.attributes import check_attributes
from oarlock.optim.averaging import Average
from oarlock.optim.pruning import mask_of
from oarlock.optim.schedules import Schedule, as_schedule
from oarlock.optim.settings import expect_count, expect_positive, expect_range
from oarlock.optim.step import Step, by_row
from oarlock.passes.gradients import Differentiate, sparse_gradients
from oarlock.passes.sharding import SQUARED_NORM
from oarlock.runtime import Scope


@dataclass(frozen=True)
class Pace:
    """The float64 scalars of one step."""

    rate: Value
    number: Value
    """1 in the first step."""


@dataclass(eq=False)
class Optimizer(ABC):
    """Tables are updated lazily: a row that the batch does not use keeps its weight and its optimiser state."""

    learning_rate: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    """This multiple of the weight is added to each gradient, on top of a parameter's own `l2`."""
    l1: float = 0.0
    """After its step, each weight moves toward 0 by the rate times this and its own `l1`."""
    clip_norm: float | None = None
    """The gradients are scaled down together where their joint L2 norm is above this."""
    clip_value: float | None = None
    accumulate: int = 1
    """The weights move once in this many runs, by the mean of their gradients."""
    average: Average | None = None
    dense_below: int = 0
    """A table with fewer elements than this is updated whole at every step, as any other parameter is."""
    catch_up: bool = False
    """A lazy row's L2 penalty counts once for each step since the row was last used."""
    name: str | None = None
    """Starts the names of its state. By default that is the rule and a digest of the parameters' names."""

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            expect_range(self.title, learning_rate=self.learning_rate)
        expect_range(self.title, weight_decay=self.weight_decay, l1=self.l1, dense_below=self.dense_below)
        limits = {"clip_norm": self.clip_norm, "clip_value": self.clip_value}
        expect_positive(self.title, **{name: limit for name, limit in limits.items() if limit is not None})
        expect_count(self.title, accumulate=self.accumulate)
        if self.catch_up and self.accumulate > 1:
            refuse(f"{self.title}: catch_up cannot be combined with accumulate; use a larger batch instead")
        if self.average is not None and not isinstance(self.average, Average):
            refuse(f"{self.title}: average must be an ExponentialAverage or a WindowedAverage, not {self.average!r}")

    @property
    def title(self) -> str:
        """The rule's name, for messages."""
        return type(self).__name__

    @abstractmethod
    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        """The rule: the weight after this step."""

    def penalized(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        """`moved`, with the L2 penalty before it and the L1 penalty after."""
        if l2 := self.l2_of(step.parameter):
            owed = _steps_since_use(step, pace, weight) if self.catch_up and step.ids is not None else 1
            gradient = gradient + l2 * owed * weight
        weight = self.moved(weight, gradient, pace, step)
        l1 = self.l1 + step.parameter.l1
        return shrunk(weight, step.scalar(pace.rate * l1)) if l1 else weight

    def l2_of(self, parameter: Parameter) -> float:
        """The multiple of this parameter that is added to its gradient."""
        return self.weight_decay * parameter.decay_scale + parameter.l2

    def updates(
        self,
        loss: Value,
        parameters: Sequence[Parameter] | None = None,
        differentiate: Differentiate = sparse_gradients,
    ) -> dict[Variable, Value]:
        """The updates of one step, for a Program. The trainable ones of `parameters` move; by default, of `loss`."""
        check_attributes(loss)
        (loss,) = in_mode([loss], training=True)
        gradients = _gradients(loss, parameters, differentiate)
        with made_by("(optimizer)"):
            return self._applied(loss, gradients)

    def _applied(self, loss: Value, gradients: Mapping[Parameter, Value | Rows]) -> dict[Variable, Value]:
        prefix = self._prefix(gradients)
        runs = Variable(f"{prefix}/steps", (), lambda *_: 0, "int64")
        updates = {runs: with_accruals_of(runs + 1, loss)}
        due = ops.equal((runs + 1) % self.accumulate, 0) if self.accumulate > 1 else None
        done = runs if due is None else runs // self.accumulate
        rate, number = self._rate(done), (done + 1).astype("float64")
        steps = dict(
            self._prepared(Step(parameter, prefix, updates=updates), found, due)
            for parameter, found in gradients.items()
        )
        for step, gradient in self._clipped(steps).items():
            parameter = step.parameter
            if parameter.momentum is not None and not hasattr(self, "momentum"):
                refuse(f"{parameter.name} has a momentum, which {self.title} cannot use; choose SGD or RMSprop")
            pace = Pace(rate if parameter.rate_scale == 1 else rate * parameter.rate_scale, number)
            before = step.read(parameter)
            after = step.write(parameter, _masked(self.penalized(before, gradient, pace, step), step))
            if self.average:
                kept = after if step.only_if is None else updates[parameter]
                self.average.track(replace(step, only_if=due), before, kept)
        return updates

    def averaged_weights(
        self, loss: Value, scope: Scope, parameters: Sequence[Parameter] | None = None
    ) -> dict[str, Array]:
        """The averages, by name, of the parameters that `updates` moves. Empty before the first step."""
        if self.average is None:
            refuse(f"{self.title} keeps no averages; give it average=optim.ExponentialAverage()")
        moving = _gradients(in_mode([loss], training=True)[0], parameters)
        prefix = self._prefix(moving)
        means = {parameter.name: self.average.read(Step(parameter, prefix), scope) for parameter in moving}
        return {name: mean for name, mean in means.items() if mean is not None}

    def _prefix(self, moving: Mapping[Parameter, object]) -> str:
        return self.name or f"{self.title.lower()}_{digest(sorted(parameter.name for parameter in moving))[:8]}"

    def _rate(self, done: Value) -> Value:
        rate = as_schedule(self.learning_rate)(done.astype("float64"))
        if not isinstance(rate, Value) or rate.ndim:
            refuse(f"{self.title}: a schedule must return a scalar graph value, not {rate!r}")
        rate = rate.astype("float64")
        return ops.require_finite(rate, "the learning rate") if callable(self.learning_rate) else rate

    def _prepared(self, step: Step, found: Value | Rows, due: Value | None) -> tuple[Step, Value]:
        """The step, narrowed to the rows and the runs in which it acts, and the gradient that it acts on."""
        label = f"the gradient of {step.parameter.name}"
        if isinstance(found, Rows) and _has_fewer_elements(step.parameter, self.dense_below):
            found = found.dense()
        if due is None:
            ids, gradient = found.merged() if isinstance(found, Rows) else (None, found)
            step = replace(step, ids=ids)
            return step, _masked(ops.require_finite(gradient, label), step)
        # The ids of earlier runs have no fixed number, so a table accumulates densely and marks the rows in use.
        pending = step.slot("pending")
        total = pending + ops.require_finite(found.dense() if isinstance(found, Rows) else found, label)
        step.write(pending, ops.where(due, 0, total))
        if isinstance(found, Rows):
            ids, uses = found.joined()[0], step.slot("pending_uses", axes=1, dtype="int64")
            used = uses + ops.segment_sum(ops.full(ids.shape, 1, "int64"), ids, found.height)
            step.write(uses, ops.where(due, 0, used))
            due = due & (used > 0)
        return replace(step, only_if=due), _masked(total / self.accumulate, step)

    def _clipped(self, gradients: dict[Step, Value]) -> dict[Step, Value]:
        if self.clip_norm is not None:
            # In float64, since exploding gradients are just those whose squares overflow.
            first, *others = (ops.named((x.astype("float64") ** 2).sum(), SQUARED_NORM) for x in gradients.values())
            scale = ops.minimum(self.clip_norm / (ops.sqrt(sum(others, first)) + 1e-6), 1)
            gradients = {step: gradient * step.scalar(scale) for step, gradient in gradients.items()}
        limits = {step: step.parameter.clip_value or self.clip_value for step in gradients}
        return gradients | {step: ops.clip(gradients[step], -limit, limit) for step, limit in limits.items() if limit}


def together(*steps: Mapping[Variable, Value]) -> dict[Variable, Value]:
    """Several optimisers' updates as those of one program. Unlike `|`, it refuses state that two of them write."""
    merged: dict[Variable, Value] = {}
    for updates in steps:
        taken = {variable.name for variable in merged}
        for variable in updates:
            if variable.name in taken:
                fix = "parameters" if isinstance(variable, Parameter) else "name"
                refuse(f"two optimisers write {variable.name}; give each its own {fix}")
        merged |= updates
    return merged


def shrunk(x: Value, by: Value) -> Value:
    """`x` moved toward 0, and no further."""
    return x - ops.clip(x, -by, by)


def _gradients(
    loss: Value, parameters: Sequence[Parameter] | None, differentiate: Differentiate = sparse_gradients
) -> dict[Parameter, Value | Rows]:
    given = graph.parameters(loss) if parameters is None else parameters
    for parameter in given:
        if not isinstance(parameter, Parameter):
            refuse(f"an optimiser moves Parameters, not {parameter!r}; pick them with optim.select(loss, pattern)")
    trainable = list({parameter.name: parameter for parameter in given if parameter.trainable}.values())
    pairs = zip(trainable, differentiate(loss, trainable), strict=True)
    found = {parameter: gradient for parameter, gradient in pairs if gradient is not None}
    if not found:
        refuse("the loss depends on no trainable parameter")
    return found


def _has_fewer_elements(parameter: Parameter, limit: int) -> bool:
    sizes = [size for size in parameter.shape if isinstance(size, int)]
    return len(sizes) == parameter.ndim and math.prod(sizes) < limit


def _steps_since_use(step: Step, pace: Pace, weight: Value) -> Value:
    slot = step.slot("last_penalized", axes=1, dtype="float64")
    before = step.read(slot)
    return by_row(step.scalar(step.write(slot, ops.broadcast_to(pace.number, before.shape)) - before), weight)


def _masked(x: Value, step: Step) -> Value:
    return ops.where(step.read(mask_of(step.parameter)), x, 0) if step.parameter.pruned else x
