"""Small operations on Arrow arrays that the readers and the conversions share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.data.tables.chunk import Chunk
from oarlock.data.tables.value_kernels import split_at
from oarlock.errors import DataError

TEXT = pa.string()
NO_TEXT = pa.scalar(None, TEXT)
_EMPTY = pa.scalar("")
PLAIN = {kind.id for kind in (TEXT, pa.int32(), pa.int64(), pa.float32(), pa.float64())}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType)


def flags(array: pa.Array) -> NDArray[np.bool_]:
    """A Boolean array, in which null is false."""
    return np.asarray((array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(text, pattern))


def trimmed(text: pa.Array) -> pa.Array:
    """Without the spaces around each value. Empty text is null."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, _EMPTY)
    return pc.if_else(empty, NO_TEXT, text) if empty.true_count else text


def list_lengths(lists: pa.Array) -> NDArray[np.integer]:
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy())


def lists_of(values: pa.Array, lengths: NDArray[np.integer]) -> pa.ListArray:
    return pa.ListArray.from_arrays(_offsets(lengths), values)


def _offsets(lengths: NDArray[np.integer]) -> NDArray[np.int32]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def only_items(values: pa.Array, lengths: NDArray[np.integer]) -> pa.Array:
    """The item of each list of one, and null for each empty list."""
    return values.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def single_values(chunk: Chunk, column: str) -> pa.Array:
    """The column as plain values, with one type for all text. A list of one value is that value."""
    array = chunk.column(column)
    if array.type.id in PLAIN:
        return array
    if is_list(array.type):
        lengths = list_lengths(array)
        if (lengths > 1).any():
            raise chunk.fault(int(np.argmax(lengths > 1)), column, "is a list, where one value is wanted")
        array = only_items(array.flatten(), lengths)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise DataError(f"{chunk.where(0)}, column {column!r}: its type {kind} cannot be read; make it text or numbers")
    if kind == pa.null() or "string" in str(kind) or "binary" in str(kind):
        try:
            return array if kind == pa.string() else array.cast(pa.string())
        except pa.ArrowInvalid as error:
            raise DataError(
                f"{chunk.where(0)} onwards, column {column!r}: holds bytes that are not UTF-8; write them as hex"
            ) from error
    return array


def row_of(items: Any, offsets: NDArray[np.int32]) -> Any:
    """The row in whose list each item lies."""
    return offsets.searchsorted(items, "right") - 1


def listed_items(chunk: Chunk, column: str, separator: str | None) -> tuple[Chunk, NDArray[np.int32]]:
    """The items of the column's lists as a chunk of their own, and the offsets of the rows among them."""
    values, offsets = _items_of(chunk, column, separator)

    def where(item: int) -> str:
        return chunk.where(int(row_of(item, offsets)))

    return Chunk(pa.record_batch([values], names=[column]), where, decimals=chunk.decimals), offsets


def _items_of(chunk: Chunk, column: str, separator: str | None) -> tuple[pa.Array, NDArray[np.int32]]:
    array = chunk.column(column)
    if not is_list(array.type):
        array = single_values(chunk, column)
        if not (separator and array.type == TEXT):
            return array.drop_null(), _offsets(flags(array.is_valid()).astype(np.int32))
        if len(separator) == 1 and separator.isascii():
            return split_at(array, ord(separator))
        array = pc.split_pattern(array, separator)
    if isinstance(array.type, pa.ListType) and not array.null_count:
        offsets = array.offsets.to_numpy()
        return array.values[offsets[0] : offsets[-1]], offsets - offsets[0]
    return array.flatten(), _offsets(list_lengths(array))
