"""Fully connected layers and embeddings."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.graph import Initializer, Value, ops
from oarlock.graph.node import refuse
from oarlock.nn import init
from oarlock.nn.activations import relu
from oarlock.nn.checks import expect_floats
from oarlock.nn.layer import Layer


class Affine(Layer):
    """The options and parameters of a layer with `width` outputs. `l2` applies to the weight alone."""

    def __init__(
        self,
        width: int,
        *,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        l2: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.width = width
        self.bias = bias
        self.weight_init = weight_init
        self.bias_init = bias_init
        self.l2 = l2

    def weight_and_bias(self, x: Value, shape: Sequence[int], fan_in: int | None = None) -> tuple[Value, Value | None]:
        """`fan_in` is by default the size of the last axis of `x`."""
        expect_floats(self.name, x)
        usual = init.fan_in_uniform(self.fixed_size(x, -1) if fan_in is None else fan_in)
        weight = self.parameter("weight", shape, self.weight_init or usual, x.dtype, l2=self.l2)
        return weight, self.parameter("bias", (self.width,), self.bias_init or usual, x.dtype) if self.bias else None


class Linear(Affine):
    """x @ weight + bias along the last axis. The weight is (in, out)."""

    def forward(self, x: Value) -> Value:
        weight, bias = self.weight_and_bias(x, (self.fixed_size(x, -1), self.width))
        return x @ weight if bias is None else x @ weight + bias


class MLP(Layer):
    """Linear layers of the given widths, with `activation` after each but the last."""

    def __init__(
        self,
        widths: Sequence[int],
        activation: Callable[[Value], Value] = relu,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        l2: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.activation = activation
        with self.namespace():
            self.layers = [Linear(width, weight_init=weight_init, bias_init=bias_init, l2=l2) for width in widths]

    def forward(self, x: Value) -> Value:
        for place, layer in enumerate(self.layers):
            x = layer(self.activation(x) if place else x)
        return x


class Embedding(Layer):
    """A row of a table for each id. `padding_id` gives zeros and learns nothing. The gradient is sparse."""

    def __init__(
        self,
        rows: int,
        width: int,
        *,
        padding_id: int | None = None,
        weight_init: Initializer | None = None,
        l2: float = 0.0,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if padding_id is not None and not 0 <= padding_id < rows:
            refuse(f"{self.name}: padding_id must be from 0 to {rows - 1}, not {padding_id}")
        self.padding_id = padding_id
        self.weight = self.parameter("weight", (rows, width), weight_init or init.normal(), dtype, l2=l2)

    def forward(self, ids: Value) -> Value:
        rows = ops.take(self.weight, ids)
        return rows if self.padding_id is None else ops.where(ops.equal(ids, self.padding_id)[..., None], 0, rows)
