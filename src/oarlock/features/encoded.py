"""Encoded rows as Arrow batches, and their way to a model's feeds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.graph.ragged import OFFSETS, ROWS

Feeds = dict[str, NDArray[Any]]

ROW = "row"
"""The feed with each row's number in its table, from 0."""
_POOLED_VALUES = range(1 << 14, 1 << 19)
"""NumPy keeps the pages of fewer, and asks for huge pages for more."""


def pooled(rows: int, columns: int, dtype: type[np.generic]) -> NDArray[Any]:
    """An empty matrix of 64-bit values. Arrow's pool uses its pages again, where NumPy would get new ones."""
    if rows * columns not in _POOLED_VALUES:
        return np.empty((rows, columns), dtype)
    return np.ndarray((rows, columns), dtype, pa.allocate_buffer(8 * rows * columns))


def as_batch(feeds: Feeds) -> pa.RecordBatch:
    """With ids in 32 bits. A checkpoint knows its data by these bytes, so the order of the columns must not change."""
    columns = {}
    for name, array in feeds.items():
        if name.endswith(OFFSETS):
            continue
        flat = pa.array(array.ravel().astype(np.int32) if array.dtype == np.int64 and name != ROW else array.ravel())
        if name.endswith(ROWS):
            flat = pa.ListArray.from_arrays(feeds[name.removesuffix(ROWS) + OFFSETS].astype(np.int32), flat)
        columns[name] = pa.FixedSizeListArray.from_arrays(flat, array.shape[1]) if array.ndim == 2 else flat
    order = [ROW, "ids", "dense", "label", *(name for name in columns if name.endswith(ROWS)), "weight"]
    return pa.record_batch({name: columns[name] for name in order if name in columns} | columns)


def as_feeds(rows: pa.RecordBatch) -> Feeds:
    """The arrays are copies, since compiled code wants writable ones."""
    feeds = {}
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if name.endswith(ROWS):
            offsets = column.offsets.to_numpy().astype(np.int64)
            feeds[name] = _widened(column.flatten())
            feeds[name.removesuffix(ROWS) + OFFSETS] = offsets - offsets[0]
        elif pa.types.is_fixed_size_list(column.type):
            feeds[name] = _widened(column.flatten()).reshape(len(rows), -1)
        else:
            feeds[name] = column.to_numpy().copy()
    return feeds


def _widened(values: pa.Array) -> NDArray[Any]:
    flat: NDArray[Any] = values.to_numpy()
    return flat.astype(np.int64 if flat.dtype == np.int32 else flat.dtype)


def cut(feeds: Feeds, size: int) -> Iterator[Feeds]:
    """Batches of `size` rows, and then the rest."""
    lists = [(name, feeds[name], name.removesuffix(ROWS) + OFFSETS) for name in feeds if name.endswith(ROWS)]
    plain = [(name, array) for name, array in feeds.items() if not name.endswith((ROWS, OFFSETS))]
    for start in range(0, len(feeds[ROW]), size):
        batch = {name: array[start : start + size] for name, array in plain}
        for name, rows, offsets_name in lists:
            offsets = feeds[offsets_name][start : start + size + 1]
            batch[name], batch[offsets_name] = rows[offsets[0] : offsets[-1]], offsets - offsets[0]
        yield batch


class Regrouper:
    """Takes batches of any sizes, and gives batches of `size` rows."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: list[pa.RecordBatch] = []
        self._rows = 0

    def add(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        while len(rows):
            self._held.append(head := rows[: self._size - self._rows])
            self._rows += len(head)
            rows = rows[len(head) :]
            if self._rows == self._size:
                yield from self.rest()

    def rest(self) -> Iterator[pa.RecordBatch]:
        if self._held:
            whole, self._held, self._rows = joined(self._held), [], 0
            yield whole


def regrouped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    regrouper = Regrouper(size)
    for rows in batches:
        yield from regrouper.add(rows)
    yield from regrouper.rest()


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.Table.from_batches(batches).combine_chunks().to_batches()[0]
