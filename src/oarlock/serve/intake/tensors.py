"""Rows for a model without features. A row has each input by name, as nested lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import orjson

from oarlock.errors import DataError, FeedError
from oarlock.features.encoded import Feeds
from oarlock.features.records import FieldError, require_fields
from oarlock.graph import Array, Value
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.graph.sizes import Size, Symbol
from oarlock.graph.types import FLOATS
from oarlock.interop.samples import batch_symbol, guessed_feeds
from oarlock.runtime.feeds import conform
from oarlock.serve.axes import Port, ports
from oarlock.serve.intake.base import SAMPLE_ROWS, Intake, require_objects
from oarlock.serve.messages import Request
from oarlock.train import SavedModel

_NUMERIC = {int, float, bool}


def batch_size(model: SavedModel) -> Size | None:
    return Symbol(name).size if (name := batch_symbol(model.program)) else None


class TensorIntake(Intake):
    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._ports = ports(model.program.inputs, batch_size(model))
        self.fields = {each.name: each.schema for each in self._ports if each.by_row}
        self.whole_fields = {each.name: each.schema for each in self._ports if not each.by_row}
        sizes = (size for each in self._ports for size in each.shape)
        self.joins = not self.whole_fields and all(size is None or isinstance(size, int) for size in sizes)

    def feeds(self, rows: list[Any], shared: Mapping[str, Any]) -> tuple[Feeds, None]:
        require_objects(rows)
        require_fields(rows, list(self.fields))
        feeds: Feeds = {}
        for port in self._ports:
            if port.by_row:
                feeds |= _row_feeds(port, [row[port.name] for row in rows])
            elif port.name not in shared:
                raise DataError(f'the input {port.name!r} has no entry for each row, so it must be in "shared"')
            else:
                try:
                    feeds |= _feeds(port, [shared[port.name]])
                except FeedError as error:
                    raise DataError(f"shared, field {port.name!r}: {error}") from None
        return feeds, None

    def samples(self) -> Iterator[Request]:
        for feeds in guessed_feeds(self._model, SAMPLE_ROWS):
            if any(port.levels and port.name + OFFSETS not in feeds for port in self._ports):
                return
            entries = {port.name: port.entries(feeds, {}) for port in self._ports}
            given = orjson.loads(orjson.dumps(entries, option=orjson.OPT_SERIALIZE_NUMPY))
            rows = [{name: given[name][place] for name in self.fields} for place in range(SAMPLE_ROWS)]
            yield Request(rows, {name: given[name] for name in self.whole_fields})


def _row_feeds(port: Port, entries: list[Any]) -> Feeds:
    try:
        return _feeds(port, entries)
    except FeedError as error:
        if len(entries) == 1:
            raise FieldError(0, port.name, str(error)) from None
    for place, entry in enumerate(entries):
        try:
            _feeds(port, [entry])
            _feeds(port, [entries[0], entry])  # Axes that the model leaves open must agree.
        except FeedError as error:
            raise FieldError(place, port.name, str(error)) from None
    raise DataError(f"field {port.name!r}: the rows have lists of different lengths, and must all have one shape")


def _feeds(port: Port, items: list[Any]) -> Feeds:
    """Unwraps an axis at a time. NumPy alone would turn numbers beside text into text, and integers into floats."""
    feeds, path, shape = {}, port.name, [len(items)] * port.by_row
    for axis, size in enumerate(port.shape):
        if not {list}.issuperset(map(type, items)):
            raise FeedError(f"must be nested lists of the shape {port.shape_text}")
        lengths, items = list(map(len, items)), list(chain.from_iterable(items))
        if size is None:
            if axis or port.by_row:
                feeds[path + OFFSETS], path = np.cumsum([0, *lengths], dtype=np.int64), path + ROWS
            shape = [len(items)]
            continue
        shape.append(size if isinstance(size, int) else lengths[0] if lengths else 0)
        if wrong := set(lengths) - {shape[-1]}:
            raise FeedError(f"has a list of {min(wrong)} where {shape[-1]} are wanted; its shape is {port.shape_text}")
    return feeds | {path: _elements(port.value, items).reshape(shape)}


def _elements(value: Value, items: list[Any]) -> Array:
    if not _NUMERIC.issuperset(kinds := set(map(type, items))):
        raise FeedError("is nested too deeply" if list in kinds else "has a value that is not a number")
    fault = FeedError(f"has a number that {value.dtype} cannot hold")
    if value.dtype not in FLOATS and float in kinds:
        if any(type(each) is float and not (each.is_integer() and abs(each) < 2**53) for each in items):
            raise fault
        items = list(map(int, items))
    try:
        array = conform("", np.array(items, np.float64 if value.dtype in FLOATS else np.int64), value.type)
    except (OverflowError, FeedError):
        raise fault from None
    if not np.isfinite(array).all():
        raise fault
    return array
