"""Polynomials of degree four in a few dozen variables, evaluated by matrix products over few redundant terms.

Σₖ left[p, k]·right[q, k]·pair[p]·pair[q], over the products `pair` of two variables, names most monomials six times.
Here the variables are dealt into groups. Either two of a monomial's variables share a group, and one block of
coefficients holds it: pairs within a group by all pairs. Or its variables lie in four groups, and the second of those
has a block for it: pairs that end in that group by pairs across later groups. For 40 variables that is 142,150
coefficients in place of 672,400.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oarlock.graph import Array, Value, ops

_GROUP_SIZE = 5  # Smaller groups leave fewer coefficients, but in more and thinner blocks.


@dataclass(frozen=True)
class Quartic:
    variables: int

    @cached_property
    def pairs(self) -> Array:
        """(2, pairs): each m ≤ n."""
        return np.stack(np.triu_indices(self.variables))

    @cached_property
    def blocks(self) -> list[tuple[Array, Array]]:
        """For each block, the numbers of the pairs along its rows and along its columns."""
        first, second = self.pairs // _GROUP_SIZE
        within = np.flatnonzero(first == second)
        across = [
            (np.flatnonzero((first < second) & (second == group)), np.flatnonzero((group < first) & (first < second)))
            for group in range(1, second.max() - 1)
        ]
        return [(within, np.arange(len(first))), *across]

    @property
    def coefficients(self) -> int:
        return sum(len(rows) * len(columns) for rows, columns in self.blocks)

    def _monomials(self, rows: Array, columns: Array) -> Array:
        """For each product of a row's pair and a column's, a number that its monomial alone has."""
        factors = np.broadcast_arrays(*self.pairs[:, rows, None], *self.pairs[:, None, columns])
        return np.asarray(np.ravel_multi_index(tuple(np.sort(factors, 0)), [self.variables] * 4)).reshape(-1)

    def _places(self) -> Array:
        """Where, in the blocks, each product of two pairs has its coefficient."""
        held, places = np.unique(np.concatenate([self._monomials(*block) for block in self.blocks]), return_index=True)
        every = np.arange(self.pairs.shape[1])
        return places[np.searchsorted(held, self._monomials(every, every))].astype(np.int32)

    def __call__(self, x: Value, left: Value, right: Value) -> Value:
        """The polynomial at each column of `x`. The factors are (pairs, k)."""
        terms = ops.einsum("pk,qk->pq", left, right).reshape(-1)
        coefficients = ops.segment_sum(terms, ops.constant(self._places()), self.coefficients)
        start, sums = 0, list[Value]()
        for rows, columns in self.blocks:
            block = coefficients[start : start + len(rows) * len(columns)].reshape(len(rows), len(columns))
            sums.append(ops.einsum("pq,qr->pr", block, self._products(x, columns)))
            start += len(rows) * len(columns)
        within, *across = (rows for rows, _ in self.blocks)
        total = (sums[0] * self._products(x, within)).sum(0)
        # A later block's rows are all pairs of two runs of variables, so their products need not be formed.
        for rows, by_row in zip(across, sums[1:], strict=True):
            first, second = (x[np.unique(each)] for each in self.pairs[:, rows])
            total += ((by_row.reshape(first.shape[0], *second.shape) * second).sum(1) * first).sum(0)
        return total

    def _products(self, x: Value, numbers: Array) -> Value:
        first, second = self.pairs[:, numbers]
        return x[first] * x[second]
