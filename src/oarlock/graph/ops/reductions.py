"""Sums, extremes and contractions."""

from __future__ import annotations

import builtins
import string
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.graph.node import Backward, Cotangent, Op, expect, refuse
from oarlock.graph.ops.elementwise import as_value, broadcast_shape, cast, common_dtype, equal, where
from oarlock.graph.ops.sources import arange
from oarlock.graph.ops.views import broadcast_axes, broadcast_to, expect_axes, normal_axis, only, reshape, transpose
from oarlock.graph.sizes import Bindings, Size, product
from oarlock.graph.types import FLOATS, HALVES, NUMBERS, Array, Type
from oarlock.graph.value import Axes, Value

_USUAL_SIZE = 256  # Stands in for a run-time size when choosing the order of contractions.


@dataclass(frozen=True)
class Reduce(Op):
    """Combines along `axes` with the element-wise `function` add, maximum or minimum."""

    widens = True
    function: str
    axes: tuple[int, ...]

    @property
    def title(self) -> str:
        return {"add": "sum", "maximum": "max", "minimum": "min"}.get(self.function, self.kind)

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        source = only(inputs)
        expect(self.function in ("add", "maximum", "minimum"), "add, maximum or minimum")
        expect(source.dtype in NUMBERS, "numbers")
        expect_axes(self.axes, source.rank)
        return [Type(tuple(source.shape[axis] for axis in self.kept_axes(source.rank)), source.dtype)]

    def kept_axes(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in self.axes]

    def identity(self, dtype: str) -> float:
        """The result for no elements."""
        low, high = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return {"add": 0, "maximum": low, "minimum": high}[self.function]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        (x,) = inputs
        return [getattr(np, self.function).reduce(x, self.axes, x.dtype, initial=self.identity(x.dtype.name))]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        (x,) = step.inputs

        def repeated(value: Value) -> Value:
            return broadcast_axes(value, x.shape, self.kept_axes(x.ndim))

        if self.function == "add":
            return [repeated(step.cotangent)]
        wins = equal(x, repeated(step.outputs[0]))
        return [where(wins, repeated(step.cotangent / sum(cast(wins, x.dtype), self.axes)), 0)]


@dataclass(frozen=True)
class Einsum(Op):
    """A product of two operands, summed over the letters that `result` lacks. No letter belongs to one term only.

    Operands of 16-bit floats give float32, in which they are summed.
    """

    left: str
    right: str
    result: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        terms = (self.left, self.right, self.result)
        letters = "".join(terms)
        expect(len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype, "two operands of one element type")
        expect(inputs[0].dtype in NUMBERS, "numbers")
        expect(all(len(set(term)) == len(term) for term in terms), "no letter twice in a term")
        expect(all(c.isascii() and c.isalpha() and letters.count(c) > 1 for c in letters), "each letter in two terms")
        expect((len(self.left), len(self.right)) == (inputs[0].rank, inputs[1].rank), f"the axes of {self.formula}")
        extents = self.extents(inputs)
        expect(tuple(extents[c] for c in self.left) == inputs[0].shape, f"one size for each letter of {self.formula}")
        dtype = "float32" if inputs[0].dtype in HALVES else inputs[0].dtype
        return [Type(tuple(extents[c] for c in self.result), dtype)]

    @property
    def formula(self) -> str:
        return f"{self.left},{self.right}->{self.result}"

    def extents(self, inputs: Sequence[Type]) -> dict[str, Size]:
        return dict(zip(self.left + self.right, inputs[0].shape + inputs[1].shape, strict=True))

    def matrix_sizes(self, inputs: Sequence[Type]) -> list[Size]:
        """The rows, the columns and the summed steps of each matrix product that it amounts to."""
        extents = self.extents(inputs)
        lacking = (self.right, self.left, self.result)
        return [product(size for c, size in extents.items() if c not in term) for term in lacking]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        wide = [x.astype("float32") if x.dtype.name in HALVES else x for x in inputs]
        return [np.asarray(np.einsum(self.formula, *wide, optimize=True), wide[0].dtype)]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        left, right = step.inputs
        cotangent = cast(step.cotangent, left.dtype)
        return [
            cast(Einsum(self.result, self.right, self.left)(cotangent, right), left.dtype),
            cast(Einsum(self.left, self.result, self.right)(left, cotangent), left.dtype),
        ]


def _normal_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    chosen = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    return tuple(sorted(normal_axis(each, x.ndim) for each in chosen))


def _reduce(function: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = _normal_axes(x, axis)
    result = Reduce(function, axes)(x) if axes else x
    return reshape(result, [1 if each in axes else size for each, size in enumerate(x.shape)]) if keepdims else result


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum along `axis`, or of all elements. Integers and booleans add up as int64."""
    return _reduce("add", x if x.dtype in FLOATS else cast(x, "int64"), axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean along `axis`, or of all elements."""
    if x.dtype in HALVES:  # The sum may overflow where the mean does not.
        return cast(mean(cast(x, "float32"), axis, keepdims), x.dtype)
    return sum(x, axis, keepdims) / product(x.shape[each] for each in _normal_axes(x, axis))


def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest element along `axis`, or of all. That of no elements is the type's lowest number."""
    return _reduce("maximum", x, axis, keepdims)


def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element along `axis`, or of all. That of no elements is the type's highest number."""
    return _reduce("minimum", x, axis, keepdims)


def argmax(x: Value, axis: int = -1) -> Value:
    """The first place of the largest element, or of a NaN."""
    axis = normal_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        refuse(f"argmax: wants at least one element along axis {axis}, got {x.type}")
    places = broadcast_axes(arange(x.shape[axis]), x.shape, [axis])
    return min(where(equal(x, max(x, axis, keepdims=True)) | ~equal(x, x), places, x.shape[axis]), axis)


def einsum(formula: str, *operands: Value) -> Value:
    """NumPy's einsum with an explicit result, such as "bi,io->bo". Operands are contracted in a cheap order."""
    listed, arrow, result = formula.replace(" ", "").partition("->")
    terms = listed.split(",")
    got = ", ".join(str(x.type) for x in operands)
    letters = "".join(terms)
    well_formed = arrow and set(result) <= set(letters) <= set(string.ascii_letters)
    if not well_formed or list(map(len, terms)) != [x.ndim for x in operands]:
        refuse(f"einsum: wants a letter for each axis and a result, as in 'bi,io->bo', got {formula!r} for {got}")
    if any(len(set(term)) < len(term) for term in [*terms, result]):
        refuse(f"einsum: wants no letter twice in a term, got {formula!r}")
    if len(set(zip(letters, (size for x in operands for size in x.shape), strict=True))) > len(set(letters)):
        refuse(f"einsum: wants one size for each letter of {formula!r}, got {got}")
    dtype = common_dtype(operands)
    pending = [(term, cast(x, dtype)) for term, x in zip(terms, operands, strict=True)]
    for places in _contraction_order(f"{listed}->{result}", operands):
        (left, a), (right, b) = (pending[place] for place in places)
        pending = [each for place, each in enumerate(pending) if place not in places]
        needed = result + "".join(term for term, _ in pending)
        (left, a), (right, b) = _sum_out(left, a, right + needed), _sum_out(right, b, left + needed)
        kept = "".join(c for c in dict.fromkeys(left + right) if c in needed) if pending else result
        pending.append((kept, cast(Einsum(left, right, kept)(a, b), dtype)))
    term, x = _sum_out(*pending[0], result)
    return transpose(x, [term.index(c) for c in result])


def _contraction_order(formula: str, operands: Sequence[Value]) -> Sequence[Sequence[int]]:
    if len(operands) < 3:
        return [(0, 1)] * (len(operands) - 1)
    shapes = [tuple(size if isinstance(size, int) else _USUAL_SIZE for size in x.shape) for x in operands]
    import opt_einsum  # Only a product of three or more needs it.

    order: Sequence[Sequence[int]] = opt_einsum.contract_path(formula, *shapes, shapes=True)[0]
    return order


def _sum_out(term: str, x: Value, needed: str) -> tuple[str, Value]:
    unneeded = [axis for axis, c in enumerate(term) if c not in needed]
    return "".join(c for c in term if c in needed), _reduce("add", x, unneeded, False)


def matmul(left: Value | Array, right: Value | Array) -> Value:
    """NumPy's matrix product, with its rules for vectors and for stacks of matrices."""
    dtype = common_dtype([left, right])
    a, b = as_value(left, dtype), as_value(right, dtype)
    if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-builtins.min(b.ndim, 2)]:
        refuse(f"matmul: wants as many columns on the left as rows on the right, got {a.type}, {b.type}")
    stack = "ABCDEFGHIJKLMN"[: builtins.max(a.ndim, b.ndim, 2) - 2]
    if a.ndim > 2 and b.ndim > 2:
        shape = broadcast_shape("matmul", [Type(x.shape[:-2], dtype) for x in (a, b)])
        a, b = (broadcast_to(x, (*shape, *x.shape[-2:])) for x in (a, b))
    result = stack + "m" * (a.ndim > 1) + "n" * (b.ndim > 1)
    op = Einsum((stack + "mk")[-a.ndim :], (stack + "kn")[-b.ndim :] if b.ndim > 1 else "k", result)
    return cast(op(a, b), dtype)
