"""Batch normalisation."""

from __future__ import annotations

from oarlock.graph import Initializer, Value, Variable, ops
from oarlock.graph.sizes import product
from oarlock.nn import init
from oarlock.nn.checks import expect_floats
from oarlock.nn.layer import Layer


class BatchNorm(Layer):
    """Normalises each channel (axis 1) over all other axes, then scales by `weight` and shifts by `bias`.

    Training uses the batch's statistics, and moves `running_mean` and `running_var` toward them by `momentum`.
    Evaluation uses the running ones, and so does training with `use_running`. A batch with a single value for each
    channel has no variance to measure: it gives `bias`, and leaves the running variance as it is.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        use_running: bool = False,
        weight_init: Initializer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.use_running = use_running
        self.weight_init = weight_init or init.constant(1)

    def forward(self, x: Value) -> Value:
        shape, dtype = (self.fixed_size(x, 1),), x.dtype
        expect_floats(self.name, x)
        weight = self.parameter("weight", shape, self.weight_init, dtype) if self.affine else ops.full(shape, 1, dtype)
        bias = self.parameter("bias", shape, init.constant(0), dtype) if self.affine else ops.full(shape, 0, dtype)
        running_mean = Variable(f"{self.name}.running_mean", shape, init.constant(0), dtype)
        running_var = Variable(f"{self.name}.running_var", shape, init.constant(1), dtype)
        settled = self._normalized(x, running_mean, running_var, weight, bias)
        if self.use_running:
            return settled

        mean, variance = _statistics(x)
        count = ops.size_value(product(x.type.resized(1).shape)).astype(dtype)
        unbiased = ops.where(count > 1, variance * (count / (count - 1)), running_var)
        y = ops.composite("batch_norm", self._by_batch, x, weight, bias, gradient=self._gradient)
        for running, measured in ((running_mean, mean), (running_var, unbiased)):
            y = ops.accrue(y, running, self.momentum * measured, 1 - self.momentum)
        return ops.by_mode(y, settled)

    def _normalized(self, x: Value, mean: Value, variance: Value, weight: Value, bias: Value) -> Value:
        scale = weight * (1 / ops.sqrt(variance + self.eps))
        return (x - _along_channels(mean, x)) * _along_channels(scale, x) + _along_channels(bias, x)

    def _by_batch(self, x: Value, weight: Value, bias: Value) -> Value:
        return self._normalized(x, *_statistics(x), weight, bias)

    def _gradient(self, g: Value, y: Value, x: Value, weight: Value, bias: Value) -> list[Value]:
        """Two sums and one pass, where the derived gradient would make several more over the whole batch."""
        mean, variance = _statistics(x)
        centred, inverse = x - _along_channels(mean, x), 1 / ops.sqrt(variance + self.eps)
        to_bias, to_weight = g.sum(_others(x)), (g * centred).sum(_others(x)) * inverse
        count = product(x.type.resized(1).shape)
        shift, slope = (_along_channels(each / count, x) for each in (to_bias, to_weight * inverse))
        return [(g - shift - centred * slope) * _along_channels(weight * inverse, x), to_weight, to_bias]


def _others(x: Value) -> list[int]:
    return [0, *range(2, x.ndim)]


def _along_channels(values: Value, x: Value) -> Value:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _statistics(x: Value) -> tuple[Value, Value]:
    mean = x.mean(_others(x))
    return mean, ((x - _along_channels(mean, x)) ** 2).mean(_others(x))
