"""Labels: what task a column poses, and its values as numbers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data.tables import Chunk, as_keys, as_numbers
from oarlock.data.tables.arrays import PLAIN, TEXT, single_values
from oarlock.data.tables.numbers import Floats
from oarlock.errors import DataError
from oarlock.features.declared import Label

MAX_CLASSES = 1000
_MAX_NUMBERED_CLASSES = 20
_LABEL = "label"
_STRAY_SHARE = 0.01
_TRUTHS = dict.fromkeys(["1", "yes", "y", "true", "t"], 1) | dict.fromkeys(["0", "-1", "no", "n", "false", "f"], 0)
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


@dataclass(frozen=True)
class Target:
    """A fitted label. Of two `classes` the second is the positive one."""

    name: str
    task: str
    classes: list[str]
    counts: list[int]
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def width(self) -> int:
        """The logits that it needs."""
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def is_sound(self) -> bool:
        if self.task == "regression":
            return self.deviation > 0
        most = {"binary": 2, "multiclass": MAX_CLASSES}.get(self.task, 0)
        return 2 <= len(set(self.classes)) == len(self.classes) == len(self.counts) <= most and min(self.counts) >= 0

    def read(self, chunk: Chunk) -> Floats:
        """Each row's number or class index, and NaN where it has no valid one."""
        if self.task == "regression":
            numbers = as_numbers(chunk, self.name, return_bad=True)[0]
            return np.where(abs(numbers) <= np.finfo(np.float32).max, numbers, np.nan)
        known = {name: index for index, name in enumerate(self.classes)}
        if _is_truth(self.classes):
            # Any spelling of yes or no will do, but a -1 among 0s and 1s may mean "not known".
            doubtful = {"0": "-1", "-1": "0"}.get(min(self.classes, key=_TRUTHS.__getitem__))
            flipped = _TRUTHS[self.classes[0]]
            known = {word: truth ^ flipped for word, truth in _TRUTHS.items() if word != doubtful}
        coded = _countable(chunk, self.name).dictionary_encode(null_encoding="encode")
        names = _class_names(coded.dictionary, chunk.decimals.get(self.name))
        classes: Floats = np.array([known.get(name or "", np.nan) for name in names], float)
        return classes.take(np.asarray(coded.indices))

    def refuse(self, chunk: Chunk, row: int) -> NoReturn:
        wanted = "a finite number" if self.task == "regression" else "one of " + _listed(self.classes)
        raise chunk.fault(row, self.name, f"is not a valid label, which is {wanted}")


class LabelCounter:
    """Sees all rows before it decides, since a file may be sorted by its label."""

    def __init__(self, label: Label) -> None:
        self._label = label
        self._counts: Counter[str] = Counter()
        self._many = label.task == "regression"

    def add(self, chunk: Chunk) -> None:
        if self._many:
            return
        distinct, counts = pc.value_counts(_countable(chunk, name := self._label.name)).flatten()
        if len(distinct) <= 2 * MAX_CLASSES:
            for each, count in zip(_class_names(distinct, chunk.decimals.get(name)), counts.to_pylist(), strict=True):
                if each is not None:
                    self._counts[each] += count
        self._many = len(distinct) > 2 * MAX_CLASSES or len(self._counts) > MAX_CLASSES

    def target(self, sample: Floats) -> Target:
        """`sample` has the label of some training rows, with NaN for one that is not a number."""
        label, numbers = self._label, sample[~np.isnan(sample)].clip(-1e38, 1e38)
        task = self._task(2 * len(numbers) > len(sample)) if label.task == "auto" else label.task
        if task == "regression":
            if not len(numbers):
                label.refuse("the label has no numbers, so it cannot be a regression's")
            return Target(label.name, task, [], [], float(numbers.mean()), float(numbers.std()) or 1.0)
        if self._many:
            label.refuse(f"the label has more than {MAX_CLASSES:,} classes; is it the right column?")
        if len(self._counts) < 2:
            seen = f"only the value {_listed(list(self._counts))}" if self._counts else "no values"
            raise DataError(f"the label {label.name} has {seen}; a model needs rows of two classes or more")
        classes = self._pair() if task == "binary" else _ascending(list(self._counts))
        return Target(label.name, task, classes, [self._counts[name] for name in classes])

    def _task(self, numeric: bool) -> str:
        names, total = list(self._counts), self._counts.total()
        if self._many:
            return "regression" if numeric else "multiclass"
        common = [name for name, count in self._counts.items() if count >= _STRAY_SHARE * total]
        pair = [name for name, _ in self._counts.most_common(2)]
        only_words = set(names) <= _TRUTHS.keys() and not {"0", "-1"} <= set(names)
        # A few strays beside yes and no are dirty values, which are reported when the rows are encoded.
        strays = _is_truth(pair) and total - sum(self._counts[name] for name in pair) < _STRAY_SHARE * total
        if self._label.positive or len(names) <= 2 or only_words or strays:
            return "binary"
        whole = not any("." in name for name in common)
        return "regression" if numeric and not (whole and len(names) <= _MAX_NUMBERED_CLASSES) else "multiclass"

    def _pair(self) -> list[str]:
        """Yes, the larger number or else the rarer class is the positive one."""
        ranked = sorted(self._counts, key=lambda name: (-self._counts[name], name))
        spellings = [next((name for name in ranked if _TRUTHS.get(name) == truth), "") for truth in (0, 1)]
        pair = spellings if all(spellings) and ranked[0] in spellings else ranked[:2]
        if all(map(_NUMBER.fullmatch, pair)):
            pair = _ascending(pair)
        if not self._label.positive:
            return pair
        (positive,) = _class_names(pa.array([self._label.positive]))
        if positive not in pair:
            self._label.refuse(f"the positive class must be one of {_listed(pair)}, not {self._label.positive!r}")
        return sorted(pair, key=lambda name: name == positive)


def _countable(chunk: Chunk, column: str) -> pa.Array:
    values = single_values(chunk, column)
    return values if values.type.id in PLAIN or pa.types.is_boolean(values.type) else values.cast(TEXT)


def _class_names(values: pa.Array, decimal: str | None = None) -> list[str | None]:
    """+1 and 1.0 are "1", and Yes is "yes"."""
    distinct = Chunk(pa.record_batch([values.cast(TEXT)], [_LABEL]), decimals={_LABEL: decimal} if decimal else {})
    names: list[str | None] = []
    numbers = as_numbers(distinct, _LABEL, return_bad=True)[0].tolist()
    for key, number in zip(as_keys(distinct, _LABEL).to_pylist(), numbers, strict=True):
        if key is None or key.lower() == "nan":
            names.append(None)
        elif abs(number) < 2**53 and not re.match(r"0\d", key):
            names.append(str(int(number)) if number.is_integer() else repr(number))
        else:
            names.append(key.lower() if key.lower() in _TRUTHS else key)
    return names


def _is_truth(classes: list[str]) -> bool:
    return len(classes) == 2 and {_TRUTHS.get(name) for name in classes} == {0, 1}


def _ascending(names: list[str]) -> list[str]:
    return sorted(sorted(names), key=float) if all(map(_NUMBER.fullmatch, names)) else sorted(names)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
