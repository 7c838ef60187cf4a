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
from oarlock.features.encoded import ROW, as_feeds, cut
from oarlock.features.encoder import Encoder

KEPT = "kept/"
"""Starts the name under which a batch has a raw column, as an Arrow array."""


class TableBatches:
    """The rows of `data`, in order. `reading` is for `open_table`, and `census` is of the latest pass."""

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
        self.census = Census()
        self._keep = keep
        skip_bad = reading.get("on_bad_row") == "skip"
        self._read = partial(encoder.read, self.table, labelled=labelled, skip_bad=skip_bad, keep=keep)

    def __iter__(self) -> Generator[Batch]:
        self.census = census = Census()
        with closing(self._read()) as stream:
            for encoded in stream:
                census.add(encoded.census)
                chunk, start = encoded.chunk, 0
                for feeds in cut(as_feeds(encoded.rows), self.batch_size) if len(chunk) else ():
                    stop = start + len(feeds[ROW])
                    feeds |= {KEPT + name: chunk.column(name)[start:stop] for name in self._keep}
                    yield Batch(feeds, {}, chunk.fraction, partial(_describe, chunk, start, stop))
                    start = stop
        census.rejected += self.table.rejected
        if not census.used:
            rejected = f"; {census.rejected:,} were rejected" if census.rejected else ""
            raise DataError(f"{self.table.name}: there are no rows to read{rejected}")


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
