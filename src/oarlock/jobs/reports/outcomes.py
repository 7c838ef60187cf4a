"""How a model did on each row: a few numbers a row, from which every metric follows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from oarlock.data import SlotReader
from oarlock.errors import JobError
from oarlock.features.streaming import TableBatches
from oarlock.graph import Program, Value, ops
from oarlock.jobs.clicks import click_metrics
from oarlock.jobs.reports.sample import Sample, records
from oarlock.jobs.scoring import BATCH_SIZE, click_parts, refuse_table_options
from oarlock.jobs.tables.describing import describe_census
from oarlock.jobs.tables.tasks import label_inputs, metrics_of
from oarlock.metrics import AUC, RMSE, Accuracy, LogLoss, Metric, auc
from oarlock.metrics.cross_entropy import log_losses
from oarlock.metrics.intervals import Estimate, estimate_auc, estimate_mean
from oarlock.train import Report, SavedModel
from oarlock.train.batches import Feed
from oarlock.train.display import say, shown_events
from oarlock.train.evaluation import Results, sweep

Records = NDArray[Any]
_WEIGHT = "weight"


@dataclass(frozen=True)
class RowMetric:
    """A metric, and the fields of the records that it is computed from."""

    metric: Metric
    fields: tuple[str, ...]

    @property
    def higher_is_better(self) -> bool:
        return self.metric.higher_is_better is not False  # Retrieval's plain means do not say.

    def arrays(self, rows: Records) -> list[NDArray[Any]]:
        return [rows[name] for name in self.fields]

    def value(self, rows: Records) -> float:
        if isinstance(self.metric, AUC):  # Quicker than its estimate, and in less memory.
            return auc(rows[self.fields[0]], rows[self.fields[1]], weights_of(rows))
        return self.estimate(rows).value

    def estimate(self, rows: Records) -> Estimate:
        arrays, weights = self.arrays(rows), weights_of(rows)
        if isinstance(self.metric, AUC):
            return estimate_auc(arrays[0], arrays[1], weights)
        losses = log_losses(arrays[0], arrays[1] == 1) if isinstance(self.metric, LogLoss) else arrays[0]
        mean = estimate_mean(losses, weights)
        return mean.root() if isinstance(self.metric, RMSE) else mean


def weights_of(rows: Records) -> NDArray[Any] | None:
    return rows[_WEIGHT] if _WEIGHT in (rows.dtype.names or ()) else None


class Outcomes:
    """Of a table's model, or a click model of slot text. `k` shortens a retrieval model's list of items."""

    def __init__(self, model: SavedModel, k: int | None = None) -> None:
        self.model = model
        outputs = dict(model.program.outputs)
        if model.reads_tables:
            spec = model.encoder.spec
            if spec.item and k is not None:
                if k > (top := int(outputs["items"].shape[1])):  # type: ignore[arg-type]
                    raise JobError(f"this model gives {top} items, so k cannot be {k}; train it with -o model.top={k}")
                outputs["items"] = outputs["items"][:, :k]
            metrics, weights = metrics_of(model.encoder, outputs), label_inputs(model.encoder)[1]
            self.subject = ", ".join(sorted(target.name for target in model.encoder.targets)) or spec.item
            self.subject += f" weighted by {spec.weight}" if spec.weight else ""
        else:
            schema, score = click_parts(model)
            metrics, weights = click_metrics(score, ops.input("label", score.shape[:1])), None
            self.subject = schema.label
        self._values = {} if weights is None else {_WEIGHT: weights}
        self.metrics: dict[str, RowMetric] = {}
        names: dict[object, str] = {}
        for metric in metrics:
            values = _row_values(metric)
            fields = tuple(names.setdefault(value.key, f"measured_{len(names)}") for value in values)
            self._values |= zip(fields, values, strict=True)
            self.metrics[metric.name] = RowMetric(metric, fields)
        self.program = Program(self._values)

    def batches(self, data: Any, reading: dict[str, Any]) -> TableBatches | SlotReader:
        if self.model.reads_tables:
            return self.model.batches(data, **reading)
        refuse_table_options(reading)
        return SlotReader(data, click_parts(self.model)[0], BATCH_SIZE)

    def collect(
        self,
        batches: TableBatches | SlotReader,
        sample: Sample,
        beside: Callable[[Feed], dict[str, Any]],
        progress: bool,
    ) -> Report:
        """Adds each row's record to `sample`, with the columns that `beside` makes of its batch."""

        def keep(results: Results) -> dict[str, float]:
            for batch, arrays in results:
                sample.add(records(arrays | beside(batch)))
            return {}

        with shown_events(progress) as events:
            report = sweep(self.model.executor, self.program, batches, keep, events, "Evaluating")
        for line in describe_census(batches.census) if progress and isinstance(batches, TableBatches) else ():
            say(line)
        return report


def _row_values(metric: Metric) -> tuple[Value, ...]:
    if isinstance(metric, Accuracy):
        return (metric.inputs[0].argmax(-1) == metric.inputs[1],)
    return metric.inputs[: 2 if isinstance(metric, AUC | LogLoss) else 1]
