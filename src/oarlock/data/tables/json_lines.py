"""JSON Lines. A native loop reads a block of flat rows in which each column has one type, and Python any other."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from oarlock.data.tables.arrays import is_list
from oarlock.data.tables.blocks import Block
from oarlock.data.tables.buffers import bytes_of
from oarlock.data.tables.cells import LINE, LIST, SINGLE
from oarlock.data.tables.chunk import quote
from oarlock.data.tables.json_kernel import FLOAT, IN_LIST, INTEGER, LONG_INTEGER, TEXT, TRUTH, split_objects
from oarlock.data.tables.lines import LineTable, Parsed
from oarlock.data.tables.mixed import column_of
from oarlock.data.tables.names import FIRST_LINE, SIGNS, NamedCells
from oarlock.data.tables.numbers import floats_of
from oarlock.errors import DataError

_DOCUMENT = re.compile(rb"\s*(?:\[|\{\n)")
_TYPES = {
    0: pa.null(),
    TEXT: pa.string(),
    TRUTH: pa.bool_(),
    **dict.fromkeys([INTEGER, LONG_INTEGER, INTEGER | LONG_INTEGER], pa.int64()),
    **dict.fromkeys([FLOAT, FLOAT | INTEGER], pa.float64()),
}
"""By the signs of values that one type holds exactly."""
_SIGNS = {kind: signs for signs, kind in reversed(_TYPES.items())}


class JsonLinesTable(LineTable):
    def _survey(self) -> list[str]:
        self._signs: dict[str, int] = {}
        for block in self._opening_blocks():
            if not self._signs and block.first_line == 1 and _DOCUMENT.match(bytes_of(block.data)):
                raise DataError(
                    f"{block.file}: is one JSON document; write an object on each line, "
                    'as to_json(orient="records", lines=True) does in pandas'
                )
            for name, signs in self._signs_in(block).items():
                self._signs[name] = self._signs.get(name, 0) | signs
            self._limit_columns(len(self._signs))
        return list(self._signs)

    def _signs_in(self, block: Block) -> dict[str, int]:
        if objects := self._split(split_objects, block):
            return dict(zip(objects.codes, objects.facts[:, SIGNS].tolist(), strict=True))
        rows, _, problems = _python_parse(block)
        self._reject(block, problems)
        names = dict.fromkeys(name for row in rows for name in row)
        self._limit_columns(len(names))
        return {name: _signs_of(column.type) for name, column in zip(names, _columns(rows, names), strict=True)}

    def _parse(self, block: Block, columns: list[str]) -> Parsed:
        # Every column is parsed, so that the same rows are bad whichever columns are wanted.
        if objects := self._split(split_objects, block):
            for name, code in objects.codes.items():
                if self._watching and name not in self._signs:
                    self._refuse_new(block.place(objects.facts[code, FIRST_LINE] - 1), name)
            if arrays := self._typed_columns(objects, columns):
                return pa.record_batch(arrays, names=columns), objects.rows[:, LINE], {}
        rows, lines, problems = _python_parse(block)
        if self._watching:
            for row, line in zip(rows, lines, strict=True):
                if not row.keys() <= self._signs.keys():
                    self._refuse_new(block.place(line), min(row.keys() - self._signs.keys()))
        return pa.record_batch(_columns(rows, columns), names=columns), np.array(lines, np.int64), problems

    def _typed_columns(self, objects: NamedCells, columns: list[str]) -> list[pa.Array] | None:
        """Each has the type of the start of the data if that holds its values, and else its own if it has one."""
        sources, kinds = {}, []
        for name in columns:
            code = objects.codes.get(name)
            own = 0 if code is None else int(objects.facts[code, SIGNS])
            signs = both if (both := own | self._signs[name]) & ~IN_LIST in _TYPES else own
            if signs & ~IN_LIST not in _TYPES:
                return None
            sources[name] = code, LIST if signs & IN_LIST else SINGLE
            kinds.append(_TYPES[signs & ~IN_LIST])
        with suppress(pa.ArrowInvalid):  # An integer may be too long.
            return list(map(_converted, objects.named_columns(sources).values(), kinds))
        return None


def _signs_of(kind: pa.DataType) -> int:
    return IN_LIST | _signs_of(kind.value_type) if is_list(kind) else _SIGNS.get(kind, TEXT)


def _converted(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_list(text.type):
        return pa.ListArray.from_arrays(text.offsets, _converted(text.values, kind))
    if kind == pa.float64():
        return pa.array(floats_of(text), from_pandas=bool(text.null_count))
    return text if kind == text.type else pa.nulls(len(text)) if kind == pa.null() else text.cast(kind)


def _columns(rows: list[dict[str, Any]], names: Iterable[str]) -> list[pa.Array]:
    return [column_of([row.get(name) for row in rows]) for name in names]


def _python_parse(block: Block) -> tuple[list[dict[str, Any]], list[int], dict[int, str]]:
    rows, lines, problems = [], [], {}
    decode = json.JSONDecoder(object_pairs_hook=_object).decode
    for line, text in enumerate(block.text.decode().split("\n")):
        if not (text := text.strip()):
            continue
        try:
            if not isinstance(row := decode(text), dict):
                raise ValueError("it does not start with {")
            if "\\ud" in text.lower():
                json.dumps(row, ensure_ascii=False).encode()  # Half a surrogate pair is not text.
        except (ValueError, RecursionError) as error:
            reason = f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            problems[line] = f"{quote(text)} is not a JSON object ({reason})"
        else:
            rows.append(row)
            lines.append(line)
    return rows, lines, problems


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"it has the key {next(name for name in found if names.count(name) > 1)!r} twice")
    return found
