"""A column of numbers as a scaled value and as buckets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oarlock.data.tables.numbers import Floats
from oarlock.features import kernels
from oarlock.features.declared import Number
from oarlock.features.kernels import Whole
from oarlock.features.layout import IdField

_SKEWED = 2.0
_LARGEST = 1e100
_LIMIT = 10.0
"""In deviations. One wild value must not swamp a row's other features."""
_UPPER_EDGES = np.exp(np.sqrt(np.arange(2, 500))).round(6)
_LOG_EDGES = np.concatenate([-_UPPER_EDGES[::-1], np.arange(-2.0, 4.0), _UPPER_EDGES])


@dataclass(frozen=True)
class FittedNumber:
    """A missing number has the scaled value 0, and the first row of each kind of bucket."""

    logged: bool
    mean: float
    deviation: float
    quantile_edges: list[float]
    log_edges: list[float]

    @staticmethod
    def fit(feature: Number, sample: Floats) -> FittedNumber:
        values = np.sort(sample)
        if not len(values := values[: values.searchsorted(np.nan)]):
            return FittedNumber(False, 0.0, 1.0, [], [])
        if max(-values[0], values[-1]) > _LARGEST:
            values = values.clip(-_LARGEST, _LARGEST)
        logged = feature.scale == "log" or (feature.scale == "auto" and abs(_skew(values)) > _SKEWED)
        spread = _signed_log(values) if logged else values
        mean, _, deviation = _moments(spread)
        edges = kernels.quantile_edges(values, feature.quantiles).tolist() if feature.quantiles else []
        return FittedNumber(
            logged, mean, (values[0] != values[-1] and deviation) or 1.0, edges, _log_edges(values).tolist()
        )

    def edges(self, kind: str) -> list[float]:
        return self.quantile_edges if kind == "quantile" else self.log_edges

    def rows(self, kind: str) -> int:
        return len(self.edges(kind)) + 2


class NumberCoder:
    """Scales and buckets all of a model's numbers at once. `places` has the column of each id field, by name."""

    def __init__(
        self, features: Sequence[Number], fitted: Mapping[str, FittedNumber], places: Mapping[str, tuple[int, IdField]]
    ) -> None:
        edges: list[float] = []
        fields = []
        for place, feature in enumerate(features):
            for kind in feature.bucket_kinds:
                (column, field), own = places[f"{feature.name}.{kind}"], fitted[feature.name].edges(kind)
                fields.append((column, field.first_row, place, len(edges), len(own)))
                edges += own
        self._edges, self._fields = np.array(edges, np.float64), np.array(fields, np.int64).reshape(-1, 5)
        scales = [(each.scale != "omit", *scaling(each, fitted[each.name])) for each in features]
        self._scales = np.array(scales, np.float64)
        self._logged, self._width = np.flatnonzero(self._scales[:, 1]), np.count_nonzero(self._scales[:, 0])

    def encode(self, numbers: Floats, ids: Whole, tally: Whole) -> NDArray[np.float32]:
        """Puts the buckets of (features, rows) into `ids`, and gives the scaled values that are not omitted."""
        kernels.place_buckets(numbers, self._edges, self._fields, ids)
        logs, dense = numbers.take(self._logged, 0), np.empty((len(ids), self._width), np.float32)
        if len(logs):  # NumPy takes logs in vectors, and Numba one at a time.
            np.log1p(np.abs(logs, logs), logs)
        kernels.place_scaled(numbers, logs, self._scales, dense, tally)
        return dense


def scaling(feature: Number, fitted: FittedNumber) -> tuple[bool, float, float, float]:
    """Whether logs are taken, the mean, the deviation, and the limit of the result."""
    if feature.scale == "none":
        return False, 0.0, 1.0, float(np.finfo(np.float32).max)
    return fitted.logged, fitted.mean, fitted.deviation, _LIMIT


def _signed_log(numbers: Floats) -> Floats:
    return np.copysign(np.log1p(abs(numbers)), numbers)


def _moments(values: Floats) -> tuple[float, Floats, float]:
    """The mean, the gaps from it, and the deviation."""
    gaps = values - (mean := float(values.sum()) / len(values))
    return mean, gaps, math.sqrt((gaps * gaps).sum() / len(values))


def _skew(values: Floats) -> float:
    _, gaps, deviation = _moments(values)
    return float(((scores := gaps / deviation) * scores * scores).mean()) if deviation else 0.0


def _log_edges(ascending: Floats) -> Floats:
    """Of floor(ln²|x|) above 2 and of whole numbers below, where the sample has values. Comparing with stored edges
    gives the same bucket on every machine, which taking logs would not.
    """
    inner: Floats = _LOG_EDGES[slice(*_LOG_EDGES.searchsorted((ascending[0], ascending[-1]), "right"))]
    below = ascending.searchsorted(inner)
    return inner.compress(below != np.concatenate([below[1:], [len(ascending)]])[: len(below)])
