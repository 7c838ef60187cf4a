"""The whole plan of a program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.backends.cpu.plan import rewrites
from oarlock.backends.cpu.plan.expressions import Buffer, View, packed_strides
from oarlock.backends.cpu.plan.kernels import Kernel
from oarlock.backends.cpu.plan.lowering import Lowering
from oarlock.backends.cpu.plan.memory import assign_slots
from oarlock.graph import Array, Program, Value
from oarlock.graph.node import size_finders
from oarlock.graph.sizes import upper_bound
from oarlock.passes import simplify


@dataclass(frozen=True)
class Plan:
    kernels: list[Kernel]
    ports: list[Buffer]
    """The buffers that the caller supplies, in the order in which it does. Emitting adds the constants."""
    constants: dict[Buffer, Array]
    slots: list[list[Buffer]]
    given_sizes: list[str]


def plan_program(
    program: Program, row_pitches: Mapping[str, int] | None = None, *, multiplies_bfloat16: bool = False
) -> Plan:
    """`row_pitches` gives the distance between rows, in elements, of each variable whose rows have gaps."""

    def port(role: str, name: str, value: Value) -> View:
        strides = packed_strides(value.shape)
        if role == "state" and row_pitches and name in row_pitches:
            strides = (row_pitches[name], *strides[1:])
        return View(Buffer(value.dtype, upper_bound(value.type.size), (role, name)), strides)

    inputs = {value.key: port("input", name, value) for name, value in program.inputs.items()}
    state = {value.key: port("state", name, value) for name, value in program.variables.items()}
    outputs = [port("output", name, value) for name, value in program.outputs.items()]
    updated = [state[program.variables[name].key] for name in program.updates]
    results = simplify([*program.results, *size_finders(program.nodes)], rewrites.rules(multiplies_bfloat16))
    constants: dict[Buffer, Array] = {}
    kernels = Lowering(inputs | state, constants).run(
        list(zip(results, outputs, strict=False)),
        list(zip(results[len(outputs) :], updated, strict=False)),
        results[len(program.results) :],
    )
    ports = [view.buffer for view in (*inputs.values(), *outputs, *state.values())]
    return Plan(kernels, ports, constants, assign_slots(kernels), program.symbols)
