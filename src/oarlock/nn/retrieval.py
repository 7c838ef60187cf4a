"""Learning to pick one item among very many, and finding the best of them."""

from __future__ import annotations

import functools
import math

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.sizes import Shape
from oarlock.nn.checks import expect_count, fixed_size

_EXCLUDED = -1e30


def sampled_softmax(positive: Value, negative: Value, items: Value, negative_items: Value) -> Value:
    """Each row's −log softmax of its own item's logit among its logits for negatives that the batch shares.

    `positive` and `items` are (batch,), `negative` is (batch, negatives) and `negative_items` is (negatives,). A
    negative that is the row's own item is left out, so the batch's items may serve as the negatives. Unless the
    negatives are uniform, subtract from every logit the log of its item's chance to be drawn.
    """
    if positive.ndim != 1 or items.shape != positive.shape or negative.shape != (*items.shape, *negative_items.shape):
        types = ", ".join(str(x.type) for x in (positive, negative, items, negative_items))
        refuse(f"sampled_softmax: wants (batch,), (batch, negatives), (batch,) and (negatives,), got {types}")
    negative = ops.where(items[:, None] == negative_items, _EXCLUDED, negative)

    def log_total(positive: Value, negative: Value) -> Value:
        largest = ops.maximum(positive, negative.max(1))
        return largest + ops.log(ops.exp(positive - largest) + ops.exp(negative - largest[:, None]).sum(1))

    def gradient(g: Value, y: Value, positive: Value, negative: Value) -> list[Value]:
        return [g * ops.exp(positive - y), g[:, None] * ops.exp(negative - y[:, None])]

    return ops.composite("sampled_softmax", log_total, positive, negative, gradient=gradient) - positive


def uniform_shares(shape: Shape) -> Value:
    """Between 0 and 1 in 2³² steps. Those of `random_uniform` are too few to reach each of many millions of ids."""
    return (ops.random_bits(shape).astype("float64") + 0.5) * 2.0**-32 + 0.5


def uniform_ids(count: int, shape: Shape) -> Value:
    """Random ids below `count`, new at each step."""
    expect_count("uniform_ids", "count", count)
    return (uniform_shares(shape) * count).astype("int64")


def best_scores(interests: Value, items: Value) -> Value:
    """(batch, items): the largest product of each of `items` with any of a row's (batch, interests, width)."""
    scores = [ops.einsum("bw,nw->bn", interests[:, k], items) for k in range(fixed_size("best_scores", interests, 1))]
    return functools.reduce(ops.maximum, scores)


def top_items(scores: Value, k: int) -> tuple[Value, Value]:
    """`top_k` of (batch, items) without a full sort: the best `k` lie in the `k` blocks with the best maxima."""
    expect_count("top_items", "k", k)
    count = fixed_size("top_items", scores, 1)
    if scores.ndim != 2 or k > count:
        refuse(f"top_items: wants scores of (batch, items) with at least {k} items, got {scores.type}")
    size = math.isqrt(count // k)
    batch, blocks = scores.shape[0], -(-count // size)
    padded = ops.pad(scores, [(0, blocks * size - count)], fill=-math.inf).reshape(batch, blocks, size)
    chosen = ops.sort(ops.top_k(padded.max(2), k)[1])  # In order, so that ties go to the first item.
    candidates = padded.reshape(batch * blocks, size)[ops.arange(batch)[:, None] * blocks + chosen]
    best, places = ops.top_k(candidates.flatten(1), k)
    return best, ops.take_along_axis(chosen, places // size) * size + places % size
