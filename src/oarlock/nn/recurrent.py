"""Layers that run cells along ragged sequences, and state that lasts from run to run. Defaults are PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock.graph import Initializer, Ragged, Value, Variable, ops, ragged_scan
from oarlock.graph.node import refuse
from oarlock.nn import init
from oarlock.nn.cells import Activation, Cell, GRUCell, LSTMCell, RNNCell
from oarlock.nn.checks import expect_count
from oarlock.nn.layer import Layer
from oarlock.nn.regularizers import dropout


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
