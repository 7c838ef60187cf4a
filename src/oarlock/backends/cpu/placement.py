"""Where state lies in memory: aligned, and with a table's rows next to their optimiser state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from oarlock.graph import Array, Parameter, Program, Type
from oarlock.graph.ops.indexing import Put

ALIGNMENT = 64
_WIDEST_INTERLEAVED_ROW = 512  # Bytes. Wider rows fill their cache lines anyway.


def aligned_zeros(length: int) -> Array:
    room = np.zeros(length + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    return room[start : start + length]


def aligned_copy(array: Array) -> Array:
    copy = aligned_zeros(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def lies_as(held: object, type_: Type) -> bool:
    """Whether code for a variable of this type, without gaps between its rows, can use `held` where it is."""
    return isinstance(held, np.ndarray) and held.flags.carray and held.dtype == type_.dtype and type_.admits(held.shape)


def place_state(program: Program, state: dict[str, Array]) -> dict[str, int]:
    """Moves entries of `state` where that pays. Returns the row pitch, in elements, of those whose rows have gaps."""
    for names in _pushed_together(program, state):
        if len(names) > 1 and any(state[name].flags.c_contiguous for name in names):
            _interleave(state, names)
    pitches = {}
    for name, array in state.items():
        if array.flags.c_contiguous:
            if array.ctypes.data % ALIGNMENT and array.nbytes > ALIGNMENT and array.flags.owndata:
                state[name] = aligned_copy(array)
        elif array[0, ...].flags.c_contiguous:
            pitches[name] = array.strides[0] // array.itemsize
        else:
            state[name] = np.ascontiguousarray(array)
    return pitches


def _pushed_together(program: Program, state: dict[str, Array]) -> list[list[str]]:
    """Tables whose rows are replaced at the same ids. Weights come first, since lookups read them alone."""
    groups: dict[object, list[str]] = defaultdict(list)
    for name in sorted(program.updates, key=lambda name: not isinstance(program.variables[name], Parameter)):
        node, array = program.updates[name].node, state[name]
        if isinstance(node.op, Put) and len(array) > 1 and 0 < array[0, ...].nbytes <= _WIDEST_INTERLEAVED_ROW:
            groups[node.inputs[1].key, len(array), array.dtype].append(name)
    return list(groups.values())


def _interleave(state: dict[str, Array], names: Sequence[str]) -> None:
    height, dtype = len(state[names[0]]), state[names[0]].dtype
    used = sum(state[name][0, ...].nbytes for name in names)
    unit = min(ALIGNMENT, 1 << (used - 1).bit_length())
    pitch = -(-used // unit) * unit
    block = aligned_zeros(height * pitch).view(dtype).reshape(height, -1)
    start = 0
    for name in names:
        array = state[name]
        state[name] = block[:, start : start + array[0, ...].size].reshape(array.shape)
        state[name][...] = array
        start += array[0, ...].size
