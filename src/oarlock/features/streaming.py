"""Batches straight from a raw table, for evaluating and scoring."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from oarlock.data import Batch
from oarlock.data.tables import Chunk, Table, open_table
from oarlock.errors import DataError
from oarlock.features.census import Census
from oarlock.features.encoded import ROW, cut
from oarlock.features.encoder import Encoder

KEPT = "kept/"
"""Starts the name under which a batch has a raw column, as an Arrow array."""


class TableBatches:
    """The rows of `data`, in order. `reading` is for `open_table`."""

    def __init__(
        self,
        encoder: Encoder,
        data: Any,
        batch_size: int = 1024,
        *,
        labelled: bool = True,
        keep: Sequence[str] = (),
        **reading: Any,
    ) -> None:
        self.table = open_for(encoder, data, **reading)
        self.batch_size = batch_size
        self._coder, self._keep = encoder.coder, keep
        self._tally, self._used, self._rejected = self._coder.empty_tally(), 0, 0
        skip_bad = reading.get("on_bad_row") == "skip"
        self._read = partial(encoder.read, self.table, labelled=labelled, skip_bad=skip_bad, keep=keep)

    @property
    def census(self) -> Census:
        """Of the latest pass."""
        return self._coder.census(self._tally, self._used, self._rejected)

    def __iter__(self) -> Generator[Batch]:
        self._tally, self._used, self._rejected = self._coder.empty_tally(), 0, 0
        with closing(self._read()) as stream:
            for whole, chunk, tally, rejected in stream:
                self._tally += tally
                self._used, self._rejected, start = self._used + len(chunk), self._rejected + rejected, 0
                for feeds in cut(whole, self.batch_size):
                    stop = start + len(feeds[ROW])
                    feeds |= {KEPT + name: chunk.column(name)[start:stop] for name in self._keep}
                    yield Batch(feeds, {}, chunk.fraction, partial(_describe, chunk, start, stop))
                    start = stop
        self._rejected += self.table.rejected
        if not self._used:
            others = f"; {self._rejected:,} were rejected" if self._rejected else ""
            raise DataError(f"{self.table.name}: there are no rows to read{others}")


def open_for(encoder: Encoder, data: Any, **reading: Any) -> Table:
    if reading.get("header") is None:  # As the training data was, unless the file names the columns.
        reading["header"] = not encoder.unnamed_columns or _names_columns(data, reading, encoder.spec.columns)
    return open_table(data, **reading)


def _describe(chunk: Chunk, start: int, stop: int) -> str:
    return f"the {stop - start:,} rows from {chunk.where(start)}"


def _names_columns(data: Any, reading: dict[str, Any], columns: Sequence[str]) -> bool:
    headless: dict[str, Any] = {**reading, "header": False}
    with closing(open_table(data, **headless).chunks()) as chunks:
        first = next(chunks, None)
    return first is not None and {*columns} <= {str(column[0]) for column in first.batch.columns}
