"""Which optimiser moves which parameters, and the averages that they keep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oarlock import optim
from oarlock.graph import Array, Parameter, Value, Variable
from oarlock.graph.node import refuse
from oarlock.optim import Optimizer
from oarlock.passes.gradients import Differentiate, sparse_gradients
from oarlock.runtime import Scope


@dataclass(frozen=True, eq=False)
class Objective:
    """`optimizer` moves the parameters that the patterns pick, to lower `loss`, which by default is the trainer's."""

    optimizer: Optimizer
    parameters: str | Sequence[str] = "*"
    loss: Value | None = None


class Objectives:
    def __init__(self, loss: Value, given: Optimizer | Sequence[Objective], frozen: str | Sequence[str]) -> None:
        objectives = [Objective(given)] if isinstance(given, Optimizer) else given
        if not isinstance(objectives, Sequence) or {type(each) for each in objectives} != {Objective}:
            refuse(f"a trainer wants an optimiser, such as optim.Adam(), or a list of train.Objective, not {given!r}")
        losses = [loss if each.loss is None else each.loss for each in objectives]
        self._everything = sum(losses, loss)
        still = {parameter.name for parameter in optim.select(self._everything, frozen)}
        self._parts: list[tuple[Optimizer, Value, list[Parameter]]] = [
            (each.optimizer, own, [x for x in optim.select(own, each.parameters) if x.name not in still])
            for each, own in zip(objectives, losses, strict=True)
        ]

    def updates(self, differentiate: Differentiate = sparse_gradients) -> dict[Variable, Value]:
        return optim.together(*(each.updates(own, moving, differentiate) for each, own, moving in self._parts))

    def prune(self, scope: Scope) -> None:
        optim.prune(self._everything, scope)

    def averaged_weights(self, scope: Scope) -> dict[str, Array]:
        means: dict[str, Array] = {}
        for optimizer, loss, moving in self._parts:
            if optimizer.average:
                means |= optimizer.averaged_weights(loss, scope, moving)
        return means
