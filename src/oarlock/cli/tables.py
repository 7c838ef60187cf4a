"""The commands that prepare a table's job."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from oarlock.cli.options import JOB_FILE, Json, ModelName, Overrides, TrainingEngine
from oarlock.cli.table_options import LearningOptions, ReadingOptions, with_option_groups
from oarlock.errors import JobError


@with_option_groups
def init(
    learning: LearningOptions,
    reading: ReadingOptions,
    out: Annotated[Path, Option(metavar="FILE", help="The job file to write.")] = Path("job.yaml"),
    overrides: Overrides = None,
    model: ModelName = None,
) -> None:
    """Write a job file with the features inferred from --data, to edit and then to train with -m."""
    from oarlock.jobs.tables.job_file import write_job

    write_job(learning.job(None, overrides, reading, model=model), out)
    print(f"Wrote {out}. Edit it, and then run: oarlock train -m {out} --out DIR")


@with_option_groups
def check(
    learning: LearningOptions,
    reading: ReadingOptions,
    engine: TrainingEngine,
    job: Annotated[Path | None, JOB_FILE] = None,
    overrides: Overrides = None,
    model: ModelName = None,
    as_json: Json = False,
) -> None:
    """Report on a table before a long run: types, gaps, labels, leaks, memory and time. Training reuses the work."""
    from oarlock.jobs.settings import is_table_job
    from oarlock.jobs.tables.checking import check_table

    if job and not is_table_job(job):
        raise JobError(f"{job}: is PaddleRec's, and `check` takes a table; for slot text, give --data and --label")
    findings = check_table(learning.job(job, overrides, reading, model=model), engine)
    print(json.dumps(asdict(findings)) if as_json else findings.text)
