"""A parameter server: it holds its rows of each table, and perhaps whole weights, and runs the optimiser on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.cluster.actor import Actor, Halted
from oarlock.graph import Array, Initializer, Program, Variable
from oarlock.passes.sharding import Holding
from oarlock.runtime import Engine, Executor, Scope
from oarlock.train.row_files import blocks, write_rows


@dataclass(frozen=True)
class Table:
    """A variable that is split by rows."""

    shape: tuple[int, ...]
    dtype: str
    initializer: Initializer | None
    """None where the driver sends the rows."""

    def shard_shape(self, shard: int, shards: int) -> tuple[int, ...]:
        return len(range(shard, self.shape[0], shards)), *self.shape[1:]


class Server(Actor):
    def load(self, training: bool, *arguments: Any) -> None:
        self._parts.pop(training, None)  # Frees the old tables first.
        self._parts[training] = Shard(*arguments)


class Shard:
    """Steps are known by the numbers of their batches."""

    def __init__(
        self,
        holding: Holding,
        engine: Engine,
        place: tuple[int, int],
        tables: Mapping[str, Table],
        state: Mapping[str, Array],
        seed: int,
        summed: Collection[str],
        done: int,
        skipped: Collection[int],
    ) -> None:
        self._place, self._tables, self._summed = place, tables, summed
        self._scope = Scope(state)
        for name, table in tables.items():
            self._scope.move(name, np.zeros(table.shard_shape(*place), table.dtype))
        # Compiling moves the tables, which costs no memory while they are untouched.
        executor = Executor(scope=self._scope, **engine.options)
        self._update, self._norms = (
            executor.compile(x) if x.results else None for x in (holding.update, holding.norms)
        )
        for name, table in tables.items():
            for start, rows in _first_rows(name, table, seed) if table.initializer else ():
                self.fill(name, -((place[0] - start) // place[1]), rows[(place[0] - start) % place[1] :: place[1]])
        self._pushed: dict[int, dict[int, Mapping[str, Array]]] = defaultdict(dict)
        self._found_norms: tuple[int, Mapping[str, Array]] = 0, {}
        self._done, self._ahead = done, set(skipped)
        self._halted = False
        self._advance()

    def fill(self, name: str, start: int, rows: Array) -> None:
        self._scope.storage(name)[start : start + len(rows)] = rows

    def pull(self, after: int, ids: Mapping[str, Array], whole: Sequence[str]) -> dict[str, Array] | None:
        """Nothing until every step up to `after` has been applied."""
        if self._done < after:
            if self._halted:
                raise Halted("the job is being recovered")
            return None
        view = self._scope.view
        return {name: view(name)[rows] for name, rows in ids.items()} | {name: view(name) for name in whole}

    def push(self, number: int, rank: int, gradients: Mapping[str, Array]) -> None:
        self._pushed[number][rank] = gradients

    def norms(self, number: int) -> Mapping[str, Array]:
        if self._norms and self._found_norms[0] != number:  # Kept, since another worker may have applied the step.
            self._found_norms = number, self._norms(self._merged(number, self._norms.program))
        return self._found_norms[1]

    def apply(self, number: int, norms: Mapping[str, Array]) -> None:
        """Each worker asks for this before its next pull, and only the first has any effect."""
        if number > self._done and number not in self._ahead:
            if self._update:
                self._update({**norms, **self._merged(number, self._update.program)})
            self._ahead.add(number)
            self._advance()
        self._pushed.pop(number, None)

    def halt(self) -> None:
        self._halted = True

    def done(self) -> int:
        return self._done

    def read(self, name: str, rows: slice) -> Array:
        return np.ascontiguousarray(self._scope.view(name)[rows])

    def state(self) -> dict[str, Array]:
        return {name: self._scope[name] for name in self._scope if name not in self._tables}

    def write(self, folder: str, weights: Collection[str]) -> dict[str, str]:
        return write_rows(folder, {name: self._scope.view(name) for name in self._tables}, weights, *self._place)

    def _advance(self) -> None:
        while self._done + 1 in self._ahead:
            self._done += 1
            self._ahead.remove(self._done)

    def _merged(self, number: int, program: Program) -> dict[str, Array]:
        """In the order of the workers, so that a run can be repeated exactly."""
        first, *others = (pushed for _, pushed in sorted(self._pushed[number].items()))
        return {
            name: sum((each[name] for each in others), array)
            if name in self._summed
            else np.concatenate([array, *(each[name] for each in others)])
            for name, array in first.items()
            if name in program.inputs
        }


def _first_rows(name: str, table: Table, seed: int) -> Iterator[tuple[int, Array]]:
    """The table as one process would start it, a block at a time if the initialiser draws the same that way."""
    variable = Variable(name, table.shape, table.initializer, table.dtype)

    def drawn(*heights: int) -> Iterator[Array]:
        generator = variable.generator(seed)
        return (variable.drawn((height, *table.shape[1:]), generator) for height in heights)

    try:
        by_block = np.array_equal(np.concatenate([*drawn(3, 6)]), next(drawn(9)))
    except (ValueError, IndexError):  # It gives a fixed array.
        by_block = False
    ranges = list(blocks(table.shape, table.dtype)) if by_block else [slice(0, table.shape[0])]
    return zip((rows.start for rows in ranges), drawn(*(rows.stop - rows.start for rows in ranges)), strict=True)
