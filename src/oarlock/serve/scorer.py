"""One version of a model, which answers batches of requests."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from oarlock.data.tables.chunk import listed
from oarlock.errors import DataError, FeedError, IdError, ModelFileError, NonFiniteError, OarlockError
from oarlock.features.census import Census
from oarlock.features.coder import Tally
from oarlock.features.encoded import Feeds
from oarlock.features.records import FieldError
from oarlock.graph import Array
from oarlock.graph.types import FLOATS
from oarlock.interop.samples import batch_symbol
from oarlock.jobs.tables.tasks import output_name
from oarlock.passes.mixing import mixes_rows
from oarlock.serve.axes import ports
from oarlock.serve.intake import intake_for
from oarlock.serve.intake.tensors import batch_size
from oarlock.serve.messages import Answer, Refusal, Request
from oarlock.train import SavedModel

_LOCATION = re.compile(r" \(at .*?:\d+\)")
_TOLERANCE = 1e-5
_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class Scored(NamedTuple):
    by_row: dict[str, Any]
    whole: dict[str, Any]
    tally: Tally | None


class Scorer:
    """Making one compiles the model and tries it. Only one thread at a time may call `answers`."""

    def __init__(self, model: SavedModel, version: str, absent_is_missing: bool = False) -> None:
        self.version, self.intake, self.model = version, intake_for(model), model
        batch = batch_size(model)
        self._inputs = ports(model.program.inputs, batch)
        self.outputs = ports(model.program.outputs, batch, self._inputs)
        self._encoder = encoder = model.encoder if model.reads_tables else None
        self.finds_items = bool(encoder and encoder.spec.item)
        self.classes = {
            output_name(encoder, target): target.classes
            for target in (encoder.targets if encoder else ())
            if encoder and target.task == "multiclass"
        }
        self.defaults = dict.fromkeys(self.intake.fields) if absent_is_missing and model.schema else {}
        self._floats = [name for name, value in model.program.outputs.items() if value.dtype in FLOATS]
        self._headers = ((b"oarlock-version", version.encode()),)
        self._counted: tuple[Any, int] = 0, 0
        model.executor.compile(model.program)
        self.joins = self._rows_stay_apart()
        """Whether the rows of several requests may be scored in one call."""

    @property
    def rows_scored(self) -> int:
        return self._counted[1]

    @property
    def census(self) -> Census:
        """Of the rows that were scored."""
        tally, rows = self._counted
        return Census(rows) if isinstance(tally, int) else self.intake.census(tally, rows)

    def answers(self, requests: Sequence[Request]) -> list[Answer]:
        """Each is what the request would get alone."""
        if len(requests) == 1 or self.joins:
            try:
                scored = self._score(requests)
            except OarlockError as error:
                if len(requests) == 1:
                    return [_refusal(error).answer]
            else:
                answers, start = [], 0
                for request in requests:
                    answers.append(self._answer(request, scored, start, start := start + len(request.rows)))
                tally, rows = self._counted
                self._counted = tally if scored.tally is None else tally + scored.tally, rows + start
                return answers
        half = len(requests) // 2
        return self.answers(requests[:half]) + self.answers(requests[half:])

    def _score(self, requests: Sequence[Request]) -> Scored:
        rows = []
        for request in requests:
            if common := self.defaults | request.shared if request.shared else self.defaults:
                if request.shared and str in map(type, request.rows):
                    raise DataError('rows that are text cannot be joined with "shared"; send them as objects')
                rows += [common | row if type(row) is dict else row for row in request.rows]
            else:
                rows += request.rows
        if not rows and self.intake.fields:
            return Scored({each.name: np.empty(0) for each in self.outputs if each.by_row}, {}, None)
        feeds, tally = self.intake.feeds(rows, requests[0].shared or {})
        try:
            arrays = self.model.predict(feeds)
        except IdError as error:
            raise self._located(error, rows) from None
        for name in self._floats:
            if np.isnan(arrays[name]).any():
                raise NonFiniteError(f"{name} is NaN; look for extreme values in the rows")
        return self._split(self._encoder.with_item_keys(arrays) if self._encoder else arrays, feeds, tally)

    def _split(self, arrays: dict[str, Array], feeds: Feeds, tally: Tally | None) -> Scored:
        scored = Scored({}, {}, tally)
        for port in self.outputs:
            (scored.by_row if port.by_row else scored.whole)[port.name] = port.entries(arrays, feeds)
        return scored

    def _located(self, error: IdError, rows: list[Any]) -> OarlockError:
        """The model knows which id it could not look up, and not where that came from."""
        if self.model.schema is None and (found := re.match(r"the id (-?\d+) ", str(error))):
            word = re.compile(rb"(?<![-\d.])%b(?!\d)" % found[1].encode())
            names = [each.name for each in self._inputs if each.by_row and "int" in each.value.dtype]
            for place, row in enumerate(rows):
                if holders := [name for name in names if word.search(orjson.dumps(row[name]))]:
                    also = f" (or it is the same id in {listed(holders[1:])})" if holders[1:] else ""
                    return FieldError(place, holders[0], f"{error}{also}")
        return error

    def _answer(self, request: Request, scored: Scored, start: int, stop: int) -> Answer:
        columns = [entries[start:stop] for entries in scored.by_row.values()]
        body: dict[str, Any] = {}
        if request.ranks:
            try:
                merits = scored.by_row[self._ranked_by(request.by)][start:stop].ravel()
            except Refusal as refusal:
                return refusal.answer
            body["order"] = order = np.argsort(-merits.astype(np.float64), kind="stable")[: request.top]
            columns = [each[order] if isinstance(each, np.ndarray) else [each[at] for at in order] for each in columns]
        if len(columns) == 1:
            body["scores"] = columns[0]
        else:
            body["scores"] = [dict(zip(scored.by_row, row, strict=True)) for row in zip(*columns, strict=True)]
        if scored.whole:
            body["outputs"] = scored.whole
        if self.classes:
            body["classes"] = self.classes if len(columns) > 1 else next(iter(self.classes.values()))
        return Answer(200, _dumps(body), self._headers)

    @property
    def rankable(self) -> list[str]:
        """The outputs that are one number a row."""
        single = (each for each in self.outputs if each.by_row and each.shape in ((), (1,)))
        return [each.name for each in single if not (self.finds_items and each.name == "items")]

    def _ranked_by(self, name: str | None) -> str:
        choices = self.rankable
        if name in choices or (name is None and len(choices) == 1):
            return name or choices[0]
        fault = f'"by" must name the output to rank by: {listed(choices)}'
        raise Refusal(422, fault if choices else "this model cannot rank: no output is one number a row", field="by")

    def _rows_stay_apart(self) -> bool:
        """A graph can do anything, such as take away its batch's mean. Its ops must not, and made-up rows must agree.

        Rows alone would miss a mixing that only unusual values set off.
        """
        program = self.model.program
        if program.updates:  # The made-up rows would stay in its state.
            return False
        for sample in self.intake.samples():
            try:
                together = self._score([sample])
            except OarlockError as error:
                if self.model.schema is not None:
                    raise ModelFileError(f"it cannot score rows of its own features: {error}") from None
                continue  # Nothing says what a model of plain tensors accepts.
            if not self.intake.joins or together.whole or mixes_rows(program, batch_symbol(program) or ""):
                return False
            try:
                apart = [self._score([Request(rows)]).by_row for rows in (sample.rows[:1], sample.rows[1:])]
            except OarlockError:
                return False
            return all(_close(whole, [*apart[0][name], *apart[1][name]]) for name, whole in together.by_row.items())
        return False


def _close(one: Any, other: Any) -> bool:
    if isinstance(one, str):
        return bool(one == other)
    if isinstance(one, list) or isinstance(other, list):
        return len(one) == len(other) and all(map(_close, one, other))
    return np.shape(one) == np.shape(other) and np.allclose(one, other, _TOLERANCE, _TOLERANCE)


def _refusal(error: OarlockError) -> Refusal:
    details = {"row": error.row, "field": error.field} if isinstance(error, FieldError) else {}
    return Refusal(422, _LOCATION.sub("", str(error)) if isinstance(error, FeedError) else str(error), **details)
