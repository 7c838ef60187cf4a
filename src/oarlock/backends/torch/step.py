"""A whole program as one function of tensors: outputs, checks, and then the updates in place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from oarlock.backends.torch.frame import BAD_ID, Frame
from oarlock.backends.torch.indexing import agreeing_rows
from oarlock.backends.torch.rewrites import gathered_sum
from oarlock.backends.torch.schedule import Schedule
from oarlock.backends.torch.tensors import as_tensor
from oarlock.errors import OarlockError
from oarlock.graph import Program, Value
from oarlock.graph.node import Op, rewrite, walk
from oarlock.graph.ops.indexing import Put, id_failure
from oarlock.graph.ops.sources import Constant
from oarlock.graph.program import nested
from oarlock.graph.sizes import Bindings, symbols_of
from oarlock.passes import simplify

STATUS_WORDS = 3


@dataclass(frozen=True)
class Work:
    """A simplified program. Unlike a Program's, its inputs may be inner values."""

    inputs: dict[str, Value]
    variables: dict[str, Value]
    outputs: dict[str, Value]
    updates: dict[str, Value]
    finders: list[Value]

    @staticmethod
    def of(program: Program) -> Work:
        finders = [node.outputs[0] for node in program.nodes if node.op.defines(node.input_types)]
        results = iter(rewrite(simplify([*program.results, *finders]), gathered_sum))
        outputs, updates = ({name: next(results) for name in named} for named in (program.outputs, program.updates))
        return Work(dict(program.inputs), dict(program.variables), outputs, updates, list(results))

    @property
    def results(self) -> list[Value]:
        return [*self.outputs.values(), *self.updates.values(), *self.finders]

    def puts_rows(self, name: str) -> bool:
        node = self.updates[name].node
        return isinstance(node.op, Put) and node.inputs[0].key == self.variables[name].key


class Step:
    """A step whose check fails changes no state, and sets the `latch`, which fails all later ones until it is cleared.

    So the host may start further steps before it has seen this one's status.
    """

    def __init__(self, work: Work, state: Mapping[str, Tensor], place: torch.device) -> None:
        self.work = work
        self.place = place
        self.state = [state[name] for name in work.variables]
        self.latch = torch.zeros(STATUS_WORDS, dtype=torch.int64, device=place)
        self.constants = {
            node.key: as_tensor(node.op.array).to(place)
            for node in nested(walk(work.results))
            if isinstance(node.op, Constant)
        }
        sizes = (size for x in work.outputs.values() for size in x.shape)
        self.counts = sorted({symbol.name for size in sizes for symbol in symbols_of(size) if symbol.bound is not None})
        """The sizes of outputs that depend on the data. They follow the status."""
        self._codes: dict[Op, int] = {}
        news = [x.node.inputs[1:] if work.puts_rows(name) else [x] for name, x in work.updates.items()]
        self.schedule = Schedule(
            [*work.inputs.values(), *work.variables.values()],
            [*work.outputs.values(), *(x for parts in news for x in parts)],
            work.finders,
        )

    def frame(self, sizes: Bindings, constants: Mapping[str, Tensor] | None = None) -> Frame:
        return Frame(self.place, dict(sizes), self.constants if constants is None else constants, self._codes)

    def __call__(
        self,
        frame: Frame,
        feeds: Sequence[Tensor],
        state: Sequence[Tensor],
        latch: Tensor,
        enter: Callable[[str], None] | None = None,
    ) -> list[Tensor]:
        """The status with the counts, and then each output."""
        work, held = self.work, dict(zip(self.work.variables, state, strict=True))
        results = iter(self.schedule(frame, [*feeds, *state], enter))
        if enter:
            enter("")
        # Copies, since an output may be a view of state that is about to change.
        outputs = [next(results).clone() if work.updates else next(results) for _ in work.outputs]
        news = {
            name: agreeing_rows(frame, x.node, held[name], next(results), next(results))
            if work.puts_rows(name)
            else (None, next(results))
            for name, x in work.updates.items()
        }
        status = torch.stack(frame.status())
        if work.updates:
            status = torch.where(latch[0] != 0, latch, status)
            latch.copy_(status)
            _update(held, news, status[0] == 0)
        return [torch.cat([status, *(frame.found[name][None] for name in self.counts)]), *outputs]

    def failure(self, status: Sequence[int]) -> OarlockError:
        if status[0] == BAD_ID:
            return id_failure(status[1], status[2])
        (op,) = (op for op, code in self._codes.items() if code == status[0])
        error: OarlockError = op.failure()  # type: ignore[attr-defined]
        return error


def _update(state: Mapping[str, Tensor], news: dict[str, tuple[Tensor | None, Tensor]], is_sound: Tensor) -> None:
    """Everything is read before anything is written, since one variable's new value may be a view of another."""
    for name, (ids, new) in news.items():
        news[name] = ids, torch.where(is_sound, new, state[name] if ids is None else state[name].index_select(0, ids))
    for name, (ids, new) in news.items():
        if ids is None:
            state[name].copy_(new)
        else:
            state[name].index_copy_(0, ids, new)
