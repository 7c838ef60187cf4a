"""Runs a table job."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from itertools import islice
from pathlib import Path

from oarlock.data.locks import claimed
from oarlock.errors import ModelFileError
from oarlock.features.census import Census
from oarlock.features.encoder import Encoder
from oarlock.features.preparation import Prepared
from oarlock.features.shuffling import PieceBatches
from oarlock.graph import Program
from oarlock.jobs.continuation import Continuation, updatable_writers
from oarlock.jobs.reports.page import Summary, write_report
from oarlock.jobs.reports.recording import Recording
from oarlock.jobs.reports.tensorboard import TensorBoard, check_apart
from oarlock.jobs.resuming import checkpoints_beside, telling_how_to_resume
from oarlock.jobs.tables.continuing import job_settings, table_marks, without_paths
from oarlock.jobs.tables.describing import announcer, describe_counts, describe_features, describe_target, feature_table
from oarlock.jobs.tables.job import TableJob
from oarlock.jobs.tables.recipe import Recipe, make_trainer, start_from_vectors
from oarlock.jobs.tables.scoring import Scored, evaluate_table
from oarlock.jobs.tables.tasks import Task, build_task, model_function
from oarlock.metrics import AUC
from oarlock.runtime import Engine, Executor
from oarlock.train import Checkpoints, EarlyStopping, EpochEnded, Report, SavedModel, Trainer, folders
from oarlock.train.about import About, Training, source_name
from oarlock.train.checkpoints import remove_checkpoints
from oarlock.train.display import say, shown_events
from oarlock.train.evaluation import evaluate
from oarlock.train.events import Events
from oarlock.train.measures import Measures

_VALIDATION_BATCH = 1024
_CURVE_BATCHES = 20


@dataclass(frozen=True)
class Trained:
    """What `train_table` gives: the model, and how it did."""

    model: SavedModel
    encoder: Encoder
    recipe: Recipe
    report: Report
    """Its metrics are the test data's, or else the validation rows', or else those of the last steps."""
    validation: dict[str, float] | None
    test: Scored | None
    epochs: list[EpochEnded]
    census: Census
    prepare_seconds: float
    """For inferring, fitting and encoding, or for checking the cache."""

    @property
    def metrics(self) -> dict[str, float]:
        """The report's. `metrics_from` says of which rows."""
        return self.report.metrics

    @property
    def metrics_from(self) -> str:
        """`"test"`, `"validation"` or `"recent_training"`."""
        return "test" if self.test else "validation" if self.validation else "recent_training"


def train_table(
    job: TableJob,
    out: str | os.PathLike[str] | None = None,
    *,
    engine: Engine | None = None,
    resume: bool = False,
    save_every: timedelta | int = Checkpoints.every,
    progress: bool = True,
    tensorboard: str | os.PathLike[str] | None = None,
    checkpoints_at: str | None = None,
) -> Trained:
    """Saves the best epoch's model, and a report, at `out`. Until then, checkpoints are kept in `OUT.checkpoints`."""
    model_function(job)
    if out is None:
        return _train(job, None, engine or Engine(), None, progress, tensorboard)
    out = Path(out).expanduser()
    with claimed(out, ModelFileError):
        folders.check_destination(out)
        if tensorboard is not None:
            check_apart(tensorboard, out)
        checkpoints = Checkpoints(checkpoints_at or checkpoints_beside(out), save_every, resume)
        return _train(job, out, engine or Engine(), checkpoints, progress, tensorboard)


def _train(
    job: TableJob,
    out: Path | None,
    engine: Engine,
    checkpoints: Checkpoints | None,
    progress: bool,
    tensorboard: str | os.PathLike[str] | None,
) -> Trained:
    tell = say if progress else lambda text: None
    with ExitStack() as stack:
        board = None if tensorboard is None else stack.enter_context(TensorBoard(tensorboard))
        started = time.perf_counter()
        with shown_events(progress) as events:
            preparation = job.preparation(announcer(events))
            if (test := None if job.test is None else job.open(job.test)) is not None:
                test.require(preparation.spec.labelled_columns)
            prepared = stack.enter_context(preparation.done(job.cache_gb * 1e9))
        seconds, encoder = time.perf_counter() - started, prepared.encoder
        recipe = Recipe.of(job, prepared.training.rows, prepared.validation is not None)
        tell(describe_features(preparation.spec, encoder, prepared.census))
        tell(plan := _describe_run(job, prepared, recipe, seconds))

        task, marks = build_task(job, encoder), table_marks(preparation.table) if out is not None else {}
        trainer = make_trainer(job, recipe, task, without_paths(encoder), engine, progress)
        start_from_vectors(task, encoder, trainer.scope, tell)
        recording = Recording(trainer)
        if board:
            board.watch(trainer)
        batches = stack.enter_context(closing(PieceBatches(prepared.training, recipe.batch_size, job.seed)))
        validation, stopping = None, None
        if prepared.validation:
            validation = stack.enter_context(closing(PieceBatches(prepared.validation, _VALIDATION_BATCH)))
            stopping = EarlyStopping(patience=recipe.patience)
        with telling_how_to_resume(tell) if checkpoints else nullcontext():
            report = trainer.fit(batches, recipe.epochs, validation, checkpoints, stopping)

        model = finished_model(trainer, task, batches)
        own = {"validation" if validation else "recent_training": report.metrics}
        epochs = recording.epochs[-1].epoch + 1 if recording.epochs else None
        training = Training(source_name(job.data), prepared.census.used, epochs, own)
        if out is not None and checkpoints:
            continuation = Continuation("table", job_settings(job)).then(marks, recipe.rows)
            writers = updatable_writers(trainer, model.executor, About(model_name(job), (training,)), continuation)
            folders.write_folder(out, {**writers, folders.SIGHTINGS: prepared.copy_sightings})
            tell(f"Saved the model: {out}")
            if checkpoints.folder == checkpoints_beside(out):  # Those that the user has placed stay.
                remove_checkpoints(checkpoints_beside(out))
            if test is None:
                _record_validation(recording, task, model.executor, prepared)

    validated, scored = report.metrics if validation else None, None
    if test is not None:
        scored = evaluate_table(model, test, progress=progress, watch=recording.watching, **asdict(job.reading))
    if out is not None:
        if scored:
            About(model_name(job), (replace(training, metrics={**own, "test": scored.metrics}),)).amend(out)
        metrics = ({"test": scored.metrics} if scored else {}) | own
        features = feature_table(preparation.spec, encoder, prepared.census)
        labels = [describe_target(target) for target in encoder.targets]
        summary = Summary(
            f"Training report: {out.resolve().name}", report, plan.splitlines(), metrics, features, labels
        )
        if page := write_report(out, summary, recording):
            tell(f"Wrote the report: {page}")
    report = replace(report, metrics=scored.metrics) if scored else report
    return Trained(model, encoder, recipe, report, validated, scored, recording.epochs, prepared.census, seconds)


def finished_model(trainer: Trainer, task: Task, batches: PieceBatches) -> SavedModel:
    predictor = trainer.predictor()
    if task.finish:
        finish = predictor.compile(task.finish)
        for batch in batches:
            finish(batch)
    return SavedModel(Program(task.outputs), predictor, trainer.schema)


def model_name(job: TableJob) -> str:
    return job.model if isinstance(job.model, str) else getattr(job.model, "__name__", "the model")


def _record_validation(recording: Recording, task: Task, predictor: Executor, prepared: Prepared) -> None:
    """Scores a fair sample of the rows with the best weights, by the program that validation has compiled already."""
    if prepared.validation and any(isinstance(metric, AUC) for metric in task.metrics):
        with (
            closing(PieceBatches(prepared.validation, _VALIDATION_BATCH, 0)) as batches,
            closing(iter(batches)) as stream,
        ):
            sample = list(islice(stream, _CURVE_BATCHES))
        evaluate(predictor, Measures(recording.watching(task.metrics), task.loss), sample, Events())


def _describe_run(job: TableJob, prepared: Prepared, recipe: Recipe, seconds: float) -> str:
    census, validation = prepared.census, prepared.validation
    how = "Found the encoded rows in the cache" if prepared.reused else "Fitted the features and encoded the rows"
    length = f"{'at most ' * bool(validation)}{recipe.epochs:,} epoch{'s' * (recipe.epochs != 1)}"
    ending = f"; {validation.rows:,} validation rows choose the best" if validation else ", without validation"
    return (
        f"{how} in {seconds:.1f} s: {describe_counts(census)}.\n"
        f"Training {model_name(job)} on {recipe.rows:,} rows, {recipe.batch_size:,} a step, for {length}{ending}."
    )
