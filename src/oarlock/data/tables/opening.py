"""Chooses the reader for a source."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from oarlock.data import columns
from oarlock.data.checks import check_encoding
from oarlock.data.tables.blocks import read_blocks
from oarlock.data.tables.delimited import DelimitedTable
from oarlock.data.tables.json_lines import JsonLinesTable
from oarlock.data.tables.pairs import LibffmTable, LibsvmTable, SlotTable
from oarlock.data.tables.storage import StoredFile, stored_files
from oarlock.data.tables.table import FileTable, Options, Table
from oarlock.data.tables.typed import MemoryTable, ParquetTable
from oarlock.errors import DataError

_READERS: dict[str, type[FileTable]] = {
    "csv": DelimitedTable,
    "tsv": DelimitedTable,
    "parquet": ParquetTable,
    "jsonl": JsonLinesTable,
    "slots": SlotTable,
    "libsvm": LibsvmTable,
    "libffm": LibffmTable,
}
_ENDINGS = {f".{name}": name for name in _READERS} | {".pq": "parquet", ".ndjson": "jsonl", ".json": "jsonl"}
_SAMPLE_BYTES = 64 << 10
_SAMPLE_LINES = 50
_LABEL, _END = rb"[-+.\deE,]+", rb"(?:\s+#.*)?"
_LINES = {
    "jsonl": re.compile(rb'\{\s*(?:".*|\}|)'),
    "libffm": re.compile(rb"(?:%b\s+)?\d+:\d+:[^\s:,;]+(?:\s+\d+:\d+:[^\s:,;]+)*%b" % (_LABEL, _END)),
    "libsvm": re.compile(rb"%b(?:\s+(?:qid|\d+):[^\s:,;]+)+%b" % (_LABEL, _END)),
    "slots": re.compile(rb"[^\s:,;]+:\S*(?:\s+[^\s:,;]+:\S*)+"),
}


def open_table(
    source: str | os.PathLike[str] | Table | columns.Table | Mapping[str, Any],
    header: bool | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    on_bad_row: str = "error",
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Table:
    """The rows of a file, a folder, a glob, a URL, a frame or a dict of arrays.

    An option that is None is worked out from the data, or else asked for in a DataError.
    """
    options = Options(header, format, "\t" if delimiter == "\\t" else delimiter, on_bad_row, encoding, decimal)
    _check(options)
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return MemoryTable(source, options)
    files = stored_files(source)
    name = files[0].name if len(files) == 1 else os.fspath(source)
    if not files:
        raise DataError(f"{name}: there are no rows to read")
    return _READERS[format or _find_format(files, options)](name, files, options)


def _check(options: Options) -> None:
    choices = {
        "header": (None, True, False),
        "format": (None, *_READERS),
        "on_bad_row": ("error", "skip"),
        "decimal": (None, ".", ","),
    }
    for name, allowed in choices.items():
        if (given := getattr(options, name)) not in allowed or type(given) is int:
            raise DataError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {given!r}")
    if options.delimiter is not None and not re.fullmatch(r"[\x01-\t -!#-~]", str(options.delimiter)):
        raise DataError(f"the delimiter must be one ASCII character other than a quote, not {options.delimiter!r}")
    check_encoding(options.encoding)


def _find_format(files: list[StoredFile], options: Options) -> str:
    """By the files' endings, or else by the first file's contents."""
    named = {_READERS[_ENDINGS[file.ending]]: file for file in reversed(files) if file.ending in _ENDINGS}
    if len(named) > 1:
        one, other, *_ = named.values()
        raise DataError(f"{one.name} and {other.name} differ in format; choose with a glob, such as *{one.ending}")
    if named:
        return _ENDINGS[named.popitem()[1].ending]
    with files[0].unpacked() as (stream, _):
        if stream.read(4) == b"PAR1":
            return "parquet"
    if options.delimiter is None:
        with closing(read_blocks(files[0], options.encoding, size=_SAMPLE_BYTES)) as blocks:
            text = next((block.text for block in blocks), b"")
        lines = [line for line in map(bytes.strip, text.splitlines()) if line and not line.startswith(b"#")]
        lines = lines[:_SAMPLE_LINES]
        for name, pattern in _LINES.items():
            if 2 * sum(bool(pattern.fullmatch(line)) for line in lines) > len(lines):
                return name
    return "csv"
