"""All of compiling that comes before machine code, for this process and for the C library alike."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oarlock.backends.cpu.emit.step import Emitted, emit_step
from oarlock.backends.cpu.emit.task import OFFSETS
from oarlock.backends.cpu.placement import place_state
from oarlock.backends.cpu.plan.program import Plan, plan_program
from oarlock.backends.cpu.target import Target
from oarlock.graph import Array, Program


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    emitted: Emitted
    held: list[Array]
    """The last ports, which stay put between calls. Before them come the inputs, and then the outputs."""

    @property
    def offset_tables(self) -> list[int]:
        """The places in `held` of what is added to addresses unchecked, and so belongs with the code."""
        constants = enumerate(self.emitted.constants, len(self.held) - len(self.emitted.constants))
        return [place for place, buffer in constants if buffer.port and buffer.port[0] == OFFSETS]


def prepare(
    program: Program, state: dict[str, Array], target: Target, *, timed: bool = False, assisted: bool = False
) -> Prepared:
    """May move entries of `state`. It runs no code made for `target`, which may be another machine."""
    plan = plan_program(program, place_state(program, state), multiplies_bfloat16=target.multiplies_bfloat16)
    emitted = emit_step(plan, target, timed=timed, assisted=assisted)
    held = [*(state[name] for name in program.variables), *emitted.constants.values()]
    return Prepared(replace(plan, ports=[*plan.ports, *emitted.constants], constants=emitted.constants), emitted, held)
