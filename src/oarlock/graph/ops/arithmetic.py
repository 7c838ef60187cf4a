"""Element-wise functions that are a line or two of the primitives."""

from __future__ import annotations

import numpy as np

from oarlock.graph.node import refuse
from oarlock.graph.ops import elementwise as e
from oarlock.graph.ops.views import full
from oarlock.graph.types import FLOATS
from oarlock.graph.value import Operand, Value

_MOST_MULTIPLIED_OUT = 64


def invert(x: Value) -> Value:
    if x.dtype in FLOATS:
        refuse(f"invert: wants bool or integers, got {x.type}")
    return x ^ np.invert(np.zeros((), x.dtype))


def not_equal(a: Operand, b: Operand) -> Value:
    return invert(e.equal(a, b))


def floor_divide(a: Operand, b: Operand) -> Value:
    """The quotient, rounded down. An integer divided by zero gives 0."""
    return e.floor(e.divide(a, b)) if e.common_dtype([a, b]) in FLOATS else e.apply("integer_divide", a, b)


def remainder(a: Operand, b: Operand) -> Value:
    return e.subtract(a, floor_divide(a, b) * b)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    """`x`, held between `low` and `high`. The gradient is 0 beyond them."""
    return e.where(x < low, low, e.where(x > high, high, x))


def power(base: Operand, exponent: Operand) -> Value:
    """`base ** exponent`. A small whole exponent is multiplied out."""
    if isinstance(base, Value) and isinstance(exponent, int | float | np.number):
        if exponent == 0.5:
            return e.sqrt(base)
        if abs(exponent) <= _MOST_MULTIPLIED_OUT and exponent == int(exponent):
            whole = _multiplied_out(e.cast(base, e.common_dtype([base, exponent])), abs(int(exponent)))
            return whole if exponent >= 0 else 1 / whole
    dtype = "float64" if e.common_dtype([base, exponent]) == "float64" else "float32"
    x, n = e.as_value(base, dtype), e.as_value(exponent, dtype)
    # The logarithm never sees 0, so that the gradient stays finite there.
    at_zero = e.equal(x, 0)
    logarithm = n * e.log(e.where(at_zero, 1, e.abs(x)))
    # x⁰ and 1ⁿ are 1, even where the other operand is not finite.
    is_one = not_equal(logarithm, logarithm) & (e.equal(n, 0) | e.equal(x, 1) | (e.equal(x, -1) & e.equal(n, n)))
    size = e.exp(e.where(is_one, 0, logarithm))
    is_real = e.equal(e.floor(n), n) | e.equal(x, -np.inf)
    sign = e.where(e.equal(n % 2, 1), -1.0, e.where(is_real, 1.0, np.nan))
    from_zero = e.where(n > 0, e.where(e.equal(n, 1), x, 0), e.where(n < 0, np.inf, e.where(n >= 0, 1.0, np.nan)))
    return e.where(at_zero, from_zero, size * e.where(x < 0, sign, 1))


def _multiplied_out(x: Value, times: int) -> Value:
    if times < 2:
        return x if times else full(x.shape, 1, x.dtype)
    half = _multiplied_out(x, times // 2)
    return half * half * x if times % 2 else half * half
