"""Trains, evaluates and imports what a PaddleRec job describes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from oarlock.backends.torch import gpu_obstacle
from oarlock.data.locks import claimed
from oarlock.errors import DataError, ModelFileError
from oarlock.graph import Program
from oarlock.jobs.continuation import Continuation, local_marks, updatable_writers
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.reports.page import Summary, write_report
from oarlock.jobs.reports.recording import Recording
from oarlock.jobs.reports.tensorboard import TensorBoard, check_apart
from oarlock.jobs.resuming import telling_how_to_resume
from oarlock.runtime import Engine, Executor, Scope
from oarlock.train import Checkpoints, EpochEnded, Report, folders, saved_model
from oarlock.train.about import About, Training, source_name
from oarlock.train.batches import Batches
from oarlock.train.display import say


def train_job(
    job: PaddleRecJob,
    engine: Engine,
    seed: int | None = None,
    save_every: timedelta | int = Checkpoints.every,
    resume: bool = False,
    tensorboard: Path | None = None,
    checkpoints_at: str | None = None,
) -> tuple[Report, bool]:
    """Saves a model per epoch. Also tells whether the metrics are of the test data, and not of the last steps."""
    checkpoints = Checkpoints(checkpoints_at or job.save_path / "checkpoints", save_every, resume)
    with claimed(job.save_path, ModelFileError, inside=True):
        return _train(job, engine, seed, checkpoints, tensorboard)


def _train(
    job: PaddleRecJob, engine: Engine, seed: int | None, checkpoints: Checkpoints, tensorboard: Path | None
) -> tuple[Report, bool]:
    engine = _introduce(job, engine)
    batches, epochs, folder = job.reader("train"), job.epochs, job.save_path
    _check_destinations(folder, epochs, checkpoints.resume)
    test = _test_reader(job)
    scope = Scope(job.read_weights(job.init_path) if job.init_path else {}, seed=job.seed if seed is None else seed)
    trainer = job.task.trainer(job.optimizer, scope, engine)
    data, training = job.data_path("train"), None
    continuation = Continuation("paddlerec", job.to_saved(seed)).then(local_marks(data))

    def save_epoch(event: EpochEnded) -> None:
        nonlocal training
        training = Training(source_name(data), None, event.epoch + 1, {"recent_training": event.recent})
        writers = updatable_writers(trainer, trainer.predictor(), About(job.title, (training,)), continuation)
        folders.write_folder(path := folder / str(event.epoch), writers)
        say(f"Saved the model: {path}")

    trainer.on(EpochEnded, save_epoch)
    recording = Recording(trainer)
    with telling_how_to_resume(say), ExitStack() as stack:
        if tensorboard is not None:
            for epoch in range(epochs):
                check_apart(tensorboard, folder / str(epoch))
            stack.enter_context(TensorBoard(tensorboard)).watch(trainer)
        report = trainer.fit(batches, epochs, checkpoints=checkpoints)
    metrics = {"recent_training": report.metrics}
    if test is not None:
        watched = replace(job.task, test_metrics=recording.watching(job.task.test_metrics or job.task.metrics))
        report = replace(report, metrics=watched.evaluate(trainer.executor, test).metrics)
        metrics = {"test": report.metrics} | metrics
    if training:
        tested = {} if test is None else {"test": report.metrics}
        rows = None if checkpoints.resume else report.rows // epochs
        last = replace(training, rows=rows, metrics={**training.metrics, **tested})
        About(job.title, (last,)).amend(folder / str(epochs - 1))
    inputs = [("input", "type"), *((name, str(it.type)) for name, it in Program(job.task.outputs).inputs.items())]
    summary = Summary(f"Training report: {folder.resolve().name}", report, job.remarks()[:1], metrics, inputs)
    if recording.epochs and (page := write_report(folder / str(recording.epochs[-1].epoch), summary, recording)):
        say(f"Wrote the report: {page}")
    return report, test is not None


def evaluate_job(job: PaddleRecJob, engine: Engine) -> Iterator[tuple[Path, Report]]:
    """Each model that the job names, with its metrics on the test data."""
    engine = _introduce(job, engine)
    test, executor = job.reader("test"), Executor(**engine.options)
    for path in job.evaluated_paths:
        executor.scope.update(job.read_weights(path))
        yield path, job.task.evaluate(executor, test)


def import_weights(job: PaddleRecJob, weights: Path, out: Path) -> None:
    weights, out = weights.expanduser(), out.expanduser()
    say(job.remarks()[0])
    folders.check_destination(out)
    writers = saved_model.model_writers(Program(job.task.outputs), Scope(job.read_weights(weights)), job.task.schema)
    about = About(job.title, notes=(f"Imported from {source_name(weights)}.",))
    continuation = Continuation("paddlerec", job.to_saved(), days=[[]])
    folders.write_folder(out, {**writers, folders.RECIPE: continuation.write, folders.ABOUT: about.write})


def _introduce(job: PaddleRecJob, engine: Engine) -> Engine:
    """Gives the engine that the job is to run on. Options that name a device or a back end outrank `use_gpu`."""
    for line in job.remarks():
        say(line)
    if not job.wants_gpu or engine.device is not None or engine.backend not in (None, "torch"):
        return engine
    if obstacle := gpu_obstacle():
        say(f"runner.use_gpu is True, but the job runs on the CPU: {obstacle}.")
    return replace(engine, device="cpu" if obstacle else "cuda")


def _check_destinations(folder: Path, epochs: int, resume: bool) -> None:
    taken = [path for path in sorted(folder.glob("[0-9]*")) if path.name.isdecimal() and int(path.name) < epochs]
    try:
        for path in [*taken, folder / "0"]:
            folders.check_destination(path)
    except ModelFileError as error:
        raise ModelFileError(f"{error} (-o runner.model_save_path=FOLDER)") from None
    if taken and not resume:
        say(f"An earlier run's models in {folder} will be replaced as epochs end.")
    if (newest := folders.versions(folder)[0]) not in (folder, *taken):
        say(f"{newest} is an earlier run's. Until you move it, {folder} as a MODEL means that one, the highest.")


def _test_reader(job: PaddleRecJob) -> Batches | None:
    if not job.has_test_data:
        return None
    try:
        return job.reader("test")
    except DataError as error:
        say(f"Training without test data: {error}.")
        return None
