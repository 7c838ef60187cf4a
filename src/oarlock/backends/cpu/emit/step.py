"""A program's module: its kernels, and the two functions that callers use.

    int64 arena_bytes(int64 *sizes, int64 threads)
    int64 step(void **ports, int64 *sizes, void *arena, int64 *team)

`step` returns 0 or the status of the first failure. It has no global state and calls nothing but the team's rest.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from oarlock.backends.cpu.emit import team
from oarlock.backends.cpu.emit.code import Code, Int, Reg, Var, round_up
from oarlock.backends.cpu.emit.contractions import emit_contraction
from oarlock.backends.cpu.emit.deduplication import emit_deduplication
from oarlock.backends.cpu.emit.maps import emit_map
from oarlock.backends.cpu.emit.module import Module
from oarlock.backends.cpu.emit.ownership import emit_ownership
from oarlock.backends.cpu.emit.panels import emit_packing
from oarlock.backends.cpu.emit.points import Point
from oarlock.backends.cpu.emit.reductions import emit_reduction
from oarlock.backends.cpu.emit.sorting import emit_sorting
from oarlock.backends.cpu.emit.task import ID_OUT_OF_RANGE, Argument, Check, Task, compute_size
from oarlock.backends.cpu.placement import ALIGNMENT
from oarlock.backends.cpu.plan.expressions import Buffer
from oarlock.backends.cpu.plan.kernels import (
    Contraction,
    Deduplication,
    Kernel,
    Map,
    Measurement,
    Ownership,
    Packing,
    Partition,
    Reduction,
    Repetition,
    Scatter,
    Sorting,
)
from oarlock.backends.cpu.plan.program import Plan
from oarlock.backends.cpu.target import Target
from oarlock.backends.cpu.words import ACTIVE, SCRATCH, STATUS, THREADS
from oarlock.graph import Array
from oarlock.graph.sizes import Size, Symbol

_SLOT_GAP = 5 * ALIGNMENT  # Keeps buffers of round sizes out of the same cache sets.
_LAUNCHES_PER_FUNCTION = 32  # LLVM's time grows faster than a function's length.


@dataclass(frozen=True)
class Emitted:
    ir: str
    sizes: list[str]
    """The entries of `sizes`: first those that the caller gives, then those that the step works out."""
    checks: dict[int, Check]
    """What each status above ID_OUT_OF_RANGE stands for."""
    timers: dict[Kernel, int]
    """In a timed step, the entry of `sizes` to which each kernel adds its clock ticks."""
    constants: dict[Buffer, Array]
    """The ports that follow the plan's."""


def emit_step(plan: Plan, target: Target, *, timed: bool = False, assisted: bool = False) -> Emitted:
    """An `assisted` module also has the function that helper threads run."""
    step = _Step(plan, target, timed)
    if assisted:
        team.export_assist(step.module)
    return step.emit()


class _Step:
    def __init__(self, plan: Plan, target: Target, timed: bool) -> None:
        self.plan = plan
        self.timed = timed
        self.timers: dict[Kernel, int] = {}
        self.module = Module(target, plan.constants)
        self.constants: dict[Buffer, Array] = {}
        self.sizes_buffer = Buffer("int64", 0)
        self.size_places = {name: place for place, name in enumerate(plan.given_sizes)}
        self.ports = {buffer.port: place for place, buffer in enumerate(plan.ports)}
        self.slots = {buffer: place for place, slot in enumerate(plan.slots) for buffer in slot}
        self.statuses: dict[Check, int] = {}
        self.frame_words = 0
        self.scratch_bytes = 0

    def emit(self) -> Emitted:
        body = self._sequence(self.plan.kernels)
        code = Code(self.module.target, ["pointer", "int64"], "int64")
        code.leave(self._lay_out(code, *code.parameters)[-1])
        self.module.export(code, "arena_bytes")

        code = Code(self.module.target, ["pointer"] * 4, "int64")
        _, sizes, arena, words = code.parameters
        threads = words.at(THREADS).load()
        scratch, *slots, _ = self._lay_out(code, sizes, threads)
        for place, start in enumerate(slots):
            arena.at(place).store(arena.to("int64") + start)
        with code.count(0, threads) as thread:
            team.seat_of(words, thread).at(SCRATCH).store(arena.to("int64") + scratch + thread * self.scratch_bytes)
        words.at(STATUS).store(0)
        words.at(ACTIVE).release(1)
        with team.subnormals_flushed(code):
            code.call(body, *code.parameters)
        words.at(ACTIVE).release(0)
        code.leave(words.at(STATUS).load())
        self.module.export(code, "step")
        checks = {status: op for op, status in self.statuses.items()}
        return Emitted(str(self.module), list(self.size_places), checks, self.timers, self.constants)

    def _lay_out(self, code: Code, sizes: Reg, threads: Reg) -> list[Int]:
        """The arena starts with the slots' addresses and the frame. Gives where the rest start, and then its end."""
        starts = [round_up(8 * (len(self.plan.slots) + self.frame_words), ALIGNMENT)]
        starts.append(starts[0] + threads * self.scratch_bytes)
        for slot in self.plan.slots:
            room: Int = 0
            for size in dict.fromkeys(buffer.bytes for buffer in slot):
                room = code.most(room, self._size(size, sizes))
            starts.append(starts[-1] + round_up(room, ALIGNMENT) + _SLOT_GAP)
        return starts

    def _place(self, symbol: Symbol) -> int:
        return self.size_places.setdefault(symbol.name, len(self.size_places))

    def _size(self, size: Size, sizes: Reg) -> Int:
        return compute_size(size, lambda symbol: sizes.at(self._place(symbol)).load())

    def _sequence(self, kernels: Sequence[Kernel]) -> str:
        """A function, with the step's parameters, that runs `kernels` until one fails."""
        code = Code(self.module.target, ["pointer"] * 4)
        _, sizes, _, words = code.parameters

        def stop_on_failure() -> None:
            with code.when(words.at(STATUS).load().differs(0), rarely=True):
                code.leave()

        if len(kernels) > _LAUNCHES_PER_FUNCTION:
            for start in range(0, len(kernels), run := max(_LAUNCHES_PER_FUNCTION, len(kernels) // 16)):
                code.call(self._sequence(kernels[start : start + run]), *code.parameters)
                stop_on_failure()
            return self.module.add(code, "sequence")
        for kernel in kernels:
            if isinstance(kernel, Repetition):
                length, done = self._size(kernel.course.length, sizes), code.variable(0)
                with code.repeat(functools.partial(self._goes_on, code, kernel, done, length)):
                    step = length - 1 - done.get() if kernel.course.reverse else done.get()
                    sizes.at(self._place(kernel.course.symbols[0])).store(step)
                    done.set(done.get() + 1)
                    code.call(self._sequence(kernel.body), *code.parameters)
                    stop_on_failure()
            elif isinstance(kernel, Partition):
                count = code.least(
                    self._size(kernel.length, sizes) // kernel.least, self._size(kernel.count.bound or 1, sizes)
                )
                sizes.at(self._place(kernel.count)).store(code.most(count, 1))
            else:
                with self._timer(code, kernel) if self.timed else nullcontext():
                    self._launch(code, kernel)
                stop_on_failure()
        return self.module.add(code, "sequence")

    def _goes_on(self, code: Code, kernel: Repetition, done: Var, length: Int) -> Reg:
        if kernel.flag is None:
            return done.get() < length
        return (done.get() < length) & code.number(self._argument(code, kernel.flag)).to("pointer").at(0, "bool").load()

    @contextmanager
    def _timer(self, code: Code, kernel: Kernel) -> Iterator[None]:
        self.timers[kernel] = self._place(Symbol(f"timer {len(self.timers)}"))
        started = code.intrinsic("readcyclecounter", dtype="int64", lanes=1)
        yield
        ticks = code.parameters[1].at(self.timers[kernel])
        ticks.store(ticks.load() + code.intrinsic("readcyclecounter", dtype="int64", lanes=1) - started)

    def _launch(self, code: Code, kernel: Kernel) -> None:
        _, sizes, arena, words = code.parameters
        task = Task(self.module)
        match kernel:
            case Map() | Scatter():
                emit_map(task, kernel)
            case Reduction():
                emit_reduction(task, kernel)
            case Contraction():
                emit_contraction(task, kernel)
            case Packing():
                emit_packing(task, kernel)
            case Measurement():
                value = Point(task, {}).value(kernel.value)
                task.fail_if((value < 0) | (value > task.size(kernel.count.bound or 0)), kernel.op)
                (task.start_of(self.sizes_buffer) + self._place(kernel.count)).store(value)
            case Ownership():
                emit_ownership(task, kernel)
            case Sorting():
                emit_sorting(task, kernel)
            case Deduplication():
                emit_deduplication(task, kernel, self.sizes_buffer, self._place(kernel.count))
        function = code.function(self.module.add(task.code, type(kernel).__name__.lower()))
        self.frame_words = max(self.frame_words, len(task.arguments))
        self.scratch_bytes = max(self.scratch_bytes, task.scratch_bytes)
        frame = arena.at(len(self.plan.slots))
        for place, argument in enumerate(task.arguments):
            (frame + place).store(self._argument(code, argument))
        cycles = self._size(task.cycles, sizes) // task.cycle_scale
        code.call(team.launcher(self.module), words, function, frame.pointer, cycles, task.tasks_per_thread)

    def _argument(self, code: Code, argument: Argument) -> Int:
        ports, sizes, arena, _ = code.parameters
        if isinstance(argument, Symbol):
            return self._size(argument.size, sizes)
        if isinstance(argument, Check):
            return self.statuses.setdefault(argument, ID_OUT_OF_RANGE + 1 + len(self.statuses))
        if argument is self.sizes_buffer:
            return sizes.to("int64")
        if argument.port:
            if argument.port not in self.ports:
                self.ports[argument.port], self.constants[argument] = len(self.ports), self.module.constants[argument]
            return ports.at(self.ports[argument.port], "pointer").load().to("int64")
        return arena.at(self.slots[argument]).load()
