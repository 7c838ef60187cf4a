"""A symbolic tensor, and the operators and methods that build new ones from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from oarlock.graph.sizes import Formula, Shape, Size
from oarlock.graph.types import Array, Type

if TYPE_CHECKING:
    from types import ModuleType

    from oarlock.graph.node import Node

Operand: TypeAlias = "Value | float | Formula | Array"
Axes: TypeAlias = int | Sequence[int] | None


def _ops() -> ModuleType:
    # The ops are written in terms of Value, so they can only be imported once it exists.
    from oarlock.graph import ops

    return ops


def _call(function: str, *arguments: object) -> Value:
    result: Value = getattr(_ops(), function)(*arguments)
    return result


def _unary(function: str) -> Callable[[Value], Value]:
    return lambda self: _call(function, self)


def _binary(function: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: _call(function, self, other)


def _reflected(function: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: _call(function, other, self)


class Value:
    """One result of a node. It holds no numbers: an Executor computes them."""

    __slots__ = ("index", "key", "node", "type")
    __array_ufunc__ = None  # Makes `array + value` come here, not loop over the array.

    def __init__(self, node: Node, index: int, type_: Type) -> None:
        self.node = node
        self.index = index
        self.type = type_
        self.key = f"{node.key}.{index}"

    @property
    def shape(self) -> Shape:
        """A size for each axis: a number, or a formula of run-time sizes."""
        return self.type.shape

    @property
    def dtype(self) -> str:
        """The element type's name, such as `"float32"`."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.rank

    @property
    def T(self) -> Value:
        """The axes in reverse order."""
        return self.transpose()

    def __repr__(self) -> str:
        return f"<{self.node.op.title}: {self.type}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} has no truth value until the program runs; choose with oarlock.where")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self} cannot be iterated; index it, or loop over it with oarlock.scan")

    __hash__ = object.__hash__
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __lt__, __gt__ = _binary("less"), _reflected("less")
    __le__, __ge__ = _binary("less_equal"), _reflected("less_equal")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")

    def __getitem__(self, index: Any) -> Value:
        return _call("subscript", self, index)

    def astype(self, dtype: str) -> Value:
        """As `oarlock.cast`."""
        return _call("cast", self, dtype)

    def reshape(self, *shape: Size | str | Sequence[Size | str]) -> Value:
        """As `oarlock.reshape`. The sizes may come one by one."""
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape)

    def flatten(self, start: int = 0) -> Value:
        """Merge the axes from `start` on into one."""
        return _call("flatten", self, start)

    def transpose(self, *order: int | Sequence[int]) -> Value:
        """Permute the axes, as NumPy does; with no order, reverse them."""
        return _call("transpose", self, order[0] if order and isinstance(order[0], Sequence) else order or None)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """As `oarlock.sum`."""
        return _call("sum", self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """As `oarlock.mean`."""
        return _call("mean", self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """As `oarlock.max`."""
        return _call("max", self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """As `oarlock.min`."""
        return _call("min", self, axis, keepdims)

    def argmax(self, axis: int = -1) -> Value:
        """As `oarlock.argmax`."""
        return _call("argmax", self, axis)
