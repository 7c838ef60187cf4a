"""What encoded rows look like: the contract between whatever encodes rows and whatever model reads them.

A batch has these feeds, each only if there is such a field:

    ids                       int64 (batch, id fields), each a row of the one table that all fields share
    dense                     float32 (batch, number fields)
    NAME.rows, NAME.offsets   a list field's rows of that table, oldest first
    NAME.values.rows, NAME.values.offsets   if the field is valued, a float32 for each of those rows
"""

from __future__ import annotations

from dataclasses import dataclass

VALUES = ".values"


@dataclass(frozen=True)
class IdField:
    """One id a row, among the `rows` from `first_row` on. Fields that share a vocabulary have the same range."""

    name: str
    first_row: int
    rows: int
    side: str = ""
    """Either "user" or "item", for models that treat the two apart."""


@dataclass(frozen=True)
class NumberField:
    """One column of the input `dense`."""

    name: str
    side: str = ""


@dataclass(frozen=True)
class ListField(IdField):
    """Any number of ids a row, up to `max_length`."""

    max_length: int = 50
    history_of: str | None = None
    """For a behaviour sequence, the id field of the candidate, whose range it shares. Otherwise order is ignored."""
    valued: bool = False


@dataclass(frozen=True)
class Layout:
    """The fields of an encoded row. All ids and lists share one table."""

    ids: tuple[IdField, ...] = ()
    numbers: tuple[NumberField, ...] = ()
    lists: tuple[ListField, ...] = ()

    @property
    def table_rows(self) -> int:
        """The height of the shared table."""
        return max((field.first_row + field.rows for field in (*self.ids, *self.lists)), default=0)
