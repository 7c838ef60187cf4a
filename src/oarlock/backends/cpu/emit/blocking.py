"""Chooses the register tile and the cache blocks of a contraction."""

from __future__ import annotations

import math
from dataclasses import dataclass

from oarlock.backends.cpu.emit.pairs import PAIRED
from oarlock.backends.cpu.plan.expressions import estimate
from oarlock.backends.cpu.target import Target
from oarlock.graph.sizes import Size

_WHOLE_DEPTH = 1024  # A fixed depth up to this is done in one block.
_BLOCK_DEPTH = 512
_SHALLOW_DEPTH = 128
_FEW_ROWS = 1024
_UNBRAIDING_CYCLES = 6


@dataclass(frozen=True)
class Tile:
    """`rows` by `columns` totals that are found in registers.

    Where few columns would leave lanes idle, the tile is braided: each column takes `strands` neighbouring lanes,
    which work on neighbouring elements of the direct operand. Those are rows, or else summed steps.
    """

    rows: int
    columns: int
    strands: int = 1
    strands_are_rows: bool = False

    @property
    def row_step(self) -> int:
        return self.strands if self.strands_are_rows else 1

    @property
    def depth_step(self) -> int:
        return 1 if self.strands_are_rows else self.strands

    def vectors(self, lanes: int) -> int:
        return math.ceil(self.columns * self.strands / lanes)


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    depth: int
    """The most summed steps in a block; a whole number of vectors."""
    width: int
    """The columns of a block; a whole number of vectors."""


def register_shapes(target: Target) -> list[tuple[int, int]]:
    """Rows and vectors of the tiles whose sums and operands all stay in registers."""
    if target.registers == 32:
        return [(7 if target.is_x86 else 8, 3), (6, 4), (5, 5), (8, 2)]
    return [(6, 2), (4, 3)] if target.has("fma") else [(6, 2)]


def choose_blocking(
    target: Target, dtype: str, rows: Size, columns: Size, depth: Size, *, row_run: Size, depth_run: Size
) -> Blocking:
    """The runs say how many rows, or summed steps, lie side by side in the direct operand."""
    is_paired = dtype == PAIRED
    lanes = target.lanes("float32" if is_paired else dtype)
    across = math.ceil(estimate(columns) / lanes)
    # Steps that lie apart take a cache line each, and a narrow tile is done with them too soon to wait for them.
    block_depth = _SHALLOW_DEPTH if depth_run == 1 and across <= 2 else _BLOCK_DEPTH
    per_lane = 1 + is_paired
    block_depth *= per_lane
    if isinstance(depth, int):
        blocks = 1 if depth <= _WHOLE_DEPTH and depth_run != 1 else max(math.ceil(depth / block_depth), 1)
        block_depth = max(math.ceil(depth / blocks / (per_lane * lanes)), 1) * per_lane * lanes
    fitting = min(max(target.block_bytes * per_lane // (block_depth * target.vector_bytes), 5), 32)

    def plain(height: int, vectors: int) -> Blocking:
        tile = Tile(height, min(vectors, across) * lanes)
        if not isinstance(columns, int):
            return Blocking(tile, block_depth, fitting // vectors * tile.columns)
        blocks = math.ceil(across / fitting)
        # Two threads then need not pack the same block, which matters most where few rows share the packing.
        if blocks % 2 and across >= (2 if estimate(rows) <= _FEW_ROWS else 4) * vectors:
            blocks += 1
        return Blocking(tile, block_depth, math.ceil(across / blocks) * lanes)

    def cycles(choice: Blocking) -> float:
        tile = choice.tile
        height, most, block = tile.rows // tile.row_step, tile.vectors(lanes), choice.width // lanes

        def panel(vectors: int) -> float:  # In half cycles: two multiply-adds or two loads a cycle, and the loop.
            return max(height * vectors, height + vectors + 2) + 1 if vectors else 0

        def panels(vectors: int) -> float:
            return vectors // most * panel(most) + panel(vectors % most)

        if tile.strands == 1:
            step = across // block * panels(block) + panels(across % block)
        else:
            step = panel(most) / tile.depth_step + _UNBRAIDING_CYCLES * height * most / min(
                estimate(depth), block_depth
            )
        return math.ceil(estimate(rows) / tile.rows) * step + (tile.strands > 1) * 4 * most / tile.depth_step

    choices = [plain(*shape) for shape in register_shapes(target)]
    if isinstance(columns, int) and not is_paired:
        for run, are_rows in ((depth_run, False), (row_run, True)):
            for strands in (each for each in (2, 4) if each < lanes and isinstance(run, int) and run % each == 0):
                for height, vectors in register_shapes(target):
                    tile = Tile(height * strands if are_rows else height, columns, strands, are_rows)
                    choices += [Blocking(tile, block_depth, across * lanes)] * (tile.vectors(lanes) <= vectors)
    return min(choices, key=cycles)
