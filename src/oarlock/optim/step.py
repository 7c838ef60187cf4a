"""One parameter's step: reading and writing it and its state, whole or by rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from oarlock.graph import Parameter, Value, Variable, ops


@dataclass(eq=False)
class Step:
    """For a table with `ids`, what is read and written is just those rows."""

    parameter: Parameter
    prefix: str
    ids: Value | None = None
    only_if: Value | None = None
    """Where this is false, writes change nothing. Its axes are the parameter's first."""
    updates: dict[Variable, Value] = field(default_factory=dict)

    def read(self, variable: Variable) -> Value:
        """The part of the parameter, or of a slot, that this step works on."""
        return variable if self.ids is None else ops.take(variable, self.ids)

    def write(self, variable: Variable, value: Value) -> Value:
        """Makes `value` the new contents of that part, and returns it."""
        kept = value
        if self.only_if is not None:
            kept = ops.where(by_row(self.only_if, value), value, self.read(variable))
        self.updates[variable] = kept if self.ids is None else ops.put(variable, self.ids, kept)
        return value

    def slot(self, role: str, start: float = 0.0, *, axes: int | None = None, dtype: str | None = None) -> Variable:
        """State that is kept for each element of the parameter, or for each place along its first `axes`."""
        parameter = self.parameter
        name = f"{self.prefix}/{parameter.name}/{role}"
        return Variable(name, parameter.shape[:axes], lambda *_: start, dtype or parameter.dtype)

    def average(self, role: str, value: Value, decay: float) -> Value:
        """Moves the slot `role`, an exponential average, toward `value`, and returns it."""
        slot = self.slot(role)
        return self.write(slot, decay * self.read(slot) + (1 - decay) * value)

    def velocity(self, push: Value, momentum: float) -> Value:
        """Moves the slot `velocity` to momentum · velocity + push, and returns it."""
        slot = self.slot("velocity")
        return self.write(slot, momentum * self.read(slot) + push)

    def scalar(self, value: Value) -> Value:
        """`value`, such as the rate, in the parameter's element type."""
        return value.astype(self.parameter.dtype)


def by_row(x: Value, like: Value) -> Value:
    """`x`, with axes added so that it lines up with the first axes of `like`."""
    return x.reshape(*x.shape, *[1] * (like.ndim - x.ndim)) if 0 < x.ndim < like.ndim else x


def filled(decay: float, steps: Value) -> Value:
    """1 − decayᵗ: the share of an exponential average, started at zero, that real values make up."""
    return -ops.expm1(steps * (math.log(decay) if decay else -math.inf))
