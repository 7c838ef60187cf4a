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

from oarlock.backends.cpu.emit import team
from oarlock.backends.cpu.emit.blocking import Tile, choose_blocking
from oarlock.backends.cpu.emit.code import Address, Int, Reg, ceil_divide, round_up
from oarlock.backends.cpu.emit.pairs import PAIRED, RowPairs, pair_panel
from oarlock.backends.cpu.emit.points import Point, cycles_per_point
from oarlock.backends.cpu.emit.prepacking import as_panels, constant_matrices, fixed_offsets
from oarlock.backends.cpu.emit.task import Coordinates, Span, Task, axes_of, fair_share, total_of
from oarlock.backends.cpu.emit.tiles import braid_panel, multiply_tile, transpose_strip
from oarlock.backends.cpu.placement import aligned_copy
from oarlock.backends.cpu.plan.expressions import Buffer, Loop, coalesce, estimate, loads_in, subexpressions
from oarlock.backends.cpu.plan.kernels import Contraction
from oarlock.graph import Array
from oarlock.graph.node import digest
from oarlock.graph.sizes import Size, product

_BAND_AXIS, _BLOCK_AXIS, _TILE_AXIS = -1, -2, -3
_PASS_ROWS = 512  # Rows whose totals are held while the depth is done in several blocks.
_TRANSPOSE_CYCLES = 4
_PACK_LOOKAHEAD = 8
_PACKING_ROWS, _READING_ROWS = 8, 4  # What it costs to pack an operand or to read it packed, in rows of the product.
_SHORT_TILE = 2  # Rows of the tile for a batch of one or two, and for such a remainder.


def emit_contraction(task: Task, kernel: Contraction) -> None:
    _Contraction(task, kernel).emit()


class _Contraction:
    def __init__(self, task: Task, kernel: Contraction) -> None:
        self.task, self.code, self.kernel = task, task.code, kernel
        self.dtype = kernel.direct.dtype
        self.is_paired = self.dtype == PAIRED
        self.total_dtype = "float32" if self.is_paired else self.dtype
        self.lanes = task.code.target.lanes(self.total_dtype)
        assert kernel.direct.index is not None
        self.direct_index = kernel.direct.index
        *others, self.columns = coalesce(kernel.loops, kernel.indices)
        self.rows = [loop for loop in others if loop.axis not in kernel.packed.axes]
        self.batch = [loop for loop in others if loop not in self.rows]
        self.summed = coalesce(kernel.summed, kernel.indices)
        self.product = next(expr for expr in subexpressions(kernel.stored) if expr.kind == "product")

        rows, depth = (product(loop.extent for loop in loops) for loops in (self.rows, self.summed))
        runs = {"row_run": self._run_of(self.rows), "depth_run": self._run_of(self.summed)}
        self.blocking = choose_blocking(task.code.target, self.dtype, rows, self.columns.extent, depth, **runs)
        self.tile = self.blocking.tile
        self.is_deep = not isinstance(depth, int) or depth > self.blocking.depth
        self.height, self.width, self.depth = task.size(rows), task.size(self.columns.extent), task.size(depth)
        self.is_ragged = not isinstance(self.width, int) or self.width % self.lanes != 0
        self.panel_width = math.ceil(self.tile.columns / self.lanes) * self.lanes
        self.block_width = self.blocking.width
        self.pass_tiles = _PASS_ROWS // self.tile.rows + 1 if self.is_deep else 1

        self.depth_step = 2 if self.is_paired else self.tile.depth_step
        depth_run = runs["depth_run"]
        lies_in_pairs = depth_run == depth or (isinstance(depth_run, int) and depth_run % 2 == 0)
        self.pairs_rows = self.is_paired and not lies_in_pairs

        self.block_panels = math.ceil(self.block_width / self.panel_width)
        self.prepacked = self._prepacked()
        self.offset_table = self._offset_table() if self.prepacked else None
        self.panel_depth: Int = self.blocking.depth
        if self.prepacked:
            self.panel_depth = round_up(self.depth, 1 + self.is_paired)
        else:
            self.panels = task.scratch(self.block_panels * self.panel_width * self.blocking.depth, self.dtype)
        self.braided_width = self.tile.vectors(self.lanes) * self.lanes
        self.braided = task.scratch((self.tile.strands > 1) * self.braided_width * self.blocking.depth, self.dtype)
        self.totals = task.scratch(self.pass_tiles * self.tile.rows * self.block_width, self.total_dtype)
        self.depth_offsets = task.scratch(self.blocking.depth, "int64")
        self.row_offsets = task.scratch(2 * self.tile.rows, "int64")
        self.row_pairs = RowPairs(task, self.tile.rows, self.blocking.depth) if self.pairs_rows else None

        task.cycle_scale = 2 * self.lanes * (1 + self.is_paired)
        work = (rows + (_READING_ROWS if self.prepacked else _PACKING_ROWS)) * self.columns.extent * (depth + 16)
        task.cycles = product(loop.extent for loop in self.batch) * work
        task.tasks_per_thread = 2 if estimate(depth) > self.blocking.depth or kernel.parts else 16

    def _prepacked(self) -> Buffer | None:
        constants = self.task.module.constants
        matrices = constant_matrices(self.kernel.packed, constants, self.batch, self.summed, [self.columns])
        if matrices is None:
            return None
        packed = self.kernel.packed
        name = digest(packed.detail.port, packed.index, self.batch, self.summed, self.columns, self.blocking)
        return self._constant(name, as_panels(matrices, self.block_width, self.panel_width))

    def _offset_table(self) -> Buffer | None:
        offsets = fixed_offsets(self.direct_index, self.summed)
        return None if offsets is None else self._constant(digest(offsets.tolist()), offsets)

    def _constant(self, name: str, array: Array) -> Buffer:
        buffer = Buffer(array.dtype.name, array.size, ("constant", name))
        self.task.module.constants[buffer] = aligned_copy(array)
        return buffer

    def _run_of(self, loops: list[Loop]) -> Size:
        return loops[-1].extent if loops and self.direct_index.stride(loops[-1].axis) == 1 else 1

    def emit(self) -> None:
        task, code, blocking = self.task, self.code, self.blocking
        parts = self.kernel.parts
        outer = [parts, *self.batch] if parts else self.batch
        axes = [_BAND_AXIS, *axes_of(outer), _BLOCK_AXIS, _TILE_AXIS]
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
            left = unit[_BLOCK_AXIS] * self.block_width
            width = code.least(self.width - left, self.block_width)
            with (
                code.count(first_tile, last_tile, pass_tiles) as pass_start,
                code.count(begin, code.most(end, begin + 1), step) as start,
            ):
                depth = code.least(end - start, step)
                if self.prepacked:
                    self.panels = self._prepacked_block(self.prepacked, unit, start)
                # A thread's next task is likely to go on down the same block.
                tag, held = (task.team.at(team.SERIAL).load() << 32) + block_number, task.seat.at(team.PACKED)
                if self.offset_table:
                    self.depth_offsets = task.start_of(self.offset_table) + start
                if not self.offset_table or self.tile.strands > 1 or self.row_pairs:
                    with code.when(held.load().differs(tag) | ~in_one):
                        held.store(tag)
                        self._pack(unit, left, width, start, depth)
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
        step = self.depth_step
        begin, end = fair_share(ceil_divide(self.depth, step), unit[parts.axis], self.task.size(parts.extent))
        return begin * step, self.code.least(end * step, self.depth)

    def _prepacked_block(self, panels: Buffer, unit: Coordinates, start: Int) -> Address:
        matrix: Int = 0
        for loop in self.batch:
            matrix = matrix * self.task.size(loop.extent) + unit[loop.axis]
        block = matrix * ceil_divide(self.width, self.block_width) + unit[_BLOCK_AXIS]
        return self.task.start_of(panels) + (block * self.block_panels * self.panel_depth + start) * self.panel_width

    def _bands(self) -> Int:
        """How many bands of rows the threads are spread over, before they are spread over blocks of columns.

        Shares that are about square move the least data between cores.
        """
        if self.kernel.parts:
            return 1
        bands, threads = self.code.variable(1), self.task.team.at(team.THREADS).load()

        def is_too_tall() -> Reg:
            twice = 2 * bands.get()
            return (twice <= threads) & (twice * bands.get() * self.width < threads * self.height)

        with self.code.repeat(is_too_tall):
            bands.set(2 * bands.get())
        return bands.get()

    def _panel_place(self, column: Int, k: Int) -> Address:
        panel, within = column // self.panel_width, column % self.panel_width
        return self.panels + ((panel * self.panel_depth + k) * self.panel_width + within)

    def _pack(self, unit: Coordinates, left: Int, width: Int, start: Int, depth: Int) -> None:
        task, packed = self.task, self.kernel.packed
        down = cycles_per_point([packed], [], self.summed[-1], self.lanes) + _TRANSPOSE_CYCLES / self.lanes
        transposes = down < cycles_per_point([packed], [], self.columns, self.lanes)
        with task.points(axes_of(self.summed), task.extents(self.summed), start, start + depth) as (at, k):
            if not self.offset_table:
                (self.depth_offsets + (k - start)).store(Point(task, at).offset(self.direct_index))
            if not transposes and not self.prepacked:
                point = Point(task, unit | at).settle([packed], self.columns.axis)

                def copy(spans: list[Span]) -> None:
                    along = point.along(self.columns.axis, spans[0])
                    along.prefetch(loads_in([packed]), self.summed[-1].axis, _PACK_LOOKAHEAD)
                    self._panel_place(spans[0].start - left, k - start).store(along.vector(packed))

                task.vectors(left, width, self.lanes, copy, ragged=self.is_ragged)
        if transposes and not self.prepacked:
            self._pack_transposed(unit, left, width, start, depth)
        elif self.is_paired and not self.prepacked:
            with self.code.count(0, width, self.panel_width) as column:
                pair = task.module.shared(pair_panel, self.panel_width)
                self.code.call(pair, self._panel_place(column, 0).pointer, depth)
        if self.row_pairs:
            self.row_pairs.lay_out(depth)
        if self.tile.strands > 1:
            braid = task.module.shared(braid_panel, self.dtype, self.tile)
            self.code.call(braid, self.panels.pointer, self.braided.pointer, depth)

    def _pack_transposed(self, unit: Coordinates, left: Int, width: Int, start: Int, depth: Int) -> None:
        task, code, packed, axis = self.task, self.code, self.kernel.packed, self.summed[-1].axis
        pitch = self.blocking.depth + self.lanes  # The last vector of a run may spill past its end.
        strip = task.scratch(self.lanes * pitch, self.dtype)
        with code.count(0, width, self.lanes) as column:
            with (
                code.count(0, code.least(width - column, self.lanes)) as lane,
                task.runs(axes_of(self.summed), task.extents(self.summed), start, start + depth) as (
                    at,
                    first,
                    last,
                    base,
                ),
            ):
                point = Point(task, unit | at | {self.columns.axis: left + column + lane}).settle([packed], axis)
                row = strip + (lane * pitch + base - start)

                def copy(spans: list[Span]) -> None:
                    (row + spans[0].start).store(point.along(axis, spans[0]).vector(packed))

                task.vectors(first, last - first, self.lanes, copy)
            place, word, per_word = self._panel_place(column, 0), self.dtype, 1
            if self.is_paired:  # Neighbouring steps are pairs already, so this transposes whole words.
                place, word, per_word = place + column % self.panel_width, "int32", 2
                with code.count(0, self.lanes) as lane:
                    (strip + (lane * pitch + depth)).store(0)
            transpose, words = task.module.shared(transpose_strip, word), ceil_divide(depth, per_word)
            code.call(transpose, strip.pointer, pitch // per_word, place.pointer, self.panel_width, words)

    @contextmanager
    def _tile_rows(self, unit: Coordinates, tile: Int) -> Iterator[tuple[Point, Int]]:
        top = tile * self.tile.rows
        bottom = self.code.least(top + self.tile.rows, self.height)
        with self.task.points(axes_of(self.rows), self.task.extents(self.rows), top, bottom) as (at, row):
            yield Point(self.task, unit | at), row - top

    def _rows_of(self, tile: Int) -> Address:
        """There is room for the offsets of two tiles: the one being multiplied, and the one being prefetched."""
        return self.row_offsets + tile % 2 * self.tile.rows

    def _find_rows(self, unit: Coordinates, tile: Int, offsets: Address) -> None:
        """Rows past the end repeat earlier ones, and their totals are never used."""
        with self._tile_rows(unit, tile) as (point, row):
            (offsets + row).store(point.offset(self.direct_index) - self.task.size(self.direct_index.offset))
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
            function = task.module.shared(multiply_tile, self.dtype, tile, pitch)
            code.call(function, *(each.pointer for each in arrays), self.block_width, depth, goes_on)

        if self.tile.strands > 1:
            call(self.tile, self.braided, self.braided_width, 0)
            return
        left, height = code.number(self.height - number * self.tile.rows), code.number(self.tile.rows)
        for rows in self._tile_heights()[1:]:
            height = (left <= rows).choose(rows, height)
        with code.count(0, width, self.panel_width) as column:
            covered = code.number(round_up(code.least(width - column, self.panel_width), self.lanes))
            for rows, columns in itertools.product(self._tile_heights(), self._panel_widths()):
                with code.when(covered.equals(columns) & height.equals(rows)):
                    call(Tile(rows, columns), self._panel_place(column, 0), self.panel_width, column)

    def _tile_heights(self) -> list[int]:
        rows = self.tile.rows
        if isinstance(self.height, int):
            return [rows, _SHORT_TILE] if 0 < self.height % rows <= _SHORT_TILE else [rows]
        return [rows, _SHORT_TILE, 1] if self.prepacked else [rows, _SHORT_TILE]  # One row is usual in scoring.

    def _panel_widths(self) -> list[int]:
        most = self.panel_width
        if not isinstance(self.width, int):
            return list(range(self.lanes, most + 1, self.lanes))
        blocks = {self.block_width, math.ceil(self.width / self.lanes) * self.lanes % self.block_width}
        return sorted({width for block in blocks for width in (min(block, most), block % most)} - {0})

    def _finish(self, unit: Coordinates, tile: Int, left: Int, width: Int, totals: Address) -> None:
        axis = self.columns.axis
        with self._tile_rows(unit, tile) as (point, row):
            point.settle(self.kernel.stored, axis)

            def store(spans: list[Span]) -> None:
                along = point.along(axis, spans[0])
                along.known[self.product] = (totals + (row * self.block_width + spans[0].start - left)).load(
                    spans[0].lanes
                )
                if self.rows:
                    accesses = [(buffer, index) for buffer, index in self.kernel.reads + self.kernel.writes if index]
                    along.prefetch(accesses, self.rows[-1].axis, self.tile.rows)
                along.store(self.kernel.stores)

            self.task.vectors(left, width, self.lanes, store, ragged=self.is_ragged)
