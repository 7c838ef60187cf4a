"""Walks a graph, and keeps what each value has become."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from oarlock.graph import Value
from oarlock.graph.node import Node, sizes_first, walk
from oarlock.interop.onnx.builder import Builder, Tensor
from oarlock.interop.onnx.layout import Groups, Held, arranged

Results = Held | Value | Sequence[Held | Value | None] | None
"""A graph value stands for the same thing in simpler ops. A result that nothing uses may be None."""
Rule = Callable[["Translation", Node], Results]
"""Gives None for a node that it does not know."""


class Translation:
    """Of one graph or one loop's body. Every node is translated, and what a later rule bypasses is dropped at last."""

    def __init__(self, build: Builder, rules: Sequence[Rule], given: Mapping[str, Held]) -> None:
        self.build = build
        self.rules = rules
        self.used: set[str] = set()
        self._held = dict(given)

    def translate(self, results: Sequence[Value], nodes: Sequence[Node] | None = None) -> None:
        nodes = sizes_first(results) if nodes is None else nodes
        self.used |= {x.key for x in (*results, *(x for node in nodes for x in node.inputs))}
        for node in nodes:
            if node.outputs and node.outputs[0].key not in self._held:
                self._apply(node)

    def _apply(self, node: Node) -> None:
        results = next(found for rule in self.rules if (found := rule(self, node)) is not None)
        for x, result in zip(node.outputs, [results] if isinstance(results, Held | Value) else results, strict=True):
            if result is not None:
                self._held[x.key] = held = self[result] if isinstance(result, Value) else result
                assert (held.shape, held.tensor.dtype) == (x.shape, x.dtype), f"{node.op.title} changed {x.type}"

    def __getitem__(self, x: Value) -> Held:
        if x.key not in self._held:
            self.translate([x], walk([x], lambda each: each.key in self._held))
        return self._held[x.key]

    def __setitem__(self, x: Value, held: Held) -> None:
        """For a rule that has found a later value on its way."""
        self._held[x.key] = held

    def tensor(self, x: Value, groups: Groups | None = None) -> Tensor:
        return arranged(self.build, self[x], groups)
