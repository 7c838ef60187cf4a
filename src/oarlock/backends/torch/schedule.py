"""The tasks that compute some values, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor

from oarlock.backends.torch.convolution import claim_convolution
from oarlock.backends.torch.frame import Frame
from oarlock.backends.torch.loops import Loop, claim_running_sum, waits_on_host
from oarlock.backends.torch.pooling import claim_pooling
from oarlock.backends.torch.tasks import Task, primitive
from oarlock.backends.torch.variance import claim_variance
from oarlock.graph import Value
from oarlock.graph.node import Node, sizes_first
from oarlock.graph.ops.loops import Scan
from oarlock.graph.sizes import Bindings, resolve, upper_bound


class Schedule:
    """Computes `results` from `arguments`. `finders` are computed too, for the sizes that they find."""

    def __init__(self, arguments: Sequence[Value], results: Sequence[Value], finders: Sequence[Value] = ()) -> None:
        self._arguments = [x.key for x in arguments]
        self._results = [x.key for x in results]
        self._loops: list[tuple[Scan, Schedule]] = []
        self._tasks: list[tuple[Node, Task, list[str]]] = []
        given, needed = set(self._arguments), set(self._results)
        for node in reversed(sizes_first([*finders, *results], lambda x: x.key in given)):
            unused = [x.key for x in node.outputs if x.key not in needed]
            if len(unused) < len(node.outputs) or node.op.defines(node.input_types):
                task = self._task(node, {x.key for x in node.outputs} & needed)
                last_used = {x.key for x in task.inputs} - needed
                needed |= last_used
                self._tasks.append((node, task, [*unused, *last_used]))
        self._tasks.reverse()

    def _task(self, node: Node, wanted: set[str]) -> Task:
        if claimed := claim_convolution(node) or claim_pooling(node) or claim_variance(node) or claim_running_sum(node):
            return claimed
        if not isinstance(node.op, Scan):
            return primitive(node)
        body = Schedule(node.op.body.arguments, node.op.body.results)
        self._loops.append((node.op, body))
        return Task(Loop(body, wanted, waits=waits_on_host(node.op) or body.waits_on_host), node.inputs)

    @property
    def waits_on_host(self) -> bool:
        return any(waits_on_host(op) or body.waits_on_host for op, body in self._loops)

    def tasks_in_loops(self, sizes: Bindings) -> int:
        """At most, with every loop unrolled."""
        return sum(
            resolve(upper_bound(op.course.length), sizes) * (len(body._tasks) + body.tasks_in_loops(sizes))
            for op, body in self._loops
        )

    def __call__(
        self, frame: Frame, arguments: Sequence[Tensor], enter: Callable[[str], None] | None = None
    ) -> list[Tensor]:
        """`enter` is told each task's layer before it runs."""
        tensors = dict(zip(self._arguments, arguments, strict=True))
        for node, task, done_with in self._tasks:
            if enter:
                enter(node.layer)
            made = task.compute(frame, node.op, node, *[tensors[x.key] for x in task.inputs])
            for x, tensor in zip(node.outputs, made if isinstance(made, list | tuple) else [made], strict=True):
                tensors[x.key] = tensor
            for key in done_with:
                del tensors[key]
        return [tensors[key] for key in self._results]
