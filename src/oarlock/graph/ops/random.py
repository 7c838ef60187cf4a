"""Random values: a hash of the seed, the step, the op and the element's place, so threads do not change them."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from oarlock.graph.body import loop_counters
from oarlock.graph.naming import full_name
from oarlock.graph.node import digest
from oarlock.graph.ops import elementwise as e
from oarlock.graph.ops.markers import accrue, named
from oarlock.graph.ops.sources import Variable, arange, constant, size_value
from oarlock.graph.ops.views import reshape
from oarlock.graph.sizes import Shape, Size, as_shape, product
from oarlock.graph.types import HALVES
from oarlock.graph.value import Value

PLACES = "random/places"
"""Names the elements' numbers, which a worker shifts to those of its rows in the whole batch."""


def scrambled(x: Value) -> Value:
    """A bijection in which every bit of the result depends on every bit of `x`, with MurmurHash3's constants."""
    shifts, factors = {
        "int32": ((16, 13, 16), (0x85EBCA6B, 0xC2B2AE35)),
        "int64": ((33, 33, 33), (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53)),
    }[x.dtype]
    for shift, factor in zip(shifts, factors, strict=False):
        x = (x ^ e.shift_right(x, shift)) * np.array(factor, np.uint64).astype(x.dtype)
    return x ^ e.shift_right(x, shifts[-1])


def random_bits(shape: Iterable[Size | str]) -> Value:
    """Uniform int32 values, new at each run of a program and each step of a loop. They follow from the scope's seed."""
    sizes = as_shape(shape)
    # One counter serves as both seed and step: it starts at a random place.
    counter = Variable("random/counter", (), lambda _, generator: generator.integers(2**62), "int64")
    stream = int(digest(full_name(None, "random")), 16) % 2**62
    key = scrambled(scrambled(accrue(counter, counter, constant(1, "int64"))) + stream)
    for step in loop_counters():
        key = scrambled(key + size_value(step))
    return keyed_bits(key, sizes)


def keyed_bits(key: Value, sizes: Shape) -> Value:
    """Uniform int32 values that follow from an int64 scalar."""
    places = named(reshape(arange(product(sizes)), sizes).astype("int32"), PLACES)
    return scrambled(scrambled(places + key.astype("int32")) ^ e.shift_right(key, 32).astype("int32"))


def random_uniform(shape: Iterable[Size | str], dtype: str = "float32") -> Value:
    """Uniform over 2²³ evenly spaced values strictly between 0 and 1."""
    return uniform_from(random_bits(shape), dtype)


def uniform_from(bits: Value, dtype: str = "float32") -> Value:
    wide = "float32" if dtype in HALVES else dtype
    return ((e.shift_right(bits, 9).astype(wide) + 0.5) * 2.0**-23).astype(dtype)


def random_normal(shape: Iterable[Size | str], dtype: str = "float32") -> Value:
    """Mean 0 and deviation 1, by the Box–Muller transform."""
    sizes = as_shape(shape)
    if dtype in HALVES:
        return random_normal(sizes).astype(dtype)
    return e.sqrt(-2 * e.log(random_uniform(sizes, dtype))) * e.cos(2 * math.pi * random_uniform(sizes, dtype))
