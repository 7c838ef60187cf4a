"""What the ops of one step share: its sizes and its checks, neither of which is read back to the host.

An axis whose size depends on the data is *padded*: it is held at its bound, with the real elements first and anything
at all after them. An op that would let the padding show must mask it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oarlock.graph.node import Op
from oarlock.graph.sizes import Bindings, Shape, Size, resolve, symbols_of, terms_of

BAD_ID = 1
"""The status of a step that met an id outside its table. 0 is success, and each op that checks has a higher one."""


class Check(NamedTuple):
    failed: Tensor
    status: tuple[Any, ...]
    """The code and, for a bad id, that id and its table's height."""


@dataclass
class Frame:
    place: torch.device
    known: Bindings
    constants: Mapping[str, Tensor]
    codes: dict[Op, int]
    """Grows as checks are met, and outlasts the step."""
    found: dict[str, Tensor] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    checked_ids: dict[tuple[str, Size], Tensor] = field(default_factory=dict)
    taken: Tensor | None = None
    """Inside a branch, whether its work counts."""

    def inner(self, known: Bindings, taken: Tensor | None = None) -> Frame:
        """The frame of one step of a loop."""
        if self.taken is not None:
            taken = self.taken if taken is None else taken & self.taken
        return replace(self, known=self.known | known, found=dict(self.found), checked_ids={}, taken=taken)

    def is_padded(self, size: Size) -> bool:
        return not isinstance(size, int) and any(symbol.name not in self.known for symbol in symbols_of(size))

    def held(self, size: Size) -> int:
        """The length of an axis of this size, padding included."""
        if isinstance(size, int):
            return size
        known = self.known
        terms = (
            scale * math.prod(known[s.name] if s.name in known else self.held(s.bound or 0) for s in factors)
            for factors, scale in terms_of(size)
            if scale > 0 or all(s.name in known for s in factors)
        )
        return max(sum(terms), 0)

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.held, shape))

    def actual(self, size: Size) -> Any:
        """An int or, for a padded size, a scalar on the device."""
        return resolve(size, self.known | self.found)

    def arange(self, length: int) -> Tensor:
        return torch.arange(length, device=self.place)

    def is_real(self, size: Size) -> Tensor:
        return self.arange(self.held(size)) < self.actual(size)

    def masked(self, x: Tensor, shape: Shape, fill: Any, axes: Iterable[int] | None = None) -> Tensor:
        """`x`, whose sizes are `shape`, with `fill` in the padding of `axes`; by default, of all."""
        for axis in range(len(shape)) if axes is None else axes:
            if self.is_padded(shape[axis]):
                x = torch.where(along(self.is_real(shape[axis]), axis, x.ndim), x, fill)
        return x

    def check(self, failed: Tensor, op: Op) -> None:
        self.report(failed, self.codes.setdefault(op, BAD_ID + 1 + len(self.codes)))

    def report(self, failed: Tensor, *status: Any) -> None:
        self.checks.append(Check(failed if self.taken is None else failed & self.taken, status))

    def status(self) -> list[Tensor]:
        """Three scalars: those of the first check that failed, or zeros."""
        status = [torch.zeros((), dtype=torch.int64, device=self.place)] * 3
        for check in reversed(self.checks):
            for place, word in enumerate(check.status):
                status[place] = torch.where(check.failed, word, status[place])
        return status


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x`, with axes of length 1 added so that its own start at `axis` of `rank`."""
    return x.reshape((*x.shape, *[1] * (rank - axis - x.ndim)))


def fitted(x: Tensor, axis: int, length: int) -> Tensor:
    """`x`, cut or filled with zeros to `length` along `axis`."""
    if (missing := length - x.shape[axis]) <= 0:
        return x.narrow(axis, 0, length) if missing else x
    return torch.constant_pad_nd(x, (0, 0) * (x.ndim - 1 - axis) + (0, missing))


def picked(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """The entries at `places` along `axis`. A place outside it gives some other entry, or zeros."""
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    if not x.numel():
        return x.new_zeros(shape)
    return x.index_select(axis, places.reshape(-1).clamp(0, x.shape[axis] - 1)).reshape(shape)
