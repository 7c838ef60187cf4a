"""Seeded random programs, with the feeds for a few steps of each."""

import numpy as np

import oarlock as ok
from oarlock import nn, optim
from oarlock.graph import ops
from oarlock.graph.node import walk
from oarlock.passes import sparse_gradients
from tests.backends.differential.dense_moves import DenseMoves
from tests.backends.differential.loop_moves import LONGEST_LOOPS, LoopMoves
from tests.backends.differential.product_moves import ProductMoves
from tests.backends.differential.ragged_moves import RaggedMoves

MOST_MOVES = 12
# A large epsilon keeps a step smooth where a gradient is near zero.
OPTIMISERS = (
    lambda: optim.SGD(0.01),
    lambda: optim.SGD(0.01, momentum=0.9),
    lambda: optim.Adam(0.01, eps=0.1),
    lambda: optim.Adagrad(0.01, eps=0.1),
)


class RandomGraph(DenseMoves, LoopMoves, ProductMoves, RaggedMoves):
    """`program`, and `feeds` for each step. One seed gives the same graph and numbers in any float type.

    A `coarse` one may round to 16 bits on the way. `most_moves` cuts it short, to find a smaller one that fails.
    """

    def __init__(self, seed, dtype, *, trains=True, coarse=False, most_moves=None):
        super().__init__(seed, dtype, coarse)
        self.trains = trains
        with ok.namespace():
            self.start()
            moves = self.random.randint(6, MOST_MOVES) if self.chance(0.04) else self.random.randint(1, 3)
            for _ in range(moves)[:most_moves]:
                self.grow()
            self.finish()
        self.program = ok.Program(self.outputs, self.updates, training=trains)
        generator = np.random.default_rng(seed)
        self.feeds = [
            {name: self.draw(generator, name, x, sizes) for name, x in self.program.inputs.items()}
            for sizes in self.step_sizes
        ]

    def start(self):
        starts = {self.product: 15, self.convolution: 8, self.wide_convolution: 0.3 if self.trains else 3}
        starts |= {self.state: 8 * self.trains, self.plain: 60, lambda: self.lookup(self.plain()): 10}
        (start,) = self.random.choices(list(starts), list(starts.values()))
        first = start()
        self.pool.append(first)

    def plain(self):
        return self.leaf(self.shape(self.random.randint(1, 3)), 0.2)

    def grow(self):
        x = self.pool[-1] if self.chance(0.8) else self.random.choice(self.pool)
        moves = {self.unary: 4, self.binary: 6, self.select: 2, self.broadcast: 2, self.einsum: 5}
        moves |= {self.narrowed: 6 * self.coarse, self.dropout: 1}
        if x.ndim:
            moves |= dict.fromkeys([self.reshape, self.transpose, self.slice, self.concat, self.reduce], 4)
            moves |= dict.fromkeys([self.pad, self.take, self.lookup, self.segment_sum, self.put, self.group], 2)
            moves |= {self.softmax: 1, self.sort: 1, self.cumsum: 0.5}
        if self.depth < len(LONGEST_LOOPS) and self.fits(x.shape):
            often = 2 if self.depth == 1 else 1
            moves |= {self.scan: 3 * often, self.while_loop: 1.5 * often, self.cond: 1.5 * often, self.if_else: 0.5}
            moves |= {self.ragged: 6, self.ragged_scan: 1.5} if self.depth == 0 else {}
        (move,) = self.random.choices(list(moves), list(moves.values()))
        result = move(x)
        if self.fits(result.shape) or (result.ndim <= 5 and self.most(result.type.size) <= self.most(x.type.size)):
            self.pool.append(result)

    def state(self):
        """Two square variables whose updates read each other, or other places of themselves."""
        size, batch = self.random.choice([1, 7, 16, 33, 129]), (self.batch,)
        a, b = (ok.Variable(self.name("state"), (size, size), nn.init.normal(), self.dtype) for _ in range(2))
        rules = [
            lambda own, other: other,
            lambda own, other: own.T,
            lambda own, other: 0.5 * own + other.T,
            lambda own, other: ops.concat([own[1:], own[:1]]),
            lambda own, other: ops.concat([other[:, :1], own[:, :-1]], 1),
            lambda own, other: own[::-1] - own.mean(0),
            lambda own, other: ops.tanh(own @ other / size),
            lambda own, other: own[self.ids((size,), size)],
            lambda own, other: ops.put(own, self.ids(batch, size), own[self.ids(batch, size)] + other[0]),
            lambda own, other: ops.tanh(self.inner(own.shape, other, own)),
        ]
        first, second = rules[:1] * 2 if self.chance(0.1) else self.random.choices(rules, k=2)
        self.updates |= {a: first(a, b), b: second(b, a)}
        self.pool.append(self.updates[b])
        return a

    def finish(self):
        ends = [self.pool[-1], *self.some(self.pool[:-1], 0.2)]
        self.outputs |= {self.name("y"): x for x in ends}
        if self.differentiated:
            loss = sum((x * self.leaf(x.shape[-2:], 0)).sum() * self.most(x.type.size) ** -0.5 for x in ends)
            used = {node.key for node in walk([loss])}
            sources = [x for x in [*self.leaves[: -len(ends)], *self.pool[:-1]] if x.node.key in used]
            weights = [x for x in sources if isinstance(x, ok.Parameter)]
            if self.trains and self.chance(0.7) and any(g is not None for g in sparse_gradients(loss, weights)):
                self.updates |= self.random.choice(OPTIMISERS)().updates(loss)
            else:
                sources = sources[:1] + self.some(sources[1:])
                self.outputs |= {self.name("gradient"): g for g in ok.gradients(loss, sources)}
        # Whatever is computed from a ragged feed's sizes alone needs the feed too.
        self.outputs |= {self.name("rows"): x[:0] for x in self.leaves if ".rows" in getattr(x.node.op, "name", "")}
