"""Rows for a model that carries fitted features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from oarlock.features.census import Census
from oarlock.features.coder import Tally
from oarlock.features.declared import Cross, Feature, History, Multi, Number, Time
from oarlock.features.encoded import Feeds
from oarlock.features.encoder import Encoder
from oarlock.features.records import RecordReader
from oarlock.interop.samples import made_up_rows
from oarlock.serve.axes import Schema
from oarlock.serve.intake.base import SAMPLE_ROWS, Intake, require_objects
from oarlock.serve.messages import Request

_KEY = ["string", "number", "boolean", "null"]
_NUMBER = ["number", "string", "boolean", "null"]


class TableIntake(Intake):
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._reader = encoder, RecordReader(encoder)
        read = [each for each in encoder.spec.features if not isinstance(each, Cross)]
        schemas = {each.source: _schema(each) for each in read}
        schemas |= {each.values: _values_schema(each) for each in read if isinstance(each, Multi) and each.values}
        self.fields = {name: schemas[name] for name in encoder.spec.columns}

    def feeds(self, rows: list[Any], shared: Mapping[str, Any]) -> tuple[Feeds, Tally]:
        require_objects(rows)
        return self._encoder.coder.feeds(self._reader.read(rows))

    def samples(self) -> Iterator[Request]:
        columns = made_up_rows(self._encoder, SAMPLE_ROWS)
        yield Request([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])

    def census(self, tally: Tally, rows: int) -> Census:
        return self._encoder.coder.census(tally, rows)


def _values_schema(feature: Multi) -> Schema:
    about = f"A number for each key of {feature.source}"
    return {"type": ["array", *_NUMBER], "items": {"type": _NUMBER}, "description": about}


def _schema(feature: Feature) -> Schema:
    side = f", of the {feature.side}" if feature.side else ""
    if isinstance(feature, Number) and feature.place is not None:
        return {"type": ["array", *_NUMBER], "items": {"type": _NUMBER}, "description": f"A list of numbers{side}"}
    if isinstance(feature, Number):
        return {"type": _NUMBER, "description": f"A number{side}"}
    if isinstance(feature, Time):
        about = f"A time{side}, as text or in seconds since 1970"
        return {"type": ["string", "number", "null"], "description": about, "examples": ["2024-01-31T13:45:00Z"]}
    if isinstance(feature, Multi):
        order = f" of {feature.of}, oldest first" if isinstance(feature, History) else ""
        about = f"Keys{order}{side}: a list, or text with {feature.separator!r} between them"
        return {"type": ["array", *_KEY], "items": {"type": _KEY}, "description": about}
    return {"type": _KEY, "description": f"A category's key{side}"}
