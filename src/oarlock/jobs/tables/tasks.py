"""A model over fitted features: its outputs, its loss and its metrics."""

from __future__ import annotations

import difflib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock import models, nn
from oarlock.errors import JobError
from oarlock.features import Fields
from oarlock.features.encoder import Encoder
from oarlock.features.kernels import FIRST_KEY
from oarlock.features.targets import Target
from oarlock.graph import Program, Value, namespace, ops
from oarlock.jobs.settings import MAX_REPEATS
from oarlock.jobs.tables.job import TableJob
from oarlock.jobs.tables.retrieval import TOP, retrieval_metrics
from oarlock.metrics import AUC, MAE, RMSE, Accuracy, CrossEntropy, LogLoss, Metric

_REPEATING = ("crosses", "blocks", "levels", "experts", "shared", "own", "rounds")


@dataclass(frozen=True)
class Task:
    """All that training needs of a model. A model with a loss of its own needs only to make one of these."""

    fields: Fields
    loss: Value
    outputs: dict[str, Value]
    metrics: Sequence[Metric]
    finish: Program | None = None
    """To run on the training rows once the weights are final."""
    l2_share: float = 1.0
    """How much of the job's penalty on embeddings applies."""


def model_function(job: TableJob) -> Callable[..., Any]:
    """Checked against the job's options, before any data is read."""
    for name, count in job.model_options.items() if isinstance(job.model, str) else ():
        if name in _REPEATING and isinstance(count, int) and count > MAX_REPEATS:
            raise JobError(f"the model's option {name} is {count:,}, and the limit is {MAX_REPEATS:,}")
    zoo: dict[str, Callable[..., Any]] = {**models.ZOO, **models.RETRIEVERS}
    if not callable(function := zoo.get(job.model.lower()) if isinstance(job.model, str) else job.model):
        near = difflib.get_close_matches(str(job.model), zoo, 1)
        hint = f"did you mean {near[0]}?" if near else f"choose from {', '.join(zoo)}"
        raise JobError(f"there is no model {job.model!r}; {hint}")
    leading = (None,) if job.retrieves else (None, 1)
    try:
        (signature := inspect.signature(function)).bind(*leading, **_own_options(job))
    except TypeError as error:
        options = list(signature.parameters)[len(leading) :]
        unknown = [name for name in _own_options(job) if name not in options]
        cause = f"has no option {unknown[0]!r}" if unknown else f"is called as model(fields, outputs), and {error}"
        raise JobError(f"the model {cause}; its options: {', '.join(options) or 'none'}") from None
    return function


def _own_options(job: TableJob) -> dict[str, Any]:
    return {name: option for name, option in job.model_options.items() if not (job.retrieves and name == "top")}


def _retrieval_task(job: TableJob, encoder: Encoder) -> Task:
    """It has no metrics, since searching all items at each step would take longer than training."""
    with namespace():
        model = model_function(job)(fields := Fields(encoder.layout), **_own_options(job))
    top = job.model_options.get("top", min(TOP, len(encoder.vocabularies[encoder.spec.item])))
    weights = label_inputs(encoder)[1]
    losses = model.losses if weights is None else model.losses * weights
    # NCF multiplies small vectors without normalising them, and the usual penalty would hold them at 0.
    share = 0.01 if model_function(job) is models.RETRIEVERS["ncf_retrieval"] else 1.0
    return Task(fields, losses.mean(), model.top(top, FIRST_KEY), (), model.index, share)


def build_task(job: TableJob, encoder: Encoder) -> Task:
    if job.retrieves:
        return _retrieval_task(job, encoder)
    targets, width = encoder.targets, sum(target.width for target in encoder.targets)
    if not targets:
        raise JobError("the job has no label; name its column with --label")
    with namespace():
        logits = model_function(job)(fields := Fields(encoder.layout), width, **job.model_options)
    if not isinstance(logits, Value) or logits.shape != (fields.ids.shape[0], width):
        got = logits.type if isinstance(logits, Value) else type(logits).__name__
        raise JobError(f"the model must give logits of shape (batch, {width}), and gave {got}")
    if len(targets) == 1 and targets[0].task == "binary":  # A rare label's base rate would take many steps to learn.
        logits = logits + math.log(targets[0].counts[1] / targets[0].counts[0])
    (labels, weights), outputs, losses, start = label_inputs(encoder), {}, [], 0
    for target, label in zip(targets, labels, strict=True):
        own = logits[:, start : (start := start + target.width)]
        outputs[output_name(encoder, target)], loss = _head(target, own, label)
        losses.append(loss)
    losses = [loss if weights is None else loss * weights for loss in (*losses, *fields.losses)]
    return Task(fields, sum(losses[1:], losses[0]).mean(), outputs, metrics_of(encoder, outputs))


def _head(target: Target, logits: Value, label: Value) -> tuple[Value, Value]:
    """The output, and each row's loss."""
    if target.task == "multiclass":
        return nn.softmax(logits), nn.cross_entropy(logits, label)
    if target.task == "binary":
        return nn.sigmoid(logits[:, 0]), nn.binary_cross_entropy_with_logits(logits[:, 0], label)
    standard = (label - target.mean) / target.deviation
    return logits[:, 0] * target.deviation + target.mean, nn.squared_error(logits[:, 0], standard)


def output_name(encoder: Encoder, target: Target) -> str:
    return "score" if len(encoder.targets) == 1 else f"score_{target.name}"


def label_inputs(encoder: Encoder) -> tuple[list[Value], Value | None]:
    """Each target's values, and the rows' weights, whose mean over the training rows is 1."""
    matrix = ops.input("label", ("batch", len(encoder.targets)))
    labels = [
        matrix[:, place].astype("int64" if target.task == "multiclass" else "float32")
        for place, target in enumerate(encoder.targets)
    ]
    return labels, ops.input("weight", ("batch",)) if encoder.spec.weight else None


def metrics_of(encoder: Encoder, outputs: Mapping[str, Value]) -> list[Metric]:
    """They need only a saved model's outputs. With several labels, a name is like `click/auc`."""
    (labels, weights), metrics = label_inputs(encoder), []
    if encoder.spec.item:
        return retrieval_metrics(encoder, outputs["items"], weights)
    for target, label in zip(encoder.targets, labels, strict=True):
        inputs = outputs[output_name(encoder, target)], label, weights
        own: list[Metric]
        if target.task == "multiclass":
            own = [Accuracy(*inputs), CrossEntropy(*inputs).named("logloss")]
        else:
            own = [AUC(*inputs), LogLoss(*inputs)] if target.task == "binary" else [RMSE(*inputs), MAE(*inputs)]
        metrics += own if len(labels) == 1 else [each.named(f"{target.name}/{each.name}") for each in own]
    return metrics
