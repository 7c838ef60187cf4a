"""What the trainer needs to know of a source of batches: how to start it, where it stands and how to return there."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from oarlock.data import Batch, Position, Resumable
from oarlock.data.columns import arrays_of
from oarlock.errors import DataError
from oarlock.graph import Program
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.runtime import Executor, Function

Feed: TypeAlias = Mapping[str, Any]
Batches: TypeAlias = Iterable[Feed]


def check_source(batches: Batches, passes: int, role: str) -> None:
    if isinstance(batches, Mapping):
        raise DataError(f"the {role} data is one dict; pass a list or another iterable of such dicts, one per batch")
    if passes > 1 and isinstance(batches, Iterator):
        raise DataError(
            f"the {role} data is an iterator, which can be read only once, but there are {passes} epochs; "
            "pass a list, a reader, or an object whose __iter__ starts again"
        )


def row_input(program: Program) -> str | None:
    """Rows lie along the first axis of an input, preferably of one where that size may vary. A sequence is one."""
    shapes = {name: value.shape for name, value in program.inputs.items() if value.ndim}
    return min(shapes, key=lambda name: (name.count(ROWS), isinstance(shapes[name][0], int)), default=None)


def row_counter(program: Program) -> Callable[[Feed], int]:
    if (name := row_input(program)) is None:
        return lambda feed: 1
    if name.endswith((ROWS, OFFSETS)):
        ragged = name.removesuffix(OFFSETS).partition(ROWS)[0]
        offsets = ragged + OFFSETS
        return lambda feed: (
            len(feed[ragged]) if ragged in feed else len(feed.get(offsets, feed[name])) - (offsets in feed)
        )
    return lambda feed: len(feed[name])


def fraction_done(batches: Batches, batch: Feed, count: int) -> float | None:
    """The share of a pass that is done after `batch`, which is the `count`th."""
    if isinstance(batch, Batch):
        return batch.fraction
    return count / len(batches) if isinstance(batches, Sized) else None


def origin(batch: Feed, count: int) -> str:
    return batch.origin if isinstance(batch, Batch) else f"batch {count:,}"


def position_after(batches: Batches, batch: Feed) -> Position:
    if isinstance(batches, Resumable) and isinstance(batch, Batch):
        return batch.position
    digest = hashlib.blake2b(digest_size=8)
    for name in sorted(batch):
        for array in arrays_of(batch[name]):
            if not array.dtype.hasobject:
                digest.update(array.tobytes())
    return {"batch": digest.hexdigest()}


def read(batches: Batches, count: int = 0, position: Position | None = None) -> Generator[Feed]:
    """The batches after the first `count`, the last of which had `position`."""
    if isinstance(batches, Resumable):
        yield from batches.batches(position)
        return
    stream = iter(batches)
    if count:
        last = next(islice(stream, count - 1, None), None)
        if last is None or position_after(batches, last) != position:
            raise DataError(
                f"cannot resume: batch {count:,} of the data is not the one that the checkpoint ended on; "
                "the data, its order and the batch size must stay the same"
            )
    yield from stream


@contextmanager
def compile_and_read(
    executor: Executor, program: Program, batches: Batches, count: int = 0, position: Position | None = None
) -> Iterator[tuple[Function, Iterator[Feed]]]:
    """The compiled program and the batches, the first of which has been read."""
    with closing(read(batches, count, position)) as rest:
        if isinstance(batches, Resumable):  # A reader takes a while to start. A user's code stays on this thread.
            with ThreadPoolExecutor(1, thread_name_prefix="oarlock-start") as pool:
                reading = pool.submit(list, islice(rest, 1))
                function = executor.compile(program)
            first: list[Feed] = reading.result()
        else:
            first = list(islice(rest, 1))
            function = executor.compile(program)
        if first and isinstance(first[0], Sequence | np.ndarray):
            kind, names = type(first[0]).__name__, ", ".join(program.inputs)
            raise DataError(f"a batch is a dict of arrays by input name ({names}), not a {kind}")
        yield function, _joined(first, rest)


def _joined(first: list[Feed], rest: Iterator[Feed]) -> Iterator[Feed]:
    """Unlike `chain`, lets go of the first batch, which may hold a whole block of the file."""
    if first:
        yield first.pop()
    yield from rest
