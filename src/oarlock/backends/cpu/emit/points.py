"""Computes expressions at a point of a loop nest, or along a vector of points."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Sequence

from oarlock.backends.cpu.emit import maths, team
from oarlock.backends.cpu.emit.code import Address, Int, Reg
from oarlock.backends.cpu.emit.task import ID_OUT_OF_RANGE, Coordinates, Span, Task
from oarlock.backends.cpu.plan.expressions import Buffer, Expr, Index, Loop, estimate, load, subexpressions
from oarlock.backends.cpu.plan.kernels import Store
from oarlock.graph.types import FLOATS


class Point:
    """Axes without a coordinate are at 0. What does not vary along a vector stays a scalar."""

    def __init__(self, task: Task, coordinates: Coordinates) -> None:
        self.task = task
        self.coordinates = coordinates
        self.known: dict[Expr, Reg] = {}
        self.axis: int | None = None
        self.span = Span(0, 1)

    def settle(self, roots: Iterable[Expr], axis: int) -> Point:
        """Computes now, once, whatever `axis` does not move."""
        for expr in subexpressions(roots):
            if axis not in expr.axes:
                self.value(expr)
        return self

    def along(self, axis: int, span: Span) -> Point:
        """Call `settle` first."""
        point = Point(self.task, self.coordinates | {axis: span.start})
        point.known, point.axis, point.span = dict(self.known), axis, span
        return point

    def vector(self, expr: Expr) -> Reg:
        return self.value(expr).spread(self.span.lanes)

    def value(self, expr: Expr) -> Reg:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr]

    def _compute(self, expr: Expr) -> Reg:
        code = self.task.code
        operands = [self.value(operand) for operand in expr.operands]
        match expr.kind, expr.index:
            case "constant", _:
                number = float(expr.detail) if expr.dtype in FLOATS else ast.literal_eval(expr.detail)
                return code.number(number, expr.dtype)
            case "position", Index() as index:
                return code.number(self.offset(index))
            case "load", Index() as index:
                if self.axis not in expr.axes:
                    return self.address(expr.detail, index).load()
                return self.address(expr.detail, index).load(self.span.lanes, self.span.mask)
            case "cast", _:
                return operands[0].to(expr.dtype)
            case "bounded", _:
                return self._bounded(operands[0], self.task.size(expr.detail))
            case "finite" | "required", _:
                holds = maths.absolute(operands[0]) < math.inf if expr.kind == "finite" else operands[0]
                self.task.fail_if(self._existing(~holds).any(), expr.detail)
                return operands[0]
        lanes = max(operand.lanes for operand in operands)
        return maths.FUNCTIONS[expr.kind](*(operand.spread(lanes) for operand in operands))

    def _existing(self, flags: Reg) -> Reg:
        return flags if self.span.mask is None or flags.lanes == 1 else flags & self.span.mask

    def _bounded(self, ids: Reg, limit: Int) -> Reg:
        code = self.task.code
        outside = self._existing(~ids.is_count_below(limit))
        with code.when(outside.any(), rarely=True):
            culprit = outside.choose(ids, 0)
            if ids.lanes > 1:
                culprit = code.intrinsic("vector.reduce.umax", culprit, lanes=1)
            team.record_failure(self.task.team, code.number(ID_OUT_OF_RANGE), culprit, limit)
            code.leave()
        return ids

    def offset(self, index: Index, *, first_lane: bool = False) -> Int:
        total = self.task.size(index.offset)
        for atom, stride in sorted(index.terms, key=lambda term: self._moves(term[0])):
            steps = self.coordinates.get(atom, 0) if isinstance(atom, int) else self.value(atom)
            total = total + steps * self.task.size(stride)
        if self.axis is not None and self.span.lanes > 1 and not first_lane and index.stride(self.axis) != 0:
            total = total + self.task.code.vector(range(self.span.lanes)) * self.task.size(index.stride(self.axis))
        return total

    def _moves(self, atom: int | Expr) -> bool:
        return atom == self.axis if isinstance(atom, int) else self.axis in atom.axes

    def address(self, buffer: Buffer, index: Index) -> Address:
        contiguous = self.axis is not None and is_contiguous(index, self.axis)
        return self.task.start_of(buffer) + self.offset(index, first_lane=contiguous)

    def prefetch(self, accesses: Iterable[tuple[Buffer, Index]], axis: int, steps: int) -> None:
        """Asks for the vectors that lie `steps` further along `axis`. Asking past a buffer's end does no harm."""
        for buffer, index in dict.fromkeys(accesses):
            if self.axis is not None and is_contiguous(index, self.axis) and index.stride(axis) != 0 and not index.ids:
                (self.address(buffer, index) + steps * self.task.size(index.stride(axis))).prefetch()

    def store(self, stores: Sequence[Store], *, combine: str | None = None) -> None:
        """Everything is computed before anything is written, so that state is read as it was."""
        pending = []
        for store in stores:
            value = self.vector(store.value)
            if store.forwarded:
                self.known[load(store.buffer, store.index)] = value
            if store.kept:
                pending.append((self.address(store.buffer, store.index), value))
        for address, value in pending:
            if combine:
                value = maths.FUNCTIONS[combine](address.load(self.span.lanes, self.span.mask), value)
            address.store(value, self.span.mask)


def is_contiguous(index: Index, axis: int) -> bool:
    return index.stride(axis) == 1 and not any(axis in id_.axes for id_ in index.ids)


def cycles_per_point(roots: Sequence[Expr], stores: Sequence[Index], loop: Loop | None, lanes: int) -> float:
    """A rough cost of computing `roots` and storing at `stores` with vectors along `loop`, or with none."""
    exprs = subexpressions(roots)
    if loop is None:
        return max(1.0, 0.5 * sum(maths.CYCLES.get(expr.kind, 1) for expr in exprs) + len(stores))
    moving = [expr for expr in exprs if loop.axis in expr.axes]
    accesses = [*(expr.index for expr in moving if expr.kind == "load" and expr.index), *stores]
    extent = max(estimate(loop.extent), 1)
    cycles = sum(maths.CYCLES.get(expr.kind, 0.5) for expr in moving)
    cycles += sum(1.5 if is_contiguous(index, loop.axis) else 2 * min(lanes, extent) + 4 for index in accesses)
    return (cycles * math.ceil(extent / lanes) + 2 + 0.5 * (len(exprs) - len(moving))) / extent
