"""What to know about a table before a long run on it."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import timedelta
from itertools import islice
from typing import Any

from oarlock.features.leaks import LEAKING, lone_strengths
from oarlock.features.preparation import Prepared
from oarlock.features.shuffling import PieceBatches
from oarlock.features.streaming import TableBatches
from oarlock.jobs.tables.describing import announcer, describe_census, describe_counts, describe_features
from oarlock.jobs.tables.job import TableJob
from oarlock.jobs.tables.recipe import Recipe, make_trainer
from oarlock.jobs.tables.tasks import build_task, model_function
from oarlock.runtime import Engine
from oarlock.train.display import shown_events
from oarlock.train.process import memory_bytes

_TRIAL_STEPS = 100
_SAMPLE_ROWS = 50_000
_RARE_CLASS_ROWS = 100
_DRIFT = 0.2


@dataclass(frozen=True)
class Findings:
    rows: int
    rejected: int
    features: dict[str, dict[str, Any]]
    """Each one's kind, and its rates of missing values and of unseen ones: in the test data, if there is some."""
    labels: list[dict[str, Any]]
    leaks: list[dict[str, Any]]
    warnings: list[str]
    memory_mb: float
    cache_mb: float
    epoch_seconds: float
    text: str


def check_table(job: TableJob, engine: Engine | None = None) -> Findings:
    """Reads every row, which also fills the cache, and times some steps of the job's model."""
    model_function(job)
    with shown_events() as events, (preparation := job.preparation(announcer(events))).done(job.cache_gb * 1e9) as data:
        encoder, census = data.encoder, data.census
        with closing(PieceBatches(data.training, _SAMPLE_ROWS, job.seed)) as batches, closing(iter(batches)) as stream:
            strengths = lone_strengths(encoder, next(stream))
        seconds, memory = _trial(job, data, engine or Engine())
        cache = sum(path.stat().st_size for path in data.training.path.parent.iterdir())
    lines = [f"Rows: {describe_counts(census)}."]
    lines.append(describe_features(preparation.spec, encoder, census))
    leaks = [
        {"feature": name, "label": label, "strength": it} for (name, label), it in strengths.items() if it >= LEAKING
    ]
    warnings = [
        f"{leak['feature']} alone all but gives {leak['label']} away (strength {leak['strength']:.3f} of 1). "
        f"If it is not known when a row is scored, leave it out with --ignore {leak['feature']}"
        for leak in leaks
    ]
    for target in encoder.targets:
        if target.counts and (fewest := min(target.counts)) < _RARE_CLASS_ROWS:
            rarest = target.classes[target.counts.index(fewest)]
            warnings.append(f"{target.name} is {rarest!r} in only {fewest:,} rows, so its metrics will be noisy")
    unseen = census.unseen_rates
    if job.test is not None:
        test = TableBatches(encoder, job.open(job.test), _SAMPLE_ROWS, **asdict(job.reading))
        for _ in test:
            pass
        lines += [f"Test data: {test.census.used:,} rows.", *describe_census(test.census)]
        for what, ours, theirs in (
            ("unseen", census.unseen_rates, unseen := test.census.unseen_rates),
            ("missing", census.missing_rates, test.census.missing_rates),
        ):
            warnings += [
                f"{name} is {what} in {rate:.0%} of the test data, against {ours[name]:.0%} in training"
                for name, rate in theirs.items()
                if rate > ours[name] + _DRIFT
            ]
    epoch = f"{seconds:.1f} s" if seconds < 60 else timedelta(seconds=round(seconds))
    lines.append(f"Expect about {epoch} an epoch and {memory / 1e6:,.0f} MB. The cache takes {cache / 1e6:,.0f} MB.")
    if memory > job.memory_mb * 1e6:
        warnings.append(f"the model needs more than the limit of {job.memory_mb:,} MB; raise min_count or --memory")
    lines += [f"Warning: {warning}." for warning in warnings] or ["No column gives a label away."]
    features = {
        name: {"kind": each.kind, "missing": census.missing_rates.get(name), "unseen": unseen.get(name)}
        for name, each in encoder.spec.named.items()
    }
    labels, costs = [asdict(target) for target in encoder.targets], (memory / 1e6, cache / 1e6, seconds)
    return Findings(census.used, census.rejected, features, labels, leaks, warnings, *costs, "\n".join(lines))


def _trial(job: TableJob, data: Prepared, engine: Engine) -> tuple[float, int]:
    """The seconds of an epoch, and the bytes of the whole run."""
    recipe = Recipe.of(job, data.training.rows, data.validation is not None)
    trainer = make_trainer(job, recipe, build_task(job, data.encoder), data.encoder, engine, progress=False)
    with closing(PieceBatches(data.training, recipe.batch_size, job.seed)) as batches, closing(iter(batches)) as stream:
        report = trainer.fit(list(islice(stream, _TRIAL_STEPS)))
        trainer.predictor()
        best_epoch = sum(trainer.scope.held(name).nbytes for name in trainer.step_program.updates)
        return recipe.rows / report.rows_per_second, memory_bytes() + best_epoch
