"""Fitted features. Training and scoring both encode rows with this, and a saved model carries it."""

from __future__ import annotations

import math
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.documents import interpreting, typed
from oarlock.data.tables import Chunk, Table
from oarlock.data.text_blocks import MAX_LINE_BYTES
from oarlock.errors import DataError, JobError
from oarlock.features.coder import Coder, Tally
from oarlock.features.declared import MAX_ROWS, TIME_PARTS, Category, Cross, Feature, History, Multi, Number, Spec, Time
from oarlock.features.encoded import ROW, Feeds
from oarlock.features.kernels import FIRST_KEY
from oarlock.features.layout import IdField, Layout, ListField, NumberField
from oarlock.features.numbers import FittedNumber
from oarlock.features.reading import RowReader, Rows
from oarlock.features.targets import Target
from oarlock.features.vocabulary import Vocabulary

FORMAT_VERSION = 1
_VOCABULARY = pa.schema({"key": pa.large_string()})


class Encoded(NamedTuple):
    feeds: Feeds
    chunk: Chunk
    """The same rows, as they were read."""
    tally: Tally
    rejected: int


@dataclass(frozen=True)
class Encoder:
    spec: Spec
    numbers: Mapping[str, FittedNumber]
    vocabularies: Mapping[str, Vocabulary]
    targets: Sequence[Target]
    mean_weight: float = 1.0
    unnamed_columns: int = 0
    """How many columns the training data had, if they were known by their places: c0, c1 and so on."""
    inexact: Sequence[str] = field(default_factory=list)
    """The vocabularies whose keys were too many to count exactly."""
    decimals: Mapping[str, str] = field(default_factory=dict)
    """The decimal marks of the training data's columns, for scoring rows that are too few to show them."""
    outgrown: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each cross that an update took past its buckets, its parts' sizes while each combination still had a row."""

    @cached_property
    def layout(self) -> Layout:
        ids: dict[str, IdField] = {}
        lists, ranges, free = [], dict[str, tuple[int, int]](), 0
        for feature in sorted(self.spec.features, key=lambda each: isinstance(each, Cross)):
            for name, rows in self._id_fields(feature, ids):
                owner = feature.owner if isinstance(feature, Category) else name
                if owner not in ranges:
                    ranges[owner], free = (free, rows), free + rows
                if isinstance(feature, Multi):
                    history_of = feature.of if isinstance(feature, History) else None
                    (first_row, rows), valued = ranges[owner], bool(feature.values)
                    lists.append(ListField(name, first_row, rows, feature.side, feature.max_length, history_of, valued))
                elif name in ids:
                    feature.refuse(f"its field {name} has the name of another feature; rename one")
                else:
                    ids[name] = IdField(name, *ranges[owner], feature.side)
        if free > MAX_ROWS:
            raise JobError(f"the features need {free:,} table rows, and the limit is {MAX_ROWS:,}; use fewer buckets")
        scaled = [each for each in self.spec.numbers if each.scale != "omit"]
        return Layout(tuple(ids.values()), tuple(NumberField(each.name, each.side) for each in scaled), tuple(lists))

    def _id_fields(self, feature: Feature, earlier: Mapping[str, IdField]) -> Iterator[tuple[str, int]]:
        """The name and the number of rows of each."""
        match feature:
            case Number():
                for kind in feature.bucket_kinds:
                    yield f"{feature.name}.{kind}", self.numbers[feature.name].rows(kind)
            case Time():
                yield from ((f"{feature.name}.{part}", TIME_PARTS[part] + 1) for part in feature.parts)
            case Category():
                owner = self.spec.owner_of(feature)
                yield feature.name, FIRST_KEY + (owner.hash_buckets or len(self.vocabularies[owner.name]))
            case Cross():
                combinations = math.prod(earlier[name].rows for name in self.spec.crossed_fields(feature))
                yield feature.name, min(combinations, feature.hash_buckets)

    def read(
        self, table: Table, *, labelled: bool = True, skip_bad: bool = False, keep: Sequence[str] = (), threads: int = 2
    ) -> Generator[Encoded]:
        """Every row of `table`, in order. The columns in `keep` come along in the chunks."""
        needed = self.spec.labelled_columns if labelled else self.spec.columns
        columns = list(dict.fromkeys([*needed, *keep]))
        reader = RowReader(self.spec, self.targets if labelled else (), labelled, skip_bad, threads, self.decimals)
        return reader.map(self.encode, table, columns, self._aliases(table, columns))

    def _aliases(self, table: Table, columns: Sequence[str]) -> dict[str, str] | None:
        """Where a file without a header leaves out the label, the columns after it move up."""
        if not self.unnamed_columns or unnamed_columns(table) in (0, self.unnamed_columns):
            return None
        labels = [*(target.name for target in self.targets), *self.spec.item_columns]
        others = [name for place in range(self.unnamed_columns) if (name := f"c{place}") not in labels]
        if len(others) == len(table.columns) and set(columns) <= set(others):
            return dict(zip(others, table.columns, strict=True))
        raise DataError(
            f"{table.name}: has {len(table.columns)} columns without names, and the model was trained on "
            f"{self.unnamed_columns}; give the same columns in the same order (only scoring can do without the label)"
        )

    @cached_property
    def coder(self) -> Coder:
        return Coder(self.spec, self.layout, self.numbers, self.vocabularies, self.outgrown)

    def encode(self, rows: Rows) -> Encoded:
        feeds, tally = self.coder.feeds(rows.stacked)
        feeds[ROW] = rows.places
        if rows.labels:
            feeds["label"] = np.ascontiguousarray(np.array(rows.labels, np.float32).T)
        if rows.weights is not None:
            feeds["weight"] = (rows.weights / self.mean_weight).astype(np.float32)
        return Encoded(feeds, rows.chunk, tally, rows.rejected)

    def with_item_keys(self, outputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """A retrieval model's outputs with its `items` as text. Other models' outputs stay as they are."""
        if not self.spec.item:
            return outputs
        keys = self.vocabularies[self.spec.item].keys.take(outputs["items"].ravel() - FIRST_KEY)
        return outputs | {"items": np.array(keys.to_pylist(), str).reshape(outputs["items"].shape)}

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "spec": self.spec.to_json(),
            "numbers": {name: asdict(fitted) for name, fitted in self.numbers.items()},
            "vocabularies": {name: len(vocabulary) for name, vocabulary in self.vocabularies.items()},
            "targets": [asdict(target) for target in self.targets],
            "mean_weight": self.mean_weight,
            "unnamed_columns": self.unnamed_columns,
            "inexact": list(self.inexact),
            "decimals": dict(self.decimals),
            **({"outgrown": {name: list(sizes) for name, sizes in self.outgrown.items()}} if self.outgrown else {}),
        }

    def write_vocabularies(self, path: Path) -> None:
        """One record batch of keys for each, in the order of the JSON."""
        with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_file(file, _VOCABULARY) as writer:
            for vocabulary in self.vocabularies.values():
                writer.write_batch(pa.record_batch([vocabulary.keys], schema=_VOCABULARY))

    @staticmethod
    def from_saved(saved: Mapping[str, Any], vocabularies: Path) -> Encoder:
        with interpreting(vocabularies.with_name("features.json")):
            if saved["format"] != FORMAT_VERSION:
                raise ValueError(f"it has format {saved['format']}, not {FORMAT_VERSION}; upgrade Oarlock")
            encoder = Encoder(
                Spec.from_json(saved["spec"]),
                typed(dict[str, FittedNumber], saved["numbers"]),
                _read_vocabularies(vocabularies, typed(dict[str, int], saved["vocabularies"])),
                typed(list[Target], saved["targets"]),
                typed(float, saved["mean_weight"]),
                typed(int, saved["unnamed_columns"]),
                typed(list[str], saved["inexact"]),
                typed(dict[str, str], saved["decimals"]),
                typed(dict[str, list[int]], saved.get("outgrown", {})),
            )
            encoder._check_parts_agree()
            return encoder

    def _check_parts_agree(self) -> None:
        spec = self.spec
        listed = {it.owner for it in spec.features if isinstance(it, Category) and not spec.owner_of(it).hash_buckets}
        agreements = {
            "vocabularies": self.vocabularies.keys() == listed and spec.item in ("", *listed),
            "labels": [each.name for each in self.targets] == [each.name for each in spec.labels]
            and all(each.is_sound for each in self.targets),
            "scales": self.mean_weight > 0 and all(each.deviation > 0 for each in self.numbers.values()),
            "columns": 0 <= self.unnamed_columns <= MAX_LINE_BYTES and set(self.decimals.values()) <= set(".,"),
            "crosses": all(self._could_have_outgrown(name, sizes) for name, sizes in self.outgrown.items()),
        }
        for part in (part for part, agrees in agreements.items() if not agrees):
            raise ValueError(f"its {part} do not fit its features")
        self.coder  # noqa: B018  Building it looks everything else up.

    def _could_have_outgrown(self, name: str, sizes: Sequence[int]) -> bool:
        if not isinstance(cross := self.spec.named.get(name), Cross):
            return False
        rows = {each.name: each.rows for each in self.layout.ids}
        now = [rows[part] for part in self.spec.crossed_fields(cross)]
        have_grown = len(sizes) == len(now) and all(0 < old <= new for old, new in zip(sizes, now, strict=True))
        return have_grown and math.prod(sizes) <= cross.hash_buckets < math.prod(now)


def _read_vocabularies(path: Path, sizes: Mapping[str, int]) -> dict[str, Vocabulary]:
    vocabularies = {}
    with interpreting(path):
        try:
            reader = pa.ipc.open_file(contents := path.read_bytes())
            if reader.schema != _VOCABULARY:
                raise ValueError("it does not hold keys")
            for place, (name, size) in enumerate(sizes.items()):
                (batch := reader.get_batch(place)).validate(full=True)  # Native code follows its offsets.
                if len(batch) != size or batch["key"].null_count or batch.nbytes > len(contents):
                    raise ValueError(f"it does not hold the {size:,} keys of {name}")
                vocabularies[name] = Vocabulary(batch["key"])
        except pa.ArrowException as error:
            raise ValueError(error) from error
    return vocabularies


def unnamed_columns(table: Table) -> int:
    by_place = table.columns == [f"c{place}" for place in range(len(table.columns))]
    return len(table.columns) if by_place and not table.has_header else 0
