"""An ONNX graph under construction: tensors, calls and run-time sizes. It knows nothing of Oarlock's ops."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from oarlock.graph import Array
from oarlock.graph.sizes import Shape, Size, terms_of
from oarlock.graph.types import HALVES

_SMALL = 64
_STAND_INS = {
    "uint8": ("int32", {"Neg", "ReduceSum", "MatMul", "ScatterElements"}),
    "bool": ("uint8", {"Where", "ScatterElements"}),
    "float64": ("float32", {"Erf"}),
    "bfloat16": ("float32", {"Expand"}),
}
"""By element type, the operators that ONNX Runtime lacks for it, and the type in which they are done."""
_PREDICATES = {"Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str
    array: Array | None = None
    """Its contents, if they are fixed."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph. Without a shape, it is a sequence of tensors."""

    tensor: Tensor
    shape: Shape | None


@dataclass(eq=False)
class Call:
    operator: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    label: str = ""


@dataclass
class Graph:
    inputs: list[Port]
    outputs: list[Port]
    calls: list[Call] = field(default_factory=list)


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """Equal calls are made once. A builder with a `parent` builds a loop's body, which sees all that came before."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.calls: list[Call] = []
        self.names: dict[str, int] = parent.names if parent else {}
        self.symbols: ChainMap[str, Tensor] = parent.symbols.new_child() if parent else ChainMap()
        """Each run-time size, as a list of one int64."""
        self._made: ChainMap[Hashable, list[Tensor]] = parent._made.new_child() if parent else ChainMap()

    def tensor(self, hint: str, dtype: str, array: Array | None = None) -> Tensor:
        name = hint
        while name in self.names:
            self.names[hint] += 1
            name = f"{hint}_{self.names[hint]}"
        self.names[name] = 0
        return Tensor(name, dtype, array)

    def constant(self, contents: ArrayLike, dtype: str = "int64", hint: str = "constant") -> Tensor:
        array = np.asarray(contents, dtype)
        if array.size > _SMALL:
            return self.tensor(hint, dtype, array)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = [self.tensor(hint, dtype, array)]
        return self._made[key][0]

    def several(
        self, operator: str, inputs: Sequence[Tensor], dtypes: Sequence[str], label: str = "", **attributes: Any
    ) -> list[Tensor]:
        settings = [(name, id(each) if isinstance(each, Graph) else repr(each)) for name, each in attributes.items()]
        key = (operator, *(x.name for x in inputs), *settings)
        if key not in self._made:
            self._made[key] = [self.tensor(operator.lower(), dtype) for dtype in dtypes]
            self.calls.append(Call(operator, list(inputs), self._made[key], attributes, label))
        return self._made[key]

    def __call__(self, operator: str, *operands: Tensor | float | Sequence[int], **attributes: Any) -> Tensor:
        """A number takes the type of the first tensor, or for Where of the choices, and a list is int64."""
        choices = operands[operator == "Where" :]
        dtype = next(x.dtype for x in choices if isinstance(x, Tensor))
        inputs = [
            x if isinstance(x, Tensor) else self.constant(x, "int64" if isinstance(x, Sequence) else dtype)
            for x in operands
        ]
        stand_in, lacking = _STAND_INS.get(dtype, (dtype, set()))
        if operator in lacking:
            kept = inputs[: operator == "Where"]
            widened = [self.cast(x, stand_in) if x.dtype == dtype else x for x in inputs[len(kept) :]]
            return self.cast(self(operator, *kept, *widened, **attributes), dtype)
        return self.several(operator, inputs, ["bool" if operator in _PREDICATES else dtype], **attributes)[0]

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.several("Cast", [x], [dtype], to=element_type(dtype))[0]

    def size(self, size: Size) -> Tensor:
        """As a list of one int64."""

        def terms() -> Iterator[Tensor]:
            for symbols, scale in terms_of(size):
                factors = [self.symbols[symbol.name] for symbol in symbols]
                factors += [self.constant([scale])] * (scale != 1 or not symbols)
                yield functools.reduce(functools.partial(self, "Mul"), factors)

        return functools.reduce(functools.partial(self, "Add"), terms())

    def scalar(self, size: Size) -> Tensor:
        return self.constant(size) if isinstance(size, int) else self("Squeeze", self.size(size), [0])

    def shape(self, shape: Sequence[Size]) -> Tensor:
        if len(fixed := [size for size in shape if isinstance(size, int)]) == len(shape):
            return self.constant(fixed)
        return self("Concat", *map(self.size, shape), axis=0) if shape[1:] else self.size(shape[0])

    def length(self, x: Tensor, axis: int = 0) -> Tensor:
        return self.several("Shape", [x], ["int64"], start=axis, end=axis + 1)[0]

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        plain = [size if isinstance(size, int) else -1 for size in shape]
        if x.array is not None and -1 not in plain:
            return self._viewed(x, x.array.reshape(plain), "Reshape", *plain)
        if plain.count(-1) <= 1 and 0 not in plain:
            return self("Reshape", x, plain)
        return self("Reshape", x, self.shape(shape), allowzero=1)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if x.array is not None:
            return self._viewed(x, x.array.transpose(order), "Transpose", *order)
        return self("Transpose", x, perm=list(order))

    def with_zero_row(self, table: Tensor, row: int) -> Tensor:
        zeroed = np.array(table.array)
        zeroed[row] = 0
        return self._viewed(table, zeroed, "zero", row)

    def _viewed(self, x: Tensor, view: Array, *how: Hashable) -> Tensor:
        if (x.name, *how) not in self._made:
            self._made[x.name, *how] = [self.constant(view, x.dtype, x.name)]
        return self._made[x.name, *how][0]

    def full(self, shape: Sequence[Size], fill: float, dtype: str) -> Tensor:
        return self("Expand", self.constant(fill, dtype), self.shape(shape))

    def arange(self, length: Size, start: Size = 0) -> Tensor:
        return self("Range", self.scalar(start), self.scalar(start + length), 1)

    def between(self, x: Tensor, start: Tensor | Sequence[int], end: Tensor | Sequence[int] = (2**63 - 1,)) -> Tensor:
        """Along the first axis."""
        return self("Slice", x, start, end, [0])

    def zero_unless(self, faults: Tensor, message: str) -> Tensor:
        """An int64 zero, but the run fails if any of `faults` is true, at a node whose name is `message`.

        ONNX has no assertion, and does make a lookup past the end an error.
        """
        count = self("ReduceSum", self.cast(faults, "int64"), keepdims=0)
        return self.several("Gather", [self.constant([0]), count], ["int64"], message)[0]

    def after(self, zero: Tensor, x: Tensor) -> Tensor:
        """`x`, made to depend on a check so that no optimiser drops it."""
        if x.dtype in HALVES:
            return self.cast(self.after(zero, self.cast(x, "float32")), x.dtype)
        return self("Xor" if x.dtype == "bool" else "Sub", x, self.cast(zero, x.dtype))
