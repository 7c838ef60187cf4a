"""Picks fields out of a layout, for models that treat some of them apart."""

from __future__ import annotations

from collections.abc import Callable

from oarlock import nn
from oarlock.features import Fields, IdField, ListField, NumberField
from oarlock.graph import Value, ops
from oarlock.graph.node import refuse

Wanted = Callable[[IdField | NumberField], bool]


def id_column(fields: Fields, name: str) -> Value:
    return fields.ids[:, [field.name for field in fields.layout.ids].index(name)]


def histories(fields: Fields, model: str) -> list[tuple[ListField, Value]]:
    """Each behaviour sequence, with its candidate's ids."""
    found = [(field, id_column(fields, field.history_of)) for field in fields.layout.lists if field.history_of]
    if not found:
        refuse(f"{model} wants a behaviour sequence; declare a list of earlier items as the history of the item")
    return found


def side_by_side(fields: Fields, table: nn.Embedding, wanted: Wanted) -> list[Value]:
    """Pieces of shape (batch, features): the rows of the wanted ids, the means of lists, and the numbers."""
    layout = fields.layout
    pieces = [table(fields.ids[:, place]) for place, field in enumerate(layout.ids) if wanted(field)]
    pieces += [fields.pooled(field.name, table) for field in layout.lists if wanted(field)]
    if places := [place for place, field in enumerate(layout.numbers) if wanted(field)]:
        pieces.append(ops.take(fields.numbers, ops.constant(places, "int64"), 1))
    return pieces


def is_history(field: IdField | NumberField) -> bool:
    return isinstance(field, ListField) and field.history_of is not None
