"""The outcome of a pass over data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """`seconds` runs from the first batch read to the last step done, without compiling, validating and saving."""

    rows: int
    seconds: float
    compile_seconds: float
    input_wait_share: float
    first_step_at: float | None
    """When the first step ended, by `time.time()`."""
    metrics: dict[str, float]

    @property
    def rows_per_second(self) -> float:
        """`rows` over `seconds`, or 0 if no time passed."""
        return self.rows / self.seconds if self.seconds else 0.0


def describe_metrics(metrics: dict[str, float], digits: int = 4) -> str:
    return ", ".join(f"{name} {value:.{digits}f}" for name, value in metrics.items())


def json_metrics(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
    """JSON has no NaN, which is the AUC of rows that all have one label."""
    return {name: float(it) if it is not None and math.isfinite(it) else None for name, it in metrics.items()}
