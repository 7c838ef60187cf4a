"""Putting rows in order. Sorting whole numbers that hold a key and a place is several times quicker than `argsort`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]

_MANY_SCORES = range(1 << 11, 1 << 31)


def by_score(scores: NDArray[Any]) -> Places:
    """Of scores that are not NaN, from the lowest. Equal ones come in any order."""
    if scores.dtype != np.float32 or len(scores) not in _MANY_SCORES:
        return scores.argsort()
    bits = scores.view(np.int32)
    return _by_whole_number(bits ^ (bits >> 31 & 0x7FFFFFFF))


def by_group(keys: NDArray[Any]) -> Places:
    """Equal keys keep their order."""
    limit = 1 << 63 - len(keys).bit_length()
    fit = keys.dtype.kind == "i" and -limit < int(keys.min(initial=0)) and int(keys.max(initial=0)) < limit
    return _by_whole_number(keys if fit else np.unique(keys, return_inverse=True)[1])


def _by_whole_number(keys: NDArray[Any]) -> Places:
    packed: Places = np.left_shift(keys, bits := len(keys).bit_length(), dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def run_starts(values: NDArray[Any]) -> NDArray[np.bool_]:
    starts = np.empty(len(values), bool)
    starts[:1], starts[1:] = True, values[1:] != values[:-1]
    return starts
