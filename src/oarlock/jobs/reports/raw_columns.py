"""Rows packed so that one raw column can be shuffled among them before they become feeds.

`columns` gives, for each raw column, the packed columns that are made of it.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.data import SlotReader
from oarlock.data.tables import Table
from oarlock.errors import DataError
from oarlock.features.declared import Cross
from oarlock.features.encoded import ROW, Feeds, as_feeds
from oarlock.features.encoder import Encoder
from oarlock.features.reading import Keys, RowReader, Rows

_VALUES = "values/"
_FEATURE = "feature/"

Parts = Generator[tuple[pa.RecordBatch, float]]
"""Packed rows, each with the share of the input that is done."""


class TableColumns:
    def __init__(self, encoder: Encoder, table: Table, reading: Mapping[str, Any]) -> None:
        self._encoder, self._table = encoder, table
        self._reader = RowReader(encoder.spec, encoder.targets, True, reading.get("on_bad_row") == "skip")
        plain = [it for it in encoder.spec.features if not isinstance(it, Cross)]
        self.columns = {
            column: {kind + it.name for it in plain if column in it.sources for kind in (_FEATURE, _VALUES)}
            for column in encoder.spec.columns
        }

    def parts(self) -> Parts:
        count = 0
        with closing(self._reader.map(lambda read: read, self._table, self._encoder.spec.labelled_columns)) as stream:
            for rows in stream:
                self._like = rows
                count += len(rows.places)
                yield _packed(rows), rows.chunk.fraction
        if not count:
            raise DataError(f"{self._table.name}: there are no rows to read")

    def feeds(self, packed: pa.RecordBatch) -> Feeds:
        return as_feeds(self._encoder.encode(_unpacked(packed, self._like)).rows)


class SlotColumns:
    """Each id slot is a column, and so is each place of the dense slot."""

    def __init__(self, reader: SlotReader) -> None:
        self._reader, schema = reader, reader.schema
        dense = [f"{schema.dense_slot}:{place}" for place in range(schema.dense_width)]
        self._names = {"ids": list(schema.id_slots), "dense": dense}
        self.columns = {name: {_FEATURE + name} for name in (*schema.id_slots, *dense)}

    def parts(self) -> Parts:
        with closing(self._reader.batches()) as batches:
            for batch in batches:
                packed = {
                    _FEATURE + name: batch[feed][:, place].copy()  # A view would keep the reader's whole block.
                    for feed, names in self._names.items()
                    for place, name in enumerate(names)
                }
                yield pa.record_batch(packed | {"label": batch["label"].copy()}), batch.fraction or 0.0

    def feeds(self, packed: pa.RecordBatch) -> Feeds:
        matrices = {
            feed: np.column_stack([packed[_FEATURE + name] for name in names] or [np.empty((len(packed), 0))])
            for feed, names in self._names.items()
        }
        return matrices | {"label": packed["label"].to_numpy().copy(), ROW: np.arange(len(packed))}


def _packed(rows: Rows) -> pa.RecordBatch:
    """Numbers and hashes, whose types are the same in every chunk, as the raw columns' need not be."""
    columns: dict[str, Any] = {ROW: rows.places}
    columns |= {f"label/{place}": labels for place, labels in enumerate(rows.labels)}
    columns |= {_FEATURE + name: numbers for name, numbers in rows.numbers.items()}
    for name, keys in rows.keys.items():
        lists = keys.offsets is not None
        columns[_FEATURE + name] = pa.ListArray.from_arrays(keys.offsets, keys.hashes) if lists else keys.hashes
        if keys.values is not None:
            columns[_VALUES + name] = pa.ListArray.from_arrays(keys.offsets, keys.values)
    return pa.record_batch(columns | ({} if rows.weights is None else {"weight": rows.weights}))


def _unpacked(packed: pa.RecordBatch, like: Rows) -> Rows:
    def array(name: str) -> Any:
        return packed[name].to_numpy().copy()

    def keys(name: str) -> Keys:
        if like.keys[name].offsets is None:
            return replace(like.keys[name], hashes=array(_FEATURE + name))
        lists = packed[_FEATURE + name]
        offsets = lists.offsets.to_numpy()
        values = None if like.keys[name].values is None else packed[_VALUES + name].flatten().to_numpy()
        return Keys(like.keys[name].text, lists.flatten().to_numpy().copy(), offsets - offsets[0], values)

    return Rows(
        like.chunk,
        array(ROW),
        {name: array(_FEATURE + name) for name in like.numbers},
        {name: keys(name) for name in like.keys},
        [array(f"label/{place}") for place in range(len(like.labels))],
        None if like.weights is None else array("weight"),
    )
