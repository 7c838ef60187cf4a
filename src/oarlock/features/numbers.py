"""A column of numbers as a scaled value and as buckets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oarlock.features import kernels
from oarlock.features.declared import Number

Floats = NDArray[np.float64]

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
    """Scales and buckets all of a model's numbers at once. They come as (features, rows)."""

    def __init__(self, features: Sequence[Number], fitted: Mapping[str, FittedNumber]) -> None:
        edges: list[float] = []
        fields = []
        for place, feature in enumerate(features):
            for kind in feature.bucket_kinds:
                start = len(edges)
                edges += fitted[feature.name].edges(kind)
                fields.append((place, start, len(edges)))
        self._edges, self._fields = np.array(edges, np.float64), np.array(fields, np.int64).reshape(-1, 3)
        self._kept = np.flatnonzero([feature.scale != "omit" for feature in features])
        scales = [scaling(each, fitted[each.name]) for each in features if each.scale != "omit"]
        logged, self._means, self._deviations, self._limits = np.array(scales, np.float64).reshape(-1, 4).T[..., None]
        self._logged = np.flatnonzero(logged)

    def scaled(self, numbers: Floats) -> NDArray[np.float32]:
        """(rows, features), without those whose value is omitted."""
        values = numbers.take(self._kept, 0)
        if len(self._logged):
            values[self._logged] = _signed_log(values.take(self._logged, 0))
        values -= self._means
        values /= self._deviations
        np.minimum(np.maximum(values, -self._limits, out=values), self._limits, out=values)
        values[np.isnan(values)] = 0
        return values.T.astype(np.float32, order="C")

    def buckets(self, numbers: Floats) -> NDArray[np.int32]:
        """(fields, rows): each kind of bucket of each feature, in order."""
        return kernels.bucketed(numbers, self._edges, self._fields)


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
