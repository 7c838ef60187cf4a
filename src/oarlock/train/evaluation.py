"""One pass over data that changes no weights."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

from oarlock.errors import DataError
from oarlock.graph import Array, Program
from oarlock.runtime import Executor, Function
from oarlock.train.batches import Batches, Feed, check_source, compile_and_read, fraction_done, row_counter
from oarlock.train.events import Events
from oarlock.train.measures import Measures
from oarlock.train.pace import REFRESH_SECONDS, Pace
from oarlock.train.report import Report
from oarlock.train.workers import current_workers

Results = Iterator[tuple[Feed, dict[str, Array]]]

_QUEUED_EACH = 8
"""Batches in hand for each thread, so that none runs out while the reader starts on a block."""


def sweep(
    executor: Executor,
    program: Program,
    batches: Batches,
    consume: Callable[[Results], dict[str, float]],
    events: Events,
    activity: str,
    *,
    side_by_side: bool = False,
) -> Report:
    """Hands each batch and its outputs to `consume`, which returns any metrics.

    With `side_by_side` each compute thread takes whole batches, and goes on while others are read and consumed. That
    is quicker than sharing each batch, and needs a batch's memory for each thread.
    """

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
    scoring = workers.scoring if workers else partial(_scoring, side_by_side=side_by_side)
    with scoring(executor, program, batches) as (pace, results):
        metrics = consume(counted(results))
        return pace.report(pace.seconds, metrics)


@contextmanager
def _scoring(
    executor: Executor, program: Program, batches: Batches, side_by_side: bool
) -> Iterator[tuple[Pace, Results]]:
    def awaited() -> Iterator[Feed]:
        asked = time.perf_counter()
        for batch in stream:
            pace.waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    threads = executor.threads
    if apart := side_by_side and threads > 1 and executor.engine.is_native and not program.updates:
        alone = replace(executor.engine, threads=1)
        executor = Executor(scope=executor.scope, frozen=executor.frozen, **alone.options)
    with compile_and_read(executor, program, batches) as (function, stream):
        pace, feeds = Pace(function, threads), awaited()
        results = _on_threads(function, feeds, threads) if apart else ((batch, function(batch)) for batch in feeds)
        with closing(results):
            yield pace, results


def _on_threads(function: Function, batches: Iterator[Feed], threads: int) -> Generator[tuple[Feed, dict[str, Array]]]:
    """In order. Batches are read on the caller's thread."""
    pending: deque[tuple[Feed, Future[dict[str, Array]]]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="oarlock-scorer")
    try:
        while True:
            room = _QUEUED_EACH * threads - len(pending)
            pending.extend((batch, pool.submit(function, batch)) for batch in islice(batches, room))
            if not pending:
                return
            batch, outputs = pending.popleft()
            yield batch, outputs.result()
    finally:
        pool.shutdown(cancel_futures=True)


def evaluate(executor: Executor, measures: Measures, batches: Batches, events: Events) -> Report:
    check_source(batches, 1, "evaluation")
    program = Program(measures.outputs)
    count_rows = row_counter(program)

    def pool(results: Results) -> dict[str, float]:
        return measures.pool((count_rows(batch), outputs) for batch, outputs in results)

    return sweep(executor, program, batches, pool, events, "Evaluating")
