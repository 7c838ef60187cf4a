"""A model as a folder: its graph, its weights and, if it reads raw files, their schema."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from oarlock.data import SlotSchema
from oarlock.data.documents import interpreting, read_document, read_json
from oarlock.errors import DataError, FeedError, ModelFileError
from oarlock.graph import Array, Program, Value, from_json, to_json
from oarlock.runtime import Deferred, EngineOptions, Executor, Scope
from oarlock.runtime.function import built
from oarlock.train import folders
from oarlock.train.about import About
from oarlock.train.batches import Feed
from oarlock.train.row_files import read_whole
from oarlock.train.tensors import check_tensors, write_tensors

if TYPE_CHECKING:
    from oarlock.features.encoder import Encoder
    from oarlock.features.records import RecordReader
    from oarlock.features.streaming import TableBatches

_READINGS = 3

Schema: TypeAlias = "SlotSchema | Encoder"
"""How raw rows become a model's feeds. Importing Encoder imports PyArrow and Numba."""

_MOST_ROWS, _MOST_ELEMENTS = 1024, 1 << 25


class SavedModel:
    """A program with its weights and, if it scores raw rows, their `schema`."""

    def __init__(self, program: Program | Deferred, executor: Executor, schema: Schema | None) -> None:
        self._source = program
        self.executor = executor
        self.schema = schema

    @cached_property
    def program(self) -> Program:
        """Its outputs, and all that they need."""
        return built(self._source)

    def predict(self, feeds: Feed) -> dict[str, Array]:
        """Every output, by name, for one batch of any size. Many threads may call it at once."""
        try:
            return self._function(feeds)
        except FeedError as error:
            if self.reads_tables and self.program.inputs.keys().isdisjoint(feeds):
                raise FeedError("`predict` takes encoded rows; for a table's raw columns, use `score`") from error
            raise

    @cached_property
    def _function(self) -> Callable[[Feed], dict[str, Array]]:
        return self.executor.compile(self._source).__call__

    @property
    def reads_tables(self) -> bool:
        """Whether it has fitted features, and so can `score` raw rows."""
        return not (self.schema is None or isinstance(self.schema, SlotSchema))

    @property
    def encoder(self) -> Encoder:
        """The fitted features, which turn raw rows into feeds."""
        if self.schema is None or isinstance(self.schema, SlotSchema):
            raise ModelFileError("this model has no fitted features, so it cannot read a table; use `predict`")
        return self.schema

    def batches(self, data: Any, batch_size: int | None = None, **options: Any) -> TableBatches:
        """Encoded rows. Batches are small where a row takes much memory, as its scores for a million items do."""
        from oarlock.features.streaming import TableBatches

        return TableBatches(self.encoder, data, batch_size or self._batch_size, **options)

    @cached_property
    def _batch_size(self) -> int:
        rows = _MOST_ROWS
        while rows > 1 and self.program.largest_value(rows) > _MOST_ELEMENTS:
            rows //= 2
        return rows

    def score(self, data: Any, **reading: Any) -> dict[str, Array]:
        """Every output, by name, for the raw rows of a path, a frame, a dict of columns or a list of dicts.

        A list of dicts is read as the server reads a request. It and a dict of lists are the quickest for a few rows.
        """
        values = None
        if isinstance(data, list) and data and all(map(isinstance, data, repeat(dict))):
            if reading:
                raise DataError(f"{', '.join(reading)} is for files and tables; leave it out for a list of rows")
            values = self._record_reader.read(data)
        elif type(data) is dict and not reading:
            values = self._record_reader.read_columns(data)
        encoder = self.encoder
        if values is None:
            batches: Iterable[Feed] = self.batches(data, labelled=False, **reading)
        elif values.rows <= self._batch_size:
            return encoder.with_item_keys(self._function(encoder.coder.feeds(values)[0]))
        else:
            from oarlock.features.encoded import ROW, cut

            batches = cut(encoder.coder.feeds(values)[0] | {ROW: np.arange(values.rows)}, self._batch_size)
        parts = [encoder.with_item_keys(self.predict(batch)) for batch in batches]
        return {name: np.concatenate([part[name] for part in parts]) for name in self.program.outputs}

    @cached_property
    def _record_reader(self) -> RecordReader:
        from oarlock.features.records import RecordReader

        return RecordReader(self.encoder)

    def save(self, path: str | os.PathLike[str], about: About | None = None) -> None:
        """Writes the folder that `load` reads."""
        _write(Path(path), self.program, self.executor.scope, self.schema, about)


def load(path: str | os.PathLike[str], *, mapped: bool = True, **options: Unpack[EngineOptions]) -> SavedModel:
    """A saved model, a checkpoint, or the newest of a folder's versions. No code in the folder is run.

    Large tables are `mapped`, so nothing may write into their file while the model is in use.
    """
    path = Path(path).expanduser()
    for _ in range(_READINGS):  # If a save replaces the folder meanwhile, the files may be of two models.
        stamp = folders.stamp(newest := folders.versions(path)[0])
        try:
            version = folders.resolve(path)
            model = _read(version, mapped, options, watched=version.path == newest)
        except ModelFileError:
            if folders.stamp(newest) == stamp:
                raise
        else:
            if folders.stamp(newest) == stamp:
                return model
    raise ModelFileError(f"{path}: was replaced each time that it was read; load it once the saving has ended")


def _read(version: folders.Version, mapped: bool, options: EngineOptions, *, watched: bool) -> SavedModel:
    """Checksums stand for the contents only of a version that is `watched` for a change since they were verified."""
    files, checksums = version.files, version.checksums
    with interpreting(files[folders.GRAPH]):
        graph = read_document(files[folders.GRAPH])
    source = Deferred(checksums[folders.GRAPH], cache(partial(_parsed, graph, files[folders.GRAPH])))
    weights = read_whole(files, folders.WEIGHTS, mapped)
    fingerprint = " ".join(each for name, each in checksums.items() if folders.whole_name(name) == folders.WEIGHTS)
    executor = Executor(scope=Scope.sharing(weights, fingerprint if watched else None), frozen=True, **options)
    if not executor.has_compiled(source):  # Or else these same files have passed.
        check_tensors(weights, source.build().variables, files[folders.WEIGHTS])
    return SavedModel(source, executor, read_schema(files[folders.FEATURES]) if folders.FEATURES in files else None)


def read_program(path: Path) -> Program:
    with interpreting(path):
        return from_json(read_document(path))


def _parsed(graph: bytes, path: Path) -> Program:
    with interpreting(path):
        return from_json(graph)


def read_schema(path: Path) -> Schema:
    with interpreting(path):
        match read_json(path):
            case {"slot_text": saved}:
                return SlotSchema.from_json(saved)
            case {"table": saved}:
                from oarlock.features.encoder import Encoder

                return Encoder.from_saved(saved, path.with_name(folders.VOCABULARIES))
    raise ModelFileError(f"{path}: this Oarlock does not know such features; upgrade")


def read_weights(path: Path) -> dict[str, Array]:
    return read_whole(folders.resolve(path).files, folders.WEIGHTS)


def save(
    path: Path, outputs: Mapping[str, Value], scope: Scope, schema: Schema | None = None, about: About | None = None
) -> None:
    _write(path, Program(outputs), scope, schema, about)


def _write(path: Path, program: Program, scope: Scope, schema: Schema | None, about: About | None) -> None:
    record = {folders.ABOUT: about.write} if about else {}
    folders.write_folder(path.expanduser(), {**model_writers(program, scope, schema), **record})


def model_writers(program: Program, scope: Scope, schema: Schema | None, but: Collection[str] = ()) -> folders.Writers:
    names = [name for name in program.variables if name not in but]
    for name in names:
        scope.initialize(program.variables[name])
    writers: folders.Writers = {
        folders.GRAPH: lambda path: path.write_text(to_json(program), encoding="utf-8"),
        folders.WEIGHTS: partial(write_tensors, scope, names),
    }
    if schema is None:
        return writers
    if isinstance(schema, SlotSchema):
        return {**writers, folders.FEATURES: partial(folders.write_json, {"slot_text": schema.to_json()})}
    features = partial(folders.write_json, {"table": schema.to_json()})
    return {**writers, folders.FEATURES: features, folders.VOCABULARIES: schema.write_vocabularies}
