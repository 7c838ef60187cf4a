"""A pass that changes no weights: whole batches go to the workers in turn, and their outputs come back in order."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from oarlock.cluster.crew import Crew
from oarlock.cluster.ledger import Ledger
from oarlock.cluster.shares import Divider, deferred
from oarlock.cluster.team import Broken, Team
from oarlock.data import Batch
from oarlock.graph import Program
from oarlock.passes.cut import Cut
from oarlock.runtime import Executor
from oarlock.train.batches import Batches, read
from oarlock.train.evaluation import Results
from oarlock.train.pace import Pace


@contextmanager
def scoring(crew: Crew, executor: Executor, program: Program, batches: Batches) -> Iterator[tuple[Pace, Results]]:
    source, parse = deferred(batches)
    team = Team(crew, Cut(program, Program({}), (), {}), executor, parse)
    divider = Divider(program, parse is not None)

    def results(ledger: Ledger) -> Results:
        while True:
            try:
                team.start()
                yield from pieces(ledger)
                return
            except Broken as broken:
                team.halt(broken)
                ledger.fail(broken.at, broken.cause)
                ledger.recall(0)

    def pieces(ledger: Ledger) -> Results:
        count = len(crew.workers)
        while True:
            started = time.perf_counter()
            while piece := ledger.deal(least=count):
                team.send([[divider.whole(*task) for task in piece[rank::count]] for rank in range(count)])
            if not ledger.out:
                return
            outcomes = team.receive()
            for place, (number, batch) in enumerate(ledger.finish(time.perf_counter() - started)):
                outcome = outcomes[place % count]
                if parse and isinstance(batch, Batch):
                    batch.clear()
                    batch.update(outcome.feeds[number])
                yield batch, outcome.results[number][1]

    with closing(read(source)) as stream:
        yield Pace(team, crew.settings.workers * (crew.engine.threads or 1)), results(Ledger(stream))
