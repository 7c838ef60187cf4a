"""Recurrent cells, each one step. Gate orders and defaults are PyTorch's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from oarlock.graph import Initializer, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.sizes import Size
from oarlock.nn import init
from oarlock.nn.activations import sigmoid
from oarlock.nn.checks import expect_count, expect_floats
from oarlock.nn.layer import Layer

Activation = Callable[[Value], Value]


class Cell(Layer, ABC):
    """One step: `state = cell(x, state)`. A state is a list of (rows, width) values, of which the first is the output.

    The weights are `input_weight` (in, gates·width) and `hidden_weight` (width, gates·width), with one `bias`.
    """

    gates: ClassVar[int]
    parts: ClassVar[int] = 1

    def __init__(
        self,
        width: int,
        *,
        activation: Activation = ops.tanh,
        gate_activation: Activation = sigmoid,
        weight_init: Initializer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        expect_count(self.name, "width", width)
        self.width = width
        self.activation = activation
        self.gate_activation = gate_activation
        self.weight_init = weight_init or init.fan_in_uniform(width)

    @abstractmethod
    def advanced(self, from_input: Value, *state: Value) -> list[Value]:
        """The next state, given the input's share of the gates."""

    def zeros(self, rows: Size, dtype: str = "float32") -> list[Value]:
        """A first state for so many sequences."""
        return [ops.full((rows, self.width), 0, dtype)] * self.parts

    def forward(self, x: Value, state: Sequence[Value]) -> list[Value]:
        expect_floats(self.name, x)
        wanted = [each.type for each in self.zeros(x.shape[0], x.dtype)] if x.ndim == 2 else None
        if isinstance(state, Value) or [each.type for each in state] != wanted:
            refuse(f"{self.name}: wants rows and a list of {self.parts} states of its width, got {x.type}, {state}")
        weight = self.weight("input_weight", x, self.fixed_size(x, 1), self.gates * self.width)
        return self.advanced(x @ weight + self.weight("bias", x, self.gates * self.width), *state)

    def weight(self, role: str, like: Value, *shape: int) -> Value:
        """The cell's parameter `role`, with the element type of `like`."""
        return self.parameter(role, shape, self.weight_init, like.dtype)

    def hidden_weight(self, h: Value) -> Value:
        """The (width, gates · width) weight that multiplies `h`."""
        return self.weight("hidden_weight", h, self.width, self.gates * self.width)


class RNNCell(Cell):
    """h' = activation(x·W + h·U + b)."""

    gates = 1

    def advanced(self, from_input: Value, *state: Value) -> list[Value]:
        return [self.activation(from_input + state[0] @ self.hidden_weight(state[0]))]


class LSTMCell(Cell):
    """The state is [h, c], and the gates are input, forget, candidate, output.

    With `peepholes` (3, width), the input and forget gates also see the old c, and the output gate the new one.
    `state_activation` turns c into the output, and is by default the candidate's `activation`.
    """

    gates, parts = 4, 2

    def __init__(
        self, width: int, *, peepholes: bool = False, state_activation: Activation | None = None, **options: Any
    ) -> None:
        super().__init__(width, **options)
        self.state_activation = state_activation or self.activation
        self.peepholes = peepholes

    def advanced(self, from_input: Value, *state: Value) -> list[Value]:
        h, c = state
        admit, keep, candidate, emit = ops.split(from_input + h @ self.hidden_weight(h), self.width, 1)

        def gate(z: Value, place: int, c: Value) -> Value:
            return self.gate_activation(
                z + c * self.weight("peepholes", h, 3, self.width)[place] if self.peepholes else z
            )

        c = gate(keep, 1, c) * c + gate(admit, 0, c) * self.activation(candidate)
        return [gate(emit, 2, c) * self.state_activation(c), c]


class GRUCell(Cell):
    """The gates are reset, update, candidate, and h' = update·h + (1 − update)·candidate.

    The reset gate scales h·U + `hidden_bias`, as in cuDNN, or without `reset_after` h itself, as in the first paper.
    """

    gates = 3

    def __init__(self, width: int, *, reset_after: bool = True, **options: Any) -> None:
        super().__init__(width, **options)
        self.reset_after = reset_after

    def advanced(self, from_input: Value, *state: Value) -> list[Value]:
        (h,), gated = state, 2 * self.width
        weight = self.hidden_weight(h)
        from_state = h @ (weight if self.reset_after else weight[:, :gated])
        reset, update = map(
            self.gate_activation, ops.split(from_input[:, :gated] + from_state[:, :gated], self.width, 1)
        )
        if self.reset_after:
            recalled = reset * (from_state[:, gated:] + self.weight("hidden_bias", h, self.width))
        else:
            recalled = (reset * h) @ weight[:, gated:]
        candidate = self.activation(from_input[:, gated:] + recalled)
        return [candidate + update * (h - candidate)]
