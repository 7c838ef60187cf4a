"""Output layers for very many classes. Each gives a loss per sample from a few rows of its weight."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ops.elementwise import as_value
from oarlock.graph.sizes import Shape
from oarlock.nn.activations import softplus
from oarlock.nn.checks import expect_count, expect_labels
from oarlock.nn.layer import Layer
from oarlock.nn.retrieval import uniform_ids, uniform_shares
from oarlock.nn.sparse import PADDING, SelectiveLinear


class NCE(Layer):
    """Noise-contrastive estimation (Gutmann and Hyvärinen, 2010): tells the label from `negatives` random classes.

    With o = σ(score) and b = negatives·q(class), the label costs −log(o / (o + b)) and each negative
    −log(b / (o + b)). The noise q is uniform, or in proportion to `frequencies`.
    """

    def __init__(
        self, classes: int, negatives: int = 10, frequencies: ArrayLike | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name)
        expect_count(self.name, "classes", classes)
        expect_count(self.name, "negatives", negatives)
        self.classes = int(classes)
        self.negatives = negatives
        self.noise = None
        if frequencies is not None:
            counts = np.asarray(frequencies, "float64")
            if counts.shape != (classes,) or counts.min() < 0 or not 0 < counts.sum() < math.inf:
                refuse(f"{self.name}: wants {classes} finite frequencies, none negative and not all 0")
            self.noise = counts / counts.sum()
        with self.namespace():
            self.scores = SelectiveLinear(classes, name="scores")

    def forward(self, x: Value, labels: Value, negatives: Value | None = None) -> Value:
        """`negatives`, a list of classes for each row, replaces the draws."""
        expect_labels(self.name, x, labels)
        shape = (*labels.shape, self.negatives)
        negatives = self.draw(shape) if negatives is None else negatives
        if negatives.shape != shape:
            refuse(f"{self.name}: wants negatives of shape {shape}, got {negatives.type}")
        ids = ops.arange(self.classes)[ops.concat([labels.astype("int64")[..., None], negatives], -1)]
        chance = 1 / self.classes if self.noise is None else ops.constant(self.noise, x.dtype)[ids]
        odds = -softplus(-self.scores(x, ids)) - ops.log(as_value(self.negatives * chance, x.dtype))
        return softplus(ops.where(ops.arange(self.negatives + 1) == 0, -odds, odds)).sum(-1)

    def log_probabilities(self, x: Value) -> Value:
        """log o for every class. Training brings the sum of o near to 1."""
        return -softplus(-self.scores(x))

    def draw(self, shape: Shape) -> Value:
        """Classes from the noise distribution."""
        if self.noise is None:
            return uniform_ids(self.classes, shape)
        # Bisection for the last class whose share of the unit interval starts at or below the draw.
        chance = uniform_shares(shape)
        starts = ops.constant(np.append(0, self.noise.cumsum()))
        found = ops.full(shape, 0, "int64")
        for level in reversed(range((self.classes - 1).bit_length())):
            further = found + 2**level
            found = ops.where(starts[ops.minimum(further, self.classes)] <= chance, further, found)
        return found


class HierarchicalSoftmax(Layer):
    """−log p(label), where p is a product of logistic choices down a balanced tree (Morin and Bengio, 2005).

    The tree is a heap with `classes` − 1 inner nodes, and a label's path is the binary digits of label + `classes`.
    """

    def __init__(self, classes: int, *, name: str | None = None) -> None:
        super().__init__(name)
        expect_count(self.name, "classes", classes, 2)
        self.classes = int(classes)
        with self.namespace():
            self.scores = SelectiveLinear(classes - 1, name="scores")

    def forward(self, x: Value, labels: Value) -> Value:
        expect_labels(self.name, x, labels)
        nodes, turns = self._paths(ops.arange(self.classes)[labels])
        return _surprise(self.scores(x, nodes), nodes, turns)

    def log_probabilities(self, x: Value) -> Value:
        """log p for every class."""
        nodes, turns = self._paths(ops.arange(self.classes))
        return -_surprise(ops.take(self.scores(x), ops.maximum(nodes, 0), -1), nodes, turns)

    def _paths(self, labels: Value) -> tuple[Value, Value]:
        """The nodes from each leaf up, with padding above the root, and whether the path turns right at each."""
        below = ops.shift_right(labels[..., None] + self.classes, ops.arange((self.classes - 1).bit_length()))
        return ops.shift_right(below, 1) - 1, (below & 1) == 1


def _surprise(scores: Value, nodes: Value, turns: Value) -> Value:
    return ops.where(nodes == PADDING, 0, softplus(ops.where(turns, -scores, scores))).sum(-1)
