"""What a pass over a table met."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Census:
    """The counters are by feature: rows without a value, keys, and keys outside the vocabulary."""

    used: int = 0
    rejected: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)

    @property
    def read(self) -> int:
        return self.used + self.rejected

    @property
    def missing_rates(self) -> dict[str, float]:
        return {name: count / max(self.used, 1) for name, count in self.missing.items()}

    @property
    def unseen_rates(self) -> dict[str, float]:
        return {name: count / max(self.values[name], 1) for name, count in self.unseen.items()}
