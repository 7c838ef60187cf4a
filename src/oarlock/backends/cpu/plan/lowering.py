"""Lowers a graph to a schedule of kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.backends.cpu.plan.expressions import (
    Buffer,
    Expr,
    Index,
    View,
    packed_strides,
)
from oarlock.backends.cpu.plan.fusion import fuse
from oarlock.backends.cpu.plan.hoisting import with_packing_hoisted
from oarlock.backends.cpu.plan.inlining import count_uses, shared_totals, worth_storing
from oarlock.backends.cpu.plan.kernels import (
    IdCheck,
    Kernel,
    Measurement,
    Ownership,
    Repetition,
    Store,
)
from oarlock.backends.cpu.plan.primitives import LOWERINGS, add_rows, put_rows
from oarlock.backends.cpu.plan.reading import bounded, nest
from oarlock.backends.cpu.plan.storage import Storage
from oarlock.graph import Type, Value
from oarlock.graph.node import Node, size_finders, sizes_first
from oarlock.graph.ops.indexing import Put, SegmentSum, Take, Unique, fitting_constant
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.segments import SegmentMax
from oarlock.graph.ops.sources import Constant
from oarlock.graph.ops.views import Concat
from oarlock.graph.sizes import Size, Symbol
from oarlock.graph.types import Array


class Lowering:
    """One graph: a program, or the body of a loop. `given` places its leaves, by key."""

    def __init__(self, given: Mapping[str, View], constants: dict[Buffer, Array], depth: int = 0) -> None:
        self.storage = Storage(given)
        self.constants = constants
        self.depth = depth
        self._total_views: dict[str, View] = {}

    def run(
        self, outputs: Sequence[tuple[Value, View]], updates: Sequence[tuple[Value, View]], finders: Sequence[Value]
    ) -> list[Kernel]:
        """The kernels that fill each output's view, and overwrite each update's view once all have read it."""
        storage, results = self.storage, [value for value, _ in (*outputs, *updates)]
        nodes = sizes_first([*finders, *results])  # Simplified results may no longer show which size needs which.
        self.uses = count_uses(nodes, results)
        pushes = {value.key for value, view in updates if self._is_push(value, view)}
        # A concatenation that only a larger one or an output reads is written straight into that.
        pieces = [x for node in nodes if isinstance(node.op, Concat) for x in node.inputs]
        direct = {x.key for x in [*pieces, *(value for value, _ in outputs)] if self.uses[x.key] == 1}
        self._totals = shared_totals(nodes, self.uses)
        stored = worth_storing(nodes, self.uses) - self._totals.keys()
        stored |= {node.outputs[0].key for node in nodes if isinstance(node.op, Concat)} - direct
        for node in nodes:
            done = len(storage.kernels)
            if node.outputs[0].key not in pushes:
                self._lower(node)
            if node.outputs[0].key in stored:
                storage.store(node.outputs[0])
            for kernel in storage.kernels[done:]:
                kernel.layer = node.layer
        for value, view in outputs:
            storage.write(value, view)
        self._commit(updates, pushes, nodes)
        return fuse(storage.kernels, storage.local)

    def _lower(self, node: Node) -> None:
        op, value = node.op, node.outputs[0]
        if isinstance(op, Constant) and op.array.size != 1:
            buffer = Buffer(value.dtype, op.array.size, ("constant", value.key))
            self.constants[buffer] = op.array
            self.storage.reader.place(value, View(buffer, packed_strides(value.shape)))
        elif value.key in self._totals:
            self._add_to_total(node, self._totals[value.key])
        elif isinstance(op, Scan):
            self._scan(op, node)
        elif type(op) in LOWERINGS:
            LOWERINGS[type(op)](self.storage, op, node)

    def _add_to_total(self, node: Node, total: str) -> None:
        if total not in self._total_views:
            self._total_views[total] = self.storage.filled(node.outputs[0].type, 0)
        if isinstance(node.op, SegmentSum):
            add_rows(self.storage, node.op, node, self._total_views[total])
        self.storage.reader.place(node.outputs[0], self._total_views[total])

    def _commit(self, updates: Sequence[tuple[Value, View]], pushes: set[str], nodes: Sequence[Node]) -> None:
        """New state first goes to buffers of its own. Fusion drops those wherever writing in place is safe."""
        storage = self.storage
        for value, view in updates:
            for staged in value.node.inputs[1:] if value.key in pushes else [value]:
                if not storage.is_local(staged):
                    storage.store(staged, None if value.key in pushes else view.order)
        checks = self._check_ids(nodes) if updates and self.depth == 0 else ()
        done = len(storage.kernels)
        for value, view in updates:
            put_rows(storage, value.node, view) if value.key in pushes else storage.write(value, view)
        for kernel in storage.kernels[done:]:
            kernel.after = checks

    def _is_push(self, value: Value, view: View) -> bool:
        """Whether an update only replaces rows of the table that it updates."""
        is_last_put = isinstance(value.node.op, Put) and self.uses[value.key] == 1
        return is_last_put and self.storage.reader.views.get(value.node.inputs[0].key) == view

    def _check_ids(self, nodes: Sequence[Node]) -> tuple[Kernel, ...]:
        """Kernels that between them meet every id, so that a bad one stops a step before any state changes."""
        checks: dict[tuple[str, Size], Kernel] = {}
        for node in nodes:
            if not isinstance(op := node.op, Take | Put | SegmentMax | SegmentSum):
                continue
            ids = node.inputs[1]
            limit = (
                op.segments if isinstance(op, SegmentMax | SegmentSum) else node.inputs[0].shape[getattr(op, "axis", 0)]
            )
            if fitting_constant(ids, limit) is not None:
                continue
            if isinstance(ids.node.op, Unique):
                if limit == ids.node.outputs[0].shape[0] and ids.index == 1:
                    continue
                ids = ids.node.inputs[0] if ids.index == 0 else ids
            loops, at = nest(ids.shape, self.storage.natural_order(ids))
            (checked,) = bounded(self.storage.reader.read(ids, at), limit).ids
            nowhere = self.storage.allocate(Type((), "int64")).buffer
            checks[ids.key, limit] = IdCheck(loops=loops, stores=(Store(nowhere, Index(), checked, kept=False),))
        self.storage.kernels += checks.values()
        return tuple(
            kernel
            for kernel in self.storage.kernels
            if isinstance(kernel, IdCheck | Measurement | Ownership | Repetition)
        )

    def _scan(self, op: Scan, node: Node) -> None:
        storage, course, (firsts, sequences, captures) = self.storage, op.course, op.split(node.inputs)
        start, measuring = self._step_rows(op, node) if course.active != 0 else (0, [])

        def at_step(view: View, item: Type) -> View:
            return view.shifted(0, start) if course.has_rows(item) else view.item(course.counter)

        # Row-major, so that the rows still running lie together.
        carries = [storage.allocate(first.type) for first in firsts]
        for first, carry in zip(firsts, carries, strict=True):
            storage.write(first, carry)
        items = map(at_step, map(storage.view, sequences), op.split(op.body.takes)[1])
        views = [*carries, *items, *map(storage.view, captures)]
        stacks = [
            (item, stack, storage.filled(stack.type, 0) if course.stops else storage.allocate(stack.type))
            for item, stack in zip(op.stacked, node.outputs[op.carries :], strict=True)
            if self.uses[stack.key]
        ]
        given = {argument.key: view for argument, view in zip(op.body.arguments, views, strict=True)}
        body = Lowering(given, self.constants, self.depth + 1)
        outputs = [(item, at_step(view, item.type)) for item, _, view in stacks]
        # The body's last results are its counts, in the order in which they were found before simplification.
        finders = size_finders([*(x.node for x in op.body.results), *op.body.nodes])
        kernels = body.run(outputs, list(zip(op.body.results, carries, strict=False)), finders)
        if course.length not in (0, 1):
            kernels = with_packing_hoisted(kernels, storage)
        flag = carries[0].buffer if course.stops else None
        storage.kernels.append(Repetition(course, flag, [*measuring, *kernels], body.storage.local))
        for value, view in [*zip(node.outputs, carries, strict=False), *(each[1:] for each in stacks)]:
            storage.reader.place(value, view)

    def _step_rows(self, op: Scan, node: Node) -> tuple[Size, list[Kernel]]:
        """Where the rows of a ragged loop's step start, and the kernels that find that and their number."""
        course, starts = op.course, self.storage.view(node.inputs[-1])
        start, end = (Symbol(f"{edge} of {course.counter}", course.total) for edge in ("start", "end"))
        first, last = (starts.read([Index(course.counter + shift)]) for shift in (0, 1))
        count = Expr.make("subtract", "int64", [last, first])
        measured = ((start, first), (end, last), (course.symbols[1], count))
        return start.size, [Measurement(symbol, value, op) for symbol, value in measured]
