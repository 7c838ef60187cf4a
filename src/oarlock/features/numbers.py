"""A column of numbers as a scaled value and as buckets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oarlock.features import kernels
from oarlock.features.declared import Number
from oarlock.features.kernels import Floats, Whole
from oarlock.features.layout import IdField

_SKEWED = 2.0
_LIMIT = 10.0
"""In deviations. One wild value must not swamp a row's other features."""
_LOG_BUCKETS = 500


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
        values = np.sort(sample[~np.isnan(sample)]).clip(-1e100, 1e100)
        if not len(values):
            return FittedNumber(False, 0.0, 1.0, [], [])
        logged = feature.scale == "log" or (feature.scale == "auto" and abs(_skew(values)) > _SKEWED)
        spread = _signed_log(values) if logged else values
        deviation = float(spread.std()) if values[0] != values[-1] else 0.0
        edges = _quantile_edges(values, feature.quantiles) if feature.quantiles else np.empty(0)
        return FittedNumber(logged, float(spread.mean()), deviation or 1.0, edges.tolist(), _log_edges(values).tolist())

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


def _skew(values: Floats) -> float:
    deviation = values.std()
    return float((((values - values.mean()) / deviation) ** 3).mean()) if deviation else 0.0


def _quantile_edges(ascending: Floats, buckets: int) -> Floats:
    """A value that fills many buckets, as 0 often does, gets one, and the other values share the rest."""
    distinct, counts = np.unique(ascending, return_counts=True)
    if len(distinct) <= buckets:
        return distinct[1:]
    capped = counts.astype(np.float64)
    for _ in range(buckets):
        capped = np.minimum(counts, capped.sum() / buckets)
    bucket = ((capped.cumsum() - capped / 2) * buckets / capped.sum()).astype(np.int64)
    return distinct[1:].compress(bucket[1:] != bucket[:-1])


def _log_edges(ascending: Floats) -> Floats:
    """Of floor(ln²|x|) above 2 and of whole numbers below, where the sample has values. Comparing with stored edges
    gives the same bucket on every machine, which taking logs would not.
    """
    upper = np.exp(np.sqrt(np.arange(2, _LOG_BUCKETS))).round(6)
    edges = np.concatenate([-upper[::-1], np.arange(-2.0, 4.0), upper])
    return edges[np.unique(edges.searchsorted(ascending, "right"))[1:] - 1]
