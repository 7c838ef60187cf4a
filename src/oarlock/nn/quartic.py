"""Polynomials of degree four in a few dozen variables, evaluated by matrix products over few redundant terms.

Σₖ left[p, k]·right[q, k]·pair[p]·pair[q], over the products `pair` of two variables, names most monomials six times.
Here the variables are dealt into four groups. Of a monomial's four variables, either two share a group or there is one
from each, so two blocks of coefficients hold every monomial: pairs within a group by all pairs, and pairs across the
first two groups by pairs across the last two. For 40 variables that is 190,400 coefficients in place of 672,400.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oarlock.graph import Array, Value, ops

_GROUPS = 4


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
        first, second = self.pairs * _GROUPS // self.variables
        within = np.flatnonzero(first == second)
        low, high = (np.flatnonzero((first == group) & (second == group + 1)) for group in (0, 2))
        return [(within, np.arange(len(first))), (low, high)]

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
        start, parts = 0, []
        for rows, columns in self.blocks:
            block = coefficients[start : start + len(rows) * len(columns)].reshape(len(rows), len(columns))
            row_pairs, column_pairs = (x[m] * x[n] for m, n in (self.pairs[:, rows], self.pairs[:, columns]))
            parts.append((ops.einsum("pq,qr->pr", block, column_pairs) * row_pairs).sum(0))
            start += len(rows) * len(columns)
        return parts[0] + parts[1]
