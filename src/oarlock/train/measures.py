"""The outputs that a program needs for its loss and metrics, and their pooling over batches."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from oarlock.graph import Array, Value
from oarlock.graph.node import refuse
from oarlock.metrics import Metric

_RECENT_STEPS = 100
_RECENT_BYTES = 16 << 20


class Measures:
    """The loss, if there is one, is taken to be a mean over a batch's rows."""

    def __init__(self, metrics: Sequence[Metric], loss: Value | None = None) -> None:
        if not isinstance(metrics, Sequence) or not all(isinstance(metric, Metric) for metric in metrics):
            refuse(f"metrics come as a list, as in metrics=[ok.metrics.Accuracy(logits, labels)], not {metrics!r}")
        self.outputs = {} if loss is None else {"loss": loss}
        self.higher_is_better: dict[str, bool | None] = dict.fromkeys(self.outputs, False)
        self._metrics: dict[str, tuple[Metric, list[str]]] = {}
        names = {value.key: name for name, value in self.outputs.items()}
        for metric in metrics:
            if metric.name in ("loss", *self._metrics):
                refuse(f"two measures are called {metric.name}; rename one with its `named` method")
            used = [names.setdefault(value.key, f"measured_{len(names)}") for value in metric.inputs]
            self.outputs |= zip(used, metric.inputs, strict=True)
            self._metrics[metric.name] = metric, used
            self.higher_is_better[metric.name] = metric.higher_is_better

    def pool(self, results: Iterable[tuple[int, Mapping[str, Array]]]) -> dict[str, float]:
        """The measures over all rows, from each batch's count of rows and outputs."""
        tallies = {name: (metric.tally(), used) for name, (metric, used) in self._metrics.items()}
        total_loss, total_rows = 0.0, 0
        for rows, outputs in results:
            for tally, used in tallies.values():
                tally.add(*[outputs[name] for name in used])
            if "loss" in outputs and rows:
                total_loss += rows * float(outputs["loss"])
                total_rows += rows
        loss = {"loss": total_loss / total_rows if total_rows else math.nan} if "loss" in self.outputs else {}
        return loss | {name: tally.result() for name, (tally, _) in tallies.items()}


def recent_window(outputs: Mapping[str, Array]) -> deque[tuple[int, Mapping[str, Array]]]:
    """Room for the results of the last steps: fewer of them where outputs like these are large."""
    step_bytes = sum(array.nbytes for array in outputs.values())
    return deque(maxlen=max(1, min(_RECENT_STEPS, _RECENT_BYTES // step_bytes)))
