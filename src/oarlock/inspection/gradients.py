"""Gradients by name, and checking them against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from oarlock.graph import Array, Parameter, Program, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ops.markers import in_mode, settle_accruals
from oarlock.graph.ops.sources import Input
from oarlock.graph.types import FLOATS, float_limits
from oarlock.passes import gradients
from oarlock.runtime import Executor, Scope
from oarlock.runtime.executor import Feeds

_STEPS = {"float32": 5e-3, "float64": 1e-6}
_TOLERANCES = {"float32": 5e-3, "float64": 1e-5}
_ROUNDINGS = 4  # How many units in the last place an output may be off by.


def gradient(name: str, loss: Value) -> Value:
    """The gradient of `loss` with respect to the input, parameter or layer's result of this name."""
    return gradients(loss, [ops.find(name, loss)])[0]


def check_gradients(
    output: Value,
    feeds: Feeds | None = None,
    names: Sequence[str] | None = None,
    *,
    scope: Scope | None = None,
    backend: str = "reference",
    training: bool = False,
    samples: int = 32,
    step: float | None = None,
    tolerance: float | None = None,
) -> dict[str, float]:
    """Raises GraphError where a gradient is not the slope that nudging its source shows. `scope` is not changed.

    Checks `samples` elements of each named value, by default each float input and parameter, and returns each one's
    largest absolute error.
    """
    if output.dtype not in FLOATS or samples < 1:
        refuse(f"check_gradients: wants a float output and at least one sample, got {output.type} and {samples}")
    # Without its updates the model computes the same at each run, dropout included.
    (output,), _ = settle_accruals(in_mode([output], training=training))
    if names is None:
        floats = {name: x for name, x in ops.named_values(output).items() if x.dtype in FLOATS}
        names = [name for name, x in floats.items() if isinstance(x, Parameter) or isinstance(x.node.op, Input)]
    if not names:
        refuse("check_gradients: the output depends on no float input or parameter")
    executor = Executor(backend, scope=Scope() if scope is None else Scope(seed=scope.seed, parent=scope))
    # Uneven shares, or errors that cancel in a plain sum would hide.
    shares = ops.cos(2.4 * ops.arange(output.type.size).astype(output.dtype)).reshape(output.shape)
    errors = {}
    for name in names:
        source = ops.find(name, output)
        (slope,) = gradients((output * shares).sum(), [source])
        start, claimed, weights, _ = executor.run([source, slope, shares, output], feeds)
        dtype = "float32" if "float32" in (source.dtype, output.dtype) else "float64"
        function = partial(_run_with, executor, Program({"output": output}), feeds, source)
        probe = _Probe(function, start, weights, step or _STEPS[dtype], dtype)
        errors[name] = 0.0
        for place in _places(claimed, samples):
            error = probe.compare(name, place, float(claimed[place]), tolerance or _TOLERANCES[dtype])
            errors[name] = max(errors[name], error)
    return errors


def _run_with(executor: Executor, program: Program, feeds: Feeds | None, source: Value, contents: Array) -> Array:
    return executor.run(program, {**(feeds or {}), source: contents})["output"]


def _places(claimed: Array, samples: int) -> list[tuple[int, ...]]:
    """Half are where the gradient is not zero, which in a table is almost nowhere."""
    random = np.random.default_rng(0)
    active = random.permutation(np.flatnonzero(claimed))[: samples // 2]
    anywhere = random.choice(claimed.size, min(samples, claimed.size), replace=False)
    flat = list(dict.fromkeys([*active, *anywhere]))[:samples]
    return [tuple(map(int, np.unravel_index(each, claimed.shape))) for each in flat]


class _Probe:
    def __init__(
        self, function: Callable[[Array], Array], start: Array, shares: Array, step: float, dtype: str
    ) -> None:
        self._function = function
        self._start = start
        self._shares = shares
        self._step = step
        self._rounding = _ROUNDINGS * float(float_limits(dtype).eps)
        self._centre = function(start).astype(np.float64)

    def compare(self, name: str, place: tuple[int, ...], claimed: float, tolerance: float) -> float:
        """At a kink, such as ReLU's, any gradient between the slopes on the two sides is right."""
        # A smaller step has more rounding error, but steps over fewer kinks.
        for step in (self._step, self._step / 8):
            (left, left_noise), (right, right_noise) = self._slope(place, -step), self._slope(place, step)
            measured = (left + right) / 2
            allowed = tolerance * abs(measured) + abs(right - left) / 2 + max(left_noise, right_noise)
            if abs(claimed - measured) <= allowed < np.inf:
                return abs(claimed - measured)
        refuse(f"the gradient of {name} at {list(place)} is {claimed:.6g}, but finite differences give {measured:.6g}")

    def _slope(self, place: tuple[int, ...], step: float) -> tuple[float, float]:
        """The slope on one side, and the most that rounding can have added to it."""
        nudged = self._start.copy()
        nudged[place] += step * max(1, abs(nudged[place]))
        run = float(nudged[place]) - float(self._start[place])
        rise = self._function(nudged) - self._centre
        sizes = np.abs(self._centre * self._shares)
        noise = np.linalg.norm(np.ravel(sizes * (rise != 0))) if rise.any() else sizes.max(initial=0)
        return float((rise * self._shares).sum()) / run, self._rounding * float(noise) / abs(run)
