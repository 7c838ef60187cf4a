"""What every kernel's function starts from: its arguments, its share of the work, and ways to loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from oarlock.backends.cpu.emit import team
from oarlock.backends.cpu.emit.code import Address, Code, Int, Reg
from oarlock.backends.cpu.emit.module import Module
from oarlock.backends.cpu.placement import aligned_copy
from oarlock.backends.cpu.plan.expressions import Buffer, Loop
from oarlock.backends.cpu.words import SCRATCH
from oarlock.graph import Array
from oarlock.graph.ops.elementwise import Require, RequireFinite
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.segments import Head, Owners
from oarlock.graph.sizes import Size, Symbol, terms_of

Check: TypeAlias = Head | Owners | Require | RequireFinite | Scan
Argument: TypeAlias = Buffer | Symbol | Check
Coordinates: TypeAlias = dict[int, Int]

ID_OUT_OF_RANGE = 1
"""A step's status. Higher ones number the program's checks."""


def compute_size(size: Size, symbol_value: Callable[[Symbol], Reg]) -> Int:
    total: Int = 0
    for factors, scale in terms_of(size):
        term: Int = scale
        for symbol in factors:
            term = term * symbol_value(symbol)
        total = total + term
    return total


def fair_share(total: Int, part: Int, parts: Int) -> tuple[Int, Int]:
    return total * part // parts, total * (part + 1) // parts


def total_of(extents: Sequence[Int]) -> Int:
    total: Int = 1
    for extent in extents:
        total = total * extent
    return total


@dataclass(frozen=True)
class Span:
    """`lanes` neighbouring steps of a loop from `start` on. Where there is a `mask`, only its lanes exist."""

    start: Int
    lanes: int
    mask: Reg | None = None


OFFSETS = "offsets"
"""The role of a constant whose numbers are added to addresses unchecked."""


class Task:
    """A kernel's function. Its arguments are numbered as it first uses them, so equal kernels give equal text."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.code = Code(module.target, team.KERNEL_PARAMETERS)
        self._frame, self._task, self._tasks, self.seat, self.team = self.code.parameters
        self.arguments: dict[Argument, Reg] = {}
        self.scratch_bytes = 0
        self.cycles: Size = 0
        """Roughly how long the whole kernel takes, times `cycle_scale`."""
        self.cycle_scale = 1
        self.tasks_per_thread = 4

    def argument(self, argument: Argument) -> Reg:
        if argument not in self.arguments:
            with self.code.at_entry():
                dtype = "pointer" if isinstance(argument, Buffer) else "int64"
                self.arguments[argument] = self._frame.at(len(self.arguments)).load().to(dtype)
        return self.arguments[argument]

    def fail_if(self, condition: Reg, check: Check) -> None:
        with self.code.when(condition, rarely=True):
            team.record_failure(self.team, self.argument(check))
            self.code.leave()

    def start_of(self, buffer: Buffer) -> Address:
        return Address(self.argument(buffer), buffer.dtype)

    def constant(self, name: str, array: Array, role: str = "constant") -> Buffer:
        """A buffer that the caller will fill with `array`. Equal names must mean equal arrays."""
        buffer = Buffer(array.dtype.name, array.size, (role, name))
        self.module.constants[buffer] = aligned_copy(array)
        return buffer

    def size(self, size: Size) -> Int:
        return compute_size(size, self.argument)

    def extents(self, loops: Sequence[Loop]) -> list[Int]:
        return [self.size(loop.extent) for loop in loops]

    def scratch(self, length: int, dtype: str) -> Address:
        """Room that belongs to the thread, and that the thread's next task of this kernel finds unchanged."""
        start = self.seat.at(SCRATCH).load().to("pointer").at(self.scratch_bytes, "uint8")
        self.scratch_bytes += -(-length * np.dtype(dtype).itemsize // 64) * 64
        return Address(start.pointer, dtype)

    def share(self, units: Int) -> tuple[Int, Int]:
        """The range of the units of work that falls to this task."""
        return fair_share(units, self._task, self._tasks)

    def coordinates(self, axes: Sequence[int], extents: Sequence[Int], place: Int) -> Coordinates:
        """The point that is number `place` in a nest of loops."""
        found: Coordinates = {}
        for axis, extent in reversed(list(zip(axes, extents, strict=True))[1:]):
            divisor = self.code.most(extent, 1)
            found[axis], place = place % divisor, place // divisor
        return found | dict.fromkeys(axes[:1], place)

    @contextmanager
    def runs(
        self, axes: Sequence[int], extents: Sequence[Int], start: Int, end: Int
    ) -> Iterator[tuple[Coordinates, Int, Int, Int]]:
        """Cuts a range of a nest's points into runs of its innermost loop.

        Gives the outer coordinates, the run's range in the innermost loop, and the number of that loop's point 0.
        """
        code = self.code
        if len(axes) < 2:
            yield {}, start, end, 0
            return
        place = code.variable(start)
        with code.repeat(lambda: place.get() < end):
            outer = self.coordinates(axes, extents, place.get())
            first = outer.pop(axes[-1])
            base = place.get() - first
            last = code.least(end - base, extents[-1])
            yield outer, first, last, base
            place.set(base + last)

    @contextmanager
    def points(
        self, axes: Sequence[int], extents: Sequence[Int], start: Int = 0, end: Int | None = None
    ) -> Iterator[tuple[Coordinates, Int]]:
        """Visits a range of a nest's points, by default all. Gives each one's coordinates and number."""
        with ExitStack() as stack:
            if end is None:
                found: Coordinates = {}
                number: Int = 0
                for axis, extent in zip(axes, extents, strict=True):
                    found[axis] = stack.enter_context(self.code.count(0, extent))
                    number = number * extent + found[axis]
                yield found, number
            else:
                outer, first, last, base = stack.enter_context(self.runs(axes, extents, start, end))
                step = stack.enter_context(self.code.count(first, last))
                yield outer | dict.fromkeys(axes[-1:], step), base + step

    def vectors(
        self,
        start: Int,
        length: Int,
        lanes: int,
        body: Callable[[list[Span]], None],
        *,
        unroll: int = 1,
        ragged: bool = True,
    ) -> None:
        """Calls `body` to cover `length` steps from `start`: `unroll` whole vectors at a time, then one, then the rest.

        Without `ragged`, `length` is known to be a multiple of `lanes`.
        """
        code = self.code
        done: Int = 0
        for group in dict.fromkeys([unroll, 1]):
            whole = length - length % (group * lanes)
            if not (isinstance(whole, int) and whole == done):
                with code.count(done, whole, group * lanes) as step:
                    body([Span(start + step + each * lanes, lanes) for each in range(group)])
            done = whole
        left = length - done
        if lanes == 1 or not ragged or (isinstance(left, int) and left == 0):
            return
        if isinstance(left, int) and (not code.target.has_masks or left.bit_count() == 1):
            body([Span(start + done, left)])
        elif isinstance(left, int):
            width = 1 << left.bit_length()
            body([Span(start + done, width, code.vector([lane < left for lane in range(width)], "bool"))])
        elif code.target.has_masks:
            with code.when(left > 0):
                body([Span(start + done, lanes, code.vector(range(lanes), "int32") < left.to("int32"))])
        else:
            with code.count(done, length) as step:
                body([Span(start + step, 1)])


def axes_of(loops: Sequence[Loop]) -> list[int]:
    return [loop.axis for loop in loops]
