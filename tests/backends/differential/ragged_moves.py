"""Ragged values and ragged loops. Sequences may be empty, and so may the batch."""

import oarlock as ok
from oarlock.graph import Ragged, ops
from oarlock.graph.ragged import OFFSETS, POOLINGS, ROWS
from tests.backends.differential.draft import Draft


class RaggedMoves(Draft):
    def sequences(self, x, levels=1):
        """A new ragged feed, with `x` mixed into its rows."""
        name, count = self.name("ragged"), self.batch
        for level in range(levels):
            most = [3 * sizes[str(count)] + 9 if sizes[str(count)] else 0 for sizes in self.step_sizes]
            count = self.size(name + ROWS * (level + 1), [self.random.randint(0, min(each, 150)) for each in most])
            self.row_counts[name + ROWS * level + OFFSETS] = count
        row = x.shape[-1:] if x.ndim and x.shape[-1] in range(34) else self.random.choice([(), (3,), (17,)])
        ragged = ok.ragged_input(name, row, self.dtype, count=str(self.batch), levels=levels)
        self.leaves.append(ragged.rows)
        if self.chance(0.4):
            return ragged
        return ragged.with_rows(ragged.rows + ragged.expand(self.fitted(x, (ragged.count, *row))))

    def pooled(self, ragged):
        return ragged.pool(self.random.choice([m for m in POOLINGS if m != "max" or self.may_have_kink(ragged.rows)]))

    def ragged(self, x):
        if self.chance(0.15):
            nested = self.sequences(x, levels=2)
            ragged = nested.merged() if self.chance(0.5) else nested.grouped(self.pooled(nested))
        else:
            ragged = Ragged.from_dense(x) if x.ndim > 1 and self.chance(0.15) else self.sequences(x)
        few, count = self.random.randint(1, 3), ragged.count
        changes = [
            lambda r: r,
            lambda r: r.map(self.unary),
            Ragged.reversed,
            Ragged.softmax,
            lambda r: r.shifted(self.random.choice([-few, few])),
            lambda r: r.filter(self.ids(r.owners.shape, 2) == 0),
            lambda r: r.slice(self.ids([count], 5) - 2, self.random.choice([None, -1, few])),
            lambda r: r.concat(r.map(ops.negative)),
            lambda r: r.pool_windows("sum", few, from_end=self.chance(0.5)),
            lambda r: r.from_padded(r.to_padded(few)[0]),
            lambda r: Ragged.from_dense(r.at(self.ids([count, few], 5) - 1)),
        ]
        ragged = self.random.choice(changes)(ragged)
        return self.pooled(ragged) if self.chance(0.6) else ragged.rows

    def ragged_scan(self, x):
        ragged = self.sequences(x)
        shape = (ragged.count, *ragged.rows.shape[1:])
        static = self.random.choice([[], [], [self.operand(shape)], [ragged]])

        def step(carry, item, given):
            state = self.next_carry(carry, sum((y.mean() if isinstance(y, Ragged) else y for y in given), item))
            return state, self.einsum_by_rows(state) if self.chance(0.3) else state

        last, outputs = ok.ragged_scan(step, self.operand(shape), ragged, static=static, reverse=self.chance(0.5))
        return self.random.choice([last, outputs.rows])

    def einsum_by_rows(self, rows):
        return rows @ self.parameter([rows.shape[1], 5]) if rows.ndim == 2 else rows
