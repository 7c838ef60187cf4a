"""Cutting a batch into the workers' shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.data import SlotReader
from oarlock.errors import ClusterError, FeedError
from oarlock.graph import Array, Program
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.graph.sizes import Size, lone_symbol, symbols_of
from oarlock.runtime.feeds import conform, with_ragged_unpacked
from oarlock.train.batches import Batches, Feed, row_counter, row_input

Parse: TypeAlias = Callable[[Any], dict[str, Array]]


class Share(NamedTuple):
    number: int
    """Of the batch."""
    feeds: Feed
    first_row: int
    rows: int
    batch_rows: int


def deferred(batches: Batches) -> tuple[Batches, Parse | None]:
    """Where it can be done, batches that only say where their rows lie, and the function that reads a share of one."""
    if isinstance(batches, SlotReader):
        from oarlock.data.slot_places import SlotPlaces  # Numba is slow to import.

        if SlotPlaces.suits(batches):
            return (places := SlotPlaces(batches)), places.parse
    return batches, None


def batch_size_of(program: Program) -> Size:
    """Raises unless every input either follows the rows or has nothing to do with them."""
    if name := row_input(program):
        size = program.inputs[name].shape[0] - name.endswith(OFFSETS)
    if not name or ROWS in name or not (symbol := lone_symbol(size)):
        raise ClusterError(
            'to share a batch among workers, the inputs must start with a run-time size, such as "batch"'
        )
    for name, value in program.inputs.items():
        first, *others = value.shape or (0,)
        follows = first - name.endswith(OFFSETS) == size or symbol not in symbols_of(first)
        if not follows or any(symbol in symbols_of(other) for other in others):
            raise ClusterError(f"the input {name} ({value.type}) cannot be shared among workers by its first axis")
    return size


class Divider:
    """Gives each worker neighbouring rows, as many as the others or one more."""

    def __init__(self, program: Program, located: bool) -> None:
        self._program = program
        self._located = located
        self.count_rows: Callable[[Feed], int] = _length if located else row_counter(program)

    def whole(self, number: int, batch: Feed) -> Share:
        feeds = dict(batch) if self._located else self._feeds(batch)
        return Share(number, feeds, 0, rows := self.count_rows(feeds), rows)

    def divided(self, number: int, batch: Feed, size: Size, count: int) -> Iterator[Share]:
        feeds, rows = (whole := self.whole(number, batch)).feeds, whole.rows
        for first, stop in pairwise(-(-rows * place // count) for place in range(count + 1)):
            own = {name: array[first:stop] for name, array in feeds.items()} if self._located else dict(feeds)
            for name, value in {} if self._located else self._program.inputs.items():
                if value.ndim and value.shape[0] - name.endswith(OFFSETS) == size:
                    if feeds[name].shape[:1] != (rows + name.endswith(OFFSETS),):
                        raise FeedError(f"{name} wants {value.type} for {rows} rows, got the shape {feeds[name].shape}")
                    _narrow(own, name.removesuffix(OFFSETS), first, stop)
            yield Share(number, own, first, stop - first, rows)

    def _feeds(self, batch: Feed) -> dict[str, Array]:
        inputs = self._program.inputs
        feeds = batch if inputs.keys() <= batch.keys() else with_ragged_unpacked(self._program.signature, batch)
        for name in inputs.keys() - feeds.keys():
            raise FeedError(f"the feed {name} ({inputs[name].type}) is missing; given: {', '.join(batch) or 'none'}")
        return {name: conform(name, feeds[name], value.type) for name, value in inputs.items()}


def _length(located: Feed) -> int:
    return len(next(iter(located.values())))


def _narrow(feeds: dict[str, Any], name: str, first: int, stop: int) -> None:
    """Keeps some entries of a feed, or of a ragged one at every level."""
    if name in feeds:
        feeds[name] = feeds[name][first:stop]
    elif name + OFFSETS in feeds:
        offsets = feeds[name + OFFSETS][first : stop + 1]
        if offsets[0] < 0 or (np.diff(offsets) < 0).any():
            raise FeedError(f"the offsets of {name} must start at 0 and never fall")
        feeds[name + OFFSETS] = offsets - offsets[0]
        _narrow(feeds, name + ROWS, offsets[0], offsets[-1])
