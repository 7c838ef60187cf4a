"""Finds the ragged loops whose step is a cell that ONNX has an operator for, and their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.graph import Array, Type, Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.sources import Constant
from oarlock.graph.ops.views import Broadcast, Slice
from oarlock.graph.sizes import resolve
from oarlock.interop.onnx.matching import operands_of
from oarlock.nn import relu, sigmoid

_Terms: TypeAlias = list[tuple[Value | None, Array]]
"""A sum of values times matrices. None stands for a column of ones."""


@dataclass(frozen=True)
class Cell:
    operator: str
    attributes: dict[str, Any]
    items: Value
    """The rows that the loop walks, by step."""
    weights: list[Array]
    """W, R and B, as ONNX lays them out for one direction."""


def _lstm(admit: Value, emit: Value, keep: Value, candidate: Value, c: Value) -> Value:
    return sigmoid(emit) * ops.tanh(sigmoid(keep) * c + sigmoid(admit) * ops.tanh(candidate))


def _gru(update: Value, candidate: Value, h: Value) -> Value:
    return ops.tanh(candidate) + sigmoid(update) * (h - ops.tanh(candidate))


def _reset_after(reset: Value, fresh: Value, recalled: Value) -> Value:
    return fresh + sigmoid(reset) * recalled


def _reset_before(reset: Value, fresh: Value, h: Value, weight: Value) -> Value:
    return fresh + (sigmoid(reset) * h) @ weight


def find_cell(node: Node, op: Scan) -> Cell | None:
    (h, *_), (new, *others) = op.body.arguments, op.body.results
    if h.ndim != 2 or h.dtype != "float32" or not isinstance(width := h.shape[1], int):
        return None
    loop, like = _Loop(node, op), h.type
    if op.carries == 2 and (found := operands_of(new, _lstm, [like] * 5)):
        is_cell = found[4].key == op.body.arguments[1].key and new.node.inputs[1].node.inputs[0].key == others[0].key
        return loop.cell("LSTM", found[:4]) if is_cell else None
    if op.carries != 1:
        return None
    if (found := operands_of(new, _gru, [like] * 3)) and found[2].key == h.key:
        update, candidate, _ = found
        if parts := operands_of(candidate, _reset_after, [like] * 3):
            return loop.cell("GRU", [update, *parts[:2]], parts[2], linear_before_reset=1)
        parts = operands_of(candidate, _reset_before, [like] * 3 + [Type((width, width), "float32")])
        return loop.cell("GRU", [update, *parts[:2]], h @ parts[3]) if parts and parts[2].key == h.key else None
    for name, activation in (("Tanh", ops.tanh), ("Relu", relu)):
        if found := operands_of(new, activation, [like]):
            return loop.cell("RNN", found, activations=[name])
    return None


class _Loop:
    def __init__(self, node: Node, op: Scan) -> None:
        self._op = op
        _, items, captures = op.split(list(zip(op.body.arguments, node.inputs, strict=False)))
        shared = [(x, given) for x, given in captures if not op.course.has_rows(x.type)]
        self._given = {x.key: given for x, given in (*items, *shared)}

    def cell(self, operator: str, gates: Sequence[Value], recalled: Value | None = None, **options: Any) -> Cell | None:
        """None unless each gate is affine in h and in one sequence. A GRU's last has its share of h in `recalled`."""
        h, sums = self._op.body.arguments[0], [_terms(gate, self._given) for gate in gates]
        reset = [] if recalled is None else _terms(recalled, self._given)
        sources = {x.key: x for terms in sums for x, _ in terms if x is not None and x.key != h.key}
        if len(sources) != 1 or any(x is not None and x.key != h.key for x, _ in reset):
            return None
        (items,) = sources.values()
        is_walked = items.ndim == 2 and items.shape[0] == self._op.course.total and isinstance(items.shape[1], int)
        if not is_walked or (reset and any(x is not None and x.key == h.key for x, _ in sums[-1])):
            return None

        def weight(terms: _Terms, source: Value | None) -> Array:
            shape: Any = (1 if source is None else source.shape[1], h.shape[1])
            own = (each for x, each in terms if getattr(x, "key", None) == getattr(source, "key", None))
            return sum(own, np.zeros(shape, np.float32)).T

        last = weight(reset or sums[-1], h)
        biases = [*(weight(terms, None) for terms in (*sums, *[[]] * (len(sums) - 1))), weight(reset, None)]
        parts = [weight(terms, items) for terms in sums], [*(weight(terms, h) for terms in sums[:-1]), last]
        weights = [*(np.concatenate(part)[None] for part in parts), np.concatenate(biases).T]
        return Cell(operator, {"hidden_size": h.shape[1], **options}, items, weights)


def _terms(x: Value, given: Mapping[str, Value]) -> _Terms:
    """`given` leads from the body's arguments to what the loop is given."""
    if x.key in given:
        return _terms(given[x.key], {})
    inputs = [given.get(each.key, each) for each in x.node.inputs]
    match x.node.op:
        case Elementwise("add"):
            return [term for each in x.node.inputs for term in _terms(each, given)]
        case Slice(1, int(start), int(length), 1) if isinstance(inputs[0].shape[1], int):
            terms = _terms(x.node.inputs[0], given)
            return [(source, each[:, start : start + length]) for source, each in terms]
        case Einsum("mk", "kn", "mn") if isinstance(weight := inputs[1].node.op, Constant):
            return [(inputs[0], weight.array)]
        case Broadcast((_, int(width)), () | (1,)) if isinstance(bias := inputs[0].node.op, Constant):
            return [(None, np.broadcast_to(bias.array, (1, width)))]
    return [(x, np.eye(resolve(x.shape[1], {}), dtype=np.float32))]
