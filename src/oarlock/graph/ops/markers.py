"""Ops that pass a value through and say something about it. A Program acts on the last two, and drops them."""

from __future__ import annotations

import dataclasses
import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.graph.body import Body, bodies_of
from oarlock.graph.node import Backward, Cotangent, Node, Op, expect, refuse, rewrite, walk
from oarlock.graph.ops.sources import Input, State, Variable
from oarlock.graph.ops.views import only, zeros_like
from oarlock.graph.sizes import Bindings
from oarlock.graph.types import Array, Type
from oarlock.graph.value import Value


@dataclass(frozen=True)
class Named(Op):
    name: str

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        return [only(inputs)]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return inputs

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [step.cotangent]


@dataclass(frozen=True)
class ByMode(Op):
    """Its first input in training, and its second otherwise."""

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 2 and inputs[0] == inputs[1], "two values of one type")
        return inputs[:1]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return inputs[1:]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        g = step.cotangent
        return [by_mode(g, zeros_like(g)), by_mode(zeros_like(g), g)]


@dataclass(frozen=True)
class Accrue(Op):
    """Passes its first input on. A program that needs it also sets the second to `keep`·itself + the third."""

    keep: float

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(len(inputs) == 3 and inputs[1] == inputs[2], "a value, a variable, and an addend of the variable's type")
        return inputs[:1]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return inputs[:1]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [step.cotangent, None, None]


def named(x: Value, name: str) -> Value:
    """`x`, under a name that `find` and saved models know it by. Every layer names its result."""
    return Named(name)(x)


def named_values(*values: Value) -> dict[str, Value]:
    """The named values, inputs and variables that `values` need, in order. A name's later uses get ":1", ":2"."""
    found: dict[str, Value] = {}
    uses: Counter[str] = Counter()
    for node in walk(values):
        if isinstance(node.op, Named | Input | State):
            name = node.op.name
            found[f"{name}:{uses[name]}" if uses[name] else name] = node.outputs[0]
            uses[name] += 1
    return found


def find(name: str, *values: Value) -> Value:
    """The value called `name` among those that `values` need."""
    found = named_values(*values)
    if name not in found:
        close = difflib.get_close_matches(name, found, 5, 0)
        refuse(f"nothing is called {name!r}; the nearest names are {', '.join(close) or 'none'}")
    return found[name]


def by_mode(training: Value, evaluating: Value) -> Value:
    """One value in programs that train and another in those that do not. The unused one is never computed."""
    return ByMode()(training, evaluating)


def accrue(x: Value, variable: Variable, addend: Value, keep: float = 1.0) -> Value:
    """`x`, and in any program that needs it, the update `variable` ← `keep`·`variable` + `addend`.

    This is how layers keep running statistics. Several updates of one variable apply in turn.
    """
    return Accrue(float(keep))(x, variable, addend)


def in_mode(values: Sequence[Value], *, training: bool) -> list[Value]:
    """`values` with every choice by mode made."""

    def choose(node: Node) -> Sequence[Value] | None:
        if isinstance(node.op, ByMode):
            return [node.inputs[0 if training else 1]]
        bodies = {name: body for name, body in bodies_of(node.op).items() if _has_modes(body)}
        if not bodies:
            return None
        chosen = {
            name: Body(body.takes, tuple(in_mode(body.results, training=training))) for name, body in bodies.items()
        }
        inputs = node.inputs
        if droppable := node.op.droppable_inputs:  # What only the other mode reads must not be computed, nor accrue.
            idle = (bodies["body"].read_places - chosen["body"].read_places).intersection(droppable)
            chosen["body"] = chosen["body"].without(idle)
            inputs = tuple(x for place, x in enumerate(inputs) if place not in idle)
        return Node(dataclasses.replace(node.op, **chosen), inputs).outputs  # type: ignore[type-var]

    return rewrite(values, choose)


def sole_modes(values: Sequence[Value]) -> dict[str, bool]:
    """The keys of the nodes that `values` need in one mode only, and whether that mode is training."""

    def needed(place: int) -> set[str]:
        nodes = walk(values, needs=lambda node: [node.inputs[place]] if isinstance(node.op, ByMode) else node.inputs)
        return {node.key for node in nodes}

    in_training = needed(0)
    return {key: key in in_training for key in in_training ^ needed(1)}


def needed_in_both_modes(values: Sequence[Value]) -> list[Node]:
    modes = sole_modes(values)
    return [node for node in walk(values) if node.key not in modes]


def _has_modes(body: Body) -> bool:
    inner = (each for node in body.nodes for each in bodies_of(node.op).values())
    return any(isinstance(node.op, ByMode) for node in body.nodes) or any(map(_has_modes, inner))


def accruals(values: Sequence[Value]) -> list[Node]:
    """The distinct updates that `values` bring with them, earliest first."""
    nodes = (node for node in walk(values) if isinstance(node.op, Accrue))
    return list({(node.op, node.inputs[1].key, node.inputs[2].key): node for node in nodes}.values())


def with_accruals_of(x: Value, source: Value) -> Value:
    """`x`, bringing the same updates as `source` does."""
    for node in accruals([source]):
        x = node.op(x, *node.inputs[1:])
    return x


def settle_accruals(values: Sequence[Value]) -> tuple[list[Value], dict[Variable, Value]]:
    """`values` without their Accrue nodes, and the updates that those stood for."""
    updates: dict[str, tuple[Variable, Value]] = {}
    for node in accruals(values):
        _, variable, addend = node.inputs
        if not isinstance(variable, Variable) or not isinstance(node.op, Accrue):
            refuse(f"accrue: wants a Variable to update, got {variable}")
        _, before = updates.get(variable.name, (variable, variable))
        updates[variable.name] = variable, (before if node.op.keep == 1 else before * node.op.keep) + addend
    if not updates:
        return list(values), {}
    everything = [*values, *(value for _, value in updates.values())]
    plain = rewrite(everything, lambda node: node.inputs[:1] if isinstance(node.op, Accrue) else None)
    return plain[: len(values)], dict(
        zip((variable for variable, _ in updates.values()), plain[len(values) :], strict=True)
    )
