"""Reductions, in vectors along a kept loop or along a reduced one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.backends.cpu.emit import maths
from oarlock.backends.cpu.emit.code import Int, Reg, Var, ceil_divide, hidden
from oarlock.backends.cpu.emit.points import Point, cycles_per_point
from oarlock.backends.cpu.emit.task import Coordinates, Span, Task, axes_of, fair_share, total_of
from oarlock.backends.cpu.plan.expressions import Loop, coalesce, estimate, loads_in, subexpressions
from oarlock.backends.cpu.plan.kernels import Reduction
from oarlock.graph.sizes import product

_CHUNK_AXIS = -1
_ACROSS_LANES_CYCLES = 10
_MOST_ABREAST = 3  # Each step takes four registers, and AVX2 has sixteen.


def emit_reduction(task: Task, kernel: Reduction) -> None:
    _Reduction(task, kernel).emit()


class _Reduction:
    def __init__(self, task: Task, kernel: Reduction) -> None:
        self.task, self.code, self.kernel = task, task.code, kernel
        (self.store,) = kernel.stores
        self.value = self.store.value
        self.lanes = task.code.target.lanes()
        self.kept = coalesce(kernel.loops, kernel.indices)
        self.reduced = coalesce(kernel.reduced, kernel.indices)
        self.combine = maths.FUNCTIONS[kernel.function]
        # Several running totals hide the latency of adding, unless there is other work to do that.
        self.unroll = 4 if len(subexpressions([self.value])) <= 12 else 1

    def emit(self) -> None:
        task, length = self.task, max(estimate(product(loop.extent for loop in self.reduced)), 1)

        def cost(loop: Loop) -> float:
            per_result = (
                _ACROSS_LANES_CYCLES
                if loop in self.reduced
                else cycles_per_point([], [self.store.index], loop, self.lanes)
            )
            return cycles_per_point([self.value], [], loop, self.lanes) + per_result / length

        across = min(reversed([*self.kept, *self.reduced]), key=cost)
        task.cycle_scale = 16
        task.cycles = product(loop.extent for loop in (*self.kept, *self.reduced)) * math.ceil(16 * cost(across))
        others = [loop for loop in self.kept if loop is not across]
        abreast = self._abreast(others[-1]) if others and across in self.kept else []
        outer = [*([self.kernel.parts] if self.kernel.parts else []), *(others[:-1] if abreast else others)]
        axes, extents = axes_of(outer), task.extents(outer)
        chunk = self.unroll * self.lanes
        if across in self.kept and not (isinstance(across.extent, int) and across.extent <= chunk):
            axes, extents = [*axes, _CHUNK_AXIS], [*extents, ceil_divide(task.size(across.extent), chunk)]
        with task.points(axes, extents, *task.share(total_of(extents))) as (unit, _):
            if across in self.kept:
                self._many_results([unit | each for each in abreast] or [unit], across, chunk)
            else:
                self._one_result(unit, across)

    def _abreast(self, loop: Loop) -> list[Coordinates]:
        """The steps of a short loop that share a load, as a filter's taps do, are summed in one pass."""
        streamed = [index for _, index in loads_in([self.value]) if self.reduced[-1].axis in index.axes]
        if not isinstance(loop.extent, int) or loop.extent > _MOST_ABREAST or self.unroll == 1:
            return []
        is_shared = any(loop.axis not in index.axes for index in streamed)
        return [{loop.axis: step} for step in range(loop.extent)] if is_shared else []

    @contextmanager
    def _runs(self, unit: Coordinates, loops: list[Loop]) -> Iterator[tuple[Coordinates, Int, Int]]:
        """The unit's reduced points, as runs of the last loop: the other coordinates, a start and a length."""
        task, axes, extents = self.task, axes_of(loops), self.task.extents(loops)
        if parts := self.kernel.parts:
            share = fair_share(total_of(extents), unit[parts.axis], task.size(parts.extent))
            with task.runs(axes, extents, *share) as (inner, first, last, _):
                yield inner, first, last - first
        else:
            with task.points(axes[:-1], extents[:-1]) as (inner, _):
                yield inner, 0, extents[-1]

    def _fresh_total(self, lanes: int) -> Var:
        return self.code.variable(self.kernel.identity, self.value.dtype, lanes)

    def _many_results(self, units: list[Coordinates], across: Loop, chunk: int) -> None:
        task = self.task

        def reduce(spans: list[Span]) -> None:
            results = list(itertools.product(units, spans))
            turns = max(self.unroll // len(results), 1) if estimate(self.reduced[-1].extent) >= 2 * self.unroll else 1
            totals = [[self._fresh_total(span.lanes) for _, span in results] for _ in range(turns)]
            with self._runs(units[0], self.reduced) as (inner, first, length):

                def add(steps: list[Span]) -> None:
                    for step, running in zip(steps, totals, strict=False):
                        at = inner | {self.reduced[-1].axis: step.start}
                        points = [Point(task, unit | at).settle([self.value], across.axis) for unit in units]
                        for (point, span), total in zip(itertools.product(points, spans), running, strict=True):
                            total.set(self.combine(total.get(), point.along(across.axis, span).vector(self.value)))

                task.vectors(first, length, 1, add, unroll=turns)
            for (unit, span), *running in zip(results, *totals, strict=True):
                place = Point(task, unit).along(across.axis, span).address(self.store.buffer, self.store.index)
                place.store(functools.reduce(self.combine, (total.get() for total in running)), span.mask)

        width, start = task.size(across.extent), units[0].get(_CHUNK_AXIS, 0) * chunk
        ragged = not isinstance(width, int) or width % self.lanes != 0
        task.vectors(
            start, self.code.least(width - start, chunk), self.lanes, reduce, unroll=self.unroll, ragged=ragged
        )

    def _one_result(self, unit: Coordinates, across: Loop) -> None:
        task = self.task
        totals = [self._fresh_total(self.lanes) for _ in range(self.unroll)]
        used = {0}
        with self._runs(unit, [*(loop for loop in self.reduced if loop is not across), across]) as (
            inner,
            first,
            length,
        ):
            point = Point(task, unit | inner).settle([self.value], across.axis)

            def reduce(spans: list[Span]) -> None:
                for place, span in enumerate(spans):
                    part = self._filled(point.along(across.axis, span).vector(self.value), span)
                    totals[place].set(self.combine(totals[place].get(), part))
                    used.add(place)

            task.vectors(first, length, self.lanes, reduce, unroll=self.unroll)
        total = functools.reduce(self.combine, (totals[place].get() for place in sorted(used)))
        while total.lanes > 1:
            half = total.lanes // 2
            total = self.combine(total.pick(range(half)), total.pick(range(half, 2 * half)))
        Point(task, unit).address(self.store.buffer, self.store.index).store(total)

    def _filled(self, part: Reg, span: Span) -> Reg:
        """A whole vector, with the identity in the lanes that `span` lacks."""
        if span.mask is not None:
            # Given the load's own mask here, LLVM may drop it from the load, which then reads past the end.
            part = hidden(span.mask).choose(part, self.kernel.identity)
        if part.lanes < self.lanes:
            exists = self.code.vector([lane < part.lanes for lane in range(self.lanes)], "bool")
            part = exists.choose(part.repeated(self.lanes), self.kernel.identity)
        return part
