"""PaddleRec's NCF and MIND, each with the measures of its own evaluation script."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oarlock import nn
from oarlock.data import line_formats
from oarlock.data.line_reader import LineReader
from oarlock.data.next_items import NextItems
from oarlock.errors import JobError
from oarlock.features import Fields, IdField, Layout
from oarlock.graph import Array, Value, ops, ragged_input
from oarlock.jobs.clicks import click_metrics
from oarlock.jobs.paddlerec.recipe import Recipe, Role, Task, full_key, line_reading, start_from
from oarlock.jobs.settings import Settings
from oarlock.metrics import Custom, Mean, Metric
from oarlock.models import ZOO, ClickModel
from oarlock.models.retrieval.parts import Retrieval
from oarlock.nn import init
from oarlock.train.batches import Batches

_ZERO = init.constant(0)
_NCF_CANDIDATES, _NCF_TOP, _MIND_TOP = 100, 10, 20


def _ncf(settings: Settings) -> Task:
    users, items, factors = (settings.whole(full_key(key)) for key in ("num_users", "num_items", "mf_dim"))
    first, *deep = settings.sizes(full_key("fc_layers"), at_least=2)
    modes = {"NCF_NeuMF": (factors, first // 2), "NCF_GMF": (factors, 0), "NCF_MLP": (0, first // 2)}
    if (mode := settings.text(full_key("mode"))) not in modes:
        raise JobError(f"{settings.place(full_key('mode'))}: mode must be one of {', '.join(modes)}, not {mode!r}")
    fields = Fields(Layout((IdField("user", 0, users), IdField("item", users, items))))
    logits = ZOO["ncf"](fields, factors=modes[mode][0], width=modes[mode][1], deep=deep)
    model = ClickModel(
        start_from(logits, {"*.weight": init.fan_in_normal(), "id_vectors": init.normal(0.01), "*.bias": _ZERO})
    )

    def parse(lines: Any) -> dict[str, Array]:
        user, item, label = line_formats.id_table(lines, {"user": users, "item": items, "label": 2}).values()
        return {"ids": np.column_stack([user, users + item]), "label": label.astype(np.float32)}

    metrics = click_metrics(model.score, model.label)
    places = np.arange(_NCF_CANDIDATES)
    gains = {"hit_rate": places < _NCF_TOP, "ndcg": (places < _NCF_TOP) / np.log2(places + 2)}
    ranked = [
        Custom(partial(_mean_gain, each), model.score, model.label, name=f"{name}@{_NCF_TOP}")
        for name, each in gains.items()
    ]
    return Task(model.loss, {"score": model.score}, metrics, line_reading(parse), test_metrics=[*metrics, *ranked])


def _mean_gain(gains: Array, scores: Array, labels: Array) -> float:
    """Each run of rows is one user's candidates, and earns the gain of its best positive's rank. Ties go against it."""
    runs = np.arange(len(scores)) // len(gains)
    best = np.full(runs[-1] + 1, -np.inf)
    np.maximum.at(best, runs[labels > 0], scores[labels > 0])
    ranks = np.bincount(runs[(labels == 0) & (scores >= best[runs])], minlength=len(best))
    return float(np.where(best > -np.inf, gains[np.minimum(ranks, len(gains) - 1)], 0).mean())


def _mind(settings: Settings) -> Task:
    def whole(key: str, default: int | None = None, at_least: int = 1) -> int:
        return settings.whole(full_key(key), default, at_least)

    count, width, length = whole("item_count", None, _MIND_TOP + 1), whole("embedding_dim", 64), whole("maxlen", 30)
    if whole("hidden_size", 64) != width:
        raise JobError(f"{settings.place(full_key('hidden_size'))}: hidden_size must equal embedding_dim")
    table = nn.Embedding(count, width, padding_id=0, weight_init=init.xavier_uniform(), name="items")
    spread = settings.positive(full_key("capsual.init_std"), 1.0)
    routing = nn.InterestCapsules(
        whole("capsual.max_k", 4),
        width,
        length,
        whole("capsual.iters", 3),
        normalize_steps=True,
        routing_std=spread,
        weight_init=init.normal(spread),
        name="capsules",
    )
    capsules = routing(ragged_input("history", (), "int64").map(table))
    interests = nn.relu(nn.Linear(width, weight_init=init.xavier_uniform(), bias_init=_ZERO, name="deep")(capsules))

    items = ops.input("item", ("batch",), "int64")
    queries = nn.label_aware_attention(interests, table(items), settings.positive(full_key("pow_p"), 1.0))
    # Item i above 0 is drawn with a chance in proportion to log((i + 2) / (i + 1)), so small ids count as popular.
    draws = ops.random_uniform((whole("neg_samples", 100),), "float64")
    drawn = (2 * ops.exp(draws * math.log((count + 1) / 2))).astype("int64") - 1
    positive = (queries * table(items)).sum(1) - _log_chance(items)
    negative = ops.einsum("bw,nw->bn", queries, table(drawn)) - _log_chance(drawn)
    losses = nn.sampled_softmax(positive, negative, items, drawn)
    top = Retrieval(items, losses, nn.best_scores(interests, table.weight)).top(_MIND_TOP, first_item=1)
    steps, seed = settings.whole("runner.batches_per_epoch", 1000), settings.whole("runner.seed", 0, at_least=0)

    def read(path: Path, batch_size: int, role: Role) -> Batches:
        if role == "train":
            return NextItems(path, count, length, batch_size, steps, seed)
        return LineReader(path, partial(line_formats.mind_users, items=count, length=length), batch_size)

    wanted = ops.input("wanted", ("batch", length), "int64")
    return Task(losses.mean(), top, [], read, test_metrics=_mind_metrics(top["items"], wanted))


def _log_chance(items: Value) -> Value:
    return ops.log(ops.log1p(1 / (items.astype("float32") + 1)))


def _mind_metrics(found: Value, wanted: Value) -> Sequence[Metric]:
    """`wanted` is padded with 0. As in PaddleRec, the ideal of NDCG ranks first only the items that were found."""
    hits = (found[..., None] == wanted[:, None]).astype("float32").max(2)
    discounts = ops.constant(1 / np.log2(np.arange(_MIND_TOP) + 2), "float32")
    ideal = ops.where(ops.arange(_MIND_TOP) < ops.maximum(hits.sum(1, keepdims=True), 1), discounts, 0).sum(1)
    recall = hits.sum(1) / (wanted > 0).astype("float32").sum(1)
    means = {"recall": recall, "ndcg": hits @ discounts / ideal, "hit_rate": hits.max(1)}
    return [Mean(values).named(f"{name}@{_MIND_TOP}") for name, values in means.items()]


_MIND_KEYS = """
    item_count embedding_dim hidden_size neg_samples maxlen pow_p capsual.iters capsual.max_k capsual.init_std
    runner.batches_per_epoch
"""

RECIPES = {
    "ncf": Recipe(
        "NCF",
        ("num_users", "num_items", "mf_dim", "mode", "fc_layers"),
        _ncf,
        readers=("movielens_reader",),
    ),
    "mind": Recipe("MIND", tuple(_MIND_KEYS.split()), _mind, readers=("mind_reader", "mind_infer_reader")),
}
