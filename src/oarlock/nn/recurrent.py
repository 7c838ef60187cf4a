"""Recurrent cells, and layers that run them along ragged sequences. Gate orders and defaults are PyTorch's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from oarlock.graph import Initializer, Ragged, Value, Variable, ops, ragged_scan
from oarlock.graph.node import refuse
from oarlock.graph.sizes import Size
from oarlock.nn import init
from oarlock.nn.activations import sigmoid
from oarlock.nn.checks import expect_count, expect_floats
from oarlock.nn.layer import Layer
from oarlock.nn.regularizers import dropout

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


class Recurrent(Layer):
    """Runs cells along each sequence: `outputs, state = layer(sequences, state)`, from zeros by default.

    The state is one list: each cell's in turn, by layer and then direction. `dropout` acts between layers.
    """

    def __init__(
        self,
        make_cell: Callable[..., Cell],
        layers: int = 1,
        *,
        bidirectional: bool = False,
        reverse: bool = False,
        dropout: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        expect_count(self.name, "layers", layers)
        self.dropout = dropout
        directions = {False: "", True: "_reverse"} if bidirectional else {reverse: ""}
        with self.namespace():
            self.cells = [
                {back: make_cell(name=f"cell_{layer}{ending}") for back, ending in directions.items()}
                for layer in range(layers)
            ]

    def forward(self, x: Ragged, state: Sequence[Value] | None = None) -> tuple[Ragged, list[Value]]:
        if not isinstance(x, Ragged) or x.rows.ndim != 2:
            refuse(f"{self.name}: wants a ragged value whose rows are features")
        zeros = [part for layer in self.cells for cell in layer.values() for part in cell.zeros(x.count, x.rows.dtype)]
        firsts, lasts = zeros if state is None else state, list[Value]()
        if isinstance(firsts, Value) or len(firsts) != len(zeros):
            refuse(f"{self.name}: wants as state a list of {len(zeros)} values, as it returns")
        for place, layer in enumerate(self.cells):
            if place and self.dropout:
                x = x.with_rows(dropout(x.rows, self.dropout))
            outputs = []
            for back, cell in layer.items():
                last, output = ragged_scan(
                    partial(_step, cell), firsts[len(lasts) : len(lasts) + cell.parts], x, reverse=back
                )
                lasts += last
                outputs.append(output.rows)
            x = x.with_rows(ops.concat(outputs, 1))
        return x, lasts


def _step(cell: Cell, state: list[Value], x: Value) -> tuple[list[Value], Value]:
    state = cell(x, state)
    return state, state[0]


class RNN(Recurrent):
    """Layers of `RNNCell` along ragged rows. Other options are `Recurrent`'s."""

    def __init__(
        self,
        width: int,
        layers: int = 1,
        *,
        activation: Activation = ops.tanh,
        weight_init: Initializer | None = None,
        **options: Any,
    ) -> None:
        super().__init__(partial(RNNCell, width, activation=activation, weight_init=weight_init), layers, **options)


class LSTM(Recurrent):
    """Layers of `LSTMCell` along ragged rows. Other options are `Recurrent`'s."""

    def __init__(
        self,
        width: int,
        layers: int = 1,
        *,
        peepholes: bool = False,
        weight_init: Initializer | None = None,
        **options: Any,
    ) -> None:
        super().__init__(partial(LSTMCell, width, peepholes=peepholes, weight_init=weight_init), layers, **options)


class GRU(Recurrent):
    """Layers of `GRUCell` along ragged rows. Other options are `Recurrent`'s."""

    def __init__(
        self,
        width: int,
        layers: int = 1,
        *,
        reset_after: bool = True,
        weight_init: Initializer | None = None,
        **options: Any,
    ) -> None:
        super().__init__(partial(GRUCell, width, reset_after=reset_after, weight_init=weight_init), layers, **options)


class Memory(Layer):
    """Carries a state from each run to the next, for streams that are cut into batches of a fixed number of rows.

    `read` gives the state as the last run left it, zeros at first, and no gradient flows back into that run.
    Training and evaluation each have a state of their own.
    """

    def __init__(self, parts: int, shape: Sequence[int], dtype: str = "float32", *, name: str | None = None) -> None:
        super().__init__(name)
        self._pairs = [
            [
                Variable(f"{self.name}.{mode}_{part}", shape, init.constant(0), dtype)
                for mode in ("training", "evaluating")
            ]
            for part in range(parts)
        ]

    def read(self) -> list[Value]:
        """The state that the last run left. Training and evaluation each have their own."""
        return [ops.by_mode(*pair) for pair in self._pairs]

    def forward(self, x: Value, state: Sequence[Value]) -> Value:
        """`x`, and in any program that needs it, the keeping of `state` for the next run."""
        for pair, part in zip(self._pairs, state, strict=True):
            x = ops.by_mode(*(ops.accrue(x, variable, part, keep=0) for variable in pair))
        return x
