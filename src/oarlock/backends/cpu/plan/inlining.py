"""Chooses which values get a buffer. The rest are computed inside the kernels that use them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from oarlock.backends.cpu.plan.expressions import estimate
from oarlock.graph import Value
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Cast, Elementwise, Require, RequireFinite, Where
from oarlock.graph.ops.indexing import SegmentSum, Take
from oarlock.graph.ops.segments import Head
from oarlock.graph.ops.sources import Constant
from oarlock.graph.ops.views import Broadcast, Reshape, Slice, Transpose
from oarlock.graph.ops.windows import Windows

VIEWS = (Broadcast, Head, Reshape, Slice, Transpose, Windows)
POINTWISE = (Cast, Elementwise, Require, RequireFinite, Where)

_CHEAP = [Elementwise(function) for function in ("add", "subtract", "multiply", "equal", "less", "less_equal")]
_MANY = 2
_MAX_DEPTH = 32  # Bounds the recursion through one expression.
_EXPANSION = 8


def count_uses(nodes: Sequence[Node], results: Sequence[Value]) -> Counter[str]:
    """How often each element of a value would be computed if it had no buffer: never, once or more."""
    uses = Counter(value.key for value in results)
    for node in reversed(nodes):
        passes_on = isinstance(node.op, VIEWS) or _is_expansion(node)
        for key in {value.key for value in node.inputs}:
            if isinstance(node.op, Broadcast | Windows) or (isinstance(node.op, Take) and key == node.inputs[0].key):
                uses[key] += _MANY
            elif isinstance(node.op, Head) and key == node.inputs[1].key:
                uses[key] += 1  # The count is read even where the rows are not.
            else:
                uses[key] += min(uses[node.outputs[0].key], _MANY) if passes_on else 1
    return uses


def worth_storing(nodes: Sequence[Node], uses: Counter[str]) -> set[str]:
    """The keys of the values that could be computed in place but should not be."""
    stored: set[str] = set()
    depths: Counter[str] = Counter()
    for node in nodes:
        if isinstance(node.op, (*VIEWS, *POINTWISE, Take)):
            key = node.outputs[0].key
            depth = 1 + max(depths[value.key] for value in node.inputs)
            repeats_work = uses[key] > 1 and not isinstance(node.op, VIEWS) and not _is_expansion(node)
            # A requirement is about all its elements, and inlined it would check only those that are read.
            if repeats_work or depth > _MAX_DEPTH or isinstance(node.op, Require):
                stored.add(key)
            else:
                depths[key] = depth
    return stored


def shared_totals(nodes: Sequence[Node], uses: Counter[str]) -> dict[str, str]:
    """Segment sums that are only added together share one buffer. For each sum, the key of the total that it is in."""
    sums: dict[str, set[str]] = {}
    for node in nodes:
        key, terms = node.outputs[0].key, {x.key for x in node.inputs if x.key in sums and uses[x.key] == 1}
        if isinstance(node.op, SegmentSum):
            sums[key] = {key}
        elif len(terms) == 2 and node.op == Elementwise("add"):
            sums[key] = {key}.union(*map(sums.pop, terms))
    return {key: total for total, keys in sums.items() for key in keys}


def _is_expansion(node: Node) -> bool:
    """Quicker to redo than to fetch: an outer product, or something stored anyway shifted by something small."""
    if isinstance(node.op, Take):
        return _footprint(node.inputs[0]) <= estimate(node.outputs[0].type.size)
    if node.op == Cast("int64") and isinstance(node.inputs[0].node.op, Constant):
        return True
    if node.op not in _CHEAP:
        return False
    large = [x for x in node.inputs if _EXPANSION * _footprint(x) > estimate(node.outputs[0].type.size)]
    return not large or (len(large) == 1 and node.op == Elementwise("subtract") and _is_always_stored(large[0]))


def _is_always_stored(value: Value) -> bool:
    while isinstance(value.node.op, VIEWS):
        value = value.node.inputs[0]
    return not isinstance(value.node.op, (*POINTWISE, Take))


def _footprint(value: Value) -> int:
    size = estimate(value.type.size)
    while isinstance(value.node.op, (*VIEWS, Take)):
        value = value.node.inputs[0]
        size = min(size, estimate(value.type.size))
    return size
