"""A model's fitted features as C, which calls the readers in `sources/text.c` and `sources/features.c`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from oarlock.data.tables import spellings
from oarlock.features.coder import CROSS_RADIX
from oarlock.features.declared import Category, Cross, Feature, Multi, Number, Time
from oarlock.features.encoder import Encoder
from oarlock.features.hashing import hash_keys
from oarlock.features.kernels import FIRST_KEY, MISSING, UNKNOWN
from oarlock.features.layout import VALUES, ListField
from oarlock.features.numbers import scaling
from oarlock.graph import Array
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.interop.c import characters
from oarlock.interop.c.syntax import Sources, braced, comment, defines, exact, quoted, table
from oarlock.interop.c.weights_file import WeightsFile


class Encoding:
    """Adds the vocabularies to `weights`."""

    def __init__(self, sources: Sources, encoder: Encoder, inputs: Iterable[str], weights: WeightsFile) -> None:
        self._sources, self._encoder, self._weights = sources, encoder, weights
        spec, layout = encoder.spec, encoder.layout
        self._columns = {name: place for place, name in enumerate(spec.columns)}
        self._categories = {each.name: each for each in spec.features if isinstance(each, Category)}
        self._category_places = {name: place for place, name in enumerate(self._categories)}
        self._id_places = {each.name: place for place, each in enumerate(layout.ids)}
        self._dense_places = {each.name: place for place, each in enumerate(layout.numbers)}
        self._lists = [(each, suffix) for each in layout.lists for suffix in ("", VALUES)[: 1 + each.valued]]
        listed = (each.name + suffix + part for each, suffix in self._lists for part in (ROWS, OFFSETS))
        self.blocks = ["ids", "dense", *listed]
        """The feeds that encoding makes."""
        self._input_blocks = [f"IDS_BLOCK+{self.blocks.index(each)}" if each in self.blocks else 0 for each in inputs]
        self.is_complete = all(self._input_blocks)
        """Otherwise the caller fills some inputs, such as a state."""

    def header(self) -> str:
        sources = self._sources
        columns = sources.numbering("COLUMN", {name: name for name in self._columns})
        categories = f"enum {{ {sources.capitals}_CATEGORIES = {len(self._categories)} }};"
        return sources.text("features.h", declarations=f"{columns}\n\n{categories}")

    def names(self) -> str:
        return "\n\n".join(
            [
                table(f"const char *const {self._sources.prefix}_columns", map(quoted, self._columns)),
                table("static const char *const CATEGORY_NAMES", map(quoted, self._categories)),
            ]
        )

    def source(self) -> str:
        features = sorted(self._encoder.spec.features, key=lambda each: isinstance(each, Cross))
        steps = "\n".join(f"    {line}" for feature in features for line in self._steps(feature))
        reading = self._sources.text("text.c", tables=self._text_tables())
        return f"{reading}\n{self._sources.text('features.c', tables=self._tables(), steps=steps)}"

    def _lookup(self, keys: Array, values: Array) -> str:
        order = np.argsort(keys, kind="stable")
        return braced(self._weights.add(keys[order]), self._weights.add(values[order].astype(np.uint32)), len(keys))

    def _text_tables(self) -> str:
        facts = characters.unicode_facts() if self._categories else {}
        lookup = self._lookup(np.array(list(facts), np.uint64), np.array(list(facts.values())))
        return "\n\n".join(
            [
                defines(**characters.FACTS, MOST_PARTS=characters.MOST_PARTS),
                f"static const struct lookup UNICODE_FACTS = {lookup};",
                table("static const int32_t SPACES", characters.spaces()),
                table("static const int32_t GROUPING", map(ord, spellings.GROUPING)),
                table("static const char *const MISSING_SPELLINGS", map(quoted, sorted(spellings.MISSING))),
            ]
        )

    def _tables(self) -> str:
        encoder, layout = self._encoder, self._encoder.layout
        lookups = {}
        for name, vocabulary in encoder.vocabularies.items():
            lookups[name] = self._lookup(hashes := hash_keys(vocabulary.keys), vocabulary.rows(hashes))
        categories = (
            braced(
                lookups.get(each.owner, "{0, 0, 0}"),
                self._categories[each.owner].hash_buckets,
                UNKNOWN if each.fallback == "unknown" else MISSING,
            )
            for each in self._categories.values()
        )
        lists = [self._list_facts(field, suffix == VALUES) for field, suffix in self._lists]
        counts = {"ID_FIELDS": len(layout.ids), "DENSE_FIELDS": len(layout.numbers), "LIST_FIELDS": len(lists)}
        return "\n\n".join(
            [
                defines(**counts, **self._item_keys(), MISSING_ROW=MISSING, FIRST_KEY=FIRST_KEY),
                table("static const struct category CATEGORY_FACTS", categories, "{{0, 0, 0}, 0, 0}"),
                table("static const struct list LIST_FACTS", lists, "{0}"),
                table("static const int64_t FIRST_ROWS", (each.first_row for each in layout.ids)),
                table("static const int INPUT_BLOCKS", self._input_blocks),
                *(
                    table(f"static const double EDGES_{self._id_places[f'{each.name}.{kind}']}", map(exact, edges))
                    for each in encoder.spec.features
                    if isinstance(each, Number)
                    for kind in each.bucket_kinds
                    for edges in [encoder.numbers[each.name].edges(kind)]
                ),
            ]
        )

    def _list_facts(self, field: ListField, is_values: bool) -> str:
        feature = self._categories[field.name]
        assert isinstance(feature, Multi)
        keys = self._column(feature), self._category_places[field.name], quoted(feature.separator), field.max_length
        values = int(is_values), self._columns.get(feature.values, -1), self._mark(feature.values)
        return braced(*keys, field.first_row, *values)

    def _mark(self, column: str) -> str:
        return repr(mark) if (mark := self._encoder.decimals.get(column)) in (".", ",") else "0"

    def _item_keys(self) -> dict[str, int]:
        item = self._encoder.spec.item
        keys = [f"{key}\0".encode() for key in self._encoder.vocabularies[item].keys.to_pylist()] if item else []
        starts = self._weights.add(ends := np.cumsum([0, *map(len, keys)], dtype=np.uint64))
        text = self._weights.add(np.frombuffer(b"".join(keys), np.uint8))
        return {"ITEM_COUNT": len(keys), "ITEM_STARTS": starts, "ITEM_TEXT": text, "ITEM_BYTES": int(ends[-1])}

    def _column(self, feature: Feature) -> int:
        """-1 for what a retrieval model reads only while it learns."""
        return self._columns.get(feature.source, -1)

    def _steps(self, feature: Feature) -> Iterator[str]:
        if isinstance(feature, Multi):
            return
        name, column, places = feature.name, self._column(feature), self._id_places
        yield comment(name)
        match feature:
            case Number():
                yield from self._number_steps(feature)
            case Time():
                yield f"number = read_time(row, {column}, {-1 if feature.day_first is None else +feature.day_first});"
                for part in feature.parts:
                    yield f"ids[{places[f'{name}.{part}']}] = part_of_time(number, PART_{part.upper()});"
            case Category():
                yield f"ids[{places[name]}] = read_key(row, {column}, {self._category_places[name]});"
            case Cross():
                yield f"ids[{places[name]}] = (int64_t){self._crossed(feature)};"

    def _crossed(self, cross: Cross) -> str:
        """What `features.coder.Crosser` computes."""
        fields = self._encoder.layout.ids
        own, *parts = (self._id_places[name] for name in (cross.name, *self._encoder.spec.crossed_fields(cross)))
        sizes = [fields[place].rows for place in parts]
        if fields[own].rows >= math.prod(sizes):
            return _as_digits(parts, sizes)
        hashed = f"(mixed{_as_digits(parts, [CROSS_RADIX] * len(parts))} % {fields[own].rows})"
        if not (outgrown := self._encoder.outgrown.get(cross.name)):
            return hashed
        is_known = " && ".join(f"ids[{place}] < {size}" for place, size in zip(parts, outgrown, strict=True))
        return f"({is_known} ? {_as_digits(parts, outgrown)} : {hashed})"

    def _number_steps(self, feature: Number) -> Iterator[str]:
        fitted = self._encoder.numbers[feature.name]
        item = -1 if feature.place is None else feature.place
        yield f"number = read_number(row, {self._column(feature)}, {item}, {self._mark(feature.source)});"
        for kind in feature.bucket_kinds:
            place = self._id_places[f"{feature.name}.{kind}"]
            yield f"ids[{place}] = bucket_of(number, EDGES_{place}, {len(fitted.edges(kind))});"
        if feature.scale != "omit":
            logged, *constants = scaling(feature, fitted)
            arguments = ", ".join(["signed_log(number)" if logged else "number", *map(exact, constants)])
            yield f"dense[{self._dense_places[feature.name]}] = scaled({arguments});"


def _as_digits(places: Sequence[int], radices: Sequence[int]) -> str:
    """The ids at `places` as the digits of one number, which may wrap around."""
    number = "UINT64_C(0)"
    for place, radix in zip(places, radices, strict=True):
        number = f"({number} * {radix}u + (uint64_t)ids[{place}])"
    return number
