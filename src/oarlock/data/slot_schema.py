"""Which slots of a line of slot text a model reads."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from oarlock.data.documents import typed
from oarlock.errors import DataError

MAX_SLOTS = 1 << 16
_MAX_TABLE_ROWS = 2**63 - 1


@dataclass(frozen=True)
class SlotSchema:
    """A label, one id from each of `id_slots`, and `dense_width` numbers. The defaults describe Criteo's click log."""

    label: str = "click"
    id_slots: tuple[str, ...] = tuple(str(slot) for slot in range(1, 27))
    dense_slot: str = "dense_feature"
    dense_width: int = 13
    table_rows: int = 1_000_001

    def __post_init__(self) -> None:
        object.__setattr__(self, "id_slots", tuple(self.id_slots))
        for name, uses in Counter(self.names).items():
            if not isinstance(name, str) or not re.fullmatch(r"[^\x00-\x20:]+", name):
                raise DataError(f"{name!r} cannot name a slot: a name is text without spaces or colons")
            if uses > 1:
                raise DataError(f"the slot {name!r} is named {uses} times; each slot has one use")
        if not isinstance(self.dense_width, int) or self.dense_width < 0:
            raise DataError(f"dense_width must be a whole number, 0 or more, not {self.dense_width!r}")
        if max(self.dense_width, len(self.id_slots)) > MAX_SLOTS:
            raise DataError(f"a line of slot text has at most {MAX_SLOTS:,} id slots, and as many dense numbers")
        if not isinstance(self.table_rows, int) or not 1 <= self.table_rows <= _MAX_TABLE_ROWS:
            raise DataError(f"table_rows must be a whole number from 1 to 2^63 - 1, not {self.table_rows!r}")

    @property
    def names(self) -> tuple[str, ...]:
        """Every slot's name: the id slots, then the dense slot, then the label."""
        return (*self.id_slots, self.dense_slot, self.label)

    def to_json(self) -> dict[str, Any]:
        """The fields, as a saved model keeps them."""
        return {**asdict(self), "id_slots": list(self.id_slots)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The schema that `to_json` described."""
        return typed(cls, fields)
