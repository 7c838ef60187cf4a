"""Features for the columns that a user has not declared, from the first rows of a table."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.data.tables import Chunk, Table, as_key_lists, as_keys, as_number_lists, as_numbers, as_times
from oarlock.data.tables.arrays import flags, is_list, list_lengths
from oarlock.data.tables.pairs import LibffmTable, LibsvmTable, SlotTable
from oarlock.errors import DataError
from oarlock.features.declared import MAX_LIST_LENGTH, Category, Cross, Feature, History, Multi, Number, Time

SAMPLE_ROWS = 20_000
MAX_COLUMNS = 5_000
_SAMPLE_CELLS = 2_000_000
_SEARCHED_ROWS = 200_000
_MOSTLY = 0.9
_FEW_VALUES = 32
_SEPARATORS = "|,; "
_WITH_UNIT = r"^-?[$€£¥] ?-?[\d.,]+$|^-?[\d.,]+ ?[%$€£¥]$|^-?\d+[.,]\d+ ?[A-Za-z]{1,3}$"
_ID_WORDS = {"id", "ids", "uid", "uuid", "key", "code", "zip", "zipcode", "postcode", "sku"}
_ID_NAMES = {"user", "item", "movie", "product", "customer", "category", "shop", "brand", "qid", "userid", "itemid"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "at", "created", "updated"}
_HISTORY_WORDS = {"history", "hist", "seq", "sequence", "past", "recent", "previous", "clicked", "viewed"}


def first_rows(table: Table, columns: Sequence[str], most: int = SAMPLE_ROWS) -> list[Chunk]:
    chunks = []
    with closing(table.chunks(columns)) as stream:
        for chunk in stream:
            chunks.append(replace(chunk, batch=chunk.batch[:most]))
            if (most := most - len(chunk)) <= 0:
                break
    if not chunks:
        raise DataError(f"{table.name}: there are no rows to read")
    return chunks


def infer(table: Table, declared: Sequence[Feature] = (), skipped: Collection[str] = ()) -> list[Feature]:
    """`declared`, and a feature for every other column that is not `skipped`, in the order of the columns."""
    taken = {*skipped, *(name for each in declared for name in each.sources), *(each.name for each in declared)}
    if len(open_columns := [name for name in table.columns if name not in taken]) > MAX_COLUMNS:
        raise DataError(f"{table.name}: has {len(open_columns):,} columns, and at most {MAX_COLUMNS:,} are inferred")
    features = list(declared)
    if open_columns:
        candidates = [each.source for each in declared if type(each) is Category]
        chunks = first_rows(table, [*open_columns, *candidates], min(SAMPLE_ROWS, _SAMPLE_CELLS // len(open_columns)))
        min_count = int(np.clip(sum(map(len, chunks)) // 200, 2, Category.min_count))
        of_ids = isinstance(table, SlotTable | LibffmTable)
        samples = dict.fromkeys(open_columns, chunks) | _first_values(table, open_columns, chunks)
        inferred = [
            feature for name in open_columns for feature in _features_of(name, samples[name], min_count, of_ids)
        ]
        if isinstance(table, LibsvmTable | LibffmTable):
            inferred = _as_sparse(inferred, table, samples)
        features += [_as_history(each, [*declared, *inferred], chunks) for each in inferred]
    order = {name: place for place, name in enumerate(table.columns)}
    return sorted(features, key=lambda each: len(order) if isinstance(each, Cross) else order.get(each.source, 0))


def _first_values(table: Table, columns: Sequence[str], first: list[Chunk]) -> dict[str, list[Chunk]]:
    """For those of `columns` that are empty in the `first` rows, some values from further on, if there are any."""
    samples: dict[str, list[Chunk]] = {}
    late = set(table.late_columns).intersection(columns)
    if waiting := [name for name in columns if name in late or not any(len(_filled(each, name)) for each in first)]:
        most, seen = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(waiting)), 0
        with closing(table.chunks(waiting)) as stream:
            for chunk in stream:
                for name in waiting:
                    if name not in samples and len(rows := _filled(chunk, name)):
                        samples[name] = [replace(chunk, batch=chunk.batch.select([name])).take(rows[:most])]
                seen += len(chunk)
                if len(samples) == len(waiting) or (seen >= _SEARCHED_ROWS and late <= samples.keys()):
                    break
    return samples


def _filled(chunk: Chunk, column: str) -> NDArray[np.int64]:
    array = chunk.column(column)
    return np.flatnonzero(list_lengths(array) if is_list(array.type) else flags(array.is_valid()))


def _as_sparse(inferred: list[Feature], table: Table, samples: Mapping[str, list[Chunk]]) -> list[Feature]:
    """A list of libsvm or libffm is a set, with no oldest keys to drop, and its values belong to its keys."""
    lists = {
        name: [array for chunk in chunks if is_list((array := chunk.column(name)).type)]
        for name, chunks in samples.items()
    }
    values = {
        "index" if name == "value" else name.removesuffix("_value"): name
        for name in lists
        if lists[name] and name.endswith("value")
    }
    for keys in sorted(values.keys() - lists.keys()):
        raise DataError(
            f"{table.name}: {values[keys]} holds the values of the keys in {keys}; declare that as a multi with "
            f"`values: {values[keys]}`, or pass --ignore {values[keys]}"
        )
    features: list[Feature] = []
    for feature in inferred:
        if isinstance(feature, Multi) and lists[name := feature.source]:
            longest = max(int(list_lengths(each).max()) for each in lists[name])
            room = int(np.clip(4 * longest, feature.max_length, MAX_LIST_LENGTH))
            features.append(replace(feature, max_length=room, values=values.get(name, "")))
        else:
            features.append(feature)
    return [each for each in features if each.source not in values.values()]


def _features_of(name: str, chunks: list[Chunk], min_count: int, of_ids: bool) -> Sequence[Feature]:
    """In a format `of_ids`, a whole number is one unless its name says otherwise."""
    words = _words(name)
    side = words[0] if words and words[0] in ("user", "item") else ""
    named_as_id = bool(words) and (words[-1] in _ID_WORDS or "".join(words) in _ID_NAMES)
    category = Category(name, side=side, min_count=min_count)
    types = [chunk.column(name).type for chunk in chunks]
    if any(pa.types.is_nested(each) for each in types):
        return (not named_as_id and _vector(name, chunks, side)) or [Multi(name, side=side, min_count=min_count)]
    if any(pa.types.is_date(each) or pa.types.is_timestamp(each) for each in types):
        return [Time(name, side=side)]
    text = pa.chunked_array([chunk.column(name).cast(pa.string()) for chunk in chunks]).combine_chunks()
    values = replace(chunks[0], batch=pa.record_batch({name: pc.unique(text).drop_null()}))
    keys = as_keys(values, name).drop_null()
    if not len(keys):  # A category takes whatever may come later.
        return [category]
    numbers, bad = as_numbers(values, name, return_bad=True)
    numbers = numbers[~np.isnan(numbers)]
    # A few words among many numbers are dirty values. Reading them as numbers reports them.
    numeric = len(numbers) and (not bad.any() or (len(keys) > _FEW_VALUES and bad.mean() < 1 - _MOSTLY))
    if not named_as_id and (not numeric or _TIME_WORDS.intersection(words)) and _are_times(values, name):
        return [Time(name, side=side)]
    if numeric:
        whole, size = bool((numbers == np.floor(numbers)).all()), np.median(abs(numbers))
        repeated = 2 * len(keys) <= len(text) - text.null_count
        marked = any(map(pa.types.is_dictionary, types)) or (of_ids and {"dense", "value"}.isdisjoint(words))
        id_like = marked or named_as_id or _share(keys, r"^0\d+$") or size >= 2**48 or (size >= 2**24 and repeated)
        return [category if whole and id_like else Number(name, side=side)]
    if len(keys) > _FEW_VALUES and _share(keys, _WITH_UNIT) > _MOSTLY:  # As keys they would silently be of no use.
        return [Number(name, side=side)]
    if separator := _separator(keys, len(text)):
        return [Multi(name, side=side, min_count=min_count, separator=separator)]
    return [category]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _share(text: pa.Array, pattern: str) -> float:
    return float(pc.match_substring_regex(text, pattern).true_count / len(text))


def _are_times(values: Chunk, name: str) -> bool:
    """With the day first or last: which, is asked when the column is read."""
    few = replace(values, batch=values.batch[:200])
    for day_first in (True, False):
        seconds, bad = as_times(few, name, day_first=day_first, return_bad=True)
        if np.isfinite(seconds).any() and bad.mean() < 1 - _MOSTLY:
            return True
    return False


def _separator(keys: pa.Array, rows: int) -> str | None:
    """One that splits many distinct values into fewer distinct parts, or sentences into words."""
    for separator in _SEPARATORS:
        parts = pc.utf8_trim_whitespace(pc.split_pattern(keys, separator).flatten())
        distinct = len(pc.unique(parts))
        if separator == " ":  # Names have spaces too, but they repeat.
            found = len(keys) > max(_FEW_VALUES, rows // 4) and len(parts) > 2 * max(len(keys), distinct)
        else:
            found = len(parts) > 1.3 * len(keys) and (separator == "|" or 2 * distinct < len(parts))
        if found:
            return separator
    return None


def _vector(name: str, chunks: list[Chunk], side: str) -> list[Feature]:
    """A number for each place of lists that all have one length, and hold fractions."""
    try:
        lists = pa.chunked_array([as_number_lists(chunk, name) for chunk in chunks]).combine_chunks()
    except DataError:
        return []
    lengths, numbers = set(pc.unique(pc.list_value_length(lists)).to_pylist()) - {0}, lists.flatten().to_numpy()
    if len(lengths) != 1 or not (numbers > np.floor(numbers)).any():
        return []
    length = lengths.pop()
    plain = length > _FEW_VALUES  # An embedding's numbers are of use as they are.
    options = {"quantiles": 0 if plain else Number.quantiles, "log_buckets": not plain}
    return [Number(f"{name}_{place}", column=name, place=place, side=side, **options) for place in range(length)]  # type: ignore[arg-type]


def _as_history(feature: Feature, features: Sequence[Feature], chunks: list[Chunk]) -> Feature:
    """A list that is named like a history is that of the category with which it has most keys in common."""
    if type(feature) is not Multi or not _HISTORY_WORDS.intersection(_words(feature.name)):
        return feature
    lists = [as_key_lists(chunk, feature.source, feature.separator).flatten() for chunk in chunks]
    own = pc.unique(pa.chunked_array(lists))

    def likeness(candidate: Category) -> float:
        keys = pc.unique(pa.chunked_array([as_keys(chunk, candidate.source) for chunk in chunks]))
        common = pc.is_in(keys, own).true_count
        named_alike = set(_words(candidate.name)) - _ID_WORDS & {
            word.removesuffix("s") for word in _words(feature.name)
        }
        return float(common / max(len(keys) + len(own) - common, 1) * (3 if named_alike else 1))

    scored = {each: likeness(each) for each in features if type(each) is Category and each.side != "user"}
    if not scored or scored[best := max(scored, key=scored.__getitem__)] < 0.1:
        return feature
    return History(feature.name, of=best.name, shares=best.shares, side="user", separator=feature.separator)
