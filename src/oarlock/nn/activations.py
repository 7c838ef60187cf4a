"""Activation functions."""

from __future__ import annotations

import math
from typing import Literal

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.nn import init
from oarlock.nn.checks import expect_choice, expect_count, expect_floats, fixed_size, run_length
from oarlock.nn.layer import Layer
from oarlock.nn.spatial import channels_first, channels_last


def relu(x: Value) -> Value:
    """max(x, 0)."""
    # The gradient reads the result, so the input need not be kept.
    return ops.composite("relu", lambda x: ops.maximum(x, 0), x, gradient=lambda g, y, x: [ops.where(y > 0, g, 0)])


def leaky_relu(x: Value, negative_slope: float | Value = 0.01) -> Value:
    """x where it is positive, and `negative_slope` · x elsewhere."""
    return ops.where(x > 0, x, x * negative_slope)


def elu(x: Value, alpha: float = 1.0) -> Value:
    """x above 0, and `alpha`·(eˣ − 1) below."""
    # The branch not taken must not overflow, or its gradient would be 0·∞.
    return ops.where(x > 0, x, alpha * ops.expm1(ops.where(x > 0, 0, x)))


def gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    """x·Φ(x), where Φ is the normal distribution function, or its approximation by tanh."""
    expect_choice("gelu", "approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def silu(x: Value) -> Value:
    """x · sigmoid(x), also called swish."""
    return x * sigmoid(x)


def glu(x: Value, axis: int = -1) -> Value:
    """The first half of `axis` times the sigmoid of the second."""
    half, odd = divmod(fixed_size("glu", x, axis), 2)
    if odd:
        refuse(f"glu: wants an even size along axis {axis}, got {x.type}")
    return ops.narrow(x, axis, 0, half) * sigmoid(ops.narrow(x, axis, half, half))


def maxout(x: Value, size: int) -> Value:
    """The largest of each run of `size` adjacent channels (axis 1)."""
    expect_count("maxout", "size", size)
    runs = run_length("maxout", x, size)
    return channels_first(channels_last(x).reshape(*x.type.resized(1).shape, runs, size).max(-1))


class PReLU(Layer):
    """A leaky ReLU that learns its slopes. The channels (axis 1) are cut into `slopes` equal runs, with one each."""

    def __init__(self, slopes: int = 1, initial: float = 0.25, *, name: str | None = None) -> None:
        super().__init__(name)
        expect_count(self.name, "slopes", slopes)
        self.slopes = slopes
        self.initial = initial

    def forward(self, x: Value) -> Value:
        expect_floats(self.name, x)
        weight = self.parameter("weight", (self.slopes,), init.constant(self.initial), x.dtype)
        if self.slopes == 1:
            return leaky_relu(x, weight[0])
        run = run_length(self.name, x, self.slopes)
        return leaky_relu(x, ops.broadcast_to(weight[:, None], (self.slopes, run)).reshape(-1, *[1] * (x.ndim - 2)))


def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(−x))."""
    return ops.composite("sigmoid", lambda x: 1 / (1 + ops.exp(-x)), x, gradient=lambda g, y, x: [g * y * (1 - y)])


def softplus(x: Value) -> Value:
    """log(1 + eˣ), without overflow."""

    def stable(x: Value) -> Value:
        return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))

    return ops.composite("softplus", stable, x, gradient=lambda g, y, x: [g * sigmoid(x)])


def softmax(x: Value, axis: int = -1) -> Value:
    """exp(x), scaled to add up to 1 along `axis`, without overflow."""

    def stable(x: Value) -> Value:
        powers = ops.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    return ops.composite("softmax", stable, x, gradient=lambda g, y, x: [y * (g - (g * y).sum(axis, keepdims=True))])


def log_softmax(x: Value, axis: int = -1) -> Value:
    """The log of the softmax along `axis`, without overflow or underflow."""

    def stable(x: Value) -> Value:
        shifted = x - x.max(axis, keepdims=True)
        return shifted - ops.log(ops.exp(shifted).sum(axis, keepdims=True))

    def gradient(g: Value, y: Value, x: Value) -> list[Value]:
        return [g - ops.exp(y) * g.sum(axis, keepdims=True)]

    return ops.composite("log_softmax", stable, x, gradient=gradient)
