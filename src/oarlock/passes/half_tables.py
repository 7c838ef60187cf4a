"""Keeps float32 tables in 16 bits: rows are widened when they are looked up, and rounded when they are put back."""

from __future__ import annotations

from collections.abc import Mapping

from oarlock.graph import Parameter, Program, Value, Variable, ops
from oarlock.graph.node import Node, digest, rewrite
from oarlock.graph.ops.indexing import Put, Take
from oarlock.graph.ops.random import keyed_bits, scrambled, uniform_from
from oarlock.graph.types import float_limits


def half_table_types(program: Program, half: str) -> dict[str, str]:
    """The 16-bit type of each table that the program updates by rows. Optimiser state needs the range of bfloat16."""
    return {
        name: half if isinstance(program.variables[name], Parameter) else "bfloat16"
        for name, value in program.updates.items()
        if isinstance(value.node.op, Put) and value.dtype == "float32"
    }


def store_in_halves(program: Program, types: Mapping[str, str]) -> Program:
    """`program`, with each variable named in `types` held in that type."""
    narrow = {
        name: type(variable)(name, variable.shape, dtype=types[name]) if name in types else variable
        for name, variable in program.variables.items()
    }
    wide = {name: narrow[name].astype("float32") for name in types}
    widened = {value.key for value in wide.values()}

    def widen_rows_only(node: Node) -> list[Value] | None:
        if isinstance(node.op, Take) and node.inputs[0].key in widened:
            return [node.op(node.inputs[0].node.inputs[0], node.inputs[1]).astype("float32")]
        return None

    results = rewrite(program.results, widen_rows_only, {program.variables[name].key: wide[name] for name in types})
    # The program's own counters make the rounding differ from step to step.
    counters = [narrow[name] for name, value in program.updates.items() if not value.ndim and value.dtype == "int64"]
    updates: dict[Variable, Value] = {}
    for name, value in zip(program.updates, results[len(program.outputs) :], strict=True):
        if name in types:
            key = sum(counters, ops.constant(int(digest(name), 16) % 2**62, "int64"))
            if isinstance(value.node.op, Put) and value.node.inputs[0].key == wide[name].key:
                _, ids, rows = value.node.inputs
                value = ops.put(narrow[name], ids, rounded_at_random(rows, types[name], key))
            else:
                value = rounded_at_random(value, types[name], key)
        updates[narrow[name]] = value
    return Program(dict(zip(program.outputs, results, strict=False)), updates, training=program.training)


def rounded_at_random(x: Value, half: str, key: Value) -> Value:
    """One of the two neighbours of `x`, with the odds that make it right on average, so small steps are not lost."""
    limits = float_limits(half)
    nearest = x.astype(half).astype("float32")
    # Between a half and one and a half of the gap on either side, so that it rounds to the neighbour.
    stride = ops.maximum(abs(nearest) * (0.625 * float(limits.eps)), float(limits.smallest_subnormal))
    other = (nearest + ops.where(x < nearest, -stride, stride)).astype(half).astype("float32")
    chance = uniform_from(keyed_bits(scrambled(key), x.shape))
    return ops.where(chance * abs(other - nearest) < abs(x - nearest), other, nearest).astype(half)
