"""Rows packed so that one raw column can be shuffled among them before they become feeds.

`columns` gives, for each raw column, the packed columns that are made of it.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.data import SlotReader
from oarlock.data.tables import Table
from oarlock.errors import DataError
from oarlock.features.declared import Cross, Feature, Multi, Spec
from oarlock.features.encoded import ROW, Feeds
from oarlock.features.encoder import Encoder
from oarlock.features.reading import KeyLists, RowReader, Rows, Stacked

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
                yield _packed(rows, self._encoder.spec), rows.chunk.fraction
        if not count:
            raise DataError(f"{self._table.name}: there are no rows to read")

    def feeds(self, packed: pa.RecordBatch) -> Feeds:
        return self._encoder.encode(_unpacked(packed, self._like, self._encoder.spec)).feeds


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


def _packed(rows: Rows, spec: Spec) -> pa.RecordBatch:
    """Numbers and hashes, whose types are the same in every chunk, as the raw columns' need not be."""
    columns: dict[str, Any] = {ROW: rows.places}
    columns |= {f"label/{place}": labels for place, labels in enumerate(rows.labels)}
    columns |= {_FEATURE + name: numbers for name, numbers in rows.numbers.items()}
    columns |= {_FEATURE + each.name: rows.keys[each.name].hashes for each in spec.categories}
    for each, (hashes, offsets, values) in zip(spec.lists, rows.stacked.lists, strict=True):
        columns[_FEATURE + each.name] = pa.LargeListArray.from_arrays(offsets, hashes)
        if values is not None:
            columns[_VALUES + each.name] = pa.LargeListArray.from_arrays(offsets, values)
    return pa.record_batch(columns | ({} if rows.weights is None else {"weight": rows.weights}))


def _unpacked(packed: pa.RecordBatch, like: Rows, spec: Spec) -> Rows:
    def array(name: str) -> Any:
        return packed[name].to_numpy().copy()

    def matrix(features: Sequence[Feature], dtype: type[np.generic]) -> Any:
        vectors = [packed[_FEATURE + each.name].to_numpy() for each in features]
        return np.array(vectors, dtype).reshape(len(features), len(packed))

    def key_lists(feature: Multi) -> KeyLists:
        offsets = (lists := packed[_FEATURE + feature.name]).offsets.to_numpy()
        values = packed[_VALUES + feature.name].flatten().to_numpy() if feature.values else None
        return KeyLists(lists.flatten().to_numpy().copy(), offsets - offsets[0], values)

    matrices = matrix(spec.numbers, np.float64), matrix(spec.times, np.float64), matrix(spec.categories, np.uint64)
    return Rows(
        like.chunk,
        array(ROW),
        Stacked(len(packed), *matrices, list(map(key_lists, spec.lists))),
        labels=[array(f"label/{place}") for place in range(len(like.labels))],
        weights=None if like.weights is None else array("weight"),
    )
