"""How well each feature predicts a label by itself. One that does so almost perfectly usually leaks it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.data.tables.numbers import Floats
from oarlock.features.encoded import ROW, Feeds
from oarlock.features.encoder import Encoder
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.metrics import auc

LEAKING = 0.96
_CLASSES_TRIED = 10
_FEWEST_ROWS = 10


def lone_strengths(encoder: Encoder, sample: Feeds) -> dict[tuple[str, str], float]:
    """By feature and label: 0 for no use, and 1 for perfect. It is 2·AUC − 1 for classes, and R² of ranks for numbers.

    A row's guess is its ids' mean label over the other half of `sample`, so an id that occurs once gives nothing away.
    """
    layout, rows = encoder.layout, np.arange(len(sample[ROW]))
    fields = {each.name: (sample["ids"][:, place] - each.first_row, rows) for place, each in enumerate(layout.ids)}
    for each in layout.lists:
        fields[each.name] = sample[each.name + ROWS] - each.first_row, rows.repeat(np.diff(sample[each.name + OFFSETS]))
    strengths: dict[tuple[str, str], float] = defaultdict(float)
    for target, labels in zip(encoder.targets, sample["label"].T, strict=True):
        if target.task == "regression":
            goals = [np.sort(labels).searchsorted(labels).astype(np.float64)]
        else:
            commonest = np.argsort(target.counts)[::-1][: _CLASSES_TRIED if target.task == "multiclass" else 1]
            goals = [(labels == index).astype(np.float64) for index in commonest]
        if not (goals := [goal for goal in goals if np.count_nonzero(goal) >= _FEWEST_ROWS and goal[1::2].std()]):
            continue
        candidates = [(name, [_guesses(*ids, goal) for goal in goals]) for name, ids in fields.items()]
        for place, number in enumerate(layout.numbers):  # Buckets blur a threshold that the number itself shows.
            candidates.append((number.name, [sample["dense"][1::2, place]] * len(goals)))
        for name, guesses in candidates:
            judge = _rank_fit if target.task == "regression" else _separation
            key = name if name in encoder.spec.named else name.rpartition(".")[0], target.name
            strength = np.mean([judge(guess, goal[1::2]) for guess, goal in zip(guesses, goals, strict=True)])
            strengths[key] = max(strengths[key], float(strength))
    return dict(strengths)


def _guesses(ids: NDArray[Any], owners: NDArray[Any], goal: Floats) -> Floats:
    """For the odd rows, from the even ones."""
    known, size = owners % 2 == 0, int(ids.max(initial=0)) + 1
    lifts = np.bincount(ids[known], (goal - goal.mean())[owners[known]], size) / (
        np.bincount(ids[known], None, size) + 1
    )
    return np.bincount(owners, lifts[ids], len(goal))[1::2].astype(np.float64)


def _separation(guess: Floats, goal: Floats) -> float:
    return abs(2 * auc(guess, goal) - 1)


def _rank_fit(guess: Floats, goal: Floats) -> float:
    ranks = np.sort(guess).searchsorted(guess)
    return float(np.corrcoef(ranks, goal)[0, 1] ** 2) if ranks.any() else 0.0
