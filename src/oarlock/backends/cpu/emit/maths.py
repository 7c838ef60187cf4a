"""The element-wise functions, on vectors. LLVM would call a scalar C library for exp and log, so these are series."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from oarlock.backends.cpu.emit.code import Reg


@dataclass(frozen=True)
class _Format:
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    erf_terms: int


_LN2_HIGH = 355 / 512  # Few bits, so that its product with any exponent is exact.
_LN2_LOW = -2.1219444005469057e-4
# These add up to π. The first three have 22 bits each, for the same reason.
_PI_PARTS = (3.1415929794311523, -3.2584136988589307e-07, 1.078060505991553e-14, 6.564007085747001e-22)
_FORMATS = {"float32": _Format("int32", 23, 127, 7, 5, 11), "float64": _Format("int64", 52, 1023, 13, 11, 19)}


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.code.number(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = x.code.multiply_add(total, x, coefficient)
    return total


def _clamp(x: Reg, low: float, high: float) -> Reg:
    """Leaves NaN as it is."""
    above = (x < low).choose(low, x)
    return (above > high).choose(high, above)


def _exp_parts(x: Reg, lowest: float) -> tuple[Reg, Reg]:
    """n and p such that eˣ = 2ⁿ·(1 + p)."""
    code, form = x.code, _FORMATS[x.dtype]
    x = _clamp(x, lowest, (form.bias + 1.25) * math.log(2))
    # Adding this pushes the fraction out, which rounds, and leaves n in the low bits.
    shifter = code.number(1.5 * 2**form.fraction_bits, x.dtype, x.lanes)
    shifted = code.multiply_add(x, 1 / math.log(2), shifter)
    n = shifted - shifter
    rest = code.multiply_add(n, -_LN2_LOW, code.multiply_add(n, -_LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return shifted.bits(form.integer) - shifter.bits(form.integer), code.multiply_add(rest * rest, series, rest)


def _power_of_two(n: Reg, dtype: str) -> Reg:
    return ((n + _FORMATS[dtype].bias) << _FORMATS[dtype].fraction_bits).bits(dtype)


def exp(x: Reg) -> Reg:
    n, p = _exp_parts(x, -(_FORMATS[x.dtype].bias + 60) * math.log(2))
    half = n / 2  # In two factors, since 2ⁿ itself may be out of range.
    return (p + 1) * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype)


def expm1(x: Reg) -> Reg:
    n, p = _exp_parts(x, -40)
    half = _power_of_two(n - 1, x.dtype)
    return x.code.multiply_add(p, half, half - 0.5) * 2


def tanh(x: Reg) -> Reg:
    grown = expm1(_clamp(x + x, -40, 40))
    return grown / (grown + 2)


def log(x: Reg) -> Reg:
    code, form = x.code, _FORMATS[x.dtype]
    # x = 2ⁿ·m with m within a factor √2 of 1, and log m = 2 atanh((m − 1) / (m + 1)).
    root_half = code.number(0.5**0.5, x.dtype).bits(form.integer)
    moved = x.bits(form.integer) + ((form.bias << form.fraction_bits) - root_half)
    n = ((moved >> form.fraction_bits) - form.bias).to("int32").to(x.dtype)
    m = ((moved & ((1 << form.fraction_bits) - 1)) + root_half).bits(x.dtype)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = code.multiply_add(n, _LN2_HIGH, code.multiply_add(n, _LN2_LOW, series))
    unusual = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, unusual)


def log1p(x: Reg) -> Reg:
    # The quotient undoes the rounding of the sum (Goldberg, 1991).
    rounded = x + 1
    return (rounded.equals(1) | x.equals(math.inf)).choose(x, log(rounded) * (x / (rounded - 1)))


def _sine(x: Reg, quarter_turns: int) -> Reg:
    """sin(x + quarter_turns·π/2). Accurate while |x| is below 10⁹, and within [−1, 1] beyond."""
    code, wide = x.code, x.to("float64")
    half_turns = floor(code.multiply_add(wide, 1 / math.pi, 0.5 + quarter_turns / 2))
    rest = wide
    for part in _PI_PARTS:
        rest = code.multiply_add(half_turns - quarter_turns / 2, -part, rest)
    rest = _clamp(rest, -2, 2)
    terms = range(1, _FORMATS[x.dtype].log_terms + 2)
    series = _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    result = code.multiply_add(rest * (rest * rest), series, rest)
    is_even = floor(half_turns * 0.5).equals(half_turns * 0.5)
    return (absolute(x) < math.inf).choose(_clamp(is_even.choose(result, -result), -1, 1).to(x.dtype), math.nan)


def erf(x: Reg) -> Reg:
    """Taylor's series below 1. Above, erfc(x)·exp(x²) is smooth in 1/x, and a polynomial is fitted to it."""
    terms = _FORMATS[x.dtype].erf_terms
    taylor = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)]
    size = _clamp(absolute(x), 1, 6)
    tail = 1 - exp(-size * size) * _polynomial(2.4 / size - 1.4, _erfc_fit(terms + 2))
    return (absolute(x) < 1).choose(x * _polynomial(x * x, taylor), (x < 0).choose(-tail, tail))


@cache
def _erfc_fit(degree: int) -> list[float]:
    scaled = np.vectorize(lambda u: math.erfc(size := 2.4 / (u + 1.4)) * math.exp(size * size))
    points = chebyshev.chebpts2(8 * degree)
    return list(chebyshev.cheb2poly(chebyshev.chebfit(points, scaled(points), degree)))


def absolute(x: Reg) -> Reg:
    return x.code.intrinsic("fabs", x) if x.is_float else (x < 0).choose(-x, x)


def floor(x: Reg) -> Reg:
    if not x.code.target.is_arm32:
        return x.code.intrinsic("floor", x)
    # ARMv7 has no such instruction. Adding this pushes the fraction out, and larger numbers have none.
    whole = 2.0 ** _FORMATS[x.dtype].fraction_bits
    nearest = x.code.intrinsic("copysign", absolute(x) + whole - whole, x)
    return (absolute(x) < whole).choose((nearest > x).choose(nearest - 1, nearest), x)


def _extreme(wins: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    """A NaN on either side wins."""

    def pick(a: Reg, b: Reg) -> Reg:
        winner = wins(b, a).choose(b, a)
        return b.differs(b).choose(b, winner) if b.is_float else winner

    return pick


def integer_divide(a: Reg, b: Reg) -> Reg:
    """Rounds down. Dividing by 0, or the least integer by -1, would trap, so neither reaches the instruction."""
    if not a.is_signed:
        return b.equals(0).choose(0, a // b.equals(0).choose(1, b))
    risky = b.equals(0) | b.equals(-1)
    quotient = a / risky.choose(1, b)
    floored = quotient - ((quotient * b).differs(a) & ((a ^ b) < 0)).to(a.dtype)
    return risky.choose(a * b, floored)


def shift_right(a: Reg, b: Reg) -> Reg:
    return a >> (b & {"uint8": 7, "int32": 31, "int64": 63}[a.dtype])


FUNCTIONS: dict[str, Callable[..., Reg]] = {
    "negative": operator.neg,
    "abs": absolute,
    "floor": floor,
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "erf": erf,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "integer_divide": integer_divide,
    "shift_right": shift_right,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": Reg.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": Reg.choose,
}

CYCLES = {"sqrt": 8, "divide": 5, "exp": 10, "expm1": 10, "log": 16, "log1p": 22, "tanh": 16, "integer_divide": 40}
CYCLES |= dict.fromkeys(["sin", "cos", "erf"], 30)
"""Rough cost of a vector, for the functions that take more than one cycle."""
