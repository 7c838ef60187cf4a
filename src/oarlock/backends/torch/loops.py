"""Loops. Python runs their steps one by one, so a captured step holds them unrolled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame, fitted
from oarlock.backends.torch.tasks import Task
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.ops.loops import Scan
from oarlock.graph.sizes import upper_bound


def claim_running_sum(node: Node) -> Task | None:
    op = node.op
    if not isinstance(op, Scan) or (op.carries, op.sequences, len(node.inputs)) != (1, 1, 2) or op.course.stops:
        return None
    total = op.body.results[0]
    adds = total.node.op == Elementwise("add") and {x.key for x in total.node.inputs} == {
        x.key for x in op.body.arguments
    }
    return Task(_running_sum, node.inputs) if adds and all(x.key == total.key for x in op.body.results) else None


def _running_sum(frame: Frame, op: Scan, node: Node, first: Tensor, items: Tensor) -> list[Tensor]:
    items, way = frame.masked(items, node.inputs[1].shape, 0, [0]), [0] if op.course.reverse else []
    sums = torch.cat([first[None], items.flip(way)]).cumsum(0, dtype=items.dtype)
    return [sums[-1], *[sums[1:].flip(way)] * (len(op.body.results) - 1), sums[:-1].flip(way)]


def waits_on_host(op: Scan) -> bool:
    """Whether the data says how many steps to run. A branch, which has one at most, can run under a mask."""
    course = op.course
    return course.stops or course.active != 0 or upper_bound(course.length) not in (course.length, 1)


class Loop:
    """`body(frame, arguments)` gives the results of a step. Only the stacks in `wanted`, by key, are made."""

    def __init__(
        self, body: Callable[[Frame, Sequence[Tensor]], list[Tensor]], wanted: Collection[str], *, waits: bool
    ) -> None:
        self._waits = waits
        self._body = body
        self._wanted = wanted

    def __call__(self, frame: Frame, op: Scan, node: Node, *inputs: Tensor) -> list[Tensor | None]:
        course, (carries, sequences, captures) = op.course, op.split(inputs)
        carry_rows, item_rows, capture_rows = op.split([course.has_rows(type_) for type_ in op.body.takes])
        stacks: dict[int, dict[int, Tensor]] = {
            number: {} for number, x in enumerate(node.outputs[op.carries :]) if x.key in self._wanted
        }
        starts = _checked_starts(frame, op, inputs[-1]) if course.active != 0 else []
        is_masked = not self._waits and frame.is_padded(course.length)
        for place, inner in _steps(frame, op, starts, is_masked):
            if course.stops and not carries[0]:
                break
            rows = slice(*starts[place : place + 2] or [0, 0])
            count = rows.stop - rows.start
            seen = [x[:count] if cut else x for x, cut in zip(carries, carry_rows, strict=True)]
            items = [x[rows] if cut else x[place] for x, cut in zip(sequences, item_rows, strict=True)]
            outer = [x[:count] if cut else x for x, cut in zip(captures, capture_rows, strict=True)]
            results = self._body(inner, [*seen, *items, *outer])
            for number, stack in stacks.items():
                stack[place] = [*results[op.carries :], *seen][number]
            if is_masked:
                results = [torch.where(inner.taken, new, old) for new, old in zip(results, seen, strict=False)]
            carries = [
                torch.cat([new, old[count:]]) if cut else new
                for new, old, cut in zip(results, carries, carry_rows, strict=False)
            ]
        made = {number: _stacked(frame, op, node, number, stack, starts) for number, stack in stacks.items()}
        return [*carries, *map(made.get, range(len(op.stacked)))]


def _steps(frame: Frame, op: Scan, starts: Sequence[int], is_masked: bool) -> Iterator[tuple[int, Frame]]:
    course, length = op.course, frame.actual(op.course.length)
    names = [symbol.name for symbol in course.symbols]
    if is_masked:
        yield from [(0, frame.inner({names[0]: 0}, length > 0))] * frame.held(course.length)
        return
    places = range(len(starts) - 1 if course.active != 0 else int(length))
    for place in reversed(places) if course.reverse else places:
        active = {names[1]: starts[place + 1] - starts[place]} if starts else {}
        yield place, frame.inner({names[0]: place} | active)


def _checked_starts(frame: Frame, op: Scan, starts: Tensor) -> list[int]:
    """Where each step's rows start, and where the last one's end. If they do not fit, no step is run."""
    course = op.course
    starts = starts[: int(frame.actual(course.length)) + 1]
    counts, most = starts.diff(), frame.actual(course.symbols[1].bound or 0)
    failed = ((starts[:-1] < 0) | (counts < 0) | (counts > most) | (starts[1:] > frame.actual(course.total))).any()
    frame.check(failed, op)
    return [0] if failed else list(starts.tolist())


def _stacked(frame: Frame, op: Scan, node: Node, number: int, steps: dict[int, Tensor], starts: list[int]) -> Tensor:
    """Steps that never ran give zeros."""
    value = node.outputs[op.carries + number]
    shape, pieces = frame.shape(value.shape), [steps[place] for place in sorted(steps)]
    if not pieces:
        return torch.zeros(shape, dtype=torch_dtype(value.dtype), device=frame.place)
    if op.course.has_rows(op.stacked[number].type):
        return fitted(torch.cat([pieces[0].new_zeros((starts[0], *shape[1:])), *pieces]), 0, shape[0])
    return fitted(torch.stack(pieces), 0, shape[0])
