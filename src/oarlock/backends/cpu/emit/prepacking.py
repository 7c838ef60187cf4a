"""Packs a contraction's constant operand while compiling, so that no run has to."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.backends.cpu.emit.pairs import PAIRED
from oarlock.backends.cpu.plan.expressions import Buffer, Expr, Index, Loop
from oarlock.graph import Array
from oarlock.graph.sizes import resolve


def constant_matrices(operand: Expr, constants: Mapping[Buffer, Array], *groups: Sequence[Loop]) -> Array | None:
    """The operand with an axis for each group of loops, if it is a constant that those do not repeat."""
    if not operand.is_plain_load or operand.detail not in constants or operand.index is None:
        return None
    index, array = operand.index, constants[operand.detail].reshape(-1)
    loops = [loop for group in groups for loop in group]
    if not all(isinstance(size, int) for size in [*index.sizes, *(loop.extent for loop in loops)]):
        return None
    shape = [resolve(loop.extent, {}) for loop in loops]
    if not 0 < math.prod(shape) <= array.size:
        return None
    strides = [resolve(index.stride(loop.axis), {}) * array.itemsize for loop in loops]
    walked = np.lib.stride_tricks.as_strided(
        array.view(f"u{array.itemsize}")[resolve(index.offset, {}) :], shape, strides
    )
    return walked.view(array.dtype).reshape([math.prod(resolve(loop.extent, {}) for loop in group) for group in groups])


def fixed_offsets(index: Index, loops: Sequence[Loop]) -> Array | None:
    """How far `index` has moved at each point of `loops`, if no run-time size affects that."""
    offsets = np.zeros((), np.int64)
    for loop in loops:
        if not isinstance(stride := index.stride(loop.axis), int):
            return None
        offsets = np.add.outer(offsets, stride * np.arange(resolve(loop.extent, {})))
    return offsets.reshape(-1)


def as_panels(matrices: Array, block_width: int, panel_width: int, panel_depth: int) -> Array:
    """From (matrix, step, column) to (matrix, block, panel, step, column), with zeros to fill up."""
    count, _, width = matrices.shape
    group = 2 if matrices.dtype == PAIRED else 1
    shape = (count, math.ceil(width / block_width), math.ceil(block_width / panel_width))
    panels = np.zeros((*shape, panel_depth // group, panel_width, group), matrices.dtype)
    for block, panel in np.ndindex(shape[1:]):
        columns = matrices[..., block * block_width :][..., :block_width][..., panel * panel_width :][..., :panel_width]
        for step in range(group):
            part = columns[:, step::group]
            panels[:, block, panel, : part.shape[1], : part.shape[2], step] = part
    return panels.reshape(*shape, -1, panel_width)
