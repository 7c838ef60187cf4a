"""Streams of samples that compose."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing
from copy import copy
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from oarlock.data import stages
from oarlock.data.arrays import ArrayBatches
from oarlock.data.batch import Batch, Position
from oarlock.data.checks import whole_number
from oarlock.data.columns import Table, as_columns, count_rows, fingerprint, rows_of
from oarlock.errors import DataError

Source: TypeAlias = Mapping[str, ArrayLike] | Table | Iterable[Any] | Callable[[], Iterable[Any]]
Pass: TypeAlias = Callable[[int], Generator[Any]]
"""Gives the items of the epoch with that number."""

_MAP_GROUP = 8  # Items that a thread takes at a time, to spread the cost of handing them over.
_SHUFFLE_STREAM, _MAP_STREAM = 1, 2  # Steps with the same seed must not draw the same numbers.


class Reader:
    """The rows of a dict of arrays or of a table, or the items of an iterable or of a function that returns one.

    Each method returns a new reader. `epoch` is the number of the next pass, on which random steps depend: it rises
    with each pass that starts, and resuming restores it. `length` is the number of items, where that is known.
    """

    def __init__(self, source: Source) -> None:
        self._pass, self.length = _open(source)
        self.epoch: int = source.epoch if isinstance(source, Reader | ArrayBatches) else 0

    def __iter__(self) -> Generator[Any]:
        self.epoch += 1
        return self._pass(self.epoch - 1)

    def shuffle(self, buffer_size: int, seed: int = 0) -> Reader:
        """Mixes items through a buffer. One that holds them all gives a uniform shuffle."""
        size, seed = whole_number("the buffer size", buffer_size), whole_number("the seed", seed, 0)

        def stage(items: Iterator[Any], epoch: int) -> Iterator[Any]:
            return stages.shuffled(items, size, np.random.default_rng([seed, epoch, _SHUFFLE_STREAM]))

        return self._then(stage)

    def map(self, function: Callable[..., Any], threads: int = 0, seed: int | None = None) -> Reader:
        """`function(item)` for each item, in order, on `threads` background threads.

        With a `seed` the call is `function(item, generator)`, and the NumPy generator depends only on the seed, the
        epoch and the item's place.
        """
        threads = whole_number("the number of threads", threads, 0)
        seed = None if seed is None else whole_number("the seed", seed, 0)

        def stage(items: Iterator[Any], epoch: int) -> Iterator[Any]:
            def apply(numbered: tuple[int, Any]) -> Any:
                place, item = numbered
                if seed is None:
                    return function(item)
                return function(item, np.random.default_rng([seed, epoch, _MAP_STREAM, place]))

            if threads:
                return stages.mapped_ahead(apply, enumerate(items), threads, _MAP_GROUP)
            # The built-in map would take a StopIteration in the function for the end of the data.
            return (apply(numbered) for numbered in enumerate(items))

        return self._then(stage)

    def filter(self, keep: Callable[[Any], object]) -> Reader:
        """The items for which `keep(item)` is true."""
        return self._then(lambda items, _: (item for item in items if keep(item)), lambda _: None)

    def prefetch(self, count: int = 2) -> Reader:
        """Reads the next `count` items on a background thread while those before them are in use."""
        count = whole_number("the number of items to prefetch", count)
        return self._then(lambda items, _: stages.mapped_ahead(lambda item: item, items, 1, count))

    def batch(self, size: int, drop_last: bool = False) -> Reader:
        """Stacks samples, which are dicts, into dicts of arrays. Only the last may be short."""
        size = whole_number("the batch size", size)
        return self._then(
            lambda items, _: stages.batched(items, size, drop_last),
            lambda length: length // size if drop_last else -(-length // size),
        )

    def shard(self, index: int, count: int) -> Reader:
        """Every `count`th item, from item `index` on."""
        if whole_number("the shard's index", index, 0) >= whole_number("the number of shards", count):
            raise DataError(f"there is no shard {index} among {count}; the first is 0")
        return self._then(
            lambda items, _: islice(items, index, None, count), lambda length: len(range(index, length, count))
        )

    def take(self, count: int) -> Reader:
        """The first `count` items, or all if there are fewer."""
        count = whole_number("the number of items to take", count, 0)
        return self._then(lambda items, _: islice(items, count), partial(min, count))

    def chain(self, *others: Source) -> Reader:
        """These items, then those of each of `others`."""
        readers = [self, *map(Reader, others)]

        def read(epoch: int) -> Generator[Any]:
            for reader in readers:
                yield from reader._pass(epoch)

        lengths = [reader.length for reader in readers]
        return self._with(read, None if None in lengths else sum(filter(None, lengths)))

    def zip(self, *others: Source) -> Reader:
        """Tuples with an item from each. Unequal lengths are an error."""
        readers = [self, *map(Reader, others)]

        def read(epoch: int) -> Generator[Any]:
            with ExitStack() as stack:
                yield from stages.aligned([stack.enter_context(closing(reader._pass(epoch))) for reader in readers])

        return self._with(read, self.length)

    def cache(self) -> Reader:
        """Keeps the first whole pass in memory. Random steps before this one always run as in epoch 0."""
        kept: list[Any] | None = None

        def read(epoch: int) -> Generator[Any]:
            nonlocal kept
            if kept is not None:
                yield from kept
                return
            seen = []
            with closing(self._pass(0)) as items:
                for item in items:
                    seen.append(item)
                    yield item
            kept = seen

        return self._with(read, self.length)

    def batches(self, start: Position | None = None) -> Generator[Batch]:
        """What the trainer reads: the items after the one whose `position` is `start`, or those of the next epoch."""
        match start:
            case None:
                epoch, done, last = self.epoch, 0, ""
            case {"epoch": int(epoch), "batches": int(done), "last": str(last)} if epoch >= 0 and done > 0:
                pass
            case _:
                raise DataError(f"cannot resume from {start!r}, which is not a position in a Reader")
        self.epoch = epoch + 1
        return self._batches(epoch, done, last)

    def _batches(self, epoch: int, done: int, last: str) -> Generator[Batch]:
        with closing(self._pass(epoch)) as items:
            if done and [_digest(item) for item in islice(items, done - 1, done)] != [last]:
                raise DataError(
                    f"cannot resume: batch {done:,} differs from the one that was trained on; "
                    "the data, the reader's steps and their seeds must stay the same"
                )
            for count, item in enumerate(items, done + 1):
                position: Position = {"epoch": epoch, "batches": count, "last": _digest(item)}
                fraction = min(count / self.length, 1.0) if self.length else None
                yield Batch(item, position, fraction, partial("batch {:,}".format, count))

    def _then(
        self,
        stage: Callable[[Iterator[Any], int], Iterator[Any]],
        new_length: Callable[[int], int | None] = lambda length: length,
    ) -> Reader:
        def read(epoch: int) -> Generator[Any]:
            with closing(self._pass(epoch)) as items:  # A traceback would keep earlier steps' threads alive.
                yield from stage(items, epoch)

        return self._with(read, None if self.length is None else new_length(self.length))

    def _with(self, read: Pass, length: int | None) -> Reader:
        reader = Reader(self)
        reader._pass, reader.length = read, length
        return reader


def _digest(item: object) -> str:
    if not isinstance(item, Mapping):
        raise DataError(f"a batch must be a dict of arrays by input name, not a {type(item).__name__}; add .batch(n)")
    return fingerprint(item)


def _open(source: Source) -> tuple[Pass, int | None]:
    if isinstance(source, Reader):
        return source._pass, source.length
    if isinstance(source, Mapping | Table):
        columns = as_columns(source)
        return lambda _: rows_of(columns), count_rows(columns)
    if isinstance(source, str | bytes | PathLike) or not (isinstance(source, Iterable) or callable(source)):
        raise DataError(
            f"a Reader takes arrays by name, a table, an iterable or a function that returns one, not {source!r:.100}; "
            "for files, see text_lines, ImageFolder and read_shards"
        )
    started = False

    def read(epoch: int) -> Generator[Any]:
        nonlocal started
        if started and isinstance(source, Iterator):
            raise DataError("an iterator can be read only once; pass the function that makes it, or add .cache()")
        started = True
        items = source if isinstance(source, Iterable) else source()
        if isinstance(items, ArrayBatches):
            items = copy(items)
            items.epoch = epoch
        yield from items

    return read, len(source) if isinstance(source, Sized) else None
