"""Deep Interest Evolution Network (Zhou et al., 2019): a GRU finds interests, and another follows the relevant ones."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import nn
from oarlock.features import Fields
from oarlock.graph import Value
from oarlock.graph.node import refuse
from oarlock.models.behaviour.din import scored
from oarlock.models.selection import histories


def dien(
    fields: Fields, outputs: int = 1, *, width: int = 16, deep: Sequence[int] = (200, 80), auxiliary: float = 0.03
) -> Value:
    """`auxiliary` weighs the loss that teaches each interest to tell the next item from a random one."""
    if not isinstance(auxiliary, int | float) or not 0 <= auxiliary < float("inf"):
        refuse(f"dien wants as auxiliary a number, 0 or more, got {auxiliary!r}")
    table, evolved = fields.table(width), []
    for place, (field, candidate) in enumerate(histories(fields, "dien")):
        steps = fields.lists[field.name].map(table)
        interests, _ = nn.GRU(width, name=f"extractor_{place}")(steps)
        query = nn.Linear(width, bias=False, name=f"attention_{place}")(table(candidate))
        relevance = interests.with_rows((interests.rows * interests.expand(query)).sum(1)).softmax()
        evolved.append(nn.AUGRU(width, name=f"evolution_{place}")(interests, relevance.rows))
        if auxiliary:
            negatives = table(field.first_row + nn.uniform_ids(field.rows, steps.owners.shape))
            fields.add_loss(auxiliary * nn.next_step_loss(interests, steps.rows, negatives))
    return scored(fields, table, evolved, deep, outputs)
