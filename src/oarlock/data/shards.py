"""Any reader's samples as numbered Arrow IPC files, `PREFIX-00000-of-00099` to `PREFIX-00099-of-00099`.

`PREFIX.sha256` lists their checksums. It is put in place last, so a set of shards is either whole or absent.
"""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.data.checks import whole_number
from oarlock.data.columns import by_name, from_arrow, rows_of
from oarlock.data.files import checksum
from oarlock.data.locks import claimed
from oarlock.data.reader import Reader, Source
from oarlock.data.renaming import folder_beside, move
from oarlock.data.streams import reading
from oarlock.errors import DataError

MAX_SHARDS = 100_000
_GROUP_SAMPLES = 256


def write_shards(source: Source, prefix: str | os.PathLike[str], samples_per_shard: int = 10_000) -> list[Path]:
    """Writes samples, which are dicts of numbers, strings, bytes and arrays. Returns the shards' paths."""
    size, prefix = whole_number("the number of samples per shard", samples_per_shard), Path(prefix).expanduser()
    listing = _listing(prefix)
    try:
        with (
            claimed(listing, DataError),
            folder_beside(prefix) as aside,
            closing(iter(Reader(source))) as samples,
        ):
            if listing.exists():
                raise DataError(
                    f"{prefix}: shards with this prefix exist; remove them and {listing.name}, or choose another"
                )
            checksums, schema = list[str](), None
            for first in samples:
                if len(checksums) == MAX_SHARDS:
                    raise DataError(f"{prefix}: there would be over {MAX_SHARDS:,} shards; raise samples_per_shard")
                path = aside / str(len(checksums))
                schema = _write(path, chain([first], islice(samples, size - 1)), schema)
                checksums.append(checksum(path))
            if not checksums:
                raise DataError(f"{prefix}: there are no samples to write")
            paths = _paths(prefix, len(checksums))
            for number, path in enumerate(paths):
                move(aside / str(number), path)
            lines = [f"{digest}  {path.name}\n" for digest, path in zip(checksums, paths, strict=True)]
            (aside / listing.name).write_text("".join(lines), encoding="utf-8", newline="\n")
            move(aside / listing.name, listing)
    except OSError as error:
        raise DataError(f"{prefix}: the shards cannot be written: {error}") from error
    return paths


def read_shards(prefix: str | os.PathLike[str], index: int = 0, count: int = 1) -> Reader:
    """The samples that `write_shards` wrote, in order: those of every `count`th file, from file `index` on."""
    prefix = Path(prefix).expanduser()
    listing = _listing(prefix)
    if not listing.is_file():
        raise DataError(f"{prefix}: there is no finished set of shards with this prefix, as {listing} is missing")
    with reading(listing):
        checksums = re.findall(r"^([0-9a-f]{64})  .*-of-(\d{5})$", listing.read_text("utf-8", "replace"), re.MULTILINE)
    if not checksums or int(checksums[0][1]) != len(checksums) - 1:
        raise DataError(f"{listing}: the file is truncated or damaged")
    shards = list(Reader(list(zip(_paths(prefix, len(checksums)), checksums, strict=True))).shard(index, count))
    if count > len(checksums):
        raise DataError(f"{prefix}: {len(checksums)} shards cannot be shared among {count} readers; write smaller ones")
    return Reader(lambda: chain.from_iterable(rows for path, (listed, _) in shards for rows in _read(path, listed)))


def _write(path: Path, samples: Iterator[Any], schema: Any) -> Any:
    """Returns the schema, which the first samples of the first shard settle."""
    import pyarrow as pa

    groups = (_encode(group) for group in iter(lambda: list(islice(samples, _GROUP_SAMPLES)), []))
    first = next(groups)
    schema = schema or first.schema
    with path.open("wb") as file:
        with pa.ipc.new_file(file, schema) as writer:
            for group in chain([first], groups):
                if differing := set(group.schema) ^ set(schema):
                    name = min(field.name for field in differing)
                    raise DataError(f"{name} must be in every sample, with one type; convert it with np.asarray")
                writer.write_batch(group.select(schema.names))
        file.flush()
        os.fsync(file.fileno())
    return schema


def _encode(samples: list[Any]) -> Any:
    import pyarrow as pa

    columns = {}
    for name, values in by_name(samples).items():
        try:
            if isinstance(values[0], np.ndarray | list | tuple):
                # An empty list has no type of its own.
                arrays = [np.asarray(value) for value in values]
                flat = pa.array(np.concatenate([each.ravel() for each in arrays if each.size] or [arrays[0].ravel()]))
                lists = pa.LargeListArray.from_arrays(np.cumsum([0, *(each.size for each in arrays)]), flat)
                shapes = pa.array([each.shape for each in arrays], pa.list_(pa.int64()))
                columns[name] = pa.StructArray.from_arrays([lists, shapes], ["values", "shape"])
            elif (column := pa.array(values)).null_count or pa.types.is_nested(column.type):
                raise ValueError("a value is None or a collection")
            else:
                columns[name] = column
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise DataError(f"{name} must hold numbers, strings, bytes or arrays, of one type ({error})") from error
    return pa.record_batch(columns)


def _read(path: Path, listed: str) -> Generator[Iterator[dict[str, Any]]]:
    import pyarrow as pa

    with reading(path):
        if checksum(path) != listed:
            raise DataError(f"{path}: the file is truncated or damaged; its checksum does not match")
        try:
            with pa.OSFile(str(path)) as file:
                stored = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                for number in range(stored.num_record_batches):
                    group = stored.get_batch(number)
                    group.validate(full=True)
                    yield rows_of({name: _decode(name, group[name]) for name in group.schema.names})
        except pa.ArrowException as error:
            raise DataError(f"{path}: not a shard that Oarlock wrote ({error})") from error


def _decode(name: str, column: Any) -> Any:
    import pyarrow as pa

    if not pa.types.is_struct(column.type):
        return from_arrow(name, column)
    rows, shapes = (from_arrow(name, column.field(part)) for part in ("values", "shape"))
    if shapes.ndim == 2 and shapes.size and (shapes == shapes[0]).all():
        return rows.reshape(len(rows), *shapes[0])
    return [values.reshape(shape) for values, shape in zip(rows, shapes, strict=True)]


def _listing(prefix: Path) -> Path:
    return Path(f"{prefix}.sha256")


def _paths(prefix: Path, count: int) -> list[Path]:
    return [Path(f"{prefix}-{number:05}-of-{count - 1:05}") for number in range(count)]
