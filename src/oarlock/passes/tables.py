"""Smaller tables for inference. Only the rows that are looked up are widened again, by ordinary ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.errors import OarlockError
from oarlock.graph import Array, Program, Value, Variable, ops
from oarlock.graph.node import Node, rewrite
from oarlock.graph.ops.indexing import Take

STORAGES = ("int8", "float16")
_SCALE_BYTES = 4
_STEPS, _ZERO_CODE = 127, 128
_BLOCK_ROWS = 1 << 16


def row_lookups(program: Program) -> dict[str, list[Node]]:
    """The variables that are read only by looking rows up, outside loops, with those lookups."""
    readers: dict[str, list[Node]] = defaultdict(list)
    whole = {x.key for x in program.results}
    for node in program.nodes:
        is_lookup = node.op == Take(0)
        whole.update(x.key for x in node.inputs[is_lookup:])
        if is_lookup:
            readers[node.inputs[0].key].append(node)
    return {name: readers[x.key] for name, x in program.variables.items() if x.key in readers and x.key not in whole}


def depending_on(program: Program, sources: Mapping[str, Value]) -> set[str]:
    """The keys of `sources`, and of the values that any of them affects."""
    found = {x.key for x in sources.values()}
    for node in program.nodes:
        if any(x.key in found for x in node.inputs):
            found.update(x.key for x in node.outputs)
    return found


def lookup_tables(program: Program) -> list[Variable]:
    """The float32 matrices that are only looked up, with ids that come from the feeds."""
    fed, lookups = depending_on(program, program.inputs), row_lookups(program)
    names = (name for name in lookups if all(node.inputs[1].key in fed for node in lookups[name]))
    tables = (program.variables[name] for name in names if name not in program.updates)
    return [x for x in tables if x.ndim == 2 and x.dtype == "float32"]


def shrink_tables(program: Program, weights: Mapping[str, Array], storage: str) -> tuple[Program, dict[str, Array]]:
    """The program and its weights with each of `lookup_tables` stored as `storage`.

    As int8, NAME becomes NAME.codes and NAME.scales. A table too narrow to gain from that becomes float16.
    """
    if storage not in STORAGES:
        raise OarlockError(f"tables can be stored as {' or '.join(STORAGES)}, not {storage!r}")
    tables, stored = {x.key: x for x in lookup_tables(program)}, dict(weights)
    coded = set()
    for table in tables.values():
        contents = stored.pop(table.name)
        if storage == "int8" and contents.shape[1] > _SCALE_BYTES:
            stored[f"{table.name}.codes"], stored[f"{table.name}.scales"] = _coded(contents)
            coded.add(table.name)
        else:
            stored[table.name] = _halved(table.name, contents)

    def widened(node: Node) -> Sequence[Value] | None:
        if not node.inputs or (table := tables.get(node.inputs[0].key)) is None:
            return None
        name, shape, ids = table.name, table.shape, node.inputs[1]
        if name not in coded:
            return [ops.take(Variable(name, shape, dtype="float16"), ids).astype("float32")]
        codes = ops.take(Variable(f"{name}.codes", shape, dtype="uint8"), ids)
        return [(codes.astype("float32") - _ZERO_CODE) * ops.take(Variable(f"{name}.scales", (shape[0], 1)), ids)]

    return program.transformed(lambda results: rewrite(results, widened)), stored


def _coded(table: Array) -> tuple[Array, Array]:
    """Each row in 255 even steps between minus and plus its largest size, so that 0 stays exact."""
    codes, scales = np.empty(table.shape, np.uint8), np.empty((len(table), 1), np.float32)
    for start in range(0, len(table), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = table[rows].astype(np.float32, copy=False)  # A scale in 16 bits could be too small for its row.
        scales[rows] = np.maximum(abs(block).max(1, keepdims=True) / _STEPS, np.finfo(np.float32).tiny)
        codes[rows] = np.rint(block / scales[rows]) + _ZERO_CODE
    return codes, scales


def _halved(name: str, table: Array) -> Array:
    if (largest := max(table.max(initial=0), -table.min(initial=0))) > np.finfo(np.float16).max:
        raise OarlockError(f"{name} holds a number of size {largest:.3g}, and float16 ends at 65,504; keep float32")
    return table.astype(np.float16)
