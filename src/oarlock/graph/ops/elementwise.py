"""Element-wise primitives: one table of their references and gradients, and the functions that apply them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import FeedError, NonFiniteError
from oarlock.graph.node import Backward, Cotangent, Op, expect, refuse
from oarlock.graph.ops.sources import constant, size_value
from oarlock.graph.ops.views import broadcast_to, only
from oarlock.graph.sizes import Bindings, Formula, Shape
from oarlock.graph.types import DTYPES, FLOATS, HALVES, INTEGERS, NUMBERS, Array, Type, converted, kind_of
from oarlock.graph.value import Operand, Value

BITS = ("bool", *INTEGERS)


@dataclass(frozen=True)
class Function:
    arity: int
    dtypes: tuple[str, ...]
    reference: Callable[..., Array]
    gradient: Callable[..., Sequence[Value | None]] | None = None
    """Takes the result's cotangent g, the result y, and the operands."""
    gives_bool: bool = False


def _share_of_winner(g: Value, a_wins: Value, tie: Value) -> list[Value]:
    to_a = where(a_wins, g, where(tie, g * 0.5, 0))
    return [to_a, g - to_a]


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


def _shift_right(a: Array, b: Array) -> Array:
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    return np.asarray(a.astype(unsigned) >> (b & (8 * unsigned.itemsize - 1)).astype(unsigned)).astype(a.dtype)


FUNCTIONS: dict[str, Function] = {
    "negative": Function(1, NUMBERS, np.negative, lambda g, y, x: [-g]),
    "abs": Function(1, NUMBERS, np.abs, lambda g, y, x: [where(x < 0, -g, where(x > 0, g, 0))]),
    "floor": Function(1, FLOATS, np.floor),
    "sqrt": Function(1, FLOATS, np.sqrt, lambda g, y, x: [g * 0.5 / y]),
    "exp": Function(1, FLOATS, np.exp, lambda g, y, x: [g * y]),
    "expm1": Function(1, FLOATS, np.expm1, lambda g, y, x: [g * apply("exp", x)]),
    "log": Function(1, FLOATS, np.log, lambda g, y, x: [g / x]),
    "log1p": Function(1, FLOATS, np.log1p, lambda g, y, x: [g / (1 + x)]),
    "tanh": Function(1, FLOATS, np.tanh, lambda g, y, x: [g * (1 - y * y)]),
    "sin": Function(1, FLOATS, np.sin, lambda g, y, x: [g * apply("cos", x)]),
    "cos": Function(1, FLOATS, np.cos, lambda g, y, x: [-g * apply("sin", x)]),
    "erf": Function(1, FLOATS, _erf, lambda g, y, x: [g * (2 / math.sqrt(math.pi)) * apply("exp", -x * x)]),
    "stop_gradient": Function(1, DTYPES, lambda x: x),
    "add": Function(2, NUMBERS, np.add, lambda g, y, a, b: [g, g]),
    "subtract": Function(2, NUMBERS, np.subtract, lambda g, y, a, b: [g, -g]),
    "multiply": Function(2, NUMBERS, np.multiply, lambda g, y, a, b: [g * b, g * a]),
    "divide": Function(2, FLOATS, np.divide, lambda g, y, a, b: [g / b, -(g * y) / b]),
    "maximum": Function(2, NUMBERS, np.maximum, lambda g, y, a, b: _share_of_winner(g, a > b, a == b)),
    "minimum": Function(2, NUMBERS, np.minimum, lambda g, y, a, b: _share_of_winner(g, a < b, a == b)),
    "integer_divide": Function(2, INTEGERS, np.floor_divide),
    "shift_right": Function(2, INTEGERS, _shift_right),
    "bitwise_and": Function(2, BITS, np.bitwise_and),
    "bitwise_or": Function(2, BITS, np.bitwise_or),
    "bitwise_xor": Function(2, BITS, np.bitwise_xor),
    "equal": Function(2, DTYPES, np.equal, gives_bool=True),
    "less": Function(2, NUMBERS, np.less, gives_bool=True),
    "less_equal": Function(2, NUMBERS, np.less_equal, gives_bool=True),
}


@dataclass(frozen=True)
class Elementwise(Op):
    """A row of FUNCTIONS, on operands of one type."""

    widens = True
    function: str

    @property
    def title(self) -> str:
        return self.function

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(self.function in FUNCTIONS, "a known function")
        row = FUNCTIONS[self.function]
        expect(len(inputs) == row.arity and len(set(inputs)) == 1, f"{row.arity} operands of one type")
        expect(inputs[0].dtype in row.dtypes, " or ".join(row.dtypes))
        return [Type(inputs[0].shape, "bool") if row.gives_bool else inputs[0]]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [FUNCTIONS[self.function].reference(*inputs)]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        rule = FUNCTIONS[self.function].gradient
        return rule(step.cotangent, *step.outputs, *step.inputs) if rule else super().gradient(step)


@dataclass(frozen=True)
class Where(Op):
    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 3 and inputs[1] == inputs[2], "a condition and two choices of one type")
        expect(inputs[0] == Type(inputs[1].shape, "bool"), "a bool condition")
        return [inputs[1]]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.where(inputs[0], inputs[1], inputs[2])]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [None, where(step.inputs[0], step.cotangent, 0), where(step.inputs[0], 0, step.cotangent)]


@dataclass(frozen=True)
class Cast(Op):
    """Floats become integers by dropping the fraction; those out of range saturate, and NaN gives 0."""

    dtype: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        return [Type(only(inputs).shape, self.dtype)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        x = inputs[0].astype("float32") if inputs[0].dtype.name in HALVES else inputs[0]
        result = converted(x, self.dtype)
        if x.dtype.kind == "f" and self.dtype in INTEGERS:
            limits = np.iinfo(self.dtype)
            result = np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, result))
            result = np.where(np.isnan(x), 0, result)
        return [result]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [cast(step.cotangent, step.inputs[0].dtype)]


@dataclass(frozen=True)
class RequireFinite(Op):
    widens = True
    subject: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).dtype in FLOATS, "floats")
        return inputs

    def failure(self) -> NonFiniteError:
        return NonFiniteError(f"{self.subject} is not finite")

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        if not np.isfinite(inputs[0]).all():
            raise self.failure()
        return inputs

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [step.cotangent]


@dataclass(frozen=True)
class Require(Op):
    message: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(only(inputs).dtype == "bool", "a bool condition")
        return inputs

    def failure(self) -> FeedError:
        return FeedError(self.message)

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        if not inputs[0].all():
            raise self.failure()
        return inputs


def require(condition: Value, message: str) -> Value:
    """`condition`, but a run that uses it and finds it false raises FeedError with `message`."""
    return Require(message)(condition)


def cast(x: Value, dtype: str) -> Value:
    """`x` in another element type. A float saturates as an integer, and NaN gives 0."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return x if x.dtype == name else Cast(name)(x)


def require_finite(x: Value, subject: str) -> Value:
    """`x`, but a run that finds a NaN or an infinity in it raises NonFiniteError, naming `subject`."""
    return RequireFinite(subject)(x)


def common_dtype(operands: Sequence[Operand]) -> str:
    """The widest type among the graph values. Numbers and arrays only count where they are of a higher kind."""

    def kind(dtype: str) -> int:
        return (dtype != "bool") + (dtype in FLOATS)

    given = {x.dtype for x in operands if isinstance(x, Value)}
    # Neither of the 16-bit types holds the other.
    dtype = max(given | {"float32"} if given >= {*HALVES} else given, key=DTYPES.index, default="bool")
    for x in operands:
        if not isinstance(x, Value):
            letter = "i" if isinstance(x, Formula) else kind_of(np.asarray(x))
            if letter not in "biuf":
                refuse(f"{x!r} is not a number, an array of numbers or a graph value")
            dtype = max(dtype, {"b": "bool", "f": "float32"}.get(letter, "int64"), key=kind)
    return dtype


def as_value(x: Operand, dtype: str) -> Value:
    if isinstance(x, Formula):
        x = size_value(x)
    return cast(x, dtype) if isinstance(x, Value) else constant(x, dtype)


def broadcast_shape(title: str, types: Sequence[Type]) -> Shape:
    shape: Shape = ()
    for sizes in itertools.zip_longest(*(reversed(each.shape) for each in types), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            refuse(f"{title}: wants shapes that broadcast together, got {', '.join(map(str, types))}")
        shape = (distinct.pop() if distinct else 1, *shape)
    return shape


def broadcast_together(title: str, values: Sequence[Value]) -> list[Value]:
    shape = broadcast_shape(title, [x.type for x in values])
    return [broadcast_to(x, shape) for x in values]


def apply(function: str, *operands: Operand) -> Value:
    """A row of FUNCTIONS, with NumPy's broadcasting and PyTorch's promotion of types."""
    dtype = common_dtype(operands)
    if FUNCTIONS[function].dtypes == FLOATS and dtype not in FLOATS:
        dtype = "float32"
    if dtype in HALVES:  # A number such as 1e-8 or a large count may not fit in 16 bits.
        wide = apply(function, *(as_value(x, "float32") for x in operands))
        return wide if wide.dtype == "bool" else cast(wide, dtype)
    return Elementwise(function)(*broadcast_together(function, [as_value(x, dtype) for x in operands]))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    """Each element from one operand or the other. All three broadcast."""
    dtype = common_dtype([if_true, if_false])
    operands = [as_value(condition, common_dtype([condition])), as_value(if_true, dtype), as_value(if_false, dtype)]
    return Where()(*broadcast_together("where", operands))


def _unary(function: str, doc: str | None = None) -> Callable[[Operand], Value]:
    def call(x: Operand) -> Value:
        return apply(function, x)

    call.__name__, call.__qualname__, call.__doc__ = function, function, doc
    return call


def _binary(function: str, doc: str | None = None) -> Callable[[Operand, Operand], Value]:
    def call(a: Operand, b: Operand) -> Value:
        return apply(function, a, b)

    call.__name__, call.__qualname__, call.__doc__ = function, function, doc
    return call


negative = _unary("negative")
abs = _unary("abs", "The size of each element.")
floor = _unary("floor", "The largest whole number that is not above each element.")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "e to the power of `x`.")
expm1 = _unary("expm1", "exp(x) − 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
tanh = _unary("tanh", "The hyperbolic tangent.")
sin = _unary("sin", "The sine of radians, accurate below 10⁹.")
cos = _unary("cos", "The cosine of radians, accurate below 10⁹.")
erf = _unary("erf", "The error function.")
stop_gradient = _unary("stop_gradient", "`x`, through which no gradient flows.")
add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
maximum = _binary("maximum", "The larger of each pair of elements. The two broadcast.")
minimum = _binary("minimum", "The smaller of each pair of elements. The two broadcast.")
shift_right = _binary("shift_right")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
equal = _binary("equal", "Whether each pair of elements is equal, as `a == b`.")
less = _binary("less")
less_equal = _binary("less_equal")
