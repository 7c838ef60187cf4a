"""A contraction seen as a batch of matrix products, and how those are cut up."""

from __future__ import annotations

import math

from oarlock.backends.cpu.emit.blocking import choose_blocking
from oarlock.backends.cpu.emit.pairs import PAIRED
from oarlock.backends.cpu.plan.expressions import Loop, coalesce
from oarlock.backends.cpu.plan.kernels import Contraction
from oarlock.backends.cpu.target import Target
from oarlock.graph.sizes import Size, product


class Product:
    def __init__(self, kernel: Contraction, target: Target) -> None:
        self.dtype = kernel.direct.dtype
        self.is_paired = self.dtype == PAIRED
        self.total_dtype = "float32" if self.is_paired else self.dtype
        self.lanes = target.lanes(self.total_dtype)
        assert kernel.direct.index is not None
        self.direct_index = kernel.direct.index
        *others, self.columns = coalesce(kernel.loops, kernel.indices)
        self.rows = [loop for loop in others if loop.axis not in kernel.packed.axes]
        self.batch = [loop for loop in others if loop not in self.rows]
        self.summed = coalesce(kernel.summed, kernel.indices)
        self.matrices, self.height, self.depth = (
            product(loop.extent for loop in loops) for loops in (self.batch, self.rows, self.summed)
        )
        self.width = self.columns.extent
        self.is_ragged = not isinstance(self.width, int) or self.width % self.lanes != 0

        row_run, depth_run = self._run_of(self.rows), self._run_of(self.summed)
        self.lies_in_pairs = depth_run == self.depth or (isinstance(depth_run, int) and depth_run % 2 == 0)
        self.blocking = choose_blocking(
            target, self.dtype, self.height, self.width, self.depth, row_run=row_run, depth_run=depth_run
        )
        self.panel_width = math.ceil(self.blocking.tile.columns / self.lanes) * self.lanes
        self.block_panels = math.ceil(self.blocking.width / self.panel_width)

    def _run_of(self, loops: list[Loop]) -> Size:
        return loops[-1].extent if loops and self.direct_index.stride(loops[-1].axis) == 1 else 1
