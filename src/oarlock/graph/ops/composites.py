"""Composites: named functions of the primitives, optionally with a gradient of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.graph.body import Body, trace
from oarlock.graph.node import Backward, Cotangent, Node, Op, expect, refuse
from oarlock.graph.ops.indexing import Rows
from oarlock.graph.ops.views import zeros_like
from oarlock.graph.sizes import Bindings
from oarlock.graph.types import Array, Type
from oarlock.graph.value import Value

CONVOLUTION = "nn.conv"
"""Folding relies on what this composite computes, so its name is one that users would not give their own."""


@dataclass(frozen=True)
class Composite(Op):
    """A back end may claim a composite by `name`; otherwise it runs `body`.

    `backward` maps the results' cotangents, the results and the inputs to the inputs' cotangents.
    """

    name: str
    body: Body
    backward: Body | None = None

    @property
    def title(self) -> str:
        return self.name

    @property
    def droppable_inputs(self) -> range:
        return range(0 if self.backward else len(self.body.takes))

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(tuple(inputs) == self.body.takes, f"the inputs {self.body.takes}")
        expect(not any(node.op.defines(node.input_types) for node in self.body.nodes), "no size that depends on data")
        if self.backward:
            expect(self.backward.takes == (*self.body.gives * 2, *inputs), "a gradient of the same signature")
            expect(self.backward.gives == inputs, f"a gradient with the inputs' types, not {self.backward.gives}")
        return self.body.gives

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        return self.body.evaluate(inputs, sizes)

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        def derived(*arguments: Value) -> list[Value]:
            inputs = arguments[2 * len(step.outputs) :]
            found = step.pullback(self.body.apply(inputs), arguments[: len(step.outputs)], inputs)
            return [dense_or_zeros(cotangent, x) for cotangent, x in zip(found, inputs, strict=True)]

        cotangents = [dense_or_zeros(g, y) for g, y in zip(step.cotangents, step.outputs, strict=True)]
        operands = [*cotangents, *step.outputs, *step.inputs]
        backward = self.backward or trace(derived, [value.type for value in operands], hoist=False)[0]
        return Node(Composite(f"{self.name}_gradient", backward), operands).outputs


def dense_or_zeros(cotangent: Cotangent, like: Value) -> Value:
    return zeros_like(like) if cotangent is None else cotangent.dense() if isinstance(cotangent, Rows) else cotangent


def composite(
    name: str,
    function: Callable[..., Value],
    *inputs: Value,
    gradient: Callable[..., Sequence[Value | None]] | None = None,
) -> Value:
    """`function(*inputs)` as one named node.

    `gradient(g, y, *inputs)`, given the result y and its cotangent g, returns each input's cotangent, or None
    for none. Without it the gradient is derived from `function`.
    """
    takes = [value.type for value in inputs]
    body, captures = trace(lambda *arguments: [function(*arguments)], takes, hoist=False)
    if gradient is None:
        return Composite(name, body)(*inputs, *captures)

    def backward(g: Value, y: Value, *arguments: Value) -> list[Value]:
        found = gradient(g, y, *arguments)
        if isinstance(found, Value) or len(found) != len(arguments):
            refuse(f"{name}: its gradient must return a list of {len(arguments)} values, one for each input")
        return list(map(dense_or_zeros, found, arguments))

    backward_body, backward_captures = trace(backward, [*body.gives * 2, *takes], hoist=False)
    if captures or backward_captures:
        refuse(f"{name} has a gradient of its own, so every graph value that it uses must be one of its inputs")
    return Composite(name, body, backward_body)(*inputs)
