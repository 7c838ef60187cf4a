"""Contractions, as blocked matrix products.

A block of the packed operand is computed into panels that stay in the second-level cache. Register tiles then run
down the rows of the direct operand, which is read where it lies, and each strip of totals goes through the
kernel's stores while it is still in the first-level cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.backends.cpu.emit.blocking import Tile
from oarlock.backends.cpu.emit.code import Address, Int, Reg, ceil_divide, round_up
from oarlock.backends.cpu.emit.pairs import RowPairs
from oarlock.backends.cpu.emit.panels import BLOCK_AXIS, Panels, whole_panels
from oarlock.backends.cpu.emit.points import Point
from oarlock.backends.cpu.emit.prepacking import fixed_offsets
from oarlock.backends.cpu.emit.products import Product
from oarlock.backends.cpu.emit.task import OFFSETS, Coordinates, Span, Task, axes_of, fair_share, total_of
from oarlock.backends.cpu.emit.tiles import braid_panel, multiply_tile
from oarlock.backends.cpu.plan.expressions import Index, estimate, subexpressions
from oarlock.backends.cpu.plan.kernels import Contraction
from oarlock.backends.cpu.words import PACKED, SERIAL, THREADS
from oarlock.graph.node import digest

_BAND_AXIS, _TILE_AXIS = -1, -3
_PASS_ROWS = 512  # Rows whose totals are held while the depth is done in several blocks.
_PACKING_ROWS, _READING_ROWS = 8, 4  # What it costs to pack an operand or to read it packed, in rows of the product.
_SHORT_TILE = 2  # Rows of the tile for a batch of one or two, and for such a remainder.


def emit_contraction(task: Task, kernel: Contraction) -> None:
    _Contraction(task, kernel).emit()


class _Contraction:
    def __init__(self, task: Task, kernel: Contraction) -> None:
        self.task, self.code, self.kernel = task, task.code, kernel
        self.product = product = Product(kernel, task.code.target)
        self.total = next(expr for expr in subexpressions(kernel.stored) if expr.kind == "product")
        self.lanes, self.tile, self.block_width = product.lanes, product.blocking.tile, product.blocking.width
        self.height, self.width, self.depth = map(task.size, (product.height, product.width, product.depth))
        block_depth = product.blocking.depth
        self.is_deep = not isinstance(product.depth, int) or product.depth > block_depth
        self.pass_tiles = _PASS_ROWS // self.tile.rows + 1 if self.is_deep else 1

        self.whole_panels = whole_panels(task, kernel, product)
        offsets = fixed_offsets(product.direct_index, product.summed) if self.whole_panels else None
        self.offset_table = None if offsets is None else task.constant(digest(offsets.tolist()), offsets, OFFSETS)
        self.braided_width = self.tile.vectors(self.lanes) * self.lanes
        self.braided = task.scratch((self.tile.strands > 1) * self.braided_width * block_depth, product.dtype)
        self.totals = task.scratch(self.pass_tiles * self.tile.rows * self.block_width, product.total_dtype)
        self.row_offsets = task.scratch(2 * self.tile.rows, "int64")
        needs_pairing = product.is_paired and not product.lies_in_pairs
        self.row_pairs = RowPairs(task, self.tile.rows, block_depth) if needs_pairing else None

        rows = product.height + (_READING_ROWS if self.whole_panels else _PACKING_ROWS)
        task.cycles = product.matrices * rows * product.width * (product.depth + 16)
        task.cycle_scale = 2 * self.lanes * (1 + product.is_paired)
        task.tasks_per_thread = 2 if estimate(product.depth) > block_depth or kernel.parts else 16

    def emit(self) -> None:
        task, code, blocking = self.task, self.code, self.product.blocking
        parts = self.kernel.parts
        outer = [parts, *self.product.batch] if parts else self.product.batch
        axes = [_BAND_AXIS, *axes_of(outer), BLOCK_AXIS, _TILE_AXIS]
        tiles = ceil_divide(self.height, self.tile.rows)
        bands = self._bands()
        band_tiles = ceil_divide(tiles, bands)
        extents = [bands, *task.extents(outer), ceil_divide(self.width, self.block_width), band_tiles]
        with task.runs(axes, extents, *task.share(total_of(extents))) as (unit, first, last, block_number):
            first_tile, last_tile = (code.least(unit[_BAND_AXIS] * band_tiles + each, tiles) for each in (first, last))
            begin, end = self._depth_range(unit)
            blocks = code.most(ceil_divide(end - begin, blocking.depth), 1)
            step = round_up(code.most(ceil_divide(end - begin, blocks), 1), self.lanes)
            in_one = code.number(blocks).equals(1)
            pass_tiles = in_one.choose(tiles, self.pass_tiles) if self.is_deep else tiles
            left = unit[BLOCK_AXIS] * self.block_width
            width = code.least(self.width - left, self.block_width)
            with (
                code.count(first_tile, last_tile, pass_tiles) as pass_start,
                code.count(begin, code.most(end, begin + 1), step) as start,
            ):
                depth = code.least(end - start, step)
                # A thread's next task is likely to go on down the same block.
                tag, held = (task.team.at(SERIAL).load() << 32) + block_number, task.seat.at(PACKED)
                self._locate_block(unit, start)
                with code.when(held.load().differs(tag) | ~in_one):
                    held.store(tag)
                    self._prepare_block(unit, left, width, start, depth)
                self._find_rows(unit, pass_start, self._rows_of(pass_start))
                with code.count(pass_start, code.least(pass_start + pass_tiles, last_tile)) as tile:
                    self._find_rows(unit, code.least(tile + 1, tiles - 1), self._rows_of(tile + 1))
                    held_rows = in_one.choose(0, (tile - pass_start) * self.tile.rows) if self.is_deep else 0
                    totals = self.totals + held_rows * self.block_width
                    self._multiply(tile, width, depth, totals, code.number(start) > begin)
                    with code.when(code.number(start + depth) >= end):
                        self._finish(unit, tile, left, width, totals)

    def _depth_range(self, unit: Coordinates) -> tuple[Int, Int]:
        if (parts := self.kernel.parts) is None:
            return 0, self.depth
        step = 2 if self.product.is_paired else self.tile.depth_step
        begin, end = fair_share(ceil_divide(self.depth, step), unit[parts.axis], self.task.size(parts.extent))
        return begin * step, self.code.least(end * step, self.depth)

    def _bands(self) -> Int:
        """How many bands of rows the threads are spread over, before they are spread over blocks of columns.

        Shares that are about square move the least data between cores.
        """
        if self.kernel.parts:
            return 1
        bands, threads = self.code.variable(1), self.task.team.at(THREADS).load()

        def is_too_tall() -> Reg:
            twice = 2 * bands.get()
            return (twice <= threads) & (twice * bands.get() * self.width < threads * self.height)

        with self.code.repeat(is_too_tall):
            bands.set(2 * bands.get())
        return bands.get()

    def _locate_block(self, unit: Coordinates, start: Int) -> None:
        task, product, whole, table = self.task, self.product, self.whole_panels, self.offset_table
        self.panels = Panels.within(task, product, whole, unit, start) if whole else Panels.in_scratch(task, product)
        self.depth_offsets = task.start_of(table) + start if table else task.scratch(product.blocking.depth, "int64")

    def _prepare_block(self, unit: Coordinates, left: Int, width: Int, start: Int, depth: Int) -> None:
        task, product = self.task, self.product
        if not self.offset_table:
            index = Index(0, product.direct_index.terms)
            with task.points(axes_of(product.summed), task.extents(product.summed), start, start + depth) as (at, k):
                (self.depth_offsets + (k - start)).store(Point(task, at).offset(index))
        if not self.whole_panels:
            self.panels.pack(self.kernel.packed, unit, left, width, start, depth)
        if self.row_pairs:
            self.row_pairs.lay_out(depth)
        if self.tile.strands > 1:
            braid = task.module.shared(braid_panel, product.dtype, self.tile)
            self.code.call(braid, self.panels.start.pointer, self.braided.pointer, depth)

    @contextmanager
    def _tile_rows(self, unit: Coordinates, tile: Int) -> Iterator[tuple[Point, Int]]:
        top = tile * self.tile.rows
        bottom = self.code.least(top + self.tile.rows, self.height)
        with self.task.points(axes_of(self.product.rows), self.task.extents(self.product.rows), top, bottom) as (
            at,
            row,
        ):
            yield Point(self.task, unit | at), row - top

    def _rows_of(self, tile: Int) -> Address:
        """There is room for the offsets of two tiles: the one being multiplied, and the one being prefetched."""
        return self.row_offsets + tile % 2 * self.tile.rows

    def _find_rows(self, unit: Coordinates, tile: Int, offsets: Address) -> None:
        """Rows past the end repeat earlier ones, and their totals are never used."""
        with self._tile_rows(unit, tile) as (point, row):
            (offsets + row).store(point.offset(self.product.direct_index))
        with self.code.count(self.height - tile * self.tile.rows, self.tile.rows) as row:
            (offsets + row).store((offsets + (row - self.tile.row_step)).load())

    def _multiply(self, number: Int, width: Int, depth: Int, totals: Address, goes_on: Reg) -> None:
        task, code = self.task, self.code
        direct = [
            task.start_of(self.kernel.direct.detail),
            *map(self._rows_of, (number, number + 1)),
            self.depth_offsets,
        ]
        if self.row_pairs:
            direct = self.row_pairs.of(direct[0], direct[1], direct[3], depth)

        def call(tile: Tile, panel: Address, pitch: int, column: Int) -> None:
            arrays = [*direct, panel, totals + column]
            function = task.module.shared(multiply_tile, self.product.dtype, tile, pitch)
            code.call(function, *(each.pointer for each in arrays), self.block_width, depth, goes_on)

        if self.tile.strands > 1:
            call(self.tile, self.braided, self.braided_width, 0)
            return
        left, height = code.number(self.height - number * self.tile.rows), code.number(self.tile.rows)
        for rows in self._tile_heights()[1:]:
            height = (left <= rows).choose(rows, height)
        with code.count(0, width, self.product.panel_width) as column:
            covered = code.number(round_up(code.least(width - column, self.product.panel_width), self.lanes))
            for rows, columns in itertools.product(self._tile_heights(), self._panel_widths()):
                with code.when(covered.equals(columns) & height.equals(rows)):
                    call(Tile(rows, columns), self.panels.place(column), self.product.panel_width, column)

    def _tile_heights(self) -> list[int]:
        rows = self.tile.rows
        if isinstance(self.height, int):
            return [rows, _SHORT_TILE] if 0 < self.height % rows <= _SHORT_TILE else [rows]
        return [rows, _SHORT_TILE, 1] if self.whole_panels else [rows, _SHORT_TILE]  # One row is usual in scoring.

    def _panel_widths(self) -> list[int]:
        most = self.product.panel_width
        if not isinstance(self.width, int):
            return list(range(self.lanes, most + 1, self.lanes))
        blocks = {self.block_width, math.ceil(self.width / self.lanes) * self.lanes % self.block_width}
        return sorted({width for block in blocks for width in (min(block, most), block % most)} - {0})

    def _finish(self, unit: Coordinates, tile: Int, left: Int, width: Int, totals: Address) -> None:
        axis = self.product.columns.axis
        with self._tile_rows(unit, tile) as (point, row):
            point.settle(self.kernel.stored, axis)

            def store(spans: list[Span]) -> None:
                along = point.along(axis, spans[0])
                along.known[self.total] = (totals + (row * self.block_width + spans[0].start - left)).load(
                    spans[0].lanes
                )
                if self.product.rows:
                    accesses = [(buffer, index) for buffer, index in self.kernel.reads + self.kernel.writes if index]
                    along.prefetch(accesses, self.product.rows[-1].axis, self.tile.rows)
                along.store(self.kernel.stores)

            self.task.vectors(left, width, self.lanes, store, ragged=self.product.is_ragged)
