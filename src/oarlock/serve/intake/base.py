"""What the server needs of each kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from oarlock.features.census import Census
from oarlock.features.coder import Tally
from oarlock.features.encoded import Feeds
from oarlock.features.records import FieldError
from oarlock.serve.axes import Schema
from oarlock.serve.messages import Request

SAMPLE_ROWS = 6


class Intake(ABC):
    fields: Mapping[str, Schema]
    """Of a row."""
    whole_fields: Mapping[str, Schema] = MappingProxyType({})
    """The inputs that have no entry for each row, and so come in `shared`."""
    other_row: Schema | None = None
    """What a row may be, beside an object."""
    joins = True
    """Whether any two requests' rows fit in one batch."""

    @abstractmethod
    def feeds(self, rows: list[Any], shared: Mapping[str, Any]) -> tuple[Feeds, Tally | None]:
        """Raises FieldError. How a row is read never depends on the other rows."""

    @abstractmethod
    def samples(self) -> Iterator[Request]:
        """Made-up requests, of which the model should accept one."""

    def census(self, tally: Tally, rows: int) -> Census:
        return Census(rows)


def require_objects(rows: list[Any]) -> None:
    for place, row in enumerate(rows):
        if type(row) is not dict:
            raise FieldError(place, None, 'must be an object, as in {"name": "value"}')
