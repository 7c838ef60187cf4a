"""Element-wise work, views, sums and lookups. A move takes a value and gives a new one."""

import itertools
import string

from oarlock import nn
from oarlock.graph import ops
from oarlock.graph.sizes import product
from oarlock.graph.types import HALVES
from tests.backends.differential.draft import AWKWARD_SIZES, Draft, is_data_dependent, is_exact


class DenseMoves(Draft):
    def unary(self, x):
        functions = [
            ops.tanh,
            ops.negative,
            nn.sigmoid,
            nn.softplus,
            lambda x: ops.exp(-x * x),
            lambda x: ops.expm1(ops.tanh(x)),
            lambda x: ops.log(x * x + 1.5),
            lambda x: ops.log1p(x * x),
            lambda x: ops.sqrt(x * x + 1),
            lambda x: 0.5 * x - 0.25,
            ops.sin,
            ops.erf,
        ]
        if self.may_have_kink(x):
            functions += [ops.abs, nn.relu, lambda x: ops.clip(x, -0.5, 0.5)]
        else:
            functions += [lambda x: abs(x) * ops.tanh(x), lambda x: nn.relu(x) * ops.tanh(x), ops.stop_gradient]
        return self.random.choice(functions)(x)

    def binary(self, x):
        other = self.partner(x)
        functions = [ops.add, ops.subtract, lambda a, b: a * ops.tanh(b), lambda a, b: a / (1 + b * b)]
        kinked = [ops.maximum, ops.minimum] if self.may_have_kink(x, other) else [ops.add, ops.subtract]
        return self.random.choice(functions + kinked)(*self.shuffled([x, other]))

    def select(self, x):
        judge = self.partner(x)
        return ops.where(judge > 0.25 if is_exact(judge) else self.ids(judge.shape, 3) == 1, x, self.partner(x))

    def softmax(self, x):
        return self.random.choice([nn.softmax, nn.log_softmax])(x, self.axis(x))

    def broadcast(self, x):
        axis = self.random.randint(0, x.ndim)
        return ops.broadcast_to(ops.expand_dims(x, axis), (*x.shape[:axis], *self.shape(1, x.shape), *x.shape[axis:]))

    def reshape(self, x):
        """Regroups the axes, so that the new ones need not line up with the old."""
        sizes = [part for size in x.shape for part in {16: (2, 8), 33: (3, 11), 513: (27, 19)}.get(size, (size,))]
        sizes = self.shuffled(sizes) if self.chance(0.4) else sizes
        cuts = [0, *self.some(range(1, len(sizes)), 0.6), len(sizes)]
        return x.reshape([product(sizes[start:end]) for start, end in itertools.pairwise(cuts)])

    def transpose(self, x):
        return x.transpose(*self.shuffled(range(x.ndim)))

    def slice(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        parts = [slice(None, None, -1)]
        if isinstance(size, int) and size:
            start = self.random.randrange(size)
            parts += [start, slice(start, None, self.random.choice([1, 2, 3, -1, -2])), slice(start + 1)]
        elif not is_data_dependent(size) and self.least(size):
            parts += [0, -1, slice(1, None), slice(-1)]
        return x[(slice(None),) * axis + (self.random.choice(parts),)]

    def concat(self, x):
        axis = self.axis(x)
        rest = x.type.resized(axis).shape
        others = [self.operand(x.type.resized(axis, *self.shape(1, rest)).shape), *self.some([x, ops.tanh(x)], 0.3)]
        return ops.concat(self.shuffled([x, *others]), axis)

    def pad(self, x):
        margins = self.random.choices([0, 1, 3, self.time], k=2)
        return ops.pad_axis(x, self.axis(x), *margins, fill=self.random.choice([0, 0.5]))

    def reduce(self, x):
        axes, keepdims = self.some(range(x.ndim), 0.4) or [self.axis(x)], self.chance(0.3)
        is_filled = all(self.least(x.shape[axis]) for axis in axes)
        if is_filled and self.may_have_kink(x) and self.chance(0.5):
            return self.random.choice([ops.max, ops.min])(x, axes, keepdims)
        if is_filled and self.chance(0.3):
            return x.mean(axes, keepdims)
        return self.tamed(x.sum(axes, keepdims), product(x.shape[axis] for axis in axes))

    def einsum(self, x):
        left = string.ascii_lowercase[: x.ndim]
        sizes = dict(zip(left, x.shape, strict=True))
        shared = self.some(left, 0.6)
        summed = self.some(shared, 0.7)
        kept = [letter for letter in left if letter not in summed]
        larger = max(([sizes[c] for c in letters] for letters in (kept, shared)), key=lambda s: self.most(product(s)))
        new = dict(zip("yz", self.shape(self.random.choice([0, 1, 1, 1, 2]), larger), strict=False))
        sizes |= new
        right, result = ("".join(self.shuffled([*letters, *new])) for letters in (shared, kept))
        other = self.operand([sizes[letter] for letter in right])
        terms, values = zip(*self.shuffled([(left, x), (right, other)]), strict=True)
        total = ops.einsum(f"{','.join(terms)}->{result}", *values)
        return ops.tanh(self.tamed(total, product(sizes[letter] for letter in summed)))

    def take(self, x):
        x = self.filled(x, axis := self.axis(x))
        shape = self.shape(self.random.randint(0, 2), x.type.resized(axis).shape)
        return ops.take(x, self.ids(shape, x.shape[axis]), axis)

    def lookup(self, x):
        """Adds rows of a table that nothing else reads, so that its gradient is sparse."""
        table = self.table(*(size for size in x.shape[-1:] if isinstance(size, int) and size <= 33))
        for _ in range(self.random.randint(1, 2)):
            x = x + table[self.ids(x.shape[: x.ndim + 1 - table.ndim], table.shape[0])]
        return x

    def segment_sum(self, x):
        axis = self.axis(x)
        id_shape = x.shape[axis : axis + self.random.randint(1, 2)]
        (segments,) = self.shape(1, (*x.shape[:axis], *x.shape[axis + len(id_shape) :]))
        segments += not self.least(segments)
        return self.tamed(ops.segment_sum(x, self.ids(id_shape, segments), segments, axis), product(id_shape))

    def put(self, x):
        x, count = self.filled(x, 0), self.shape(1, x.shape[1:])
        return ops.put(x, self.ids(count, x.shape[0]), self.operand((*count, *x.shape[1:])))

    def group(self, x):
        distinct, places = ops.unique(self.ids(x.shape[:1], self.random.choice(AWKWARD_SIZES)))
        if not self.depth:
            self.outputs[self.name("distinct")] = distinct
        sums = self.tamed(ops.segment_sum(x, places, distinct.shape[0]), x.shape[0])
        return sums[places] if self.chance(0.4) else sums

    def sort(self, x):
        axis = self.axis(x)
        keys = x if is_exact(x) else self.ids(x.shape, 5)
        return ops.take_along_axis(x, ops.argsort(keys, axis, descending=self.chance(0.5)), axis)

    def cumsum(self, x):
        axis = self.axis(x)
        return self.tamed(ops.cumsum(x, axis), x.shape[axis])

    def narrowed(self, x):
        """Goes through 16 bits, where results are allowed to be that coarse."""
        half = self.random.choice(HALVES)
        if not self.coarse or self.dtype == "float64":
            half = self.dtype
        return self.unary(ops.tanh(x).astype(half)).astype(self.dtype)

    def dropout(self, x):
        return nn.dropout(x, 0.25, shared_axes=self.some(range(x.ndim), 0.2))
