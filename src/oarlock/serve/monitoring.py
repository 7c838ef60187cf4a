"""The server's numbers, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from oarlock.serve.batching import Batcher
from oarlock.serve.front import SECONDS_EDGES, Traffic
from oarlock.serve.versions import Versions


@dataclass(frozen=True, eq=False)
class Monitor:
    traffic: Traffic
    batcher: Batcher
    versions: Versions

    def collect(self) -> Iterator[Metric]:
        traffic, versions, scorer = self.traffic, self.versions, self.versions.current
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        yield _labelled(counter, "requests", "Requests for scores, and all refusals.", "status", traffic.statuses)
        buckets = list(zip([*map(str, SECONDS_EDGES), "+Inf"], accumulate(traffic.durations), strict=True))
        yield HistogramMetricFamily("oarlock_request_seconds", "Time to score a request.", buckets, traffic.seconds)
        yield counter("oarlock_rows", "Rows that were scored.", traffic.rows)
        yield counter("oarlock_batches", "Batches of requests.", self.batcher.batches)
        yield gauge("oarlock_queued_requests", "Requests that wait to be scored.", len(self.batcher.waiting))
        yield _labelled(gauge, "model_info", "The version that is serving.", "version", {scorer.version: 1})
        yield counter("oarlock_model_loads", "Versions that were loaded.", versions.loads)
        yield counter("oarlock_model_failures", "Versions that could not be loaded.", versions.failures)
        yield gauge("oarlock_damaged_versions", "Versions that are being passed over.", len(versions.faults))
        census = scorer.census
        for kind, name, about, values in (
            (counter, "feature_keys", "Keys", census.values),
            (counter, "feature_unseen", "Keys outside the vocabulary", census.unseen),
            (counter, "feature_missing", "Rows without a value", census.missing),
            (gauge, "feature_unseen_ratio", "The share of keys outside the vocabulary", census.unseen_rates),
            (gauge, "feature_missing_ratio", "The share of rows without a value", census.missing_rates),
        ):
            yield _labelled(kind, name, f"{about}, since this version was loaded.", "feature", values)


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, about: str, label: str, values: Mapping[Any, float]
) -> Metric:
    family = kind(f"oarlock_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
