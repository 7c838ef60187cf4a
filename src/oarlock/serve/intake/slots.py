"""Rows for a model of slot text. They are written as lines of it, and read by the parser that reads it in training."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from oarlock.data import SlotSchema
from oarlock.data.slot_parser import SlotParser
from oarlock.data.text_blocks import block_of
from oarlock.features.encoded import Feeds
from oarlock.features.records import FieldError, Picker, require_fields
from oarlock.interop.samples import guessed_feeds
from oarlock.serve.axes import Schema
from oarlock.serve.intake.base import SAMPLE_ROWS, Intake
from oarlock.serve.messages import Request
from oarlock.train import SavedModel

_WORD = re.compile(r"[^\x00-\x20]+")
_ONE_LINE = re.compile(r"(?=[^:]*:)[^\r\n]*")
_NUMERIC = {int, float}


class SlotIntake(Intake):
    def __init__(self, model: SavedModel, schema: SlotSchema) -> None:
        self._model, self._schema, self._parser = model, schema, SlotParser(schema, labelled=False)
        self._ids, self._id_types = Picker(schema.id_slots), [int] * len(schema.id_slots)
        self._slots = [*schema.id_slots, *[schema.dense_slot] * schema.dense_width]
        self._line = " ".join(f"{name.replace('%', '%%')}:%s" for name in self._slots)
        an_id = {"type": ["integer", "string", "null"], "minimum": 0, "maximum": schema.table_rows - 1}
        fields: dict[str, Schema] = dict.fromkeys(schema.id_slots, an_id | {"description": "An id; null is 0"})
        if width := schema.dense_width:
            numbers = {"type": "array", "items": {"type": ["number", "string"]}, "minItems": width, "maxItems": width}
            fields[schema.dense_slot] = numbers | {"description": f"A list of {width} numbers"}
        self.fields = fields
        self.other_row = {"type": "string", "description": "A line of slot text"}

    def feeds(self, rows: list[Any], shared: Mapping[str, Any]) -> tuple[Feeds, None]:
        try:
            lines = [self._as_line(place, row) for place, row in enumerate(rows)]
        except KeyError:
            require_fields([self.fields if type(row) is str else row for row in rows], list(self.fields))
            raise
        runs = self._parser.parse(block_of("\n".join(lines).encode()))
        if problem := runs[-1].problem:
            slot = next((name for name in self.fields if problem[1:].startswith(f"{name}:")), None)
            raise FieldError(sum(len(run.places) for run in runs), slot, problem)
        if len(runs) == 1:
            return runs[0].arrays, None
        return {name: np.concatenate([run.arrays[name] for run in runs]) for name in runs[0].arrays}, None

    def _as_line(self, place: int, row: Any) -> str:
        if type(row) is str and _ONE_LINE.fullmatch(line := row.rstrip("\r\n")):
            return line
        if type(row) is not dict:
            raise FieldError(place, None, "must be an object with a value for each slot, or one line of slot text")
        name, width = self._schema.dense_slot, self._schema.dense_width
        ids, dense = self._ids.of(row), row[name] if width else []
        if type(dense) is not list:
            dense = [dense]
        if len(dense) != width:
            raise FieldError(place, name, f"must be a list of {width} numbers")
        if list(map(type, ids)) == self._id_types and _NUMERIC.issuperset(map(type, dense)):
            return self._line % (*ids, *dense)
        values = chain((0 if each is None else each for each in ids), dense)
        return self._line % tuple(_word(place, *pair) for pair in zip(self._slots, values, strict=True))

    def samples(self) -> Iterator[Request]:
        feeds, schema = next(guessed_feeds(self._model, SAMPLE_ROWS)), self._schema
        ids = feeds.get("ids", np.zeros((SAMPLE_ROWS, len(schema.id_slots)), int)).tolist()
        dense = feeds.get("dense", np.zeros((SAMPLE_ROWS, schema.dense_width))).tolist()
        yield Request([self._line % (*some, *others) for some, others in zip(ids, dense, strict=True)])


def _word(row: int, slot: str, value: Any) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:  # pandas writes ids so, beside nulls.
        return int(value)
    if type(value) in _NUMERIC or (type(value) is str and _WORD.fullmatch(value)):
        return value
    raise FieldError(row, slot, "has a value that is not a number")
