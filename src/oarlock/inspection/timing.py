"""Where the time goes: inside a compiled program by layer, and in Python by named timers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from oarlock.errors import DataError
from oarlock.graph import Program, Value
from oarlock.inspection.table import Table
from oarlock.runtime import EngineOptions, Executor, Scope
from oarlock.train import Trainer
from oarlock.train.batches import Feed, check_source


def profile(
    subject: Trainer | Program | Value,
    batches: Iterable[Feed],
    *,
    scope: Scope | None = None,
    **options: Unpack[EngineOptions],
) -> Table:
    """The time per layer, slowest first, of running `subject` on a copy of its state. A trainer gives the defaults."""
    check_source(batches, 1, "profile's")
    if isinstance(subject, Trainer):
        scope = subject.scope if scope is None else scope
        options = subject.executor.engine.options | options
        subject = subject.step_program
    program = subject if isinstance(subject, Program) else Program({"output": subject})
    copy = (
        Scope()
        if scope is None
        else Scope({name: scope.view(name) for name in program.variables if name in scope}, seed=scope.seed)
    )
    function = Executor(scope=copy, timed=True, **options).compile(program)
    runs, warming = 0, None
    for batch in batches:
        if warming is None:  # The first run also pays for touching new memory.
            function(batch)
            warming = function.layer_seconds()
        function(batch)
        runs += 1
    if warming is None:
        raise DataError("profile found no batches: the data is empty, or an iterator was used up")
    seconds = {layer: max(0.0, spent - warming.get(layer, 0)) for layer, spent in function.layer_seconds().items()}
    total = sum(seconds.values())
    rows = {
        layer or "(other)": {"ms per run": 1000 * seconds[layer] / runs, "share": seconds[layer] / (total or 1)}
        for layer in sorted(seconds, key=seconds.__getitem__, reverse=True)
    }
    return Table("layer", rows, f"{1000 * total / runs:.4g} ms per run, over {runs:,} runs")


class Timers:
    """`with timers("name"):` adds the time inside to that name. Timers may nest."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Any]] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            spent = time.perf_counter() - started
            row = self._rows.setdefault(name, {"calls": 0, "seconds": 0.0, "longest": 0.0})
            row.update(calls=row["calls"] + 1, seconds=row["seconds"] + spent, longest=max(row["longest"], spent))

    def table(self) -> Table:
        """The totals so far, largest first."""
        ranked = sorted(self._rows.items(), key=lambda item: -item[1]["seconds"])
        return Table("timer", {name: dict(row) for name, row in ranked})
