"""PaddleRec's ranking models that wire the zoo's layers otherwise than their papers do."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from oarlock import nn, optim
from oarlock.errors import JobError
from oarlock.graph import Value, ops
from oarlock.jobs.clicks import slot_fields
from oarlock.jobs.paddlerec.criteo import (
    DEEP_START,
    SLOT_KEYS,
    UNIFORM,
    ZERO,
    click_task,
    normalised_layers,
    schema_and_width,
    slot_schema,
    small_rows,
)
from oarlock.jobs.paddlerec.recipe import Recipe, Task, full_key, start_from
from oarlock.jobs.settings import Settings
from oarlock.models.ranking.difm import reweighed_machine
from oarlock.models.ranking.parts import hidden, perceptron
from oarlock.nn import init

# DeepFEFM looks a number from 0 to 1 up in the table, in so many steps from this row on.
_NUMBER_STEPS, _FIRST_NUMBER_ROW = 100_000, 1_000_002


def _layers_ending_in(settings: Settings, name: str, last: int, reason: str) -> list[int]:
    sizes = settings.sizes(key := full_key(name), at_least=1)
    if sizes[-1] != last:
        raise JobError(f"{settings.place(key)}: {key} must end in {last}, {reason}, and ends in {sizes[-1]}")
    return sizes


def _dcn(settings: Settings) -> Task:
    """One cross layer is applied again and again, and the loss has the squares of its inputs times its weight."""
    schema, width = schema_and_width(settings)
    deep = settings.sizes(full_key("fc_sizes"), at_least=1)
    x = first = slot_fields(schema, small_rows(width), padding_id=0).flat(width)
    cross, penalties = nn.VectorCross("cross"), []
    for _ in range(settings.repeats(full_key("cross_num"))):
        below, x = x, cross(first, x)
        penalties.append(((below * cross.parameters["weight"]) ** 2).sum())
    start = init.normal((deep[-1] + len(schema.id_slots) + schema.dense_width) ** -0.5)
    logits = nn.Linear(1, weight_init=start, bias_init=ZERO, name="head")(ops.concat([hidden(first, deep), x], 1))
    task = click_task(start_from(logits, {**DEEP_START, "cross": small_rows(width)}), schema)
    return replace(task, loss=sum(penalties, task.loss))


def _dlrm(settings: Settings) -> Task:
    """Every layer has a ReLU and batch norm, even the one that gives the two logits."""
    schema, width = schema_and_width(settings)
    if (count := settings.whole(key := full_key("num_field"))) != len(schema.id_slots):
        raise JobError(f"{settings.place(key)}: {key} must be the {len(schema.id_slots)} id slots, and is {count}")
    fields = slot_fields(schema, init.truncated_normal())
    bottom = _layers_ending_in(settings, "bot_layer_sizes", width, "which is sparse_feature_dim")
    numbers = normalised_layers(fields.numbers, bottom, "bottom")
    dots = nn.pairwise_dots(ops.concat([*fields.looked_up(width), numbers[:, None]], 1))
    top = _layers_ending_in(settings, "top_layer_sizes", 2, "a logit for each class")
    return click_task(normalised_layers(ops.concat([numbers, dots], 1), top, "deep"), schema)


def _deepfefm(settings: Settings) -> Task:
    """The numbers are cut to 0 to 1 and looked up, and the pairs' matrices stay as they start."""
    schema, width = schema_and_width(settings)
    if schema.table_rows <= (last := _FIRST_NUMBER_ROW + _NUMBER_STEPS):
        key = full_key("sparse_feature_number")
        raise JobError(f"{settings.place(key)}: {key} must be above {last}, as DeepFEFM looks numbers up in the table")
    fields = slot_fields(schema, small_rows(width), padding_id=0)
    fields.numbers = ops.clip(fields.numbers, 0, 1)
    (ids,), terms = fields.looked_up(width), fields.scalars()
    # The maximum keeps a compiler from fusing the product with the sum, whose rounding decides the row.
    steps = ops.maximum(fields.numbers * _NUMBER_STEPS, 0)
    numbers = fields.table(width)((steps + _FIRST_NUMBER_ROW).astype("int64"))
    pairs = nn.FieldEmbeddedDots("pairs")(ops.concat([ids, numbers], 1))
    x = ops.concat([ids.flatten(1), terms[:, len(schema.id_slots) :], pairs], 1)
    # It drops a fifth both before and after each ReLU, and from the result.
    deep = nn.dropout(perceptron(x, settings.sizes(full_key("fc_sizes")), 1, dropout=0.36), 0.2)
    logits = start_from(terms.sum(1) + pairs.sum(1) + deep[:, 0], {**DEEP_START, "pairs": small_rows(width)})
    optim.configure(logits, ["id_*", "number_scalars"], l2=1e-6)
    optim.configure(logits, "deep.*.weight", l2=1e-7)
    task = click_task(optim.configure(logits, "pairs", trainable=False), schema)
    adagrad = settings.text(full_key("optimizer.class"), "Adam") == "Adagrad"
    return replace(task, optimizer=partial(optim.Adagrad, eps=1e-6)) if adagrad else task


def _difm(settings: Settings) -> Task:
    """The numbers make one field and a term of their own, and the factors pass through a softmax."""
    slots, numbers, rows, width, heads, head_width = (settings.whole(full_key(key)) for key in _DIFM_SIZES)
    fields = slot_fields(schema := slot_schema(slots, numbers, rows), UNIFORM)

    def first_and_rest(first: Value, name: str, columns: int) -> Value:
        return ops.concat([first[:, None], *fields.looked_up(columns, name)], 1)

    bottom = _layers_ending_in(settings, "dense_layers_size", width, "which is sparse_feature_dim")
    number_field = normalised_layers(fields.numbers, bottom, "bottom")
    number_term = nn.Linear(1, weight_init=init.xavier_uniform(), bias_init=ZERO, name="wide")(fields.numbers)
    x, scalars = first_and_rest(number_field, "id_vectors", width), first_and_rest(number_term, "id_scalars", 1)
    attended = nn.FieldAttention(heads * head_width, heads, scaled=True, name="attention")(x)
    deep = _layers_ending_in(settings, "fen_layers_size", slots + 1, "one more than sparse_field_num")
    by_vector = normalised_layers(attended.flatten(1), [slots + 1], "vector_factors")
    factors = nn.softmax(by_vector + normalised_layers(x.flatten(1), deep, "bit_factors"))
    logits = reweighed_machine(scalars[..., 0], x, factors) + normalised_layers(number_field, [1], "head")
    return click_task(start_from(logits, {"attention": init.truncated_normal()}), schema)


_DIFM_SIZES = (
    "sparse_field_num",
    "dense_feature_dim",
    "sparse_feature_num",
    "sparse_feature_dim",
    "att_head_num",
    "att_factor_dim",
)

RECIPES = {
    "dcn": Recipe("DCN", (*SLOT_KEYS, "fc_sizes", "cross_num"), _dcn, readers=("reader",)),
    "dlrm": Recipe("DLRM", (*SLOT_KEYS, "num_field", "bot_layer_sizes", "top_layer_sizes"), _dlrm),
    "deepfefm": Recipe("DeepFEFM", (*SLOT_KEYS, "fc_sizes"), _deepfefm),
    "difm": Recipe("DIFM", (*_DIFM_SIZES, "dense_layers_size", "fen_layers_size"), _difm),
}
