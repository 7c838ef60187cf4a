"""Native loops for the metrics that arrays suit badly. Importing this module imports Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.jit import entry_point

Whole = NDArray[np.int64]
Floats = NDArray[np.float64]


@entry_point
def edit_distances(
    a: NDArray[Any], a_offsets: Whole, b: NDArray[Any], b_offsets: Whole, edits: Whole, row: Whole
) -> None:
    """Levenshtein's table for each pair, a `row` at a time."""
    for pair in range(len(edits)):
        first, second = a[a_offsets[pair] : a_offsets[pair + 1]], b[b_offsets[pair] : b_offsets[pair + 1]]
        for place in range(len(second) + 1):
            row[place] = place
        for label in first:
            diagonal = row[0]
            row[0] = left = diagonal + 1
            for place in range(len(second)):
                above = row[place + 1]
                left = min(left + 1, min(above + 1, diagonal + (label != second[place])))
                row[place + 1], diagonal = left, above
        edits[pair] = row[len(second)]


@entry_point
def ordered_pairs(scores: Floats, labels: Floats, weights: Floats, edges: Whole) -> tuple[float, float]:
    """The weight of the pairs in the right and in the wrong order, among the rows between each two `edges`."""
    right = wrong = 0.0
    for group in range(len(edges) - 1):
        for row in range(edges[group], edges[group + 1]):
            for other in range(edges[group], row):
                higher = int(labels[row] > labels[other]) - int(labels[row] < labels[other])
                agreement = higher * (int(scores[row] > scores[other]) - int(scores[row] < scores[other]))
                weight = weights[row] + weights[other]
                right += weight * (agreement > 0)
                wrong += weight * (agreement < 0)
    return right, wrong
