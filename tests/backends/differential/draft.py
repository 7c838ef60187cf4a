"""A random program while it is being built: its sizes, its leaves, and the values that later moves may use.

Back ends round differently, so a jump (a comparison, or a kink that is differentiated) is only placed on values that
they must agree on exactly: feeds and their rearrangements.
"""

import itertools
import math
import random

import numpy as np

import oarlock as ok
from oarlock import nn
from oarlock.graph import ops
from oarlock.graph.node import walk
from oarlock.graph.ops.sources import Constant, Input
from oarlock.graph.ops.views import Broadcast, Concat, Reshape, Slice, Transpose, broadcast_axes
from oarlock.graph.sizes import as_shape, lower_bound, product, resolve, resolve_shape, upper_bound

AWKWARD_SIZES = (1, 7, 513, 16, 33)
MOST_ELEMENTS = 20_000
MOST_AXES = 4
STEPS = 3


def is_data_dependent(size):
    return upper_bound(size) != size


def is_exact(x):
    return all(isinstance(n.op, Input | Constant | Broadcast | Concat | Reshape | Slice | Transpose) for n in walk([x]))


class Draft:
    """Every name starts with the seed, so that many drafts can be one program."""

    def __init__(self, seed, dtype, coarse):
        self.seed, self.dtype, self.coarse = seed, dtype, coarse
        self.random = random.Random(seed)
        self.differentiated = seed % 2 == 1
        self.numbers = itertools.count()
        self.step_sizes = [{} for _ in range(STEPS)]
        self.batch = self.size(self.name("batch"), self.random.sample([0, 2, 130, *AWKWARD_SIZES], STEPS))
        self.time = self.size(self.name("time"), self.random.choices([0, 1, 2, 7, 16], [1, 3, 3, 3, 3], k=STEPS))
        self.palette = [self.batch, self.batch, self.time, 2, 3, self.random.randint(4, 70)]
        self.palette += self.random.sample(AWKWARD_SIZES, 2)
        self.id_limits, self.row_counts = {}, {}
        self.leaves, self.pool, self.updates = [], [], {}
        self.depth = 0
        """How many loops and branches surround what is being built."""
        # These two give the run-time sizes, whatever else the program reads.
        self.outputs = {str(size): ops.input(str(size), (size,), "uint8") for size in (self.batch, self.time)}

    def name(self, role):
        return f"s{self.seed}_{role}{next(self.numbers)}"

    def size(self, name, values):
        for sizes, value in zip(self.step_sizes, values, strict=True):
            sizes[name] = value
        return as_shape([name])[0]

    def draw(self, generator, name, x, sizes):
        shape = resolve_shape(x.shape, sizes)
        if name in self.id_limits:
            return generator.integers(0, max(resolve(self.id_limits[name], sizes), 1), shape)
        if name in self.row_counts:
            rows = resolve(self.row_counts[name], sizes)
            offsets = np.sort(generator.integers(0, rows + 1, shape))
            offsets[[0, -1]] = 0, rows
            return offsets
        return generator.standard_normal(shape, np.float32).astype(x.dtype)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, probability=0.5):
        return [item for item in items if self.chance(probability)]

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def most(self, size):
        return max(1, *(resolve(upper_bound(size), sizes) for sizes in self.step_sizes))

    def least(self, size):
        return min(resolve(lower_bound(size), sizes) for sizes in self.step_sizes)

    def fits(self, shape):
        return len(shape) <= MOST_AXES and math.prod(map(self.most, shape)) <= MOST_ELEMENTS

    def shape(self, rank, beside=()):
        """Random sizes that are small enough to stand `beside` others."""
        shape = []
        for _ in range(rank):
            room = MOST_ELEMENTS // math.prod(map(self.most, [*beside, *shape]))
            shape.append(self.random.choice([size for size in self.palette if self.most(size) <= room] or [1]))
        return tuple(shape)

    def parameter(self, shape):
        self.leaves.append(ok.Parameter(self.name("weight"), shape, nn.init.normal(), self.dtype))
        return self.leaves[-1]

    def table(self, *row):
        return self.parameter((self.random.choice(AWKWARD_SIZES), *row))

    def leaf(self, shape, weight_chance=0.5):
        """A new feed or parameter. It repeats along any axis whose size depends on the data."""
        own = [1 if is_data_dependent(size) else size for size in shape]
        if all(isinstance(size, int) for size in own) and self.chance(weight_chance):
            self.parameter(own)
        else:
            self.leaves.append(ops.input(self.name("x"), own, self.dtype))
        return ops.broadcast_to(self.leaves[-1], shape)

    def ids(self, shape, below):
        self.id_limits[name := self.name("ids")] = upper_bound(below)
        ids = ops.input(name, [1 if is_data_dependent(size) else size for size in shape], "int64")
        return ops.broadcast_to(ids % below if is_data_dependent(below) else ids, shape)

    def operand(self, shape):
        """A value of this shape, preferably one that is already in use."""
        known = [x for x in self.pool if x.shape == tuple(shape)]
        return self.random.choice(known) if known and self.chance(0.7) else self.leaf(shape)

    def partner(self, x):
        """A value that broadcasts against `x`."""
        if self.chance(0.5):
            return self.operand(x.shape)
        return self.operand([size if self.chance(0.6) else 1 for size in x.shape[self.random.randint(0, x.ndim) :]])

    def filled(self, x, axis):
        """`x`, with something to look up along `axis` at any sizes."""
        return x if self.least(x.shape[axis]) else ops.pad_axis(x, axis, 0, 1, 0.5)

    def fitted(self, x, shape):
        """`x` in another shape: summed over the axes that this lacks, and repeated along the new ones."""
        places, start = {}, 0
        for axis, size in enumerate(x.shape):
            if size in shape[start:]:
                places[axis] = shape.index(size, start)
                start = places[axis] + 1
        if others := [axis for axis in range(x.ndim) if axis not in places]:
            x = self.tamed(x.sum(others), product(x.shape[axis] for axis in others))
        return broadcast_axes(x, shape, list(places.values()))

    def tamed(self, total, terms):
        return total * self.most(terms) ** -0.75

    def may_have_kink(self, *values):
        return not self.differentiated or all(map(is_exact, values))
