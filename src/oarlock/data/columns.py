"""Data as arrays by name, made from NumPy arrays, Arrow tables or single samples."""

import hashlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import DataError

Columns: TypeAlias = dict[str, NDArray[Any]]
"""Arrays by name, with one row of each for every sample."""

_SAMPLED_ELEMENTS = 1024
_GROUP_ROWS = 256


@runtime_checkable
class Table(Protocol):
    """An Arrow table, or anything that converts to one, such as a pandas or Polars frame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def as_columns(arrays: Mapping[str, ArrayLike] | Table) -> Columns:
    if isinstance(arrays, Table):
        import pyarrow as pa

        table = pa.table(arrays)
        arrays = {name: from_arrow(name, table[name].combine_chunks()) for name in table.column_names}
    if not isinstance(arrays, Mapping) or not arrays:
        raise DataError('the data must be a table or a dict of arrays by name, such as {"images": x, "labels": y}')
    columns = {}
    for name, contents in arrays.items():
        try:
            columns[name] = np.asarray(contents, order="C")
        except ValueError as error:
            raise DataError(f"the rows of {name} differ in shape; pad, crop or resize them to one shape") from error
        if not columns[name].ndim:
            raise DataError(f"{name} is a single value, and must be an array with a row for each sample")
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise DataError(f"the arrays must have the same number of rows, but {counts}")
    return columns


def from_arrow(name: str, column: Any) -> NDArray[Any]:
    """Lists of one length become an axis. Lists of several lengths become an array of arrays."""
    import pyarrow as pa

    if column.null_count:
        raise DataError(f"the column {name} has missing values; fill them with fill_null, or drop their rows")
    if isinstance(column.type, pa.FixedShapeTensorType):
        return np.asarray(column.to_numpy_ndarray())
    if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if isinstance(column.type, pa.FixedSizeListType):
        values, lengths = column.flatten(), np.full(len(column), column.type.list_size)
    else:
        offsets = column.offsets.to_numpy()
        values, lengths = column.values[offsets[0] : offsets[-1]], offsets[1:] - offsets[:-1]
    values = from_arrow(name, values)
    if len(lengths) and (lengths == lengths[0]).all():
        return np.reshape(values, (len(lengths), lengths[0], *values.shape[1:]))
    return np.fromiter(np.split(values, np.cumsum(lengths)), object, len(lengths))


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def rows_of(columns: Columns) -> Generator[dict[str, Any]]:
    # Filling a group's dicts a column at a time takes half as long as making each from pairs.
    for start in range(0, count := count_rows(columns), _GROUP_ROWS):
        rows: list[dict[str, Any]] = [{} for _ in range(min(count - start, _GROUP_ROWS))]
        for name, column in columns.items():
            for row, value in zip(rows, column[start : start + _GROUP_ROWS], strict=False):
                row[name] = value
        yield from rows


def by_name(samples: Sequence[Any]) -> dict[str, list[Any]]:
    """The values of samples that are dicts with the same keys."""
    for sample in samples:
        if not isinstance(sample, Mapping):
            raise DataError(
                f"a sample must be a dict of values by name, not a {type(sample).__name__}; "
                'name them first, as in .map(lambda pair: {"x": pair[0], "y": pair[1]})'
            )
        if sample.keys() != samples[0].keys():
            raise DataError(f"samples must have the same keys, but one has {[*samples[0]]} and another {[*sample]}")
    return {name: [sample[name] for sample in samples] for name in samples[0]}


def arrays_of(feed: Any) -> list[NDArray[Any]]:
    """The feed as one array, or as several where it is sequences of unequal lengths."""
    try:
        return [np.asarray(feed)]
    except ValueError:
        return [array for sequence in feed for array in arrays_of(sequence)]


def fingerprint(columns: Mapping[str, ArrayLike]) -> str:
    """A digest of the names, the types, the shapes and some evenly spaced elements."""
    digest = hashlib.blake2b(digest_size=8)
    for name, column in ((key, array) for key in sorted(columns) for array in arrays_of(columns[key])):
        digest.update(f"{name} {column.dtype.str} {column.shape}".encode())
        if not column.dtype.hasobject:
            # An odd step does not keep to one pixel of every image.
            digest.update(column.flat[:: column.size // _SAMPLED_ELEMENTS | 1].tobytes())
    return digest.hexdigest()
