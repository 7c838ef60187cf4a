"""What a run's report is drawn from, gathered in bounded memory while the run goes on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from oarlock.jobs.reports.sample import Sample, records
from oarlock.metrics import AUC, Metric, Tally
from oarlock.train import EpochEnded, StepEnded, Trainer

_MOST_POINTS = 160
_CURVE_ROWS = 200_000


class Recording:
    def __init__(self, trainer: Trainer) -> None:
        self.epochs: list[EpochEnded] = []
        self.scores: dict[str, Sample] = {}
        """By the name of each watched AUC, its inputs in the latest pass."""
        self._spans: list[tuple[int, float, int]] = []
        self._span_steps, self._last_step, self._total, self._steps = 1, 0, 0.0, 0
        trainer.on(EpochEnded, self.epochs.append)
        trainer.on(StepEnded, self._note_step, late=True)

    @property
    def losses(self) -> list[tuple[float, float]]:
        """The last step of each span of steps, and the span's mean loss."""
        spans = [*self._spans, (self._last_step, self._total, self._steps)]
        return [(step, total / steps) for step, total, steps in spans if 2 * steps >= self._span_steps]

    def watching(self, metrics: Sequence[Metric]) -> list[Metric]:
        """The same metrics, which now also leave a sample of each AUC's rows in `scores`."""
        return [_WatchedAUC(metric, self.scores) if isinstance(metric, AUC) else metric for metric in metrics]

    def _note_step(self, event: StepEnded) -> None:
        self._last_step = event.step
        self._total += event.loss
        self._steps += 1
        if self._steps < self._span_steps:
            return
        self._spans.append((event.step, self._total, self._steps))
        self._total, self._steps = 0.0, 0
        if len(self._spans) == _MOST_POINTS:
            pairs = zip(self._spans[::2], self._spans[1::2], strict=True)
            self._spans = [(late[0], early[1] + late[1], early[2] + late[2]) for early, late in pairs]
            self._span_steps *= 2


class _WatchedAUC(AUC):
    def __init__(self, metric: AUC, samples: dict[str, Sample]) -> None:
        super().__init__(*metric.inputs)
        self.name, self._samples = metric.name, samples

    def tally(self) -> Tally:
        self._samples[self.name] = Sample(_CURVE_ROWS)
        return _SamplingTally(super().tally(), self._samples[self.name])


class _SamplingTally(Tally):
    def __init__(self, tally: Tally, sample: Sample) -> None:
        self._tally, self._sample = tally, sample

    def add(self, *arrays: ArrayLike) -> None:
        self._tally.add(*arrays)
        self._sample.add(records({str(place): np.asarray(array) for place, array in enumerate(arrays)}))

    def result(self) -> float:
        return self._tally.result()
