"""Values that come from no other value: feeds, state, constants and counts."""

from __future__ import annotations

import hashlib
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from oarlock.graph.node import Node, Op, digest, expect, refuse
from oarlock.graph.sizes import Bindings, Formula, Size, as_shape, lone_symbol, resolve, resolve_shape
from oarlock.graph.types import FLOATS, Array, Type, known_to_numpy
from oarlock.graph.value import Value

Initializer: TypeAlias = Callable[[tuple[int, ...], "np.random.Generator"], ArrayLike]
"""Makes a variable's first contents from its shape and a seeded generator. The result is broadcast to the shape."""


@dataclass(frozen=True)
class Input(Op):
    name: str
    type: Type

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(not inputs, "no inputs")
        return [self.type]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        raise LookupError(f"{self.name} was not supplied")


@dataclass(frozen=True)
class State(Op):
    name: str
    type: Type

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(not inputs, "no inputs")
        expect(all(isinstance(size, int) or lone_symbol(size) for size in self.type.shape), "numbers or names as sizes")
        return [self.type]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        raise LookupError(f"{self.name} was not supplied")


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Op):
    array: Array

    def __repr__(self) -> str:
        contents = hashlib.sha256(self.array.reshape(-1).view(np.uint8).data).hexdigest()
        return f"Constant({digest(self.array.dtype.name, self.array.shape, contents)})"

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(not inputs, "no inputs")
        return [Type(self.array.shape, self.array.dtype.name)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [self.array]


@dataclass(frozen=True)
class Arange(Op):
    """`start`, `start` + 1, and so on. With `length` 1 it turns a run-time size into a value."""

    start: Size
    length: Size

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(not inputs, "no inputs")
        return [Type((self.length,), "int64")]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return [resolve(self.start, sizes) + np.arange(resolve(self.length, sizes), dtype=np.int64)]


class Variable(Value):
    """Named state that a Scope holds between runs. Variables with one name are one tensor."""

    __slots__ = ("initializer", "name")

    def __init__(
        self, name: str, shape: Iterable[Size | str], initializer: Initializer | None = None, dtype: str = "float32"
    ) -> None:
        node = Node(State(name, Type(as_shape(shape), dtype)), ())
        super().__init__(node, 0, node.outputs[0].type)
        node.outputs = (self,)
        self.name = name
        self.initializer = initializer

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {self.type}>"

    def first_contents(self, seed: int) -> Array:
        """Depends on the seed and the name alone, so adding a layer does not change how the others start."""
        return self.drawn(resolve_shape(self.shape, {}), self.generator(seed))

    def generator(self, seed: int) -> np.random.Generator:
        """The random numbers from which it starts, fixed by `seed` and its name."""
        return np.random.default_rng(int(digest(seed, self.name), 16))

    def drawn(self, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        """Starting values of this shape, from its initialiser."""
        assert self.initializer is not None
        return np.broadcast_to(np.asarray(self.initializer(shape, generator), self.dtype), shape)


class Attributes(TypedDict, total=False):
    """How optimisers treat a parameter."""

    trainable: bool
    rate_scale: float
    """Multiplies the learning rate."""
    decay_scale: float
    """Multiplies the optimiser's `weight_decay`."""
    l1: float
    l2: float
    """This multiple of the weight is added to its gradient."""
    momentum: float | None
    """Replaces the optimiser's, as `clip_value` does."""
    clip_value: float | None
    pruned: float
    """The share of the weights, the smallest when training starts, that is held at zero."""


class Parameter(Variable):
    """A variable that optimisers train."""

    __slots__ = ("clip_value", "decay_scale", "l1", "l2", "momentum", "pruned", "rate_scale", "trainable")

    def __init__(
        self,
        name: str,
        shape: Iterable[Size | str],
        initializer: Initializer | None = None,
        dtype: str = "float32",
        **attributes: Unpack[Attributes],
    ) -> None:
        super().__init__(name, shape, initializer, dtype)
        if self.dtype not in FLOATS:
            refuse(f"the parameter {name} wants a float type, not {dtype}; other state is a Variable")
        self.trainable = True
        self.rate_scale = self.decay_scale = 1.0
        self.l1 = self.l2 = self.pruned = 0.0
        self.momentum: float | None = None
        self.clip_value: float | None = None
        self.configure(**attributes)

    def configure(self, **attributes: Unpack[Attributes]) -> None:
        """Sets attributes that optimisers read, such as `trainable` or `rate_scale`."""
        for name, setting in attributes.items():
            if name not in Attributes.__annotations__:
                refuse(f"a parameter has no attribute {name}; choose from {', '.join(Attributes.__annotations__)}")
            setattr(self, name, setting)


def input(name: str, shape: Iterable[Size | str], dtype: str = "float32") -> Value:
    """A value that is fed by name. A string in `shape`, such as "batch", is a size that may change between runs."""
    return Input(name, Type(as_shape(shape), dtype))()


def constant(contents: ArrayLike, dtype: str | None = None) -> Value:
    """A fixed tensor. Python floats become float32; NumPy arrays keep their type."""
    try:
        array = np.array(contents, known_to_numpy(dtype), order="C")
    except (OverflowError, TypeError, ValueError) as error:
        refuse(f"constant: {reprlib.repr(contents)} cannot be held as {dtype or 'an array'}: {error}")
    if dtype is None and array.dtype == np.float64 and not isinstance(contents, np.ndarray):
        array = array.astype(np.float32)
    array.flags.writeable = False
    return Constant(array)()


def arange(length: Size | str) -> Value:
    """The int64 numbers from 0 up to, not including, `length`."""
    return Arange(0, *as_shape([length]))()


def size_value(size: Size) -> Value:
    """A size as an int64 scalar."""
    return Arange(size, 1)().reshape(()) if isinstance(size, Formula) else constant(size, "int64")
