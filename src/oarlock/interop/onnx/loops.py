"""Loops of every kind, as ONNX's Loop."""

from __future__ import annotations

from oarlock.graph import Value, ops
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.ops.loops import Scan
from oarlock.interop.onnx.builder import Builder, Graph, Port, Tensor
from oarlock.interop.onnx.layout import Held
from oarlock.interop.onnx.translation import Results, Translation


def _running_sums(t: Translation, node: Node, op: Scan) -> Results:
    course, body = op.course, op.body
    if (op.carries, op.sequences, len(body.takes), course.active, course.stops) != (1, 1, 2, 0, False):
        return None
    first, items = node.inputs
    if body.takes[0] != body.takes[1] or first.dtype not in ("int32", "int64", "float32", "float64"):
        return None
    if [x.key for x in body.results] != [Elementwise("add")(*body.arguments).key] * 2:
        return None
    b, start, source, axis = t.build, t.tensor(first), t.tensor(items), t.build.constant(0)
    sums = (b("CumSum", source, axis, exclusive=before, reverse=int(course.reverse)) for before in (0, 1))
    last = first + ops.cast(items.sum(0), first.dtype)
    return [last, *(Held.of(b("Add", each, start), items.shape) for each in sums)]


def _piled(x: Value) -> str:
    """The type in which a sequence of tensors holds `x`. None can hold bfloat16."""
    return "float32" if x.dtype == "bfloat16" else x.dtype


class _Loop:
    """Steps of a ragged loop differ in their rows, so its stacks grow as sequences of tensors, joined at the end."""

    def __init__(self, outer: Translation, node: Node, op: Scan) -> None:
        self.outer, self.node, self.op, self.course = outer, node, op, op.course
        self.firsts, self.sequences, self.captures = op.split(node.inputs)
        stacks = zip(node.outputs[op.carries :], op.stacked, strict=True)
        wanted = [(whole, item) for whole, item in stacks if whole.key in outer.used]
        self.growing = [(whole, item) for whole, item in wanted if op.course.has_rows(item.type)]
        self.even = [(whole, item) for whole, item in wanted if not op.course.has_rows(item.type)]

    def results(self) -> list[Held | None]:
        t, b = self.outer, self.outer.build
        firsts = [t.tensor(x) for x in self.firsts]
        empty = [b.full(whole.type.resized(0, 0).shape, 0, _piled(whole)) for whole, _ in self.growing]
        carried = [*firsts, *(b("SequenceConstruct", each) for each in empty)]
        goes_on = firsts[0] if self.course.stops else b.constant(True, "bool")
        dtypes = [*(x.dtype for x in carried), *(whole.dtype for whole, _ in self.even)]
        if not dtypes:
            return [None] * len(self.node.outputs)
        ends = iter(b.several("Loop", [b.scalar(self.course.length), goes_on, *carried], dtypes, body=self._body()))
        found = {x.key: next(ends) for x in self.node.outputs[: self.op.carries]}
        found |= {x.key: b.cast(b("ConcatFromSequence", next(ends), axis=0), x.dtype) for x, _ in self.growing}
        found |= {whole.key: self._whole_stack(whole, next(ends)) for whole, _ in self.even}
        return [Held.of(found[x.key], x.shape) if x.key in found else None for x in self.node.outputs]

    def _whole_stack(self, whole: Value, stack: Tensor) -> Tensor:
        """After no steps at all, a runtime cannot know the shape of an item."""
        b, item = self.outer.build, self.outer.build.shape(whole.shape[1:])
        done = b.length(stack)
        stack = b("Reshape", stack, b("Concat", done, item, axis=0), allowzero=1)
        if self.course.stops:
            rest = b("Concat", b("Sub", b.size(self.course.length), done), item, axis=0)
            return b("Concat", stack, b("Expand", b.constant(0, whole.dtype), rest), axis=0)
        return b("Slice", stack, [-1], [-(2**63) + 1], [0], [-1]) if self.course.reverse else stack

    def _body(self) -> Graph:
        outer, op, course = self.outer, self.op, self.course
        sequences = [outer.tensor(x) for x in self.sequences]
        carry_types, item_types, capture_types = op.split(op.body.takes)
        captures = [
            outer.tensor(x) if course.has_rows(seen) else outer[x]
            for x, seen in zip(self.captures, capture_types, strict=True)
        ]
        starts = outer.tensor(self.node.inputs[-1]) if course.active != 0 else None
        last = outer.build.scalar(course.length - 1)

        b = Builder(outer.build)
        number, goes_on = b.tensor("step", "int64"), b.tensor("goes_on", "bool")
        carries = [Port(b.tensor("carry", x.dtype), x.shape) for x in self.firsts]
        piles = [Port(b.tensor("rows", _piled(whole)), None) for whole, _ in self.growing]
        step = b("Sub", last, number) if course.reverse else number
        b.symbols[course.symbols[0].name] = start = end = active = b("Unsqueeze", step, [0])
        if starts:
            start, end = b("Gather", starts, start), b("Gather", starts, b("Add", start, 1))
            b.symbols[course.symbols[1].name] = active = b("Sub", end, start)

        seen = [
            *(
                b.between(x.tensor, [0], active) if course.has_rows(each) else x.tensor
                for x, each in zip(carries, carry_types, strict=True)
            ),
            *(
                b.between(x, start, end) if course.has_rows(each) else b("Gather", x, step)
                for x, each in zip(sequences, item_types, strict=True)
            ),
            *(b.between(x, [0], active) if isinstance(x, Tensor) else x for x in captures),
        ]
        given = {
            argument.key: Held.of(x, argument.shape) if isinstance(x, Tensor) else x
            for argument, x in zip(op.body.arguments, seen, strict=True)
        }
        t = Translation(b, outer.rules, given)
        kept = [*op.body.results[: op.carries], *(item for _, item in (*self.growing, *self.even))]
        t.translate(kept, op.body.nodes)

        outputs = [Port(t.tensor(op.body.results[0]) if course.stops else goes_on, ())]
        for carry, x in zip(carries, op.body.results, strict=False):
            waiting = [b.between(carry.tensor, active)] if course.has_rows(x.type) else []
            outputs.append(Port(b("Concat", t.tensor(x), *waiting, axis=0) if waiting else t.tensor(x), carry.shape))
        for pile, (_, item) in zip(piles, self.growing, strict=True):
            place = [b.constant(0)] * course.reverse
            outputs.append(Port(b("SequenceInsert", pile.tensor, b.cast(t.tensor(item), _piled(item)), *place), None))
        outputs += [Port(t.tensor(item), item.shape) for _, item in self.even]
        return Graph([Port(number, ()), Port(goes_on, ()), *carries, *piles], outputs, b.calls)


def loop(t: Translation, node: Node) -> Results:
    if not isinstance(node.op, Scan):
        return None
    return _running_sums(t, node, node.op) or _Loop(t, node, node.op).results()
