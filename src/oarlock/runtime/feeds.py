"""Checks arrays against a program's types, and reads the run-time sizes off their shapes."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from oarlock.errors import FeedError
from oarlock.graph import Array, Signature, Type
from oarlock.graph.node import user_line
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.graph.sizes import Bindings, resolve, resolve_shape, shifted_symbol, symbols_of
from oarlock.graph.types import FLOATS, MAX_ELEMENTS, converted, kind_of

_Shape: TypeAlias = tuple[int, ...]


def conform(name: str, contents: ArrayLike, type_: Type) -> Array:
    """`contents` with the element type of `type_`. Only floats may lose precision on the way."""
    try:
        array = np.asarray(contents)
    except ValueError as error:
        raise FeedError(f"{name} wants {type_}, got rows of unequal lengths{user_line()}") from error
    if array.dtype == type_.dtype:
        return array
    if kind_of(array) in "biuf":
        with np.errstate(all="ignore"):
            result = converted(array, type_.dtype)
        if type_.dtype in FLOATS or np.array_equal(result, array):
            return result
    raise FeedError(f"{name} wants {type_}, got {array.dtype} values that {type_.dtype} cannot hold{user_line()}")


def with_ragged_unpacked(signature: Signature, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    """`feeds`, with the rows and the offsets of each ragged input that is given as lists or as an Arrow array."""
    unpacked = dict(feeds)
    for name, given in feeds.items():
        path = name
        try:
            while isinstance(path, str) and _is_ragged(signature, path):
                lengths, given = _lengths_and_rows(given)
                unpacked[path + OFFSETS], path = np.concatenate([[0], lengths]).cumsum(dtype=np.int64), path + ROWS
            if path is not name and (type_ := signature.inputs.get(path)) is not None:
                empty = (0, *(size if isinstance(size, int) else 0 for size in type_.shape[1:]))
                unpacked[path] = _numbers(given, type_) if len(given) else np.empty(empty)
        except (AttributeError, TypeError, ValueError) as error:
            raise FeedError(f"{name} wants a list of sequences: {error}{user_line()}") from None
    return unpacked


def _is_ragged(signature: Signature, name: str) -> bool:
    return any(each == name + OFFSETS or f"{each}.".startswith(f"{name}{ROWS}.") for each in signature.inputs)


def _is_arrow(given: object) -> bool:
    return hasattr(given, "null_count")


def _whole(arrow: Any) -> Any:
    if arrow.null_count:
        raise ValueError("it has nulls")
    return arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow


def _lengths_and_rows(sequences: Any) -> tuple[Any, Any]:
    if _is_arrow(sequences) and len(sequences):  # An empty Arrow array may have no list type.
        whole = _whole(sequences)
        return whole.value_lengths().to_numpy(), whole.flatten()
    lengths = np.fromiter(map(len, sequences), np.int64)
    filled = list(sequences if lengths.all() else itertools.compress(sequences, lengths.tolist()))
    if filled and all(issubclass(kind, np.ndarray) for kind in set(map(type, filled))):
        return lengths, np.concatenate(filled)
    rows: list[Any] = []
    for sequence in filled:
        rows.extend(sequence)
    return lengths, rows


def _numbers(rows: Any, type_: Type) -> Any:
    """Packing a list of numbers of a known type is four times as quick as NumPy's reading of it."""
    if isinstance(rows, list) and type_.rank == 1 and type(rows[0]) in (int, float):
        code, dtype = ("d", np.float64) if type_.dtype in FLOATS else ("q", np.int64)
        with suppress(struct.error):  # `conform` will deal with them.
            return np.frombuffer(struct.Struct(f"{len(rows)}{code}").pack(*rows), dtype).copy()
    return _dense_rows(rows)


def _dense_rows(rows: Any) -> Any:
    """An Arrow array whose rows may be lists of one length, as a NumPy array."""
    if not _is_arrow(rows):
        return rows
    if not hasattr(rows, "value_lengths") or not len(rows):
        return _whole(rows).to_numpy(zero_copy_only=False)
    lengths, items = _lengths_and_rows(rows)
    if (lengths != lengths[:1]).any():
        raise ValueError("its rows have unequal lengths")
    inner = _dense_rows(items)
    return inner.reshape(len(lengths), lengths[0], *inner.shape[1:])


def sequences_of(arrays: Mapping[str, Array], name: str) -> list[Any]:
    """From the results for a ragged value's `outputs(name)`: an array for each sequence, in lists if it is nested."""
    if name + OFFSETS not in arrays:
        raise FeedError(f"there is no ragged value {name} among {', '.join(arrays)}{user_line()}")
    rows = arrays[name + ROWS] if name + ROWS in arrays else sequences_of(arrays, name + ROWS)
    return [rows[start:end] for start, end in itertools.pairwise(arrays[name + OFFSETS])]


def bind_sizes(signature: Signature, state_shapes: Mapping[str, _Shape], feed_shapes: Sequence[_Shape]) -> Bindings:
    """The run-time sizes, from the actual shapes of the variables and, in order, of the inputs."""
    arrays = [(name, signature.variables[name], shape) for name, shape in state_shapes.items()]
    arrays += zip(signature.inputs, signature.inputs.values(), feed_shapes, strict=True)
    sizes: Bindings = {}
    givers: dict[str, str] = {}
    for name, type_, shape in arrays:
        if len(shape) != type_.rank:
            raise FeedError(f"{name} wants {type_}, got the shape {shape}{user_line()}")
        for size, actual in zip(type_.shape, shape, strict=True):
            if (found := shifted_symbol(size)) and found[0].name not in sizes:
                sizes[found[0].name], givers[found[0].name] = max(actual - found[1], 0), name
    for name, type_, shape in arrays:
        if shape != resolve_shape(type_.shape, sizes):
            symbols = [symbol.name for size in type_.shape for symbol in symbols_of(size)]
            context = "".join(f", with {s} = {sizes[s]} as in {givers[s]}" for s in symbols if givers[s] != name)
            raise FeedError(f"{name} wants {type_}{context}, got the shape {shape}{user_line()}")

    stated = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    for each in signature.requirements:
        if resolve(each.size, sizes) < 0:
            raise FeedError(f"{each.title} reaches outside its input when {stated}{each.location}")
    if any(resolve(size, sizes) > MAX_ELEMENTS for size in signature.element_counts):
        raise FeedError(f"the program would make a value of more than 2**48 elements when {stated}")
    return sizes
