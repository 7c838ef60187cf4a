"""Values as canonical text, so that a key is the same in every format."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data.tables.arrays import NO_TEXT, TEXT, flags, listed_items, matches, single_values, trimmed
from oarlock.data.tables.chunk import Chunk
from oarlock.data.tables.value_kernels import is_canonical

COMBINING = r"[\p{M}\x{1100}-\x{11FF}]"
_TRUTHS = pa.array(["True", "TRUE", "False", "FALSE"])


def as_keys(chunk: Chunk, column: str) -> pa.StringArray:
    """The column as text, with null for a missing value. 7, 7.0, "7" and "7.0" all give "7"; "007" stays."""
    array = single_values(chunk, column)
    if array.type == TEXT:
        return _canonical(array)
    if pa.types.is_floating(array.type):
        return _float_keys(chunk, column, array)
    return _canonical(array.cast(TEXT)) if pa.types.is_decimal(array.type) else array.cast(TEXT)


def as_key_lists(chunk: Chunk, column: str, separator: str | None = None) -> pa.ListArray:
    """A list of keys for each row, without nulls: a missing list is empty, and missing items are left out.

    Text is split at `separator`. Any other single value is a list of one.
    """
    parts, offsets = listed_items(chunk, column, separator)
    keys = as_keys(parts, column)
    if keys.null_count:
        keys, offsets = keys.drop_null(), np.append(0, flags(keys.is_valid()).cumsum()).astype(np.int32)[offsets]
    return pa.ListArray.from_arrays(offsets, keys)


def _canonical(text: pa.Array) -> pa.Array:
    if text.null_count == len(text) or is_canonical(text):
        return text
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    contents = text.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
    text = trimmed(text)
    if not (contents.isascii() or unicodedata.is_normalized("NFC", contents.decode(errors="replace"))):
        text = _composed(text)
    if b".0" in contents:
        text = pc.replace_substring_regex(text, r"^(-?[1-9][0-9]*|0)\.0+$", r"\1")
    truths = pc.is_in(text, _TRUTHS)
    return pc.if_else(truths, pc.ascii_lower(text), text) if truths.true_count else text


def _composed(text: pa.Array) -> pa.Array:
    """macOS stores an accent as a character of its own. Python joins them, as older versions of Arrow do not."""
    if not (apart := matches(text, COMBINING)).any():
        return text
    found = text.filter(apart).dictionary_encode()
    joined = pa.array([unicodedata.normalize("NFC", value) for value in found.dictionary.to_pylist()])
    return pc.replace_with_mask(text, pa.array(apart), joined.take(found.indices))


def _float_keys(chunk: Chunk, column: str, array: pa.Array) -> pa.Array:
    values = array.to_numpy(zero_copy_only=False)
    digits = np.finfo(values.dtype).nmant + 1
    if (inexact := np.abs(values) >= 2.0**digits).any():
        raise chunk.fault(
            int(np.argmax(inexact)),
            column,
            f"is a {values.dtype} of 2**{digits} or more, so as a key it may have lost digits; "
            'store the column as integers (in pandas, "Int64") or as text',
        )
    whole = values == np.floor(values)
    keys = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole).cast(pa.string())
    if (whole | np.isnan(values)).all():
        return keys
    return pc.coalesce(keys, pc.if_else(np.isnan(values), NO_TEXT, array.cast(pa.string())))
