"""Products and convolutions on leaves of their own, large enough to take every path through the tiles."""

import math

from oarlock import nn
from oarlock.graph import ops
from oarlock.graph.ops.views import broadcast_axes
from tests.backends.differential.draft import Draft

WIDTHS = (2, 3, 5, 8, 15, 16, 17, 24, 31, 47, 48, 49, 65, 100, 129, 401, 600)
DEPTHS = (2, 3, 4, 9, 16, 17, 32, 33, 127, 129, 513, 1025, 1100, 2051, 4100)
MOST_OPERAND = 150_000


class ProductMoves(Draft):
    def product(self):
        while True:
            m, k, n = (self.random.choice([*sizes, *[self.batch] * 4, self.time]) for sizes in (WIDTHS, DEPTHS, WIDTHS))
            sizes = {"m": m, "k": k, "n": n, "a": self.random.choice([2, 3, 7, self.time])}
            terms = self.random.choice(["mk kn mn"] * 3 + ["amk akn amn", "mak akn mn", "amk kn amn"]).split()
            if all(math.prod(self.most(sizes[c]) for c in term) <= MOST_OPERAND for term in terms):
                break
        left, right, result = ("".join(self.shuffled(term)) if self.chance(0.5) else term for term in terms)
        a, b = self.leaf([sizes[c] for c in left], 0.1), self.leaf([sizes[c] for c in right], 0.8)
        a, b = (self.unary(x) if self.chance(0.15) else x for x in (a, b))
        y = ops.einsum(f"{left},{right}->{result}", a, b)
        return self.scaled(y, y.ndim - 1) * self.most(k) ** -0.5

    def scaled(self, y, axis):
        """Often shifted and scaled by columns, which freezing takes into the weight."""
        for function in self.some([ops.add, ops.multiply], 0.3):
            y = function(y, broadcast_axes(self.leaf([y.shape[axis]], 1), y.shape, [axis]))
        return y

    def convolution(self):
        pick, rank = self.random.choice, self.random.choice([1, 2, 2, 2, 3])
        groups, ins, outs = pick([1, 1, 1, 2, 3]), pick([1, 2, 3, 8, 17]), pick([1, 2, 6, 16, 19, 33])
        taps, strides, gaps = ([pick(each) for _ in range(rank)] for each in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2]))
        space = [(tap - 1) * gap + self.random.randint(1, 18 // rank) for tap, gap in zip(taps, gaps, strict=True)]
        batch = pick([1, 2, self.time, self.time])
        if self.chance(0.2):
            x, weight = self.leaf([batch, ins * groups, *space], 0), self.leaf([*taps, outs, ins * groups], 0.9)
            y = nn.conv_transpose(x, weight, strides, dilation=gaps, groups=groups)
        else:
            x, weight = self.leaf([batch, ins * groups, *space], 0), self.leaf([*taps, ins, outs * groups], 0.9)
            y = nn.conv(x, weight, strides, pick([0, 1, 2, "same"]), gaps, groups)
        y = self.scaled(y, 1) * (ins * math.prod(taps)) ** -0.5
        if self.chance(0.3) and min(y.shape[2:]) >= 2:
            pool = nn.max_pool if self.may_have_kink(y) else nn.avg_pool
            y = pool(y, pick([2, min(3, *y.shape[2:])]), pick([1, 2]), pick([0, 1]), ceil_mode=self.chance(0.5))
        return y

    def wide_convolution(self):
        """Of the kind that takes Winograd's method once its weight is a constant."""
        ins, outs, height, width = (self.random.randint(*span) for span in ((64, 70), (64, 81), (3, 4), (12, 19)))
        x = self.leaf([self.random.choice([1, self.time]), ins, height, width], 0)
        y = nn.conv(x, self.parameter([3, 3, ins, outs]), (self.random.randint(1, 2), 1), self.random.randint(0, 1))
        return self.scaled(y, 1) / 24
