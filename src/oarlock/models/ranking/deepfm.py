"""DeepFM (Guo et al., 2017): a factorisation machine and a perceptron on the same embeddings."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import nn
from oarlock.features import Fields
from oarlock.graph import Value
from oarlock.models.ranking.parts import expect_one_output, perceptron


def deepfm(
    fields: Fields, outputs: int = 1, *, width: int = 9, deep: Sequence[int] = (400, 400, 400), dropout: float = 0.0
) -> Value:
    """A factorisation machine and a perceptron on the same embeddings (Guo et al., 2017)."""
    expect_one_output("deepfm", outputs)
    x = fields.vectors(width)
    return (fields.linear() + nn.factorization_machine(x) + perceptron(x.flatten(1), deep, 1, dropout)[:, 0])[:, None]
