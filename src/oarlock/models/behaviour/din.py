"""Deep Interest Network (Zhou et al., 2018): each history is pooled by its relevance to the candidate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from oarlock import nn
from oarlock.features import Fields
from oarlock.graph import Value, ops
from oarlock.models.selection import histories, is_history, side_by_side


def din(
    fields: Fields,
    outputs: int = 1,
    *,
    width: int = 16,
    attention: Sequence[int] = (80, 40),
    deep: Sequence[int] = (200, 80),
    softmax: bool = True,
) -> Value:
    """With `softmax` a history's weights sum to 1. Without, as in the paper, it scores lower on Amazon Beauty."""
    table = fields.table(width)
    unit = partial(nn.TargetAttention, attention, softmax_scale=1 if softmax else None)
    interests = [
        unit(name=f"attention_{place}")(fields.lists[field.name].map(table), table(candidate))
        for place, (field, candidate) in enumerate(histories(fields, "din"))
    ]
    return scored(fields, table, interests, deep, outputs)


def scored(fields: Fields, table: nn.Embedding, interests: Sequence[Value], deep: Sequence[int], outputs: int) -> Value:
    """The logits of a perceptron over the histories' summaries and the other fields."""
    x = ops.concat([*interests, *side_by_side(fields, table, lambda field: not is_history(field))], 1)
    for place, layer in enumerate(nn.MLP(deep, name="deep").layers):
        x = nn.PReLU(layer.width, name=f"deep.prelu_{place}")(layer(x))
    return nn.Linear(outputs, name="head")(x)
