"""PaddleRec's multi-task models. Each tower ends in a softmax of two, and the loss is the sum of the tasks'."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from oarlock import nn
from oarlock.data import line_formats
from oarlock.data.line_reader import Parse
from oarlock.errors import JobError
from oarlock.graph import Array, Initializer, Value, ops
from oarlock.jobs.paddlerec.recipe import Recipe, Task, full_key, line_reading
from oarlock.jobs.settings import Settings
from oarlock.metrics import AUC
from oarlock.models.clicks import LOSS_EPSILON
from oarlock.nn import init

_TENTH, _ZERO = init.constant(0.1), init.constant(0)


def _task(scores: Mapping[str, Value], parse: Parse) -> Task:
    labels = ops.input("labels", ("batch", len(scores)))
    loss = nn.binary_cross_entropy(ops.stack(list(scores.values()), 1), labels, LOSS_EPSILON).sum(1).mean()
    metrics = [AUC(score, labels[:, at]).named(f"auc_{name}") for at, (name, score) in enumerate(scores.items())]
    return Task(loss, scores, metrics, line_reading(parse))


def _second_of_two(logits: Value) -> Value:
    return nn.sigmoid(logits[..., 1] - logits[..., 0])


def _expect(settings: Settings, key: str, wanted: int, why: str) -> None:
    if settings.whole(full_key(key)) != wanted:
        raise JobError(f"{settings.place(full_key(key))}: {key} must be {wanted}, since {why}")


def _powers_of_ten(shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Every weight of the first of several parallel networks starts at 0.1, of the second at 0.01, and so on."""
    return np.broadcast_to(0.1 ** np.arange(1, shape[1] + 1)[:, None], shape)


def _census_numbers(settings: Settings, tasks_key: str) -> Value:
    _expect(settings, tasks_key, 2, "the census data has two labels")
    return ops.input("dense", ("batch", settings.whole(full_key("feature_size"))))


def _census_task(settings: Settings, x: Value, start: Initializer) -> Task:
    widths = [settings.whole(full_key("tower_size")), 2]
    scores = _second_of_two(nn.ParallelMLP(2, widths, weight_init=start, bias_init=_TENTH, name="towers")(x))
    parse = partial(line_formats.census, width=settings.whole(full_key("feature_size")))
    return _task({"income": scores[:, 0], "marital": scores[:, 1]}, parse)


def _share_bottom(settings: Settings) -> Task:
    width = settings.whole(full_key("bottom_size"))
    bottom = nn.Linear(width, weight_init=init.xavier_uniform(), bias_init=_ZERO, name="bottom")
    return _census_task(settings, nn.relu(bottom(_census_numbers(settings, "task_num"))), _TENTH)


def _gated(tasks_key: str, count_keys: tuple[str, ...], settings: Settings) -> Task:
    width = settings.whole(full_key("expert_size"))
    counts = [settings.repeats(full_key(key)) for key in count_keys]
    experts = nn.GatedExperts(2, [width], *counts, weight_init=_powers_of_ten, bias_init=_TENTH, name="experts")
    return _census_task(settings, experts(_census_numbers(settings, tasks_key)), _powers_of_ten)


def _esmm(settings: Settings) -> Task:
    fields = len(line_formats.ALI_CCP_FIELDS)
    _expect(settings, "num_field", fields, "the Ali-CCP data has so many fields")
    rows, width = (settings.whole(full_key(f"sparse_feature_{key}")) for key in ("number", "dim"))
    length = settings.whole(full_key("max_len"), 3)
    table = nn.Embedding(rows, width, padding_id=0, weight_init=init.uniform(-1, 1), name="id_vectors")
    x = table(ops.input("ids", ("batch", fields, length), "int64")).sum(2).flatten(1)

    def tower(name: str) -> Value:
        widths = [*settings.sizes(full_key(f"{name}_fc_sizes")), 2]
        return _second_of_two(nn.MLP(widths, weight_init=init.fan_in_normal(), bias_init=_ZERO, name=name)(x))

    click = tower("ctr")
    parse = partial(line_formats.ali_ccp, table_rows=rows, length=length)
    return _task({"ctr": click, "ctcvr": click * tower("cvr")}, parse)


def _census_recipe(title: str, build: Callable[[Settings], Task], *keys: str) -> Recipe:
    return Recipe(title, ("feature_size", "tower_size", *keys), build, readers=("census_reader",))


_PLE_KEYS = ("shared_num", "exp_per_task", "level_number")
_ESMM_KEYS = ("sparse_feature_number", "sparse_feature_dim", "num_field", "max_len", "ctr_fc_sizes", "cvr_fc_sizes")

RECIPES = {
    "share_bottom": _census_recipe("shared-bottom model", _share_bottom, "bottom_size", "task_num"),
    "mmoe": _census_recipe(
        "MMoE", partial(_gated, "gate_num", ("expert_num",)), "gate_num", "expert_num", "expert_size"
    ),
    "ple": _census_recipe("PLE", partial(_gated, "task_num", _PLE_KEYS), *_PLE_KEYS, "task_num", "expert_size"),
    "esmm": Recipe("ESMM", _ESMM_KEYS, _esmm, readers=("esmm_reader",)),
}
