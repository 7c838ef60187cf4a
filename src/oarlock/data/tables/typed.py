"""Sources whose columns have types: Parquet files, and tables in memory."""

import hashlib
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.data.tables.arrays import PLAIN, is_list, list_lengths, lists_of
from oarlock.data.tables.chunk import Chunk, require_columns, require_distinct
from oarlock.data.tables.mixed import column_of
from oarlock.data.tables.storage import StoredFile
from oarlock.data.tables.table import FileTable, Options, Piece, Table
from oarlock.errors import DataError

_MOST_ROWS = 1 << 15
_CHUNK_BYTES = 8 << 20
_COLUMN_BUFFER_BYTES = 64 << 10


class ParquetTable(FileTable):
    def _survey(self) -> list[str]:
        with _parquet(self.files[0]) as parquet:
            # pandas stores a frame's unnamed index as a column.
            return [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]

    def _pieces(self, file: StoredFile, columns: list[str]) -> Iterator[Piece]:
        with _parquet(file) as parquet:
            require_columns(file.name, parquet.schema_arrow.names, columns)
            rows, done = parquet.metadata.num_rows, 0
            for group in range(parquet.num_row_groups):
                facts = parquet.metadata.row_group(group)
                size = _chunk_rows(facts.num_rows, facts.total_byte_size)
                for batch in parquet.iter_batches(size, [group], columns):
                    yield partial(_chunk, batch.select(columns), file.name, done), (done + len(batch)) / rows
                    done += len(batch)


@contextmanager
def _parquet(file: StoredFile) -> Iterator[Any]:
    import pyarrow.parquet

    if file.compression:
        raise DataError(f"{file.name}: Parquet cannot be read inside {file.compression}; unpack it first")
    with file.reading(), file.open_to_seek() as stream:
        # By default, Arrow holds a whole row group's bytes at once.
        parquet = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=_COLUMN_BUFFER_BYTES)
        require_distinct(file.name, parquet.schema_arrow.names)
        yield parquet


class MemoryTable(Table):
    name = "the table"

    def __init__(self, source: Any, options: Options) -> None:
        self.options = options
        self._table = _to_arrow(source)
        self.columns = self._table.column_names
        self.stored_bytes = self._table.get_total_buffer_size()
        require_distinct(self.name, self.columns)
        if not self.columns:
            raise DataError(f"{self.name}: has no columns")

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.options).encode())
        for batch in self._table.to_batches(_MOST_ROWS):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:  # Unlike `serialize`, this includes dictionaries.
                writer.write_batch(batch)
            digest.update(sink.getvalue())
        return digest.hexdigest()[:32]

    def threads(self, most: int) -> int:
        """No thread would wait for a disk, so they need chunks and cores to work side by side."""
        if len(self._table) <= _chunk_rows(len(self._table), self.stored_bytes):
            return 0
        from oarlock.backends.cpu.threads import default_threads

        return most if default_threads() > 1 else 0

    def _read(self, columns: list[str]) -> Generator[Chunk]:
        table, rows = self._table.select(columns), len(self._table)
        size = _chunk_rows(rows, self.stored_bytes)
        for start in range(0, rows, size):
            for batch in table.slice(start, size).combine_chunks().to_batches():  # One, unless it has 2 GB of text.
                yield _chunk(batch, "", start, (start := start + len(batch)) / rows)


def _chunk(batch: pa.RecordBatch, file: str, rows_before: int, fraction: float = 1.0) -> Chunk:
    if any(kind.id not in PLAIN for kind in batch.schema.types):
        batch = pa.record_batch([_without_views(array) for array in batch.columns], names=batch.schema.names)
    return Chunk(batch, lambda row: f"{file} row {rows_before + row + 1}".lstrip(), fraction)


def _without_views(array: pa.Array) -> pa.Array:
    """Polars gives text as string views, from which Arrow cannot take rows."""
    if "_view" not in str(array.type):
        return array
    if pa.types.is_dictionary(array.type):
        return _without_views(array.dictionary).take(array.indices)
    if is_list(array.type):
        return lists_of(_without_views(array.flatten()), list_lengths(array))
    return array.cast(pa.string()) if array.type == pa.string_view() else array


def _chunk_rows(rows: int, size: int) -> int:
    return min(max(rows * _CHUNK_BYTES // max(size, 1), 1), _MOST_ROWS)


def _to_arrow(source: Any) -> pa.Table:
    if isinstance(source, pa.Table):
        return source
    pandas = sys.modules.get("pandas")
    if isinstance(source, Mapping) or (pandas and isinstance(source, pandas.DataFrame)):
        pairs = [(f"c{name}" if isinstance(name, int) else str(name), values) for name, values in source.items()]
        arrays = [_to_array(name, values) for name, values in pairs]
        if len({len(array) for array in arrays}) > 1:
            counts = ", ".join(f"{name} has {len(array):,}" for (name, _), array in zip(pairs, arrays, strict=True))
            raise DataError(f"the columns must have the same number of rows, but {counts}")
        return pa.table(arrays, names=[name for name, _ in pairs])
    if hasattr(source, "__arrow_c_stream__"):
        try:
            return pa.table(source)
        except pa.ArrowException as error:
            raise DataError(f"this {type(source).__name__} is not a table of named columns ({error})") from error
    raise DataError(
        f"cannot read rows from a {type(source).__name__}; give a path, a URL, an Arrow table, "
        "a pandas or Polars frame, or a dict of arrays by name"
    )


def _to_array(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise DataError(f"{name} is a single value, and must be an array with a value for each row")
    try:
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
            return pa.FixedSizeListArray.from_arrays(_to_array(name, values.ravel()), values.shape[1])
        if str(getattr(values, "dtype", "object")) == "object":
            return column_of(list(values))
        return pa.array(values, from_pandas=True)
    except pa.ArrowException as error:
        raise DataError(f"the column {name!r} cannot be read ({error}); make it text, numbers or lists") from error
