"""Encoded rows in a file, read in a new random order each epoch, in bounded memory.

The writer shuffles each window of rows that fits in memory, and stores it as small pieces. The reader makes each of
its windows from pieces that lie evenly over the whole file, and shuffles that. So even where the data is sorted by its
label, every window is a fair sample.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data import Batch, Position
from oarlock.data.checks import whole_number
from oarlock.data.read_ahead import map_ahead
from oarlock.errors import DataError
from oarlock.features.encoded import ROW, Feeds, Regrouper, as_feeds, cut, joined, regrouped

WINDOW_PIECES = 128
_SPANS = 16  # A window is turned into feeds in so many parts.


class PieceWriter:
    def __init__(self, path: Path, schema: pa.Schema, piece_rows: int, shuffle: bool) -> None:
        self.rows = 0
        self._file = pa.OSFile(os.fsencode(path), "wb")
        self._writer = pa.ipc.new_file(self._file, schema)
        self._piece_rows = piece_rows
        self._random = np.random.default_rng(0) if shuffle else None
        self._windows = Regrouper(piece_rows * (WINDOW_PIECES if shuffle else 1))

    def add(self, rows: pa.RecordBatch) -> None:
        self._write(self._windows.add(rows))

    def finish(self) -> None:
        self._write(self._windows.rest())
        self._writer.close()

    def close(self) -> None:
        self._file.close()

    def _write(self, windows: Iterator[pa.RecordBatch]) -> None:
        for window in windows:
            order = self._random.permutation(len(window)) if self._random else np.arange(len(window))
            for start in range(0, len(window), self._piece_rows):
                self._writer.write_batch(window.take(order[start : start + self._piece_rows]))
            self.rows += len(window)


@dataclass(frozen=True)
class Pieces:
    """A file of `rows` rows, in pieces of `piece_rows` and then the rest. `key` stands for its contents."""

    path: Path
    rows: int
    piece_rows: int
    key: str


class PieceBatches:
    """Only the last batch may be short. With a `seed`, the order depends on it and on the epoch alone."""

    def __init__(self, pieces: Pieces, batch_size: int, seed: int | None = None) -> None:
        self.pieces = pieces
        self.batch_size = whole_number("the batch size", batch_size)
        self.seed = seed
        self.epoch = 0
        # Open from now on, so that another run's clearing of the cache cannot take it away. It is not mapped, since
        # the pages of a mapped file count as the process's memory.
        self._file = pa.OSFile(os.fsencode(pieces.path))
        self._reader = pa.ipc.open_file(self._file, options=pa.ipc.IpcReadOptions(use_threads=False))

    def __iter__(self) -> Generator[Batch]:
        return self.batches()

    def close(self) -> None:
        self._file.close()

    def batches(self, start: Position | None = None) -> Generator[Batch]:
        """The batches after the one whose `position` is `start`, or those of the next epoch."""
        identity = f"{self.pieces.key} shuffled by {self.seed}"
        match start or {"rows": identity, "epoch": self.epoch, "done": 0}:
            case {"rows": str(saved), "epoch": int(epoch), "done": int(done)} if saved == identity:
                self.epoch = epoch + 1
                return self._read(identity, epoch, done)
        raise DataError(
            "cannot resume: the data, its features, the memory limit or the seed has changed since the checkpoint; "
            "restore them, or start afresh"
        )

    def _read(self, identity: str, epoch: int, done: int) -> Generator[Batch]:
        span = self.batch_size * max(self.pieces.piece_rows * WINDOW_PIECES // _SPANS // self.batch_size, 1)
        with (
            closing(map_ahead(self._load, self._plan(epoch, done), 1)) as windows,
            closing(map_ahead(self._cut, regrouped(_in_order(windows, span), span), 1)) as spans,
        ):
            for batches in spans:
                for feeds in batches:
                    done += len(feeds[ROW])
                    position: Position = {"rows": identity, "epoch": epoch, "done": done}
                    yield Batch(feeds, position, done / self.pieces.rows, partial(_describe, feeds[ROW]))

    def _plan(self, epoch: int, skipped: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Each window's pieces and the order of its rows, without the first `skipped` rows."""
        rows, size = self.pieces.rows, self.pieces.piece_rows
        count = -(-rows // size)
        grid = np.arange(-(-count // WINDOW_PIECES) * WINDOW_PIECES)
        if self.seed is None:
            windows = grid.reshape(-1, WINDOW_PIECES)
        else:  # A window gets one piece from each stretch of the file.
            windows = np.random.default_rng([self.seed, epoch]).permuted(grid.reshape(WINDOW_PIECES, -1), axis=1).T
        for number, window in enumerate(windows):
            pieces = window[window < count]
            held = int(np.minimum(rows - pieces * size, size).sum())
            if skipped < held:
                order = np.arange(held)
                if self.seed is not None:
                    np.random.default_rng([self.seed, epoch, number + 1]).shuffle(order)
                yield pieces, order[max(skipped, 0) :]
            skipped -= held

    def _load(self, plan: tuple[NDArray[np.int64], NDArray[np.int64]]) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
        try:
            return joined([self._reader.get_batch(piece) for piece in plan[0].tolist()]), plan[1]
        except (OSError, pa.ArrowInvalid) as error:
            raise DataError(f"{self.pieces.path}: the cache was damaged while in use ({error}); run again") from error

    def _cut(self, rows: pa.RecordBatch) -> list[Feeds]:
        return list(cut(as_feeds(rows), self.batch_size))


def _in_order(windows: Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]], span: int) -> Iterator[pa.RecordBatch]:
    """Cut so that most parts are whole spans, which need no joining."""
    wanted = span
    for window, order in windows:
        while len(order):
            taken, order = order[:wanted], order[wanted:]
            wanted = wanted - len(taken) or span
            yield window.take(taken)


def _describe(rows: NDArray[np.int64]) -> str:
    return "data rows " + np.array2string(rows + 1, separator=", ", threshold=8)
