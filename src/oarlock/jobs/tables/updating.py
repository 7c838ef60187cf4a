"""Updates the model of a table job."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import asdict, replace

from oarlock.data.documents import interpreting
from oarlock.features.encoder import Encoder
from oarlock.features.growth import Growth, grow
from oarlock.features.preparation import Preparation
from oarlock.features.shuffling import PieceBatches
from oarlock.features.sightings import Sightings
from oarlock.features.streaming import open_for
from oarlock.jobs.continuation import repeat_error, updatable_writers
from oarlock.jobs.tables.continuing import carry_over, checked_settings, job_from, table_marks
from oarlock.jobs.tables.describing import announcer, describe_census
from oarlock.jobs.tables.job import check_held_out
from oarlock.jobs.tables.recipe import Recipe, make_trainer
from oarlock.jobs.tables.scoring import evaluate_table
from oarlock.jobs.tables.tasks import build_task, model_function
from oarlock.jobs.tables.training import finished_model
from oarlock.jobs.updating import Request, Updated
from oarlock.train import EarlyStopping, folders
from oarlock.train.about import Training, source_name
from oarlock.train.display import shown_events
from oarlock.train.saved_model import read_schema
from oarlock.train.text import printable

_SCORING_BATCH = 1024
_MOST_EPOCHS = 10


def update_table(request: Request) -> Updated:
    files, continuation = request.version.files, request.continuation
    with interpreting(files[folders.RECIPE]):
        settings = checked_settings(continuation.settings)
        if not isinstance(old := read_schema(files[folders.FEATURES]), Encoder):
            raise ValueError("it is of a table job, and the model reads slot text")
        sightings, state = Sightings.read(files[folders.SIGHTINGS], old.vocabularies), files[folders.OPTIMIZER]
    job = job_from(settings, old, request.data, request.model, request.model_options, request.reading)
    chosen = {name: getattr(request, name) for name in ("epochs", "validation", "learning_rate")}
    job = replace(job, **{name: setting for name, setting in chosen.items() if setting is not None})
    model_function(job)
    table, skip_bad = open_for(old, job.data, **asdict(job.reading)), job.reading.on_bad_row == "skip"
    if (test := None if request.test is None else open_for(old, request.test, **asdict(job.reading))) is not None:
        test.require(old.spec.labelled_columns)
        check_held_out(job.data, request.test, "test")
    marks = table_marks(table)
    if not request.again:
        continuation.refuse_repeats(marks)
    with ExitStack() as stack:
        with shown_events(request.progress) as events:
            progress, memory = announcer(events), job.reading_memory
            growth = grow(old, sightings, table, request.expire_after, memory, skip_bad, progress)
            if not request.again and (digest := growth.sightings.digests[-1]) in sightings.digests:
                raise repeat_error(table.name, sightings.digests.index(digest))
            preparation = Preparation(table, old.spec, job.validation, memory, skip_bad, (), progress, growth)
            prepared = stack.enter_context(preparation.done(cache_bytes=0))
        for line in [*_describe_changes(growth), *describe_census(prepared.census)]:
            request.tell(line)
        # As for one training on all the rows so far: batches grow, and the penalties ease.
        continuation = continuation.then(marks, prepared.training.rows)
        recipe, task = Recipe.of(job, continuation.rows, False), build_task(job, growth.encoder)
        trainer = make_trainer(job, recipe, task, growth.encoder, request.engine, request.progress)
        with interpreting(state):
            carry_over(trainer, task, job.average, old, growth, files)
        judged = stack.enter_context(closing(PieceBatches(prepared.validation or prepared.training, _SCORING_BATCH)))
        metrics = {"before_update": trainer.evaluate(judged)}
        seed = job.seed + len(sightings.digests)
        batches = stack.enter_context(closing(PieceBatches(prepared.training, recipe.batch_size, seed)))
        if prepared.validation:
            stopping = EarlyStopping(patience=job.patience or 1)
            report, epochs = request.fit(trainer, batches, job.epochs or _MOST_EPOCHS, judged, stopping)
        else:
            report, epochs = request.fit(trainer, batches, job.epochs or 1)
        model = finished_model(trainer, task, batches)
        metrics["validation" if prepared.validation else "recent_training"] = report.metrics
        training = Training(source_name(job.data), prepared.census.used, epochs, metrics)
        writers = updatable_writers(trainer, model.executor, request.about.then(training), continuation)
        request.save({**writers, folders.SIGHTINGS: prepared.copy_sightings})
    if test is not None:
        metrics["test"] = evaluate_table(model, test, progress=request.progress, **asdict(job.reading)).metrics
        request.about.then(replace(training, metrics=metrics)).amend(request.out)
    return Updated(request.out, report, metrics, growth.changes, prepared.census)


def _describe_changes(growth: Growth) -> list[str]:
    changes = growth.changes
    added, expired = sum(each.added for each in changes.values()), sum(each.expired for each in changes.values())
    lines = [f"Keys: {added:,} got rows and {expired:,} expired; the table has {len(growth.sources):,} rows."]
    return lines * bool(changes) + [
        f"{printable(name)} is at its max_size, so {each.turned_away:,} keys got no row; --expire-after makes room."
        for name, each in changes.items()
        if each.turned_away
    ]
