"""Finds where a program lets one row's contents reach another row's results."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.graph import Program
from oarlock.graph.node import Node, walk
from oarlock.graph.ops.indexing import Put, SegmentSum, Take, Unique
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.reductions import Einsum, Reduce
from oarlock.graph.ops.segments import Owners, SegmentMax
from oarlock.graph.ops.sorting import Argsort
from oarlock.graph.ops.sources import Arange
from oarlock.graph.ops.views import Concat, Slice
from oarlock.graph.ops.windows import Windows
from oarlock.graph.ragged import OFFSETS
from oarlock.graph.sizes import Size, symbols_of, upper_bound
from oarlock.passes.simplify import simplify


def mixes_rows(program: Program, batch: str) -> bool:
    """Whether fed contents are summed, sorted, shifted or looked up across the rows that `batch` counts.

    Every run-time size of the inputs must count rows, or their steps. It trusts a lookup whose ids are made from the
    rows' own places, as those of ragged values and `take_along_axis` are, to stay within each row.
    """
    counts = {symbol.name for x in program.inputs.values() for size in x.shape for symbol in symbols_of(size)}
    fed = {x.key for name, x in program.inputs.items() if not name.endswith(OFFSETS)}

    def mixes(nodes: Sequence[Node], fed: set[str], placed: set[str]) -> bool:
        for node in nodes:
            op, keys = node.op, [x.key for x in node.outputs if x.type.size != 0]
            numbers_rows = isinstance(op, Owners) or (isinstance(op, Arange) and _mentions([op.length], counts))
            if numbers_rows or any(x.key in placed for x in node.inputs):
                placed.update(keys)
            if not keys or not any(x.key in fed for x in node.inputs):
                continue
            fed.update(keys)
            if _mentions(_pooled(node, placed), counts) or _mentions(_shifted(node), [batch]):
                return True
            if isinstance(op, Scan):
                given = list(zip(op.body.arguments, node.inputs, strict=False))
                carried = {x.key for x in op.body.arguments[: op.carries]}
                inside = ({x.key for x, outer in given if outer.key in known} for known in (fed, placed))
                if mixes(op.body.nodes, carried | next(inside), next(inside)):
                    return True
        return False

    return mixes(walk(simplify(program.results)), fed, set())


def _mentions(sizes: Sequence[Size], names: Collection[str]) -> bool:
    return any(symbol.name in names for size in sizes for symbol in symbols_of(upper_bound(size)))


def _pooled(node: Node, placed: Collection[str]) -> Sequence[Size]:
    """The axes of which any element may reach any of the node's results."""
    shape = node.inputs[0].shape
    match op := node.op:
        case Reduce(_, axes):
            return [shape[axis] for axis in axes]
        case Einsum():
            return [size for letter, size in op.extents(node.input_types).items() if letter not in op.result]
        case Argsort():
            return shape[-1:]
        case Unique():
            return shape
        case Scan(body, carries, _, course) if course.active == 0:
            is_map = all(new.key == old.key for new, old in zip(body.results[:carries], body.arguments, strict=False))
            return () if is_map else [course.length]
        case Take(axis) if node.inputs[1].key not in placed:
            return [shape[axis]]
        case SegmentSum() | SegmentMax() | Put() if node.inputs[1].key not in placed:
            return node.inputs[1].shape
    return ()


def _shifted(node: Node) -> Sequence[Size]:
    """The axes along which the node moves elements. Ragged values do that to their steps, and mask what crosses."""
    match op := node.op:
        case Slice() | Concat():
            return [x.shape[op.axis] for x in node.inputs]
        case Windows():
            return op.counts
    return ()
