"""Values as float64."""

from contextlib import suppress
from typing import Literal, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.data.tables.arrays import NO_TEXT, TEXT, flags, listed_items, matches, single_values, trimmed
from oarlock.data.tables.chunk import Chunk
from oarlock.data.tables.spellings import GROUPING, MISSING, NUMBER, decimal_mark
from oarlock.data.tables.value_kernels import NO_MARK, plain_numbers

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_MISSING = pa.array(sorted(MISSING))
_PLAIN_MARKS = {None: ord("."), ".": ord("."), "?.": ord("."), ",": ord(",")}
_TRIAL_ROWS = 64
_TELLING_VALUES = 1000


@overload
def as_numbers(chunk: Chunk, column: str, *, return_bad: Literal[False] = False) -> Floats: ...
@overload
def as_numbers(chunk: Chunk, column: str, *, return_bad: Literal[True]) -> tuple[Floats, Mask]: ...
def as_numbers(chunk: Chunk, column: str, *, return_bad: bool = False) -> Floats | tuple[Floats, Mask]:
    """The column with NaN for a missing value. The array may be read-only.

    Any other value that is not a finite number raises DataError, or with `return_bad` is NaN and marked in a mask.
    """
    array = single_values(chunk, column)
    kind = array.type
    if kind == TEXT:
        values, bad = _parse_numbers(array, chunk.decimals.get(column))
    elif pa.types.is_temporal(kind):
        values, bad = np.full(len(array), np.nan), flags(array.is_valid())
    else:
        numeric = array if pa.types.is_integer(kind) or kind == pa.float64() else array.cast(pa.float64(), safe=False)
        values = numeric.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        bad = np.zeros(len(array), bool) if pa.types.is_floating(kind) and np.isinf(values).any() else None
    if bad is None:
        return (values, np.zeros(len(array), bool)) if return_bad else values
    if (infinite := np.isinf(values)).any():
        values, bad = np.where(infinite, np.nan, values), bad | infinite
    if return_bad:
        return values, bad
    if bad.any():
        row = int(np.argmax(bad))
        raise chunk.fault(row, column, _explain(array.slice(row, 1)))
    return values


def as_number_lists(chunk: Chunk, column: str, separator: str | None = None) -> pa.ListArray:
    """A list of float64 for each row. A missing list is empty, and a missing item is NaN."""
    parts, offsets = listed_items(chunk, column, separator)
    return pa.ListArray.from_arrays(offsets, pa.array(as_numbers(parts, column)))


def decimal_of(chunk: Chunk, column: str) -> str | None:
    """The decimal mark that the file, or else the first of the column's values, shows."""
    if (mark := chunk.decimals.get(column)) in NUMBER:
        return mark
    text = chunk.column(column)
    return decimal_mark(text.drop_null()[:_TELLING_VALUES].to_pylist()) if text.type == pa.string() else None


def without_missing(text: pa.Array) -> pa.Array:
    """Trimmed, with null for each spelling of a missing value."""
    text = trimmed(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), NO_TEXT, text)


def floats_of(text: pa.Array) -> Floats:
    """Text that has only numbers as programs write them, with NaN for null."""
    values, unread, _ = plain_numbers(text, ord("."))
    if unread:
        rest = np.flatnonzero(np.isinf(values))
        values[rest] = text.take(rest).cast(pa.float64())
    return values


def _parse_numbers(text: pa.Array, decimal: str | None) -> tuple[Floats, Mask | None]:
    """Also the values that are no numbers, if there may be any."""
    mark = _PLAIN_MARKS.get(decimal, NO_MARK)
    values, unread, marked = plain_numbers(text, mark)
    if not unread:
        return values, None
    bad, rest = np.zeros(len(text), bool), np.flatnonzero(np.isinf(values))
    if mark == ord("."):
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, as it words an error for each value.
            text.take(rest[:_TRIAL_ROWS]).cast(pa.float64())
            values[rest] = text.take(rest).cast(pa.float64())
            return values, bad
    if marked and decimal not in NUMBER:
        rest = np.arange(len(text))  # The values that were read have a say in which mark it is.
    encoded = text.take(rest).dictionary_encode(null_encoding="encode")
    values[rest], bad[rest] = (each[encoded.indices.to_numpy()] for each in _parse_spelled(encoded.dictionary, decimal))
    return values, bad


def _parse_spelled(text: pa.Array, decimal: str | None) -> tuple[Floats, Mask]:
    text = pc.replace_substring(without_missing(text), "−", "-")
    fits = {mark: matches(text, pattern) for mark, pattern in NUMBER.items()}
    if decimal in NUMBER:
        mark, good = decimal, fits[decimal]
    elif lead := int(fits["."].sum()) - int(fits[","].sum()):
        mark = "." if lead > 0 else ","
        good = fits[mark]
    elif decimal in ("?.", "?,"):
        mark, good = decimal[1], fits[decimal[1]]
    else:
        mark, good = ".", fits["."] & ~(fits[","] & matches(text, "[.,]" if decimal == "?" else ","))
    digits = pc.replace_substring_regex(pc.if_else(good, text, NO_TEXT), f"[{GROUPING}{',.'.replace(mark, '')}]", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values, flags(text.is_valid()) & ~good


def _explain(value: pa.Array) -> str:
    text = trimmed(value.cast(pa.string()))
    if value.type == pa.string() and matches(text, "[.,]")[0]:
        fits = [bool(matches(text, pattern)[0]) for pattern in NUMBER.values()]
        if all(fits):
            return (
                'may have a decimal mark or a thousands separator; pass --decimal "." or --decimal "," '
                '(in Python, decimal="." or decimal=",")'
            )
        if any(fits):
            return "does not have the decimal mark of the other numbers; write them all in one way"
    return "is not a finite number; mend it, or leave it empty"
