"""Ops that rearrange elements without changing them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.graph.node import Backward, Cotangent, Op, expect, refuse
from oarlock.graph.ops.sources import constant
from oarlock.graph.sizes import Bindings, Shape, Size, as_shape, divide, product, resolve, resolve_shape
from oarlock.graph.types import Array, Type
from oarlock.graph.value import Value


def only(inputs: Sequence[Type]) -> Type:
    expect(len(inputs) == 1, "one input")
    return inputs[0]


def expect_axis(type_: Type, axis: int) -> None:
    expect(0 <= axis < type_.rank, f"a value that has an axis {axis}")


def expect_axes(axes: Sequence[int], rank: int) -> None:
    expect(list(axes) == sorted(set(axes) & set(range(rank))), f"distinct axes below {rank}, not {tuple(axes)}")


def normal_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        refuse(f"there is no axis {axis} among {rank} axes")
    return int(axis) % rank


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        result = Type(self.shape, only(inputs).dtype)
        expect(result.size == inputs[0].size, f"as many elements as {self.shape} has")
        return [result]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.reshape(inputs[0], resolve_shape(self.shape, sizes))]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [reshape(step.cotangent, step.inputs[0].shape)]


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        source = only(inputs)
        expect(sorted(self.order) == list(range(source.rank)), f"each axis once, not {self.order}")
        return [Type(tuple(source.shape[axis] for axis in self.order), source.dtype)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.transpose(inputs[0], self.order)]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [transpose(step.cotangent, np.argsort(self.order).tolist())]


@dataclass(frozen=True)
class Broadcast(Op):
    """The input's axes become `axes` of `shape`, and it repeats along the others."""

    shape: Shape
    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect_axes(self.axes, len(self.shape))
        expect(only(inputs).shape == tuple(self.shape[axis] for axis in self.axes), f"a part of {self.shape}")
        return [Type(self.shape, inputs[0].dtype)]

    @property
    def new_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.broadcast_to(np.expand_dims(inputs[0], self.new_axes), resolve_shape(self.shape, sizes))]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [step.cotangent.sum(self.new_axes)]


@dataclass(frozen=True)
class Slice(Op):
    """`length` elements along `axis`, from `start` on and `step` apart."""

    axis: int
    start: Size
    length: Size
    step: int

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect_axis(only(inputs), self.axis)
        expect(self.step != 0, "a step other than 0")
        inside = all(room >= 0 for room in self.requirements(inputs) if isinstance(room, int))
        expect(inside, f"{self.length} elements from {self.start} on along axis {self.axis}")
        return [inputs[0].resized(self.axis, self.length)]

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        """The room before and after the elements taken."""
        last = self.start + (self.length - 1) * self.step
        low, high = (self.start, last) if self.step > 0 else (last, self.start)
        return [] if self.length == 0 else [low, inputs[0].shape[self.axis] - high - 1]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        places = resolve(self.start, sizes) + self.step * np.arange(resolve(self.length, sizes))
        return [np.take(inputs[0], places, self.axis)]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        if self.length == 0:
            return [None]
        ascending = flip(step.cotangent, self.axis) if self.step < 0 else step.cotangent
        before, after = self.requirements([step.inputs[0].type])
        return [pad_axis(spread(ascending, self.axis, abs(self.step)), self.axis, before, after)]


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(inputs, "at least one value")
        for piece in inputs:
            expect_axis(piece, self.axis)
        expect(len({piece.resized(self.axis) for piece in inputs}) == 1, f"equal types but for axis {self.axis}")
        return [inputs[0].resized(self.axis, self.offsets(inputs)[-1])]

    def offsets(self, inputs: Sequence[Type]) -> list[Size]:
        """Where each piece starts, and then where the last one ends."""
        return [0, *itertools.accumulate(piece.shape[self.axis] for piece in inputs)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [np.concatenate(inputs, self.axis)]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        spans = itertools.pairwise(self.offsets([piece.type for piece in step.inputs]))
        return [narrow(step.cotangent, self.axis, start, end - start) for start, end in spans]


def reshape(x: Value, shape: Iterable[Size | str] | int) -> Value:
    """`x` with another shape, in which one size may be -1."""
    sizes = as_shape(shape)
    if -1 in sizes:
        rest = divide(x.type.size, product(size for size in sizes if size != -1))
        if rest is None or sizes.count(-1) > 1:
            refuse(f"reshape: {x.type} cannot take the shape {sizes}")
        sizes = tuple(rest if size == -1 else size for size in sizes)
    return x if sizes == x.shape else Reshape(sizes)(x)


def flatten(x: Value, start: int = 0) -> Value:
    start = normal_axis(start, max(x.ndim, 1))
    return reshape(x, (*x.shape[:start], product(x.shape[start:])))


def expand_dims(x: Value, axis: int) -> Value:
    """`x` with a new axis of size 1 at `axis`."""
    axis = normal_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Value, order: Sequence[int] | None = None) -> Value:
    """Axis i of the result is axis `order[i]` of `x`. By default the axes are reversed."""
    axes = tuple(reversed(range(x.ndim))) if order is None else tuple(normal_axis(axis, x.ndim) for axis in order)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def broadcast_axes(x: Value, shape: Shape, axes: Iterable[int]) -> Value:
    """`x` repeated to fill `shape`, with its own axes at `axes`."""
    return x if x.ndim == len(shape) and x.shape == shape else Broadcast(shape, tuple(axes))(x)


def broadcast_to(x: Value, shape: Iterable[Size | str]) -> Value:
    """`x` repeated to fill `shape`, by NumPy's rules."""
    sizes = as_shape(shape)
    placed = list(enumerate(x.shape, len(sizes) - x.ndim))
    if x.ndim > len(sizes) or any(size not in (1, sizes[axis]) for axis, size in placed):
        refuse(f"broadcast: {x.type} cannot be repeated to the shape {sizes}")
    axes = [axis for axis, size in placed if size == sizes[axis]]
    return broadcast_axes(reshape(x, [sizes[axis] for axis in axes]), sizes, axes)


def full(shape: Iterable[Size | str], fill: float, dtype: str = "float32") -> Value:
    """`fill` everywhere, in a shape that may have run-time sizes."""
    return broadcast_to(constant(fill, dtype), shape)


def zeros_like(x: Value) -> Value:
    """Zeros with the shape and type of `x`, which is not read."""
    return full(x.shape, 0, x.dtype)


def narrow(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    """`length` elements along `axis`, from `start` on."""
    axis = normal_axis(axis, x.ndim)
    start, length = as_shape([start, length])
    return x if (start, length, step) == (0, x.shape[axis], 1) else Slice(axis, start, length, operator.index(step))(x)


def flip(x: Value, axis: int) -> Value:
    """`x` backward along `axis`."""
    length = x.shape[normal_axis(axis, x.ndim)]
    return narrow(x, axis, length - 1, length, -1)


def concat(pieces: Sequence[Value], axis: int = 0) -> Value:
    """The pieces end to end along `axis`. Their other sizes must agree."""
    if not pieces or not all(isinstance(piece, Value) for piece in pieces):
        refuse("concat: wants at least one value, and graph values only; wrap an array in oarlock.constant")
    return pieces[0] if len(pieces) == 1 else Concat(normal_axis(axis, pieces[0].ndim))(*pieces)


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    """Pieces of one shape, side by side along a new axis."""
    return concat([expand_dims(piece, axis) for piece in pieces], axis)


def pad_axis(x: Value, axis: int, before: Size, after: Size, fill: float = 0) -> Value:
    """`x` with so many places of `fill` before and after it along `axis`."""
    axis = normal_axis(axis, x.ndim)

    def margin(length: Size) -> list[Value]:
        return [full(x.type.resized(axis, length).shape, fill, x.dtype)] if length != 0 else []

    return concat([*margin(before), x, *margin(after)], axis)


def spread(x: Value, axis: int, step: int) -> Value:
    """`x` with `step` - 1 zeros between neighbours along `axis`."""
    if step == 1:
        return x
    length = x.shape[axis] * step
    padded = reshape(pad_axis(expand_dims(x, axis + 1), axis + 1, 0, step - 1), x.type.resized(axis, length).shape)
    return narrow(padded, axis, 0, length - (step - 1))
