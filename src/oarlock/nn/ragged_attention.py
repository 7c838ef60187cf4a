"""Attention of one query for each sequence over that sequence's steps. An empty sequence gives zeros."""

from __future__ import annotations

from oarlock.graph import Ragged, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ragged import expect_aligned
from oarlock.nn.checks import expect_count, feature_width
from oarlock.nn.dense import Linear
from oarlock.nn.layer import Layer


def attend(scores: Ragged, values: Ragged) -> Value:
    """The sum of each sequence's `values`, weighted by the softmax of its `scores`."""
    expect_aligned("attend", scores, values)
    feature_width("attend", values)
    if scores.rows.ndim != 1:
        refuse(f"attend: wants one score for each step, got {scores.rows.type}")
    return values.with_rows(scores.softmax().rows[:, None] * values.rows).sum()


def dot_product_attention(
    query: Value, keys: Ragged, values: Ragged | None = None, *, scale: float | Value | None = None
) -> Value:
    """A step scores `scale`·query·key. `scale` is 1 / √width by default, and `values` are the keys."""
    width = _matching_width("dot_product_attention", query, keys)
    scores = (keys.expand(query * (width**-0.5 if scale is None else scale)) * keys.rows).sum(1)
    return attend(keys.with_rows(scores), keys if values is None else values)


class AdditiveAttention(Layer):
    """A step scores `score`(tanh(`query`(q) + `key`(step))), which are linear layers (Bahdanau et al., 2015).

    `keys(memory)` is the part that no query changes. Compute it before a loop, and pass it in through `static`.
    """

    def __init__(self, width: int, *, name: str | None = None) -> None:
        super().__init__(name)
        expect_count(self.name, "width", width)
        with self.namespace():
            self.query = Linear(width, bias=False, name="query")
            self.key = Linear(width, name="key")
            self.score = Linear(1, bias=False, name="score")

    def keys(self, memory: Ragged) -> Ragged:
        """The memory's projection. Pass it back as `keys`, so that a loop computes it only once."""
        feature_width(self.name, memory)
        return memory.map(self.key)

    def scores(self, query: Value, keys: Ragged) -> Ragged:
        """Each step's score against its sequence's query, before the softmax."""
        projected = self.query(query)
        _matching_width(self.name, projected, keys)
        return keys.with_rows(self.score(ops.tanh(keys.expand(projected) + keys.rows))[:, 0])

    def forward(self, query: Value, memory: Ragged, keys: Ragged | None = None) -> Value:
        return attend(self.scores(query, self.keys(memory) if keys is None else keys), memory)


def _matching_width(title: str, query: Value, keys: Ragged) -> int:
    width = feature_width(title, keys)
    if query.shape != (keys.count, width):
        refuse(
            f"{title}: wants a query of the keys' width {width} for each of the {keys.count} sequences, got "
            f"{query.type}; in a ragged_scan, the memory must come in through `static`"
        )
    return width
