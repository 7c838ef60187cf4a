"""The exchange between a few workers on one machine: each reads the others' gradients from shared memory.

Gloo's threads would have to wait for a core that a worker is using, which can take longer than a small model's step.
"""

from __future__ import annotations

import os
import secrets
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import psutil

from oarlock.backends.packing import Packing
from oarlock.cluster.actor import Halted
from oarlock.graph import Array

MOST_SHARING = 8
"""With more workers, reading everyone's gradients takes longer than an all-reduce."""
_EAGER_SECONDS = 0.02
_ROUND, _LEFT, _AREAS = 0, 1, 2
_PAGE = 4096
_BOARD_WORDS = 16  # For each worker, so that no two write to one cache line.


def _opened(path: Path, flags: int = 0) -> BinaryIO:
    """Windows removes a file that is opened so when the last process lets go of it, even by being killed."""
    flags |= os.O_RDWR | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
    return os.fdopen(os.open(path, flags, 0o600), "r+b")


class SharingGroup:
    """A worker writes to the two halves of its area by turns, since another may still be reading its last step."""

    def __init__(self, meeting: str, rank: int, processes: Sequence[int], patience: float) -> None:
        self._meeting, self._rank, self._processes, self._patience = meeting, rank, processes, patience
        self._areas: list[Array] = [np.empty((2, 0), np.uint8)] * len(processes)
        self._names = [0] * len(processes)
        """Of the areas. They are random, so that no other user can make the files first."""
        self._sums: list[Array] = []
        self._round = 0
        self._lock = threading.Lock()
        self._unopened: list[tuple[Path, Array]] = []
        """Files that not everyone is known to have opened. Any other needs no name."""
        self._board = self._created("board", (len(processes), _BOARD_WORDS), np.int64)

    def close(self) -> None:
        self._board[self._rank, _LEFT] = 1
        self._remove(len(self._unopened))

    def exchange(self, summed: Sequence[Array], joined: Sequence[Array]) -> list[Array]:
        """As `Group.exchange`. The next call reuses the arrays of the sums."""
        self._round += 1
        half, rank, older = self._round % 2, self._rank, len(self._unopened) * (self._round > 1)
        arrays = [np.array(list(map(len, joined)), np.int64), *summed, *joined]
        if (own := Packing.like(arrays)).length > self._areas[rank].shape[1]:
            self._names[rank] = secrets.randbits(63)
            self._areas[rank] = self._created(self._names[rank], (2, 2 * (own.length + -own.length % _PAGE)), np.uint8)
        own.fill(self._areas[rank][half], arrays)
        self._board[rank, _AREAS + half] = self._names[rank]
        self._meet()
        self._remove(older)
        parts = []
        for other, name in enumerate(self._board[:, _AREAS + half].tolist()):
            if name != self._names[other]:
                try:
                    with _opened(self._path(name)) as file:
                        area = np.memmap(file, np.uint8, "r")
                except FileNotFoundError:
                    raise Halted("a worker has left") from None
                self._names[other], self._areas[other] = name, np.asarray(area).reshape(2, -1)
            room = self._areas[other][half]
            lengths = np.ndarray(len(joined), np.int64, room).tolist()
            parts.append(Packing.like(arrays, lengths).arrays(room)[1:])
        columns = list(zip(*parts, strict=True))
        self._sums = self._sums or [np.empty_like(array) for array in summed]
        for total, (first, *others) in zip(self._sums, columns, strict=False):
            for addend in others:
                first = np.add(first, addend, out=total)
        return [*self._sums, *map(np.concatenate, columns[len(summed) :])]

    def _meet(self) -> None:
        self._fence()
        rounds, started = self._board[:, _ROUND], time.monotonic()
        rounds[self._rank] = self._round
        while rounds.min() < self._round:
            if (waited := time.monotonic() - started) < _EAGER_SECONDS:
                time.sleep(0)
                continue
            time.sleep(0.001)
            gone = [rank for rank in np.flatnonzero(rounds < self._round).tolist() if self._is_gone(rank)]
            if waited > self._patience or (rounds[gone] < self._round).any():
                raise Halted("lost touch with a worker")
        self._fence()

    def _fence(self) -> None:
        """A release and then an acquire keep memory accesses in order, which ARM does not do by itself."""
        for _ in range(2):
            with self._lock:
                pass

    def _is_gone(self, rank: int) -> bool:
        try:
            return bool(self._board[rank, _LEFT]) or psutil.Process(self._processes[rank]).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    def _path(self, name: object) -> Path:
        return Path(tempfile.gettempdir(), f"oarlock-{self._meeting}-{name}")

    def _created(self, name: object, shape: tuple[int, int], dtype: type) -> Array:
        with _opened(path := self._path(name), os.O_CREAT) as file:
            if not os.fstat(file.fileno()).st_size:
                file.truncate(shape[0] * shape[1] * np.dtype(dtype).itemsize)
            array = np.asarray(np.memmap(file, dtype, "r+", shape=shape))
        self._unopened.append((path, array))
        return array

    def _remove(self, count: int) -> None:
        for path, _ in self._unopened[:count]:
            with suppress(OSError):  # Another worker was first, or Windows keeps a file that is mapped.
                path.unlink()
        del self._unopened[:count]
