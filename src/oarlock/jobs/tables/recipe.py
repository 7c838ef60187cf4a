"""The settings of a run that its job leaves open, and its trainer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from oarlock import optim
from oarlock.errors import JobError
from oarlock.features.declared import Category
from oarlock.features.encoder import Encoder
from oarlock.features.pretrained import load_vectors
from oarlock.graph import parameters
from oarlock.jobs.tables.job import TableJob
from oarlock.jobs.tables.tasks import Task
from oarlock.runtime import Engine, Scope
from oarlock.train import Trainer

_DENSE_BELOW = 1 << 19
_EMBEDDINGS, _LINEAR = "id_vectors", "id_scalars"
_PATIENT_STEPS = 400
_MOST_STEPS = 20_000
_UNVALIDATED_STEPS = 1500


@dataclass(frozen=True)
class Recipe:
    rows: int
    batch_size: int
    learning_rate: float
    epochs: int
    patience: int

    @staticmethod
    def of(job: TableJob, rows: int, validated: bool) -> Recipe:
        """Small tables get small batches and more epochs, and large ones larger batches, which are quicker."""
        if rows < 500_000:
            usual = 2 ** min(max(int(math.log2(rows / 32)), 4), 8)
        else:
            usual = 2 ** min(int(math.log2(rows / 1000)) + 1, 11)
        batch_size = job.batch_size or usual
        steps = math.ceil(rows / batch_size)
        epochs = max(_MOST_STEPS // steps, 10) if validated else math.ceil(_UNVALIDATED_STEPS / steps)
        rate = job.learning_rate or (2e-3 if rows < 50_000 else 1e-3) * math.sqrt(max(batch_size / 256, 1))
        patience = job.patience or max(math.ceil(_PATIENT_STEPS / steps), 2 if steps < 5000 else 1)
        return Recipe(rows, batch_size, rate, job.epochs or epochs, patience)


def make_trainer(
    job: TableJob, recipe: Recipe, task: Task, encoder: Encoder, engine: Engine, progress: bool
) -> Trainer:
    used = {parameter.name for parameter in parameters(task.loss)}
    for name, table in task.fields.tables.items():
        if table.weight.name in used:
            l2 = job.linear_l2 if name == _LINEAR else job.embedding_l2 * task.l2_share
            optim.configure(task.loss, table.weight.name, l2=l2 / recipe.rows)
    average = optim.ExponentialAverage(job.average) if job.average else None
    return Trainer(
        task.loss,
        optim.Adam(recipe.learning_rate, average=average, dense_below=_DENSE_BELOW, catch_up=True),
        task.metrics,
        outputs=task.outputs,
        schema=encoder,
        scope=Scope(seed=job.seed),
        progress=progress,
        **engine.options,
    )


def start_from_vectors(task: Task, encoder: Encoder, scope: Scope, tell: Callable[[str], object]) -> None:
    for feature in encoder.spec.features:
        if isinstance(feature, Category) and feature.vectors:
            if _EMBEDDINGS not in task.fields.tables:
                raise JobError(f"{feature.name} has pretrained vectors, and this model has no embeddings to start")
            scope.initialize(table := task.fields.tables[_EMBEDDINGS].weight)
            found = load_vectors(encoder, feature, scope.storage(table.name))
            keys = len(encoder.vocabularies[feature.name])
            tell(f"{feature.name}: {found:,} of {keys:,} keys start from the vectors in {feature.vectors}.")
