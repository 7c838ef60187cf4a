"""Moves the packing of weights out of loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from oarlock.backends.cpu.plan.kernels import Contraction, Kernel, Packing
from oarlock.backends.cpu.plan.storage import Storage
from oarlock.graph import Type
from oarlock.graph.sizes import product

_MOST_ELEMENTS = 1 << 24
_DEPTH_SLACK, _WIDTH_SLACK = 32, 160  # With twice the width, enough for any target's panels.


def with_packing_hoisted(body: Sequence[Kernel], outer: Storage) -> list[Kernel]:
    """`body`, after adding to `outer` a kernel for each operand that is the same at every step."""
    changing = {buffer for kernel in body for buffer, _ in kernel.writes}

    def hoisted(kernel: Kernel) -> Kernel:
        if not isinstance(kernel, Contraction) or not kernel.packed.is_plain_load or kernel.packed.index is None:
            return kernel
        source, index = kernel.packed.detail, kernel.packed.index
        *batch, columns = [loop.extent for loop in kernel.loops[:-1] if loop.axis in index.axes] + [
            kernel.loops[-1].extent
        ]
        depth = product(loop.extent for loop in kernel.summed)
        room = product(batch) * (2 * columns + _WIDTH_SLACK) * (depth + _DEPTH_SLACK)
        is_fixed = all(isinstance(size, int) for size in index.sizes) and source not in changing
        is_constant = source.port is not None and source.port[0] == "constant"
        if not is_fixed or is_constant or not isinstance(room, int) or room > _MOST_ELEMENTS or depth == 0:
            return kernel
        kernel = dataclasses.replace(kernel, panels=outer.allocate(Type((room,), source.dtype)).buffer)
        outer.kernels.append(Packing(kernel))
        return kernel

    return list(map(hoisted, body))
