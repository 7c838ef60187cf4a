"""Recognises convolution and pooling by their structure, for the targets that have an operator for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oarlock.graph import Value
from oarlock.graph.ops.views import Concat, Slice
from oarlock.graph.ops.windows import Windows
from oarlock.graph.sizes import resolve
from oarlock.passes.simplify import uniform_value


def letters(term: str, *also_in: str, lacking: str = "") -> str:
    """Those of `term` that are in each of `also_in`, and not in `lacking`."""
    return "".join(c for c in term if c not in lacking and all(c in other for other in also_in))


class Roles:
    """Of the letters of an einsum in which `windows`, contracted with `weight`, gives `result`."""

    def __init__(self, op: Windows, windows: str, weight: str, result: str) -> None:
        middle, end = op.axis + len(op.counts), op.axis + 2 * len(op.counts)
        self.space, self.taps, rest = windows[op.axis : middle], windows[middle:end], windows[: op.axis] + windows[end:]
        self.is_convolution = not letters(self.space, weight) and not letters(self.taps, result)
        self.source, self.weight, self.result = windows[:middle] + windows[end:], weight, result
        self.batch, self.groups = letters(rest, lacking=weight), letters(rest, weight, result)
        self.ins, self.outs = letters(rest, lacking=result), letters(weight, lacking=windows)


def is_regular(op: Windows, source: Value) -> bool:
    """Whether it takes every window that fits, over up to three fixed axes."""
    lengths = source.shape[op.axis : op.axis + len(op.counts)]
    return (
        len(lengths) <= 3
        and all(isinstance(size, int) and size > 0 for size in (*op.counts, *op.taps, *lengths))
        and all(_has_its_count(op, n, resolve(length, {})) for n, length in enumerate(lengths))
    )


def _has_its_count(op: Windows, n: int, length: int) -> bool:
    return (length - (resolve(op.taps[n], {}) - 1) * op.dilations[n] - 1) // op.strides[n] + 1 == op.counts[n]


class Padded(NamedTuple):
    source: Value
    before: Sequence[int]
    after: Sequence[int]

    def may_be_even(self, op: Windows, n: int) -> bool:
        """Whether its axis `n` gives the same windows with as much padding after it as before."""
        return _has_its_count(op, n, resolve(self.source.shape[op.axis + n], {}) + 2 * self.before[n])


def unpaddings(op: Windows, x: Value, fill: float) -> Iterator[Padded]:
    """The ways to get the regular windows over `x`: `x` itself, and then in turn what it was padded or cut from."""
    before, after = [0] * len(op.counts), [0] * len(op.counts)
    while True:
        yield Padded(x, tuple(before), tuple(after))
        step, pieces = x.node.op, x.node.inputs
        if not (isinstance(step, Concat | Slice) and 0 <= (n := step.axis - op.axis) < len(op.counts)):
            return
        kept = [place for place, piece in enumerate(pieces) if uniform_value(piece) != fill]
        if len(kept) != 1 or not all(isinstance(piece.shape[step.axis], int) for piece in pieces):
            return
        (place,), lengths = kept, [resolve(piece.shape[step.axis], {}) for piece in pieces]
        if isinstance(step, Slice) and not (  # It may only cut off what no window reaches.
            (step.start, step.step, after[n]) == (0, 1, 0) and _has_its_count(op, n, before[n] + lengths[0])
        ):
            return
        x, before[n], after[n] = pieces[place], before[n] + sum(lengths[:place]), after[n] + sum(lengths[place + 1 :])
