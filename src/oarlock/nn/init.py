"""Initialisers: how a parameter starts. Any function of a shape and a NumPy generator will do.

A weight is (*taps, in, out), so its fan-in is taps·in and its fan-out taps·out.
"""

from __future__ import annotations

import math
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from oarlock.graph import Array, Initializer
from oarlock.nn.checks import expect_choice

Mode = Literal["fan_in", "fan_out", "fan_avg"]

_CHUNK = 1 << 18


def constant(value: ArrayLike) -> Initializer:
    """A number for every element, or an array that broadcasts to the weight."""
    return lambda shape, generator: value


def uniform(low: float, high: float) -> Initializer:
    """Uniform from `low` to `high`."""
    return lambda shape, generator: low + (high - low) * generator.random(shape, np.float32)


def normal(std: float = 1.0, mean: float = 0.0) -> Initializer:
    """Normal. The deviation comes first."""
    return lambda shape, generator: mean + std * generator.standard_normal(shape, np.float32)


def truncated_normal(std: float = 1.0, mean: float = 0.0) -> Initializer:
    """A normal whose draws beyond two deviations are drawn again."""

    def draw(shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        result = np.empty(shape, np.float32)
        flat, filled = result.reshape(-1), 0
        while filled < flat.size:  # In chunks, so that a large table needs no second copy.
            draws = generator.standard_normal(min(_CHUNK, flat.size - filled), np.float32)
            kept = draws[np.abs(draws) <= 2]
            flat[filled : filled + kept.size] = mean + std * kept
            filled += kept.size
        return result

    return draw


def fan_in_normal(scale: float = 1.0) -> Initializer:
    """Deviation `scale` / √fan-in, for a weight whose last axis is its output."""
    return lambda shape, generator: normal(scale / _fan_in(shape) ** 0.5)(shape, generator)


def fan_in_uniform(fan_in: int) -> Initializer:
    """Uniform within ±1 / √`fan_in`: PyTorch's default for weights and biases."""
    bound = max(fan_in, 1) ** -0.5
    return uniform(-bound, bound)


def xavier(
    distribution: Literal["uniform", "normal"] = "uniform", mode: Mode = "fan_avg", magnitude: float = 3.0
) -> Initializer:
    """Uniform within ±s, or normal with deviation s, where s = √(`magnitude` / fan). The defaults are MXNet's."""
    expect_choice("init", "distribution", distribution, ("uniform", "normal"))
    expect_choice("init", "mode", mode, get_args(Mode))

    def draw(shape: tuple[int, ...], generator: np.random.Generator) -> ArrayLike:
        fan_in, fan_out = _fan_in(shape), _fan_in((*shape[:-2], *shape[-2:][::-1]))
        scale = math.sqrt(magnitude / {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode])
        return (uniform(-scale, scale) if distribution == "uniform" else normal(scale))(shape, generator)

    return draw


def xavier_uniform(gain: float = 1.0) -> Initializer:
    """Variance 2·gain² / (fan-in + fan-out) (Glorot and Bengio, 2010)."""
    return xavier("uniform", "fan_avg", 3 * gain**2)


def xavier_normal(gain: float = 1.0) -> Initializer:
    """Normal, with the variance 2 · gain² / (fan-in + fan-out)."""
    return xavier("normal", "fan_avg", gain**2)


def kaiming_uniform(negative_slope: float = 0.0, mode: Mode = "fan_in") -> Initializer:
    """Variance 2 / ((1 + slope²)·fan), for weights before a ReLU or a leaky one (He et al., 2015)."""
    return xavier("uniform", mode, 6 / (1 + negative_slope**2))


def kaiming_normal(negative_slope: float = 0.0, mode: Mode = "fan_in") -> Initializer:
    """Normal, with the variance 2 / ((1 + negative_slope²) · fan)."""
    return xavier("normal", mode, 2 / (1 + negative_slope**2))


def orthogonal(gain: float = 1.0) -> Initializer:
    """`gain` times a random fan-in × out matrix whose columns, or rows if those are fewer, are orthonormal."""

    def draw(shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(r.diagonal())  # QR's own choice of signs is biased.
        return np.reshape(gain * (q if rows >= columns else q.T), shape)

    return draw


def _fan_in(shape: tuple[int, ...]) -> int:
    return max(int(np.prod(shape[:-1])), 1)
