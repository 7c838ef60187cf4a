"""A linear-chain conditional random field (Lafferty et al., 2001)."""

from __future__ import annotations

from oarlock.graph import Initializer, Ragged, Value, ops, ragged_scan
from oarlock.graph.ragged import expect_aligned
from oarlock.graph.types import float_limits
from oarlock.nn import init
from oarlock.nn.checks import expect_labels, feature_width
from oarlock.nn.layer import Layer

IMPOSSIBLE = -1e30
"""Stands in for a log-probability of −∞, whose differences and gradients would be NaN."""


class CRF(Layer):
    """A path of tags scores `start`[first] + Σ emissions + Σ `transitions`[from, to] + `end`[last].

    Emissions have a row of scores for each step, one for each tag. Any score may be very negative, or −∞.
    """

    def __init__(self, *, weight_init: Initializer | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self.weight_init = weight_init or init.uniform(-0.1, 0.1)

    def forward(self, emissions: Ragged, tags: Ragged) -> Value:
        """For each sequence, −log of the probability of its `tags`. An empty one gives 0."""
        scores, transitions = self._scores(emissions)
        expect_aligned(self.name, emissions, tags)
        expect_labels(self.name, scores.rows, tags.rows)
        tags, count = tags.with_rows(tags.rows.astype("int64")), transitions.shape[0]
        emitted = ops.where(ops.one_hot(tags.rows, count, "bool"), scores.rows, 0).sum(1)
        moved = ops.where(tags.is_first, 0, transitions.flatten()[tags.shifted(1).rows * count + tags.rows])
        return _log_partition(scores, transitions) - tags.with_rows(emitted + moved).sum()

    def decode(self, emissions: Ragged) -> Ragged:
        """The tags of each sequence's best path, by Viterbi's algorithm."""
        scores, transitions = self._scores(emissions)

        def ahead(arriving: Value, row: Value) -> tuple[Value, Value]:
            best = arriving + row
            best -= best.max(1, keepdims=True)
            return (best[:, :, None] + transitions).max(1), best

        def back(leaving: Value, best: Value) -> tuple[Value, Value]:
            tag = (best + leaving).argmax(1)
            return transitions.T[tag], tag

        zeros = _per_tag(scores, 0)
        tags: Ragged = ragged_scan(back, zeros, ragged_scan(ahead, zeros, scores)[1], reverse=True)[1]
        return tags

    def _scores(self, emissions: Ragged) -> tuple[Ragged, Value]:
        """The emissions with `start` and `end` added in, and the transitions."""
        tags = feature_width(self.name, emissions)
        start, end, transitions = (
            self.parameter(role, (tags,) * rank, self.weight_init, emissions.rows.dtype)
            for role, rank in (("start", 1), ("end", 1), ("transitions", 2))
        )
        edges = ops.where(emissions.is_first[:, None], start, 0) + ops.where(emissions.is_last[:, None], end, 0)
        scores = emissions.with_rows(ops.maximum(emissions.rows + edges, IMPOSSIBLE))
        return scores, ops.maximum(transitions, IMPOSSIBLE)


def _per_tag(scores: Ragged, fill: float) -> Value:
    return ops.full((scores.count, scores.rows.shape[1]), fill, scores.rows.dtype)


def _log_partition(scores: Ragged, transitions: Value) -> Value:
    """log Σ exp(score) over all paths: by matrix products, but in logarithms for a sequence where those underflow."""
    totals, underflows = _by_products(scores, transitions)
    redone = ops.nonzero(underflows)
    return ops.put(totals, redone, _by_logarithms(scores.take(redone), transitions))


def _by_products(scores: Ragged, transitions: Value) -> tuple[Value, Value]:
    # A sum above this has lost nothing that matters to terms that fell below the smallest float.
    floor = float(float_limits(scores.rows.dtype).tiny) ** 0.75
    best_arrivals = ops.stop_gradient(transitions.max(0))
    moves = ops.exp(transitions - best_arrivals)
    rows = scores.rows + ops.where(scores.is_first[:, None], 0, best_arrivals)
    shifts = ops.stop_gradient(rows.max(1))

    def step(arriving: Value, weights: Value) -> tuple[Value, list[Value]]:
        here = arriving * weights
        total, onward = here.sum(1), here @ moves
        return ops.where(onward > floor, onward, floor) / ops.stop_gradient(total)[:, None], [total, onward.min(1)]

    _, (totals, least) = ragged_scan(step, _per_tag(scores, 1), scores.with_rows(ops.exp(rows - shifts[:, None])))
    # Every total but the last is a scale that was divided out and is put back, so it needs no gradient.
    logarithms = ops.log(ops.where(scores.is_last, totals.rows, ops.stop_gradient(totals.rows))) + shifts
    underflows = (least.rows <= floor) & ~scores.is_last
    return scores.with_rows(logarithms).sum(), scores.with_rows(underflows.astype("int64")).sum() > 0


def _by_logarithms(scores: Ragged, transitions: Value) -> Value:
    def step(arriving: Value, row: Value) -> tuple[Value, Value]:
        here = arriving + row
        total = ops.logsumexp(here, 1)
        return ops.logsumexp((here - total[:, None])[:, :, None] + transitions, 1), total

    totals: Ragged = ragged_scan(step, _per_tag(scores, 0), scores)[1]
    return totals.sum()
