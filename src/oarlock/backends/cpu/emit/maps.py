"""Maps and scatters: stores at every point, in vectors along the cheapest loop."""

from __future__ import annotations

import math

from oarlock.backends.cpu.emit.code import Int, ceil_divide
from oarlock.backends.cpu.emit.points import Point, cycles_per_point
from oarlock.backends.cpu.emit.task import Coordinates, Span, Task, axes_of, total_of
from oarlock.backends.cpu.plan.expressions import Loop, coalesce, loads_in
from oarlock.backends.cpu.plan.kernels import Map, Scatter
from oarlock.graph.sizes import product

_CHUNK_AXIS = -1
_MAP_CHUNK = 1024
_ROWS_AHEAD = 2
_SCATTER_CHUNK = 512  # Small enough that the rows being added to stay in cache.


def emit_map(task: Task, kernel: Map | Scatter) -> None:
    code, lanes = task.code, task.code.target.lanes()
    combine, undivided = (kernel.combine, kernel.undivided) if isinstance(kernel, Scatter) else (None, None)
    loops = kernel.loops if undivided else coalesce(kernel.loops, kernel.indices)
    ordered = coalesce(kernel.inner_loops, kernel.indices)
    written = [store.index for store in kernel.stores if store.kept]

    def cost(loop: Loop | None) -> float:
        return cycles_per_point(kernel.stored, written, loop, lanes)

    across = undivided or min(reversed(loops), key=cost, default=None)
    task.cycle_scale = 16
    task.cycles = product(loop.extent for loop in (*loops, *ordered)) * math.ceil(16 * cost(across)) if across else 0
    outer = [loop for loop in loops if loop != across]
    # In a transposing copy, a vector's lanes lie in a cache line each. Following those lines uses the rest of them.
    strided = [index for index in kernel.indices if across and index.stride(across.axis) not in (0, 1, -1)]
    along = (
        []
        if ordered or undivided
        else [loop for loop in outer if any(index.stride(loop.axis) == 1 for index in strided)][-1:]
    )
    outer = [loop for loop in outer if loop not in along]
    axes, extents = axes_of(outer), task.extents(outer)
    chunk = lanes if along else _SCATTER_CHUNK if ordered else _MAP_CHUNK
    width = task.size(across.extent) if across else 1
    is_chunked = not undivided and not (isinstance(width, int) and width <= chunk)
    if is_chunked:
        axes, extents = [*axes, _CHUNK_AXIS], [*extents, ceil_divide(width, chunk)]
    axes, extents = [*axes, *axes_of(along)], [*extents, *task.extents(along)]

    def visit(coordinates: Coordinates) -> None:
        if across is None:
            Point(task, coordinates).store(kernel.stores, combine=combine)
            return
        point = Point(task, coordinates).settle(kernel.stored, across.axis)

        def store(spans: list[Span]) -> None:
            vector = point.along(across.axis, spans[0])
            if ordered and is_chunked:  # Pieces of long rows are too short for the processor to foresee.
                vector.prefetch(loads_in(kernel.stored), ordered[-1].axis, _ROWS_AHEAD)
            vector.store(kernel.stores, combine=combine)

        start: Int = coordinates.get(_CHUNK_AXIS, 0) * chunk
        ragged = not isinstance(width, int) or width % lanes != 0
        task.vectors(start, code.least(width - start, chunk) if is_chunked else width, lanes, store, ragged=ragged)

    with (
        task.points(axes, extents, *task.share(total_of(extents))) as (unit, _),
        task.points(axes_of(ordered), task.extents(ordered)) as (inner, _),
    ):
        visit(unit | inner)
