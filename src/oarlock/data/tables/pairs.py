"""Slot text, libsvm and libffm: lines of `name:value` words."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from oarlock.data.tables.blocks import Block
from oarlock.data.tables.cells import KEY, LINE, LIST, SINGLE, SINGLE_OR_ZERO, VALUE
from oarlock.data.tables.lines import LineTable, Parsed
from oarlock.data.tables.names import FIRST_LINE, SIGNS, VALUED_LINE, NamedCells
from oarlock.data.tables.pair_kernel import LABEL, LIBFFM, LIBSVM, OTHER_INDEX, QID, REPEATED, SLOTS, split_pairs

MOST_LIBSVM_COLUMNS = 1024


class _PairTable(LineTable):
    _form: int

    def _survey(self) -> list[str]:
        self._listed: dict[str, bool] = {}
        self._valued: set[str] = set()
        labelled = False
        for block in self._opening_blocks():
            pairs, problems = self._split(split_pairs, block, self._form, self._enough_names([]))
            self._reject(block, problems)
            labelled |= bool(pairs.facts[LABEL, FIRST_LINE])
            self._learn(pairs)
        return ["label"] * labelled + self._names()

    def _enough_names(self, columns: list[str]) -> int | None:
        """How many of a block's names these columns need to have told apart, if not all."""
        return None

    def _learn(self, pairs: NamedCells) -> None:
        for name, signs in _by_name(pairs, SIGNS).items():
            self._listed[name] = self._listed.get(name, False) or signs == REPEATED
        self._limit_columns(len(self._listed))

    def _names(self) -> list[str]:
        return list(self._listed)

    def _parse(self, block: Block, columns: list[str]) -> Parsed:
        pairs, problems = self._split(split_pairs, block, self._form, self._enough_names(columns))
        if self._watching and (unread := self._unread(pairs)):
            name = min(unread, key=unread.__getitem__)
            self._refuse_new(block.place(unread[name] - 1), name)
        arrays = self._columns(pairs, columns)
        return pa.record_batch([arrays[name] for name in columns], names=columns), pairs.rows[:, LINE], problems

    def _unread(self, pairs: NamedCells) -> dict[str, int]:
        """The columns that the block needs and the table lacks, each with its first line, from 1."""
        return {name: line for name, line in _by_name(pairs, FIRST_LINE).items() if name not in self._listed}

    def _source(self, pairs: NamedCells, name: str) -> tuple[int | None, int]:
        """A name's code, if the block has it, and its shape."""
        code = pairs.codes.get(name)
        return code, LIST if self._listed.get(name) or (code is not None and pairs.facts[code, SIGNS]) else SINGLE

    @abstractmethod
    def _columns(self, pairs: NamedCells, names: list[str]) -> dict[str, pa.Array]: ...


class SlotTable(_PairTable):
    _form = SLOTS

    def _columns(self, pairs: NamedCells, names: list[str]) -> dict[str, pa.Array]:
        return pairs.named_columns({name: self._source(pairs, name) for name in names})


class LibsvmTable(_PairTable):
    """A column for each index, in which absence is 0, or for wide data the lists `index` and `value`."""

    _form = LIBSVM

    def require(self, columns: Sequence[str]) -> None:
        super().require([name for name in columns if name not in ("index", "value") and not name.isdecimal()])

    def _enough_names(self, columns: list[str]) -> int | None:
        return None if any(map(str.isdecimal, columns)) else MOST_LIBSVM_COLUMNS + 1

    def _learn(self, pairs: NamedCells) -> None:
        if pairs.facts[OTHER_INDEX:, VALUED_LINE].any():
            self._valued.add("value")
        if pairs.facts[QID, FIRST_LINE]:
            self._listed["qid"] = False
        if len(self._listed) <= MOST_LIBSVM_COLUMNS + 1:
            # More than these would only confirm that the data is wide.
            self._listed |= dict.fromkeys(islice(pairs.codes, MOST_LIBSVM_COLUMNS + 1), False)

    def _names(self) -> list[str]:
        indices = self._listed.keys() - {"qid"}
        wide = len(indices) > MOST_LIBSVM_COLUMNS
        return ["qid"] * ("qid" in self._listed) + (["index", *self._valued] if wide else _in_order(indices))

    def _unread(self, pairs: NamedCells) -> dict[str, int]:
        if "index" not in self.columns:
            line = 0 if "qid" in self._listed else int(pairs.facts[QID, FIRST_LINE])
            return super()._unread(pairs) | ({"qid": line} if line else {})
        lines = pairs.facts[OTHER_INDEX:, VALUED_LINE]
        return {"value": int(lines[lines > 0].min())} if not self._valued and lines.any() else {}

    def _columns(self, pairs: NamedCells, names: list[str]) -> dict[str, pa.Array]:
        sources = {name: (pairs.codes.get(name), SINGLE_OR_ZERO) for name in names if name.isdecimal()}
        sources |= {name: (code, SINGLE) for name, code in (("label", LABEL), ("qid", QID)) if name in names}
        every_index = np.where(np.arange(len(pairs.facts)) < OTHER_INDEX, -1, 0)
        spans = {name: span for name, span in (("index", KEY), ("value", VALUE)) if name in names}
        lists = {name: pairs.columns(every_index, [LIST], span)[0] for name, span in spans.items()}
        return pairs.named_columns(sources) | lists


class LibffmTable(_PairTable):
    """For each field F, the column `F` has its features, and `F_value` their values unless all of them are 1."""

    _form = LIBFFM

    def require(self, columns: Sequence[str]) -> None:
        super().require([name for name in columns if not name.removesuffix("_value").isdecimal()])

    def _learn(self, pairs: NamedCells) -> None:
        super()._learn(pairs)
        self._valued.update(name for name, line in _by_name(pairs, VALUED_LINE).items() if line)

    def _unread(self, pairs: NamedCells) -> dict[str, int]:
        lines = _by_name(pairs, VALUED_LINE).items()
        return super()._unread(pairs) | {f"{name}_value": at for name, at in lines if at and name not in self._valued}

    def _names(self) -> list[str]:
        fields = _in_order(self._listed)
        return [name for field in fields for name in [field, f"{field}_value"][: 1 + (field in self._valued)]]

    def _columns(self, pairs: NamedCells, names: list[str]) -> dict[str, pa.Array]:
        keys = {name: self._source(pairs, name) for name in names if name.isdecimal()}
        values = {name: self._source(pairs, name.removesuffix("_value")) for name in names if name not in keys}
        if "label" in values:
            values["label"] = LABEL, SINGLE
        return pairs.named_columns(keys, KEY) | pairs.named_columns(values)


def _by_name(pairs: NamedCells, fact: int) -> Mapping[str, int]:
    facts = pairs.facts[:, fact].tolist()
    return {name: facts[code] for name, code in pairs.codes.items()}


def _in_order(numerals: Iterable[str]) -> list[str]:
    return sorted(numerals, key=lambda name: (len(name), name))
