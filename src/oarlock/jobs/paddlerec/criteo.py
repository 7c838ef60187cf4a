"""What PaddleRec's jobs on Criteo's log share: the slots, the loss, and Paddle's ways of starting weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from oarlock import nn
from oarlock.data import SlotSchema
from oarlock.data.slot_schema import MAX_SLOTS
from oarlock.graph import Initializer, Value, ops
from oarlock.jobs.clicks import click_metrics, slot_reading
from oarlock.jobs.paddlerec.recipe import Task, full_key
from oarlock.jobs.settings import Settings
from oarlock.models import ClickModel
from oarlock.nn import init

SLOT_KEYS = ("sparse_inputs_slots", "sparse_feature_number", "sparse_feature_dim", "dense_input_dim")
ZERO, ONE, UNIFORM = init.constant(0), init.constant(1), init.uniform(-1, 1)
DEEP_START = {"deep": init.fan_in_normal(), "deep.*.bias": ZERO}


def slot_schema(id_slots: int, numbers: int, table_rows: int) -> SlotSchema:
    id_slots = min(id_slots, MAX_SLOTS + 1)  # The schema refuses that many, and naming more would only take time.
    return SlotSchema(
        id_slots=tuple(str(slot + 1) for slot in range(id_slots)), dense_width=numbers, table_rows=table_rows
    )


def schema_and_width(settings: Settings) -> tuple[SlotSchema, int]:
    """What SLOT_KEYS say."""
    rows = settings.whole(full_key("sparse_feature_number"))
    slots = settings.whole(full_key("sparse_inputs_slots"), at_least=2) - 1  # It counts the label.
    schema = slot_schema(slots, settings.whole(full_key("dense_input_dim")), rows)
    return schema, settings.whole(full_key("sparse_feature_dim"))


def small_rows(width: int) -> Initializer:
    return init.truncated_normal(0.1 / width**0.5)


def fan_in_truncated(shape: tuple[int, ...], generator: np.random.Generator) -> ArrayLike:
    return init.truncated_normal(shape[0] ** -0.5)(shape, generator)


def normalised_layers(x: Value, widths: Sequence[int], name: str) -> Value:
    """Linear, ReLU and batch norm for each width, the last one too."""
    for place, width in enumerate(widths):
        linear = nn.Linear(width, weight_init=fan_in_truncated, bias_init=ZERO, name=f"{name}.linear_{place}")
        x = nn.BatchNorm(name=f"{name}.norm_{place}")(nn.relu(linear(x)))
    return x


def click_task(logits: Value, schema: SlotSchema) -> Task:
    """One logit a row has PaddleRec's log loss. Two are classes, with a softmax's cross-entropy."""
    if logits.shape[1:] == (2,):
        label, margin = ops.input("label", ("batch",)), logits[:, 1] - logits[:, 0]
        score, loss = nn.sigmoid(margin), nn.binary_cross_entropy_with_logits(margin, label).mean()
    else:
        model = ClickModel(logits)
        score, loss, label = model.score, model.loss, model.label
    return Task(loss, {"score": score}, click_metrics(score, label), slot_reading(schema), schema=schema)
