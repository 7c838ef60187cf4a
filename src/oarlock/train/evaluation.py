"""One pass over data that changes no weights."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.errors import DataError
from oarlock.graph import Array, Program
from oarlock.runtime import Executor
from oarlock.train.batches import Batches, Feed, check_source, compile_and_read, fraction_done, row_counter
from oarlock.train.events import Events
from oarlock.train.measures import Measures
from oarlock.train.pace import REFRESH_SECONDS, Pace
from oarlock.train.report import Report
from oarlock.train.workers import current_workers

Results = Iterator[tuple[Feed, dict[str, Array]]]


def sweep(
    executor: Executor,
    program: Program,
    batches: Batches,
    consume: Callable[[Results], dict[str, float]],
    events: Events,
    activity: str,
) -> Report:
    """Hands each batch and its outputs to `consume`, which returns any metrics."""

    def counted(results: Results) -> Results:
        count_rows, count = row_counter(program), 0
        refresh_at = time.perf_counter() + REFRESH_SECONDS
        for count, (batch, outputs) in enumerate(results, 1):
            pace.rows += count_rows(batch)
            pace.first_step_at = pace.first_step_at or time.time()
            yield batch, outputs
            if time.perf_counter() >= refresh_at:
                events.emit(pace.progress(activity, fraction_done(batches, batch, count), {}, 0))
                refresh_at = time.perf_counter() + REFRESH_SECONDS
        if not count:
            raise DataError(f"{activity.lower()} found no batches: the data is empty, or an iterator was used up")

    # A program that carries state from batch to batch cannot be shared out.
    workers = None if program.updates else current_workers()
    with (workers.scoring if workers else _scoring)(executor, program, batches) as (pace, results):
        metrics = consume(counted(results))
        return pace.report(pace.seconds, metrics)


@contextmanager
def _scoring(executor: Executor, program: Program, batches: Batches) -> Iterator[tuple[Pace, Results]]:
    def results() -> Results:
        asked = time.perf_counter()
        for batch in stream:
            pace.waited += time.perf_counter() - asked
            yield batch, function(batch)
            asked = time.perf_counter()

    with compile_and_read(executor, program, batches) as (function, stream):
        pace = Pace(function, executor.threads)
        yield pace, results()


def evaluate(executor: Executor, measures: Measures, batches: Batches, events: Events) -> Report:
    check_source(batches, 1, "evaluation")
    program = Program(measures.outputs)
    count_rows = row_counter(program)

    def pool(results: Results) -> dict[str, float]:
        return measures.pool((count_rows(batch), outputs) for batch, outputs in results)

    return sweep(executor, program, batches, pool, events, "Evaluating")
