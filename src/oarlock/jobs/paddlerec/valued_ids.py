"""PaddleRec's logistic regression and AutoInt, in whose data every field is an id with a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from oarlock import nn
from oarlock.features import Fields
from oarlock.graph import Array, Initializer, Value, ops
from oarlock.jobs.clicks import click_metrics
from oarlock.jobs.paddlerec import valued_lines
from oarlock.jobs.paddlerec.recipe import Recipe, Task, full_key, line_reading, start_from
from oarlock.jobs.settings import Settings
from oarlock.models import ZOO, ClickModel, slot_layout
from oarlock.nn import init
from oarlock.nn.checks import fixed_size


class _ValuedFields(Fields):
    """Whatever an id looks up is multiplied by its value."""

    def __init__(self, rows: int, count: int, table_init: Initializer, padding_id: int | None = None) -> None:
        super().__init__(slot_layout(rows, count, 0), table_init=table_init, padding_id=padding_id)

    def looked_up(self, width: int, name: str = "id_vectors") -> list[Value]:
        return [self.table(width, name)(self.ids) * ops.input("values", self.ids.shape)[..., None]]

    def task(self, model: ClickModel, loss: Value, parse: Callable[..., dict[str, Array]]) -> Task:
        read = line_reading(partial(parse, count=self.count, table_rows=self.layout.table_rows))
        return Task(loss, {"score": model.score}, click_metrics(model.score, model.label), read)


def _logistic_regression(settings: Settings) -> Task:
    """The loss is the batch's sum, plus an L1 penalty on each table row that it uses."""
    rows, count = settings.whole(full_key("sparse_feature_number")) + 1, settings.whole(full_key("num_field"))
    fields = _ValuedFields(rows, count, init.truncated_normal(0.1), padding_id=0)
    model = ClickModel(ZOO["lr"](fields))
    used = fields.table(1, "id_scalars")(ops.unique(fields.ids.reshape(-1))[0])
    total = model.loss * ops.size_value(model.label.shape[0]).astype("float32")
    return fields.task(model, total + settings.amount(full_key("reg")) * abs(used).sum(), valued_lines.named)


def _autoint(settings: Settings) -> Task:
    """Each projection has a ReLU, and each layer ends in layer norm."""
    rows, count, width, heads = (settings.whole(full_key(key)) for key in _AUTOINT_SIZES)
    residual, scaled, wide = (settings.flag(full_key(key), False) for key in _AUTOINT_FLAGS)
    fields = _ValuedFields(rows, count, init.normal(0.01))
    x = first = fields.vectors(width)
    for place, size in enumerate(settings.sizes(full_key("attn_layer_sizes"), at_least=1)):
        layer = nn.FieldAttention(
            size, heads, residual=residual, scaled=scaled, activation=nn.relu, name=f"attention_{place}"
        )
        x = nn.LayerNorm(eps=1e-8, name=f"norm_{place}")(layer(x))  # Its ReLU would find nothing below 0.
    logits = _head("head")(x.flatten(1))[:, 0]
    if wide:
        logits = logits + start_from(fields.linear(), {"id_scalars": init.normal(0.001)})
    if deep := settings.sizes(full_key("fc_sizes")):
        logits = logits + _head("deep.head")(_autoint_layers(first.flatten(1), deep))[:, 0]
    model = ClickModel(logits)
    return fields.task(model, model.loss, valued_lines.positional)


def _head(name: str) -> nn.Linear:
    return nn.Linear(1, weight_init=init.xavier_normal(), bias_init=init.normal(), name=name)


def _autoint_layers(x: Value, widths: Sequence[int]) -> Value:
    """The first layer has no batch norm and no ReLU."""
    for place, width in enumerate(widths):
        start = init.normal((2 / (fixed_size("autoint", x, 1) + width)) ** 0.5)
        x = nn.Linear(width, weight_init=start, bias_init=start, name=f"deep.linear_{place}")(x)
        if place:
            x = nn.relu(nn.BatchNorm(eps=1e-3, momentum=0.01, name=f"deep.norm_{place}")(x))
    return x


_AUTOINT_SIZES = ("feature_number", "num_field", "embedding_dim", "head_num")
_AUTOINT_FLAGS = ("use_residual", "scaling", "use_wide")

RECIPES = {
    "logistic_regression": Recipe(
        "logistic regression",
        ("sparse_feature_number", "num_field", "reg"),
        _logistic_regression,
        readers=("criteo_lr_reader",),
    ),
    "autoint": Recipe("AutoInt", (*_AUTOINT_SIZES, *_AUTOINT_FLAGS, "attn_layer_sizes", "fc_sizes"), _autoint),
}
