"""Slot text, libsvm and libffm: lines of `name:value` words."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oarlock.data.tables.arrays import flags
from oarlock.data.tables.blocks import Block
from oarlock.data.tables.lines import LineTable
from oarlock.data.tables.tokens import Indices, Tokens, spread

MOST_LIBSVM_COLUMNS = 1024
_NO_WORDS = np.zeros(0, np.int64)


class _Rows:
    """The good lines of a block, as a label (in the formats that have one) and pairs."""

    def __init__(self, block: Block, labelled: bool, check: Callable[[Tokens], dict[int, str]]) -> None:
        words = Tokens.split(block.text, comments=labelled)
        is_label = words.leads_line & (words.colons == words.ends) if labelled else np.zeros(len(words.lines), bool)
        self.labels, self.pairs = words[is_label], words[~is_label]
        self.problems = check(self.pairs)
        good = np.bincount(words.lines, minlength=block.lines) > 0
        good[list(self.problems)] = False
        self.labels, self.pairs = self.labels[good[self.labels.lines]], self.pairs[good[self.pairs.lines]]
        self.lines = np.flatnonzero(good)
        self._row_of_line = np.cumsum(good) - 1
        self._rows = self._row_of_line[self.pairs.lines]

    def label(self) -> pa.Array:
        text, rows = self.labels.between(self.labels.starts, self.labels.ends), self._row_of_line[self.labels.lines]
        return spread(text, np.arange(len(rows)), rows, len(self.lines), listed=False)

    def column(self, values: pa.Array, words: Indices, listed: bool) -> pa.Array:
        return spread(values, words, self._rows, len(self.lines), listed)


class _PairTable(LineTable):
    _labelled = True

    def _survey(self) -> list[str]:
        self._listed: dict[str, bool] = {}
        self._valued: set[str] = set()
        has_label = False
        for block in self._opening_blocks():
            rows = _Rows(block, self._labelled, self._check)
            self._reject(block, rows.problems)
            has_label |= bool(len(rows.labels.lines))
            self._learn(rows.pairs)
        return ["label"] * has_label + self._names()

    def _learn(self, pairs: Tokens) -> None:
        self._limit_columns(max(len(pairs.names.dictionary), len(self._listed)))
        for name, words in pairs.by_name.items():
            self._listed[name] = self._listed.get(name, False) or not np.diff(pairs.lines[words]).all()

    def _names(self) -> list[str]:
        return list(self._listed)

    def _parse(self, block: Block, columns: list[str]) -> tuple[pa.RecordBatch, NDArray[np.int64], dict[int, str]]:
        rows = _Rows(block, self._labelled, self._check)
        if self._watching:
            for column_name, words in self._unread(rows.pairs).items():
                for word in np.flatnonzero(words)[:1]:
                    name = column_name.format(rows.pairs.names[word].as_py())
                    self._refuse_new(block.place(int(rows.pairs.lines[word])), name)
        column = self._maker(rows)
        arrays = [rows.label() if self._labelled and name == "label" else column(name) for name in columns]
        return pa.record_batch(arrays, names=columns), rows.lines, rows.problems

    def _unread(self, pairs: Tokens) -> dict[str, NDArray[np.bool_]]:
        """The words that no column holds, by the column that they need, in which {} is the word's name."""
        return {"{}": pairs.named_outside(self._listed)}

    @abstractmethod
    def _check(self, pairs: Tokens) -> dict[int, str]:
        """What is wrong with each bad line."""

    @abstractmethod
    def _maker(self, rows: _Rows) -> Callable[[str], pa.Array]:
        """A function that makes the column with a given name."""


class SlotTable(_PairTable):
    _labelled = False

    def _check(self, pairs: Tokens) -> dict[int, str]:
        return pairs.problems(~pairs.is_pair, "is not a name:value pair")

    def _maker(self, rows: _Rows) -> Callable[[str], pa.Array]:
        words = rows.pairs.by_name
        return lambda name: rows.column(rows.pairs.values, words.get(name, _NO_WORDS), self._listed[name])


class LibsvmTable(_PairTable):
    """A column for each index, in which absence is 0, or for wide data the lists `index` and `value`."""

    def require(self, columns: Sequence[str]) -> None:
        super().require([name for name in columns if name not in ("index", "value") and not name.isdecimal()])

    def _learn(self, pairs: Tokens) -> None:
        if not self._valued and self._not_ones(pairs).any():
            self._valued.add("value")
        if len(self._listed) <= MOST_LIBSVM_COLUMNS + 1:
            names = pairs.names.dictionary  # More than these would only confirm that the data is wide.
            self._listed |= dict.fromkeys(names[: MOST_LIBSVM_COLUMNS + 2].to_pylist(), False)
            if names.index("qid").as_py() >= 0:
                self._listed["qid"] = False

    def _names(self) -> list[str]:
        indices = sorted(self._listed.keys() - {"qid"}, key=lambda name: (len(name), name))
        wide = len(indices) > MOST_LIBSVM_COLUMNS
        return ["qid"] * ("qid" in self._listed) + (["index", *self._valued] if wide else indices)

    def _not_ones(self, pairs: Tokens) -> NDArray[np.bool_]:
        return pairs.other_than_one(~flags(pc.equal(pairs.names.dictionary, "qid").take(pairs.names.indices)))

    def _unread(self, pairs: Tokens) -> dict[str, NDArray[np.bool_]]:
        if "index" not in self.columns:
            return super()._unread(pairs)
        return {} if self._valued else {"value": self._not_ones(pairs)}

    def _check(self, pairs: Tokens) -> dict[int, str]:
        names, codes = pairs.names.dictionary, pairs.names.indices.fill_null(-1).to_numpy()
        known = np.append(flags(pc.or_(pc.ascii_is_decimal(names), pc.equal(names, "qid"))), False)
        places = pairs.lines * len(known) + codes % len(known)
        order = np.argsort(places, kind="stable")
        repeated = np.zeros(len(places), bool)
        repeated[order[1:]] = np.diff(places[order]) == 0
        malformed = ~(pairs.is_pair & known[codes]) | (pairs.colons + 1 == pairs.ends)
        return pairs.problems(repeated, "repeats an index") | pairs.problems(malformed, "is not INDEX:VALUE")

    def _maker(self, rows: _Rows) -> Callable[[str], pa.Array]:
        pairs = rows.pairs

        def column(name: str) -> pa.Array:
            codes = pairs.names.indices.to_numpy()
            if name in ("index", "value"):
                words = np.flatnonzero(codes != pairs.names.dictionary.index("qid").as_py())
                return rows.column(pairs.values if name == "value" else pairs.names.dictionary_decode(), words, True)
            values = rows.column(pairs.values, pairs.by_name.get(name, _NO_WORDS), False)
            return values if name == "qid" else values.fill_null("0")

        return column


class LibffmTable(_PairTable):
    """For each field F, the column `F` has its features, and `F_value` their values unless all of them are 1."""

    def require(self, columns: Sequence[str]) -> None:
        super().require([name for name in columns if not name.removesuffix("_value").isdecimal()])

    def _learn(self, pairs: Tokens) -> None:
        super()._learn(pairs)
        self._valued.update(pairs.names.filter(self._newly_valued(pairs)).unique().to_pylist())

    def _newly_valued(self, pairs: Tokens) -> NDArray[np.bool_]:
        return pairs.after_colon.other_than_one(pairs.named_outside(self._valued))

    def _unread(self, pairs: Tokens) -> dict[str, NDArray[np.bool_]]:
        return super()._unread(pairs) | {"{}_value": self._newly_valued(pairs)}

    def _names(self) -> list[str]:
        fields = sorted(self._listed, key=lambda name: (len(name), name))
        return [name for field in fields for name in [field, f"{field}_value"][: 1 + (field in self._valued)]]

    def _check(self, pairs: Tokens) -> dict[int, str]:
        rest, numbered = pairs.after_colon, pc.ascii_is_decimal(pairs.names.dictionary).take(pairs.names.indices)
        good = flags(numbered) & rest.is_pair & (rest.colons + 1 < rest.ends)
        return pairs.problems(~good, "is not FIELD:FEATURE:VALUE")

    def _maker(self, rows: _Rows) -> Callable[[str], pa.Array]:
        words, rest = rows.pairs.by_name, rows.pairs.after_colon
        features = rest.between(rest.starts, rest.colons)

        def column(name: str) -> pa.Array:
            field = name.removesuffix("_value")
            values = features if field == name else rest.values
            return rows.column(values, words.get(field, _NO_WORDS), self._listed.get(field, False))

        return column
