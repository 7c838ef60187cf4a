"""Writes predictions, batch by batch, in the format that the file's ending names."""

from __future__ import annotations

import csv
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


def _write_table(delimiter: str, path: Path, batches: Iterable[Columns]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        for number, batch in enumerate(batches):
            columns = dict(_flat_columns(batch))
            if not number:
                writer.writerow(map(_heading, columns))
            writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _heading(name: str) -> str | None:
    """A plain name skips Arrow, whose import takes as long as scoring 100,000 rows."""
    return name if name.isidentifier() else _cells(np.array([name]))[0]


def _cells(column: Any) -> list[str | None]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(column, np.ndarray) and column.dtype.kind != "U":
        return list(column.astype(str).tolist())
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pa.array(column)
    if pa.types.is_nested(column.type):
        return [None if items is None else json.dumps(items, default=str) for items in column.to_pylist()]
    text = column.cast(pa.string())
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return list(pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text).to_pylist())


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
            rows = zip(*map(_json_values, batch.values()), strict=True)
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
