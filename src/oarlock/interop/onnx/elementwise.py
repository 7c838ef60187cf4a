"""Element-wise ops. Where ONNX leaves a case undefined, such as a division by zero, it is spelt out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oarlock.graph import ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Cast, Elementwise, Require, RequireFinite, Where
from oarlock.graph.types import FLOATS, HALVES, INTEGERS
from oarlock.interop.onnx.builder import Builder, Tensor
from oarlock.interop.onnx.layout import Held, aligned
from oarlock.interop.onnx.translation import Results, Translation


def _log1p(b: Builder, x: Tensor) -> Tensor:
    """Scaling by x / (u − 1) undoes the rounding of u = 1 + x."""
    u = b("Add", x, 1)
    scaled = b("Mul", b("Log", u), b("Div", x, b("Sub", u, 1)))
    return b("Where", b("Or", b("Equal", u, 1), b("Equal", u, np.inf)), x, scaled)


def _expm1(b: Builder, x: Tensor) -> Tensor:
    u = b("Exp", x)
    plain = b("Sub", u, 1)
    small = b("Where", b("Equal", u, 1), x, b("Mul", plain, b("Div", x, b("Log", u))))
    return b("Where", b("Less", b("Abs", x), 0.5), small, plain)


def _integer_divide(b: Builder, x: Tensor, by: Tensor) -> Tensor:
    """Div rounds towards zero, and traps on x / 0 and on the lowest number / −1."""
    if by.array is not None and (by.array > 0).all():
        safe, is_odd = by, None
    else:
        is_odd = b("Equal", by, 0) if by.dtype == "uint8" else b("Or", b("Equal", by, 0), b("Equal", by, -1))
        safe = b("Where", is_odd, 1, by)
    quotient = b("Div", x, safe)
    is_inexact = b("Not", b("Equal", b("Mul", quotient, safe), x))
    is_high = b("And", is_inexact, b("Xor", b("Less", x, 0), b("Less", safe, 0)))
    floored = b("Sub", quotient, b.cast(is_high, x.dtype))
    return b("Where", is_odd, b("Mul", x, by), floored) if is_odd else floored


def _shift_right(b: Builder, x: Tensor, by: Tensor) -> Tensor:
    bits = 8 * np.dtype(x.dtype).itemsize
    unsigned = (b.cast(each, f"uint{bits}") for each in (x, b("BitwiseAnd", by, bits - 1)))
    return b.cast(b("BitShift", *unsigned, direction="RIGHT"), x.dtype)


def _bitwise(operator: str) -> Callable[..., Tensor]:
    return lambda b, x, y: b(operator if x.dtype == "bool" else f"Bitwise{operator}", x, y)


_FUNCTIONS: dict[str, str | Callable[..., Tensor]] = {
    **{name: name.title() for name in ("abs", "floor", "sqrt", "exp", "log", "tanh", "sin", "cos", "erf", "add")},
    "negative": "Neg",
    "expm1": _expm1,
    "log1p": _log1p,
    "stop_gradient": lambda b, x: x,
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "integer_divide": _integer_divide,
    "shift_right": _shift_right,
    "bitwise_and": _bitwise("And"),
    "bitwise_or": _bitwise("Or"),
    "bitwise_xor": _bitwise("Xor"),
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
}


def _saturated(b: Builder, x: Tensor, dtype: str) -> Tensor:
    limits = np.iinfo(dtype)
    high, low = b("LessOrEqual", float(limits.max), x), b("LessOrEqual", x, float(limits.min))
    inside = b.cast(b("Where", b("Or", b("Or", high, low), b("IsNaN", x)), 0, x), dtype)
    return b("Where", high, limits.max, b("Where", low, limits.min, inside))


def elementwise(t: Translation, node: Node) -> Results:
    if not isinstance(op := node.op, Elementwise | Where | Cast | Require | RequireFinite):
        return None
    b, source = t.build, node.inputs[0]
    if isinstance(op, Cast) and source.dtype in HALVES and op.dtype != "float32":
        return ops.cast(ops.cast(source, "float32"), op.dtype)
    tensors, groups = aligned(b, [t[x] for x in node.inputs])
    x = tensors[0]
    match op:
        case Elementwise(name):
            function = _FUNCTIONS[name]
            result = b(function, *tensors) if isinstance(function, str) else function(b, *tensors)
        case Where():
            result = b("Where", *tensors)
        case Cast(dtype):
            result = _saturated(b, x, dtype) if x.dtype in FLOATS and dtype in INTEGERS else b.cast(x, dtype)
        case Require(message):
            result = b.after(b.zero_unless(b("Not", x), message), x)
        case RequireFinite():
            result = b.after(b.zero_unless(b("Or", b("IsNaN", x), b("IsInf", x)), str(op.failure())), x)
    return Held.of(result, source.shape, groups)
