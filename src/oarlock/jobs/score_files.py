"""Writes predictions, batch by batch, in the format that the file's ending names."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.data.files import written_aside
from oarlock.errors import DataError, JobError

Columns = dict[str, Any]
"""NumPy arrays, or Arrow arrays for what is copied from a table."""

_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"
_ROW_GROUP_BATCHES = 128


def check_format(path: Path, columns: int) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise JobError(f"{path}: the ending names the format, and must be one of {', '.join(_WRITERS)}")
    if path.suffix.lower() == ".npy" and columns > 1:
        raise JobError(f"{path}: a .npy file holds one array, and there are {columns} columns; write .csv instead")
    if path.is_dir():
        raise JobError(f"{path}: is a folder; name a file to write")


def check_apart(out: Path, sources: Iterable[Path]) -> None:
    if out.exists() and any(file.exists() and out.samefile(file) for file in sources):
        raise JobError(f"{out}: is among the data to score, and will not be overwritten; name another file")


def write_scores(path: Path, batches: Iterable[Columns]) -> None:
    with written_aside(path) as aside:
        _WRITERS[path.suffix.lower()](aside, ({name: _storable(x) for name, x in each.items()} for each in batches))


def _storable(column: Any) -> Any:
    """None of the formats knows bfloat16."""
    return column.astype(np.float32) if isinstance(column, np.ndarray) and column.dtype.name == "bfloat16" else column


def _with_bytes_as_text(batch: Columns) -> Columns:
    texts = {}
    for name, column in batch.items():
        if not isinstance(column, np.ndarray) and "binary" in str(column.type) and not column.type.num_fields:
            try:
                texts[name] = column.cast("string")
            except ValueError as error:
                raise DataError(f"the kept column {name!r} holds bytes that are not UTF-8; write .parquet") from error
    return batch | texts


def _write_table(delimiter: str, path: Path, batches: Iterable[Columns]) -> None:
    with path.open("wb") as file:
        for number, batch in enumerate(batches):
            columns = dict(_flat_columns(_with_bytes_as_text(batch)))
            if not number:
                file.write(_lines([[name] for name in columns], delimiter))
            file.write(_lines(columns.values(), delimiter))


def _lines(columns: Iterable[Any], delimiter: str) -> Any:
    """Arrow's own writer would put quotes around all text, or around none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = [_cells(pa.array(column), delimiter) for column in columns]
    if len(cells) == 1 and (cells[0].null_count or pc.min(pc.binary_length(cells[0])).as_py() == 0):
        cells = [pc.replace_substring_regex(cells[0].fill_null(""), "^$", '""')]  # Or the line would be blank.
    rows = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
    lines = pc.binary_join_element_wise(rows, "", "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]


def _cells(column: Any, delimiter: str) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_nested(column.type):
        lists = column.to_pylist()
        column = pa.array([None if items is None else json.dumps(items, default=str) for items in lists], pa.string())
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    if pc.any(pc.match_substring_regex(text, f'{_FORMULA}|[{delimiter}"\r\n]')).as_py():
        risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
        text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f'[{delimiter}"\r\n]'), quoted, text)
    return text


def _flat_columns(batch: Columns) -> Iterator[tuple[str, Any]]:
    for name, array in batch.items():
        if not isinstance(array, np.ndarray):
            yield name, array
            continue
        flat = array.reshape(len(array), -1)
        for place, column in enumerate(flat.T):
            yield name if flat.shape[1] == 1 else f"{name}_{place}", column


def _write_json_lines(path: Path, batches: Iterable[Columns]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for batch in batches:
            rows = zip(*map(_json_values, _with_bytes_as_text(batch).values()), strict=True)
            file.writelines(json.dumps(dict(zip(batch, row, strict=True)), default=str) + "\n" for row in rows)


def _json_values(array: Any) -> Iterable[object]:
    """Floats get their shortest digits, and JSON has only null for those that are not finite."""
    if not isinstance(array, np.ndarray):
        return [None if isinstance(it, float) and not math.isfinite(it) else it for it in array.to_pylist()]
    if array.dtype.kind == "f":
        array = np.where(np.isfinite(array), array.astype(str).astype(np.float64).astype(object), np.array(None))
    return list(array.tolist())


def _write_parquet(path: Path, batches: Iterable[Columns]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    parts = (pa.table(dict(_flat_columns(batch))) for batch in batches)
    groups = iter(lambda: list(islice(parts, _ROW_GROUP_BATCHES)), [])
    first = pa.concat_tables(next(groups), promote_options="permissive")
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            try:
                writer.write_table(pa.concat_tables([part.cast(first.schema) for part in group]))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(f"a kept column changes its type part-way ({error}); write .csv instead") from error


def _write_array(path: Path, batches: Iterable[Columns]) -> None:
    """NumPy pads the header so that the count of rows can be rewritten in place."""
    rows = 0
    with path.open("wb") as file:
        for batch in batches:
            (array,) = batch.values()
            end, rows = file.tell(), rows + len(array)
            file.seek(0)
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, *array.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(max(end, file.tell()))
            file.write(array.tobytes())


_WRITERS: dict[str, Callable[[Path, Iterable[Columns]], None]] = {
    ".csv": partial(_write_table, ","),
    ".tsv": partial(_write_table, "\t"),
    ".jsonl": _write_json_lines,
    ".npy": _write_array,
    ".parquet": _write_parquet,
}
