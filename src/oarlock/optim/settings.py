"""Range checks of the numbers that steer training."""

from __future__ import annotations

import math
from numbers import Real

from oarlock.graph import node
from oarlock.graph.node import refuse


def expect_range(owner: str, below: float = math.inf, **settings: float) -> None:
    for name, setting in settings.items():
        if not isinstance(setting, Real) or not 0 <= setting < below:
            refuse(f"{owner}: {name} must be a number of at least 0 and below {below}, not {setting!r}")


def expect_positive(owner: str, **settings: float) -> None:
    for name, setting in settings.items():
        if not isinstance(setting, Real) or not 0 < setting < math.inf:
            refuse(f"{owner}: {name} must be a finite number above 0, not {setting!r}")


def expect_count(owner: str, **settings: int) -> None:
    for name, setting in settings.items():
        node.expect_count(owner, name, setting)
