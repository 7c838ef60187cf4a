"""The account of a pass over data: which batches are to do, out with the workers, failing or left out."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from oarlock.data import Batch
from oarlock.errors import ClusterError, OarlockError
from oarlock.train.batches import Feed, origin

ATTEMPTS = 3
_FRUITLESS_FAILURES = 10
_PIECES_OUT = 2  # The second waits at the workers, so that they never wait for the driver.
_PIECE_SECONDS = 0.3
_PIECE_BYTES = 32 << 20
_PIECE_BATCHES = 1024


class Task(NamedTuple):
    number: int
    """The batch's place in the pass, from 1."""
    batch: Feed


class Ledger:
    """Deals out pieces, which are runs of batches. They grow until one takes about a third of a second.

    After a failure that names no batch, those that were out go one at a time, to find any that is to blame.
    """

    def __init__(self, stream: Iterator[Feed], done: int = 0, skip_failing: bool = False) -> None:
        self.out: deque[list[Task]] = deque()
        self.skipped: set[int] = set()
        self._skip_failing = skip_failing
        self._failures: Counter[int] = Counter()
        self._suspects = self._furthest = self._fruitless = 0
        self._size = 1
        self.rewind(stream, done)

    def rewind(self, stream: Iterator[Feed], done: int) -> None:
        """Starts again from `stream`, which follows batch `done`."""
        self._stream = enumerate(stream, done + 1)
        self._todo: deque[Task] = deque()
        self._fault: Exception | None = None
        self.out.clear()

    def deal(self, most: float = _PIECE_BATCHES, least: int = 1) -> list[Task]:
        """The next piece, which is empty if none is to go out now. The data's own errors come in their turn."""
        if self.out and (len(self.out) == _PIECES_OUT or self.out[-1][-1].number <= self._suspects):
            return []
        piece: list[Task] = []
        room = _PIECE_BYTES
        while len(piece) < min(max(self._size, least), most) and room > 0 and (task := self._next()):
            piece.append(task)
            room -= sum(getattr(array, "nbytes", 0) for array in task.batch.values())
            if task.number <= self._suspects:
                break
        if piece:
            self.out.append(piece)
        elif self._fault and not self.out:
            raise self._fault
        return piece

    def _next(self) -> Task | None:
        while True:
            if not self._todo:
                try:
                    number, batch = next(self._stream)
                except StopIteration:
                    return None
                except OarlockError as error:
                    self._fault = error
                    return None
                # A user's iterable may fill the same arrays again.
                self._todo.append(Task(number, batch if isinstance(batch, Batch) else deepcopy(batch)))
            if (task := self._todo.popleft()).number not in self.skipped:
                return task

    def finish(self, seconds: float) -> list[Task]:
        """The oldest piece that is out has been done, in that time."""
        piece = self.out.popleft()
        fitting = int(len(piece) * _PIECE_SECONDS / max(seconds, 1e-6))
        self._size = max(min(fitting, 4 * self._size, _PIECE_BATCHES), 1)
        if piece[-1].number > self._furthest:
            self._furthest, self._fruitless = piece[-1].number, 0
        return piece

    def fail(self, number: int | None, cause: Exception) -> str | None:
        """Notes a failure, of batch `number` if that is known. Says so if the batch is left out from now on.

        A user's mistake would fail again, so it gets no second attempt.
        """
        tasks = [task for piece in self.out for task in piece]
        blamed = [task for task in tasks if number in (task.number, None)]
        self._fruitless += 1
        if len(blamed) == 1:
            ((number, batch),) = blamed
            self._failures[number] += 1
            if (mistake := isinstance(cause, OarlockError)) or self._failures[number] >= ATTEMPTS:
                text = f"{origin(batch, number)}{'' if mistake else f' failed {ATTEMPTS} times'}: {cause}"
                if not self._skip_failing:
                    raise (type(cause) if mistake else ClusterError)(text)
                self.skipped.add(number)
                self._fruitless = 0
                return f"Skipping {text}"
        elif blamed:
            self._suspects = max(self._suspects, tasks[-1].number)
        elif isinstance(cause, OarlockError):
            raise cause
        if self._fruitless >= _FRUITLESS_FAILURES:
            raise ClusterError(f"the cluster failed {self._fruitless} times without getting any further: {cause}")
        return None

    def recall(self, done: int) -> Sequence[Task]:
        """Takes back what is out. Returns the batches up to `done`, and deals the others again."""
        tasks = [task for piece in self.out for task in piece]
        self.out.clear()
        self._todo.extendleft(task for task in reversed(tasks) if task.number > done)
        return [task for task in tasks if task.number <= done]
