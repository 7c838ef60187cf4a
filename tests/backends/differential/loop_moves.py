"""Loops and branches, whose bodies are random moves in turn."""

from oarlock.graph import ops
from oarlock.graph.body import loop_counters
from tests.backends.differential.draft import Draft

LONGEST_LOOPS = (33, 7, 3)
"""At each depth."""


class LoopMoves(Draft):
    def inner(self, shape, *given):
        """A body's result: a move or two on what it is given and on the values around it."""
        outer, self.pool = self.pool, [*self.pool, *given]
        self.depth += 1
        for _ in range(self.random.choice([1, 1, 2])):
            self.grow()
        result, self.pool = self.pool[-1], outer
        self.depth -= 1
        return self.fitted(result, shape)

    def next_carry(self, carry, item):
        """It contracts, so that rounding errors do not grow with the length."""
        return ops.tanh(0.4 * self.inner(carry.shape, item, carry) + item)

    def scan(self, x):
        if not x.ndim or self.most(x.shape[0]) > LONGEST_LOOPS[self.depth]:
            x = self.fitted(x, (self.time if self.depth == 0 else self.random.randint(1, 3), *x.shape[1:]))
        swaps = self.chance(0.3)

        def step(carries, item):
            state = self.next_carry(carries[0], item + 0.25 * carries[1] if swaps else item)
            return [state, *carries[:swaps]], self.random.choice([state, carries[0], state - carries[-1]])

        firsts = [self.operand(x.shape[1:]) for _ in range(1 + swaps)]
        lasts, stacked = ops.scan(step, firsts, x, reverse=self.chance(0.5))
        return self.random.choice([lasts[-1], stacked, stacked + lasts[0]])

    def while_loop(self, x):
        """The condition may fail at once, or hold for longer than the loop is allowed to run."""
        most, wanted = self.random.choice([1, 3, self.time if self.depth == 0 else 2]), self.ids((), 5)

        def step(carries):
            state = self.next_carry(carries[1], x)
            return [carries[0] + 1, state], state

        firsts = [ops.constant(0, "int64"), self.operand(x.shape)]
        (_, last), stacked, done = ops.while_loop(lambda carries: carries[0] < wanted, step, firsts, most)
        return self.random.choice([last, stacked, last * done.astype(self.dtype)])

    def cond(self, x):
        number = sum(map(ops.size_value, loop_counters()), self.ids((), 2))
        otherwise = self.random.choice([lambda: x, lambda: self.inner(x.shape, x)])
        return ops.cond(number % 2 == 0, lambda: self.inner(x.shape, x), otherwise)

    def if_else(self, x):
        x = x if x.ndim else x[None]
        return ops.if_else(self.ids(x.shape[:1], 2) == 0, lambda rows: self.inner(rows.shape, rows), ops.negative, x)
