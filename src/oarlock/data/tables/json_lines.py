"""JSON Lines. Arrow parses a block that has the expected types, and Python any other."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from oarlock.data.tables.arrays import is_list
from oarlock.data.tables.blocks import Block
from oarlock.data.tables.chunk import quote
from oarlock.data.tables.lines import LineTable
from oarlock.data.tables.mixed import column_of
from oarlock.errors import DataError

_EXACT_BELOW = 2.0**53
_HEAD_BYTES = 8 << 10


class JsonLinesTable(LineTable):
    def _survey(self) -> list[str]:
        kinds: dict[str, pa.DataType] = {}
        for block in self._opening_blocks():
            if not kinds and block.first_line == 1 and block.text.lstrip().startswith((b"[", b"{\n")):
                raise DataError(
                    f"{block.file}: is one JSON document; write an object on each line, "
                    'as to_json(orient="records", lines=True) does in pandas'
                )
            if not kinds and (head := _head(block)):
                self._learn(head, kinds)
            if not kinds or _arrow_parse(block, pa.schema(kinds), "error") is None:
                self._learn(block, kinds)
        self._schema = pa.schema(kinds)
        return list(kinds)

    def _learn(self, block: Block, kinds: dict[str, pa.DataType]) -> None:
        rows, _, problems = _python_parse(block)
        self._reject(block, problems)
        names = dict.fromkeys([*kinds, *(name for row in rows for name in row)])
        self._limit_columns(len(names))
        for name, column in zip(names, _columns(rows, names), strict=True):
            if name not in kinds or _items(column).null_count < len(_items(column)):
                kinds[name] = column.type

    def _parse(self, block: Block, columns: list[str]) -> tuple[pa.RecordBatch, NDArray[np.int64], dict[int, str]]:
        # Every column is parsed, so that the same rows are bad whichever columns are wanted.
        if (batch := _arrow_parse(block, self._schema, "error" if self._watching else "ignore")) is not None:
            return batch.select(columns), np.arange(block.lines), {}
        rows, lines, problems = _python_parse(block)
        if self._watching:
            known = set(self.columns)
            for row, line in zip(rows, lines, strict=True):
                if not known.issuperset(row):
                    self._refuse_new(block.place(line), min(row.keys() - known))
        return pa.record_batch(_columns(rows, columns), names=columns), np.array(lines, np.int64), problems


def _head(block: Block) -> Block | None:
    """The first lines, which mostly show all the types, so that Python need not parse the rest."""
    text = block.text[: block.text.find(b"\n", _HEAD_BYTES) + 1]
    return replace(block, text=text, lines=text.count(b"\n")) if text else None


def _arrow_parse(block: Block, schema: pa.Schema, other_names: str) -> pa.RecordBatch | None:
    """The rows, if each line is one object that `schema` holds exactly."""
    codes = np.frombuffer(block.text, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if not ((codes[ends - 1] == ord("}")).all() and (codes[np.append(0, ends[:-1] + 1)] == ord("{")).all()):
        return None
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        table = pyarrow.json.read_json(
            pa.BufferReader(block.text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_names),
        )
        arrays = [column.combine_chunks() for column in table.columns]
        floats = [values for values in map(_items, arrays) if pa.types.is_floating(values.type)]
        # So large a float may have been written as an integer.
        if len(table) == block.lines and all((pc.max(pc.abs(each)).as_py() or 0) < _EXACT_BELOW for each in floats):
            return pa.record_batch(arrays, names=schema.names)
    return None


def _items(array: pa.Array) -> pa.Array:
    return _items(array.flatten()) if is_list(array.type) else array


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
