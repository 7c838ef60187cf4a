"""xDeepFM on a generated click log."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from oarlock.data import SlotReader, SlotSchema
from oarlock.data.synthetic import write_clicks
from oarlock.jobs.paddlerec.ranking import xdeepfm_task
from oarlock.optim import Adam
from oarlock.runtime import Engine, Scope
from oarlock.train import Report
from oarlock.train.display import say

_BATCH_SIZE = 512


def run_demo(engine: Engine, rows: int, seed: int) -> Report:
    """One epoch at the sizes of PaddleRec's full Criteo job. The metrics are of rows that training never saw."""
    schema, test_rows = SlotSchema(), max(rows // 10, 1)
    task = xdeepfm_task(schema)
    trainer = task.trainer(Adam(), Scope(seed=seed), engine)
    with tempfile.TemporaryDirectory(prefix="oarlock-demo-") as folder:
        train, test = Path(folder, "train.txt"), Path(folder, "test.txt")
        say(f"Generating a click log: {rows:,} rows to train on and {test_rows:,} to test on.")
        write_clicks(train, rows, schema, 2 * seed)
        write_clicks(test, test_rows, schema, 2 * seed + 1)
        say(f"Training xDeepFM, with a table of {schema.table_rows:,} rows, for one epoch.")
        report = trainer.fit(SlotReader(train, schema, _BATCH_SIZE))
        tested = task.evaluate(trainer.executor, SlotReader(test, schema, _BATCH_SIZE))
    return replace(report, metrics=tested.metrics)
