"""A contraction's packed operand, as panels: a few vectors wide, with one summed step after another.

A thread packs one block at a time into its own room. An operand that is a constant, or that a loop does not change, is
instead packed whole beforehand.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from oarlock.backends.cpu.emit.code import Address, Int, ceil_divide
from oarlock.backends.cpu.emit.pairs import pair_panel
from oarlock.backends.cpu.emit.points import Point, cycles_per_point
from oarlock.backends.cpu.emit.prepacking import as_panels, constant_matrices
from oarlock.backends.cpu.emit.products import Product
from oarlock.backends.cpu.emit.task import Coordinates, Span, Task, axes_of, total_of
from oarlock.backends.cpu.emit.tiles import transpose_strip
from oarlock.backends.cpu.plan.expressions import Buffer, Expr, loads_in
from oarlock.backends.cpu.plan.kernels import Contraction, Packing
from oarlock.graph.node import digest
from oarlock.graph.sizes import resolve

BLOCK_AXIS = -2
_DEPTH_AXIS = -4
_TRANSPOSE_CYCLES = 4
_LOOKAHEAD = 8


def whole_panels(task: Task, kernel: Contraction, product: Product) -> Buffer | None:
    """The buffer that holds the operand packed beforehand, if there is one."""
    packed, groups = kernel.packed, (product.batch, product.summed, [product.columns])
    if (matrices := constant_matrices(packed, task.module.constants, *groups)) is None:
        return kernel.panels
    panels = as_panels(matrices, product.blocking.width, product.panel_width, _whole_depth(product))
    return task.constant(digest(packed.detail.port, packed.index, groups, product.blocking), panels)


def _whole_depth(product: Product) -> int:
    """Packing writes whole squares of vectors."""
    side = product.lanes * (1 + product.is_paired)
    return math.ceil(resolve(product.depth, {}) / side) * side


def emit_packing(task: Task, kernel: Packing) -> None:
    source = kernel.contraction
    product, code = Product(source, task.code.target), task.code
    width, depth, blocking = resolve(product.width, {}), resolve(product.depth, {}), product.blocking
    counts = [math.ceil(width / blocking.width), math.ceil(depth / blocking.depth)]
    room = product.matrices * counts[0] * product.block_panels * product.panel_width * _whole_depth(product)
    assert source.panels is not None and resolve(source.panels.length - room, {}) >= 0
    task.cycles, task.cycle_scale = 2 * product.matrices * width * depth, product.lanes
    axes, extents = [*axes_of(product.batch), BLOCK_AXIS, _DEPTH_AXIS], [*task.extents(product.batch), *counts]
    with task.points(axes, extents, *task.share(total_of(extents))) as (unit, _):
        left, start = unit[BLOCK_AXIS] * blocking.width, unit[_DEPTH_AXIS] * blocking.depth
        part = code.least(width - left, blocking.width), start, code.least(depth - start, blocking.depth)
        Panels.within(task, product, source.panels, unit, start).pack(source.packed, unit, left, *part)


@dataclass(frozen=True)
class Panels:
    """One block's. Each has room for `depth` steps."""

    task: Task
    product: Product
    start: Address
    depth: int

    @staticmethod
    def in_scratch(task: Task, product: Product) -> Panels:
        depth = product.blocking.depth
        room = task.scratch(product.block_panels * product.panel_width * depth, product.dtype)
        return Panels(task, product, room, depth)

    @staticmethod
    def within(task: Task, product: Product, whole: Buffer, unit: Coordinates, first_step: Int) -> Panels:
        matrix: Int = 0
        for loop in product.batch:
            matrix = matrix * task.size(loop.extent) + unit[loop.axis]
        block = matrix * ceil_divide(task.size(product.width), product.blocking.width) + unit[BLOCK_AXIS]
        depth = _whole_depth(product)
        start = task.start_of(whole) + (block * product.block_panels * depth + first_step) * product.panel_width
        return Panels(task, product, start, depth)

    def place(self, column: Int, k: Int = 0) -> Address:
        width = self.product.panel_width
        return self.start + ((column // width * self.depth + k) * width + column % width)

    def pack(self, packed: Expr, unit: Coordinates, left: Int, width: Int, start: Int, depth: Int) -> None:
        task, product, lanes = self.task, self.product, self.product.lanes
        down = cycles_per_point([packed], [], product.summed[-1], lanes) + _TRANSPOSE_CYCLES / lanes
        if down < cycles_per_point([packed], [], product.columns, lanes):
            self._pack_transposed(packed, unit, left, width, start, depth)
            return
        with task.points(axes_of(product.summed), task.extents(product.summed), start, start + depth) as (at, k):
            point = Point(task, unit | at).settle([packed], product.columns.axis)

            def copy(spans: list[Span]) -> None:
                along = point.along(product.columns.axis, spans[0])
                along.prefetch(loads_in([packed]), product.summed[-1].axis, _LOOKAHEAD)
                self.place(spans[0].start - left, k - start).store(along.vector(packed))

            task.vectors(left, width, lanes, copy, ragged=product.is_ragged)
        if product.is_paired:
            with task.code.count(0, width, product.panel_width) as column:
                task.code.call(task.module.shared(pair_panel, product.panel_width), self.place(column).pointer, depth)

    def _pack_transposed(self, packed: Expr, unit: Coordinates, left: Int, width: Int, start: Int, depth: Int) -> None:
        task, code, product, lanes = self.task, self.task.code, self.product, self.product.lanes
        axes, extents = axes_of(product.summed), task.extents(product.summed)
        pitch = product.blocking.depth + lanes  # The last vector of a run may spill past its end.
        strip = task.scratch(lanes * pitch, product.dtype)
        with code.count(0, width, lanes) as column:
            with (
                code.count(0, code.least(width - column, lanes)) as lane,
                task.runs(axes, extents, start, start + depth) as (at, first, last, base),
            ):
                point = Point(task, unit | at | {product.columns.axis: left + column + lane}).settle([packed], axes[-1])
                row = strip + (lane * pitch + base - start)

                def copy(spans: list[Span]) -> None:
                    (row + spans[0].start).store(point.along(axes[-1], spans[0]).vector(packed))

                task.vectors(first, last - first, lanes, copy)
            place, word, per_word = self.place(column), product.dtype, 1
            if product.is_paired:  # Neighbouring steps are pairs already, so this transposes whole words.
                place, word, per_word = place + column % product.panel_width, "int32", 2
                with code.count(0, lanes) as lane:
                    (strip + (lane * pitch + depth)).store(0)
            transpose, words = task.module.shared(transpose_strip, word), ceil_divide(depth, per_word)
            code.call(transpose, strip.pointer, pitch // per_word, place.pointer, product.panel_width, words)
