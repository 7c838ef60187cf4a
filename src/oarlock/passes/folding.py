"""For inference: weights become constants, and all that depends on them alone is worked out once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.graph import Array, Program, Value, ops
from oarlock.graph.body import mentioned_symbols
from oarlock.graph.node import Node, evaluate, rewrite, walk
from oarlock.graph.ops.composites import CONVOLUTION, Composite
from oarlock.graph.ops.elementwise import Elementwise, apply
from oarlock.graph.ops.indexing import Take
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.markers import Named
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.sources import Constant, Input, State
from oarlock.graph.ops.views import Broadcast, Transpose, broadcast_axes
from oarlock.graph.program import nested
from oarlock.graph.sizes import resolve, upper_bound

_LARGEST_TABLE = 1 << 20  # Bytes. A larger one stays where it is, which may be a mapped file.
_LARGEST_WEIGHT = 1 << 29
_GROWTH = 4
_ALWAYS_SMALL = 1 << 16
_MOST_MADE = 1 << 25  # Elements of a value on the way.


def fold_weights(program: Program, state: Mapping[str, Array]) -> Program:
    """`program` for the weights in `state` as they are now. Large tables and whatever it updates stay variables."""
    looked_up = {node.inputs[0].key for node in program.nodes if isinstance(node.op, Take)}
    arrays = {
        variable.key: np.asarray(state[name])
        for name, variable in program.variables.items()
        if name not in program.updates
        and variable.shape == state[name].shape
        and state[name].nbytes <= (_LARGEST_TABLE if variable.key in looked_up else _LARGEST_WEIGHT)
    }
    results = _with_scales_in_weights(program.results, arrays)
    settled = _settled(results, arrays)
    with np.errstate(all="ignore"):
        found = evaluate(settled, arrays, {})
    constants = {x.key: Constant(np.asarray(array, order="C"))() for x, array in zip(settled, found, strict=True)}
    return program.with_results(rewrite(results, replacing=constants))


def _source_sizes(nodes: Sequence[Node], arrays: Mapping[str, Array]) -> dict[str, int]:
    """For each quick node that no feed affects, the most elements in a weight or a constant that it comes from."""
    sizes: dict[str, int] = {}
    for node in nodes:
        is_open = isinstance(node.op, Input | State) and node.outputs[0].key not in arrays
        if not is_open and all(x.node.key in sizes for x in node.inputs) and not mentioned_symbols(node):
            own = resolve(node.outputs[0].type.size, {}) if isinstance(node.op, Constant | State) else 0
            source = max((sizes[x.node.key] for x in node.inputs), default=own)
            if _is_quick(node, max(_GROWTH * source, _MOST_MADE)):
                sizes[node.key] = source
    return sizes


def _is_quick(node: Node, most: int) -> bool:
    """A graph may ask for any amount of work, and NumPy would store what compiled code only passes through."""
    inner = list(nested([node]))
    sizes = (upper_bound(x.type.size) for each in inner for x in each.outputs)
    return not any(isinstance(each.op, Scan) for each in inner) and all(isinstance(n, int) and n <= most for n in sizes)


def _settled(results: Sequence[Value], arrays: Mapping[str, Array]) -> list[Value]:
    """The last values that depend on weights alone, short of those that only repeat or enlarge them."""
    sources = _source_sizes(walk(results), arrays)

    def is_worth_keeping(x: Value) -> bool:
        if not sources.get(x.node.key) or isinstance(x.node.op, Broadcast | Transpose):
            return False
        limit = max(_GROWTH * sources[x.node.key], _ALWAYS_SMALL * (sources[x.node.key] > 1))
        return resolve(x.type.size, {}) <= limit

    used = [*results, *(x for node in walk(results, is_worth_keeping) for x in node.inputs)]
    return list({x.key: x for x in used if is_worth_keeping(x)}.values())


@dataclass(frozen=True)
class _Product:
    """`node`, whose last input is a weight, times `scale` plus `shift`, transposed by `order`.

    The two lie along the last axis of both the node's result and the weight.
    """

    node: Node
    order: tuple[int, ...]
    scale: Value | None = None
    shift: Value | None = None

    def then(self, function: str, vector: Value) -> _Product:
        if function == "multiply":
            scale = vector if self.scale is None else self.scale * vector
            return _Product(self.node, self.order, scale, None if self.shift is None else self.shift * vector)
        shift = apply(function, 0 if self.shift is None else self.shift, vector)
        return _Product(self.node, self.order, self.scale, shift)

    def folded(self, x: Value) -> Value:
        """With `x` as the other operand."""
        assert self.scale is not None
        y = self.node.op(x, self.node.inputs[1] * self.scale)
        if self.shift is not None:
            y = y + broadcast_axes(self.shift, y.shape, [y.ndim - 1])
        return ops.transpose(y, self.order)


def _with_scales_in_weights(results: Sequence[Value], arrays: Mapping[str, Array]) -> list[Value]:
    """A product whose columns are then only shifted and scaled, as by batch norm, takes that into its weight."""
    nodes = walk(results)
    fixed = _source_sizes(nodes, arrays)
    uses = Counter(x.key for x in [*results, *(x for node in nodes for x in node.inputs)])
    products: dict[str, _Product] = {}
    built: dict[str, Value] = {}
    for node in nodes:
        first = products.get(node.inputs[0].key) if node.inputs and uses[node.inputs[0].key] == 1 else None
        has_weight = len(node.inputs) == 2 and node.inputs[1].node.key in fixed and node.key not in fixed
        key, op = node.outputs[0].key, node.op
        if has_weight and _has_weight_columns(node):
            products[key] = _Product(node, tuple(range(node.outputs[0].ndim)))
        elif first and isinstance(op, Named):
            products[key] = first
        elif first and isinstance(op, Transpose):
            products[key] = _Product(first.node, tuple(first.order[n] for n in op.order), first.scale, first.shift)
        elif first and isinstance(op, Elementwise) and op.function in ("add", "subtract", "multiply"):
            vector = _along(node.inputs[1], first.order.index(len(first.order) - 1))
            if vector is not None and vector.node.key in fixed:
                products[key] = first.then(op.function, ops.reshape(vector, [-1]))
        if key in products and products[key].scale is not None:
            with products[key].node.as_origin():
                built[key] = products[key].folded(built[products[key].node.inputs[0].key])
        else:
            rebuilt = node.with_inputs([built[x.key] for x in node.inputs])
            built.update(zip((x.key for x in node.outputs), rebuilt.outputs, strict=True))
    return [built[x.key] for x in results]


def _has_weight_columns(node: Node) -> bool:
    op = node.op
    if isinstance(op, Einsum):
        return op.result[-1:] == op.right[-1:] not in op.left and node.inputs[1].dtype == node.outputs[0].dtype
    return isinstance(op, Composite) and op.name == CONVOLUTION


def _along(x: Value, axis: int) -> Value | None:
    """The value that `x` repeats, if it lies along `axis` alone."""
    if not isinstance(x.node.op, Broadcast):
        return None
    (source,), spread = x.node.inputs, x.node.op.axes
    return source if [place for place, size in zip(spread, source.shape, strict=True) if size != 1] == [axis] else None
