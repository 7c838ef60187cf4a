"""xDeepFM (Lian et al., 2018): a compressed interaction network beside a perceptron and the linear part."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import nn
from oarlock.features import Fields
from oarlock.graph import Value
from oarlock.models.ranking.parts import bias, expect_one_output, perceptron


def xdeepfm(
    fields: Fields,
    outputs: int = 1,
    *,
    width: int = 9,
    cin: Sequence[int] = (200, 200, 200),
    deep: Sequence[int] = (400, 400),
    dropout: float = 0.0,
    usual_batch: int = 512,
) -> Value:
    """A linear part, a compressed interaction network and a perceptron (Lian et al., 2018)."""
    expect_one_output("xdeepfm", outputs)
    x = fields.vectors(width)
    crossed = nn.CIN(cin, usual_batch=usual_batch, name="cin")(x)
    return (fields.linear() + bias() + crossed + perceptron(x.flatten(1), deep, 1, dropout)[:, 0])[:, None]
