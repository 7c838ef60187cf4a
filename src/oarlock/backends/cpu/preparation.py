"""All of compiling that comes before machine code, for this process and for the C library alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.backends.cpu.emit.step import Emitted, emit_step
from oarlock.backends.cpu.emit.task import OFFSETS
from oarlock.backends.cpu.executable import Convention, Failure
from oarlock.backends.cpu.plan.program import Plan, plan_program
from oarlock.backends.cpu.target import Target
from oarlock.graph import Array, Program


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    emitted: Emitted
    convention: Convention

    @property
    def constants(self) -> list[Array]:
        return list(self.emitted.constants.values())

    @property
    def offset_tables(self) -> list[int]:
        """The places, among the variables and the constants, of what is added to addresses unchecked."""
        constants = enumerate(self.emitted.constants, len(self.convention.signature.variables))
        return [place for place, buffer in constants if buffer.port and buffer.port[0] == OFFSETS]


def prepare(
    program: Program, pitches: Mapping[str, int], target: Target, *, timed: bool = False, assisted: bool = False
) -> Prepared:
    """`pitches` are those of `place_state`. It runs no code made for `target`, which may be another machine."""
    plan = plan_program(program, pitches, multiplies_bfloat16=target.multiplies_bfloat16)
    emitted = emit_step(plan, target, timed=timed, assisted=assisted)
    errors = {str(status): check.failure() for status, check in emitted.checks.items()}
    failures = {status: Failure(type(error).__name__, str(error)) for status, error in errors.items()}
    timers: dict[str, tuple[int, ...]] = {}
    for kernel, place in emitted.timers.items():
        timers[kernel.layer] = (*timers.get(kernel.layer, ()), place)
    return Prepared(plan, emitted, Convention(program.signature, tuple(emitted.sizes), failures, timers))
