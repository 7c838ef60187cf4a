"""Some rows of a table, and where they came from."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.errors import DataError

_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Chunk:
    """Some of a table's rows, and where they came from."""

    batch: pa.RecordBatch
    where: Callable[[int], str] = lambda row: f"row {row + 1}"
    """The place of a row of `batch`, for messages: "FILE line N"."""
    fraction: float = 1.0
    """The share of the input that is done after these rows."""
    decimals: Mapping[str, str] = field(default_factory=dict)
    """Each text column's decimal mark, where the file shows it, or "?" where a point may not be one.

    "?." and "?," leave it to the values, and give the mark for values that could have either.
    """
    rejected: int = 0
    """The count of bad rows that were skipped among these."""

    def __len__(self) -> int:
        return int(self.batch.num_rows)

    def column(self, name: str) -> pa.Array:
        """One column as it was read. If there is no such name, `DataError` says so."""
        if (place := self.batch.schema.get_field_index(str(name))) < 0:  # Listing a wide table's names is slow.
            require_columns("the data", self.batch.schema.names, [name])
        return self.batch.column(name if place < 0 else place)

    def take(self, rows: NDArray[np.int64]) -> "Chunk":
        """These rows only. They keep their places."""
        return replace(self, batch=self.batch.take(rows), where=lambda row: self.where(int(rows[row])))

    def expecting(self, marks: Mapping[str, str]) -> "Chunk":
        """With the decimal marks that the columns had elsewhere. If the file has others, only clear values are read."""
        if not marks:
            return self
        decimals = dict(self.decimals)
        for name, mark in marks.items():
            if (own := decimals.get(name, "?")) != mark:
                decimals[name] = f"?{mark}" if own == "?" else "?"
        return replace(self, decimals=decimals)

    def fault(self, row: int, column: str, problem: str) -> DataError:
        """The error for one value. `problem` follows the value, as in "is not a number"."""
        value = self.column(column)[int(row)].as_py()
        return DataError(f"{self.where(int(row))}, column {column!r}: {quote(value)} {problem}")


def quote(value: object, most: int = 60) -> str:
    text = repr(value.decode(errors="replace") if isinstance(value, bytes) else value)
    return text if len(text) <= most else text[:most] + "..."


def require_columns(place: str, present: Sequence[str], wanted: Sequence[str]) -> None:
    known = set(present)
    if missing := [name for name in wanted if name not in known]:
        close = difflib.get_close_matches(str(missing[0]), present, 1, 0.75)
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(present)}"
        raise DataError(f"{place}: has no column {listed(missing)}; {hint}")


def require_distinct(place: str, names: Sequence[str]) -> None:
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if seen.setdefault(name, number) != number:
            raise DataError(f"{place}: columns {seen[name]} and {number} are both named {name!r}; rename one of them")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quote, names[:_NAMES_SHOWN])) + more
