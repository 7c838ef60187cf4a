"""Updates the model of a PaddleRec job. Its ids are rows of a table of fixed height, so nothing grows."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from oarlock.data.documents import interpreting
from oarlock.errors import JobError
from oarlock.graph import Program
from oarlock.jobs.continuation import local_marks, updatable_writers
from oarlock.jobs.paddlerec.job import PaddleRecJob
from oarlock.jobs.updating import Request, Updated
from oarlock.runtime import Scope
from oarlock.train import folders
from oarlock.train.about import Training, source_name
from oarlock.train.row_files import read_whole
from oarlock.train.tensors import check_tensors


def update_paddlerec(request: Request) -> Updated:
    if request.expire_after:
        raise JobError("a PaddleRec job's model has a table of fixed height and no vocabulary, so no id can expire")
    given = (request.data, *([] if request.test is None else [request.test]))
    if request.reading or request.model or not all(isinstance(each, str | os.PathLike) for each in given):
        raise JobError("a PaddleRec job's model reads files in its job's own format; give only their path")
    if request.validation:
        raise JobError("a PaddleRec job holds no rows out for validation; measure the update with --test")
    epochs = request.epochs or 1
    files, data = request.version.files, Path(request.data)
    with interpreting(files[folders.RECIPE]):
        job = PaddleRecJob.from_saved(request.continuation.settings)
    batches = job.task.read(data, job.batch_size("train"), "train")
    test = None if request.test is None else job.task.read(Path(request.test), job.batch_size("train"), "test")
    marks = local_marks(data)
    if not request.again:
        request.continuation.refuse_repeats(marks)
    weights = read_whole(files, folders.WEIGHTS)
    check_tensors(weights, Program(job.task.outputs).variables, files[folders.WEIGHTS])
    state = read_whole(files, folders.OPTIMIZER) if folders.OPTIMIZER in files else {}  # An import has none.
    # On the optimiser itself, since some recipes do not follow the job's key for the rate.
    optimizer = replace(job.optimizer, learning_rate=request.learning_rate) if request.learning_rate else job.optimizer
    trainer = job.task.trainer(optimizer, Scope(weights | state, seed=job.seed), request.engine)
    trainer.progress = request.progress
    del weights, state
    metrics = {"before_update": trainer.evaluate(batches)}
    report, _ = request.fit(trainer, batches, epochs)
    metrics["recent_training"] = report.metrics
    rows = None if request.checkpoints.resume else report.rows // epochs
    training = Training(source_name(data), rows, epochs, metrics)
    continuation = request.continuation.then(marks)
    request.save(updatable_writers(trainer, trainer.predictor(), request.about.then(training), continuation))
    if test is not None:
        metrics["test"] = job.task.evaluate(trainer.executor, test).metrics
        request.about.then(replace(training, metrics=metrics)).amend(request.out)
    return Updated(request.out, report, metrics)
