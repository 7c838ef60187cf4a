"""Tables that are too large for one file, or for memory: written in parts by whoever holds their rows."""

from __future__ import annotations

import hashlib
import json
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from safetensors import safe_open
from safetensors.numpy import save

from oarlock.data.documents import interpreting, typed
from oarlock.errors import ModelFileError
from oarlock.graph import Array
from oarlock.runtime import Scope
from oarlock.train import folders
from oarlock.train.tensors import read_tensors, require_finite

BLOCK_BYTES = 32 << 20
_MAPPED_BYTES = 256 << 20


@dataclass(frozen=True)
class Shards:
    """For a checkpoint: `write` saves the variables in `names`, and `scope` has the others."""

    names: Collection[str]
    scope: Scope
    write: folders.PartWriter


def blocks(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[slice]:
    """Ranges of rows that cover a table, at least one."""
    rows = max(BLOCK_BYTES // max(math.prod(shape[1:]) * np.dtype(dtype).itemsize, 1), 1)
    return (slice(start, min(start + rows, shape[0])) for start in range(0, max(shape[0], 1), rows))


def room_for(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """A large table lies in a temporary file, so that it takes no memory that the system cannot reclaim."""
    if math.prod(shape) * np.dtype(dtype).itemsize < _MAPPED_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def store(scope: Scope, name: str, tensor: Array) -> None:
    if isinstance(tensor, np.memmap):
        scope.changes.writes += name in scope
        scope.move(name, np.asarray(tensor))
    else:
        scope[name] = tensor


def write_rows(
    folder: str, tables: Mapping[str, Array], weights: Collection[str], shard: int = 0, shards: int = 1
) -> dict[str, str]:
    """Writes rows `shard`, `shard + shards` and so on of each table, and returns the files' checksums."""
    import fsspec

    storage, root = fsspec.core.url_to_fs(folder)
    checksums: dict[str, str] = {}
    for name, rows in tables.items():
        stem = Path(folders.WEIGHTS if name in weights else folders.OPTIMIZER).stem
        for block in blocks(rows.shape, rows.dtype):
            place = {"first": shard + block.start * shards, "every": shards}
            contents = save(
                {name: require_finite(name, np.ascontiguousarray(rows[block]))}, {"rows": json.dumps(place)}
            )
            file = f"{stem}-{shard}-{shards}-{len(checksums)}.safetensors"
            try:
                storage.pipe_file(f"{root}/{file}", contents)
            except OSError as error:
                raise ModelFileError(
                    f"{folder}: a table's shard cannot write there ({error.strerror or error}); "
                    "keep checkpoints on storage that every machine shares"
                ) from error
            checksums[file] = hashlib.sha256(contents).hexdigest()
    return checksums


def shapes_in(files: Mapping[str, Path], file: str) -> dict[str, list[int]]:
    """Of the tensors of `file` and of its parts, by their headers alone."""
    shapes: dict[str, list[int]] = {}
    for path in (path for name, path in files.items() if folders.whole_name(name) == file):
        with interpreting(path), safe_open(path, "numpy") as header:
            for name in header.keys():  # noqa: SIM118
                shape = header.get_slice(name).get_shape()
                if name in shapes and shape[1:] != shapes[name][1:]:
                    raise ValueError(f"its rows do not fit the others of {name}")
                shapes[name] = [shapes[name][0] + shape[0], *shape[1:]] if name in shapes else shape
    return shapes


def read_whole(files: Mapping[str, Path], file: str, mapped: bool = True) -> dict[str, Array]:
    """The tensors of `file` and of its parts, from a folder's verified files."""
    tensors = read_tensors(files[file], mapped)
    parts = [path for name, path in files.items() if name != file == folders.whole_name(name)]
    shapes = shapes_in(files, file) if parts else {}
    filled: dict[str, Array] = {}
    for path in parts:
        with interpreting(path), safe_open(path, "numpy") as header:
            place = typed(dict[str, int], json.loads(header.metadata()["rows"]))
            ((name, rows),) = read_tensors(path).items()
            if name not in filled:
                tensors[name] = room_for(tuple(shapes[name]), rows.dtype)
                filled[name] = np.zeros(len(tensors[name]) if tensors[name].size else 0, bool)
            own = slice(place["first"], place["first"] + len(rows) * place["every"], place["every"])
            if filled[name][own].any() or len(tensors[name][own]) != len(rows) or rows.dtype != tensors[name].dtype:
                raise ValueError(f"its rows do not fit the others of {name}")
            tensors[name][own], filled[name][own] = rows, True
    for name in (name for name in filled if not filled[name].all()):
        raise ModelFileError(f"{files[file]}: its parts lack some rows of {name}")
    return tensors
