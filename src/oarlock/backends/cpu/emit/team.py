"""How threads share a step.

The caller's thread runs the step. It cuts each large kernel into tasks and deals a run of them to every seat.
Helpers take tasks from their own seat and then from the others, and so does the caller, so a step never waits for
a helper that is late, asleep or absent. No result depends on who does a task.

All of this goes through the block in `cpu.words`, which the caller owns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.backends.cpu.emit.code import Code, Int, Reg, Var
from oarlock.backends.cpu.emit.module import Module
from oarlock.backends.cpu.target import Target
from oarlock.backends.cpu.words import (
    ACTIVE,
    DONE,
    END,
    FAILED_ID,
    FAILED_LIMIT,
    FRAME,
    KERNEL,
    LINE,
    REMAINING,
    REST,
    REST_ARGUMENT,
    SEATS,
    SERIAL,
    STATUS,
    TASKS,
    THREADS,
    YIELD,
)

KERNEL_PARAMETERS = ("pointer", "int64", "int64", "pointer", "pointer")
"""The frame of arguments, the task, the number of tasks, the thread's seat, and the team."""

_TASK_CYCLES = 8_000  # Less work than this is not worth handing to another thread.
_SPINS = 10_000
_SPINS_PER_YIELD = 256
_RESTS = 200
_FLUSH_X86 = 0x8040  # FTZ and DAZ in MXCSR.
_FLUSH_ARM = 1 << 24  # FZ in FPCR and FPSCR.


def seat_of(team: Reg, thread: Int) -> Reg:
    return team.at(thread * LINE + SEATS).pointer


@contextmanager
def subnormals_flushed(code: Code) -> Iterator[None]:
    """Arithmetic on subnormals is many times slower, and weight decay makes them by the million."""
    if code.target.is_x86:
        saved, flushed = code.variable(0, "int32"), code.variable(0, "int32")
        code.call("llvm.x86.sse.stmxcsr", saved.address.pointer)
        flushed.set(saved.get() | _FLUSH_X86)
        code.call("llvm.x86.sse.ldmxcsr", flushed.address.pointer)
        yield
        code.call("llvm.x86.sse.ldmxcsr", saved.address.pointer)
    elif code.target.is_arm32:
        mode = code.intrinsic("arm.get.fpscr", dtype="int32", lanes=1)
        code.call("llvm.arm.set.fpscr", mode | _FLUSH_ARM)
        yield
        code.call("llvm.arm.set.fpscr", mode)
    else:
        mode = code.intrinsic("aarch64.get.fpcr", dtype="int64", lanes=1)
        code.call("llvm.aarch64.set.fpcr", mode | _FLUSH_ARM)
        yield
        code.call("llvm.aarch64.set.fpcr", mode)


def _idle(code: Code, team: Reg, waited: Var) -> None:
    """Spins at first, and then rests, so that a thread which holds things up can have the core."""
    waited.set(waited.get() + 1)
    if code.target.is_x86:
        code.call("llvm.x86.sse2.pause")
    elif code.target.is_arm32:
        code.call("llvm.arm.isb", code.number(15, "int32"))
    else:
        code.call("llvm.aarch64.isb", code.number(15, "int32"))
    with code.when(waited.get() > _SPINS):
        code.call(team.at(REST).load().to("pointer"), team.at(REST_ARGUMENT).load().to("int32"))


def _take_tasks(target: Target) -> Code:
    code = Code(target, ["pointer", "int64"])
    team, thread = code.parameters
    threads = team.at(THREADS).load()
    with code.count(0, threads) as turn:
        seat = seat_of(team, (thread + turn) % threads)
        left = code.variable(seat.at(REMAINING).acquire())
        with code.repeat(lambda: left.get() > 0):
            with code.when(seat.at(REMAINING).swap_if(left.get(), left.get() - 1)):
                # The kernel cannot end before this task does, so its description is safe to read now.
                kernel, frame = (team.at(word).load().to("pointer") for word in (KERNEL, FRAME))
                task = seat.at(END).load() - left.get()
                code.call(kernel, frame, task, team.at(TASKS).load(), seat_of(team, thread), team)
                team.at(DONE).add_atomically(1)
            left.set(seat.at(REMAINING).acquire())
    return code


def launcher(module: Module) -> str:
    """The function `launch(team, kernel, frame, cycles, tasks per thread)`, which returns once the kernel is done."""
    return module.shared(_launch, module.shared(_take_tasks))


def _launch(target: Target, take_tasks: str) -> Code:
    code = Code(target, ["pointer", "pointer", "pointer", "int64", "int64"])
    team, kernel, frame, cycles, per_thread = code.parameters
    threads = team.at(THREADS).load()
    team.at(SERIAL).store(team.at(SERIAL).load() + 1)
    worth = code.least(cycles // _TASK_CYCLES, threads * per_thread)
    with code.when((worth < 2) | (threads < 2)):
        code.call(kernel, frame, 0, 1, seat_of(team, 0), team)
        code.leave()
    tasks = (worth > threads).choose(worth - worth % threads, worth)
    for word, value in ((KERNEL, kernel), (FRAME, frame), (TASKS, tasks), (DONE, code.number(0))):
        team.at(word).store(value.to("int64"))
    seats = code.least(tasks, threads)
    with code.count(0, seats) as thread:
        seat = seat_of(team, thread)
        seat.at(END).store((thread + 1) * (tasks // seats))
        seat.at(REMAINING).release(tasks // seats)
    code.call(take_tasks, team, 0)
    waited = code.variable(0)
    with code.repeat(lambda: team.at(DONE).acquire() < tasks):
        _idle(code, team, waited)
    return code


def export_assist(module: Module) -> None:
    """`assist(team, thread)` helps with steps, and returns once none has run for a while."""
    code = Code(module.target, ["pointer", "int64"])
    team, thread = code.parameters
    remaining = seat_of(team, thread).at(REMAINING)
    with subnormals_flushed(code):
        waited = code.variable(0)
        with code.repeat(lambda: (waited.get() < _SPINS + _RESTS) | (team.at(ACTIVE).acquire() > 0)):
            with code.when(remaining.acquire() > 0):
                code.call(module.shared(_take_tasks), team, thread)
                waited.set(0)
            _idle(code, team, waited)
            with code.when((waited.get() % _SPINS_PER_YIELD).equals(0)):  # In case the caller's thread wants this core.
                code.call(team.at(YIELD).load().to("pointer"))
    module.export(code, "assist")


def record_failure(team: Reg, status: Reg, id_: Int = 0, limit: Int = 0) -> None:
    """Only the first failure of a step is kept."""
    with team.code.when(team.at(STATUS).swap_if(0, status)):
        team.at(FAILED_ID).store(id_)
        team.at(FAILED_LIMIT).store(limit)
