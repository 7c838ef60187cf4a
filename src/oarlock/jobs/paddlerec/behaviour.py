"""PaddleRec's DIN, DIEN and BST. All join an item's and its category's vectors, and give the candidate its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oarlock import nn, optim
from oarlock.data import Batch, line_formats
from oarlock.errors import JobError
from oarlock.graph import Array, Initializer, Ragged, Value, ops, ragged_input
from oarlock.graph.ops.sources import size_value
from oarlock.graph.ragged import OFFSETS
from oarlock.jobs.clicks import click_metrics
from oarlock.jobs.paddlerec.recipe import Recipe, Task, full_key, line_reading, start_from
from oarlock.jobs.settings import Settings
from oarlock.models import ClickModel
from oarlock.nn import init
from oarlock.train.batches import Batches

Shapes = Mapping[str, tuple[int, int]]
"""The rows and the width of each table, by the name of its ids."""

_ZERO, _USUAL = init.constant(0), init.xavier_uniform()


def _table_shape(settings: Settings, kind: str) -> tuple[int, int]:
    return settings.whole(full_key(f"{kind}_count")), settings.whole(full_key(f"{kind}_emb_size"))


def _looked_up(shapes: Shapes, ids: Iterable[Value], start: Initializer, prefix: str, padding_id: int | None) -> Value:
    tables = (
        nn.Embedding(*shape, padding_id=padding_id, weight_init=start, name=prefix + name)
        for name, shape in shapes.items()
    )
    return ops.concat([table(each) for table, each in zip(tables, ids, strict=True)], 1)


def _candidates(shapes: Shapes, start: Initializer, prefix: str = "", padding_id: int | None = None) -> Value:
    return _looked_up(shapes, (ops.input(name, ("batch",), "int64") for name in shapes), start, prefix, padding_id)


def _history_ids(shapes: Shapes) -> list[Ragged]:
    first, *others = shapes
    ids = ragged_input(first, (), "int64")
    return [ids, *(ragged_input(name, (), "int64", like=ids) for name in others)]


def _history(shapes: Shapes, start: Initializer, padding_id: int | None = None) -> Ragged:
    ids = _history_ids(shapes)
    return ids[0].with_rows(_looked_up(shapes, (each.rows for each in ids), start, "", padding_id))


def _item_shapes(settings: Settings, ending: str = "") -> Shapes:
    return {f"item{ending}": _table_shape(settings, "item"), f"category{ending}": _table_shape(settings, "cat")}


def _din(settings: Settings) -> Task:
    shapes, history = _item_shapes(settings), _history(_item_shapes(settings, "_history"), _USUAL)
    width = sum(shape[1] for shape in shapes.values())
    attention = nn.TargetAttention(softmax_scale=width**-0.5, name="attention")
    interest = attention(history, _candidates(shapes, _USUAL, "attention_"))
    interest = nn.Linear(width, weight_init=_USUAL, bias_init=_ZERO, name="interest")(interest)
    return _interest_task(settings, ops.concat([interest, _candidates(shapes, _USUAL)], 1))


def _dien(settings: Settings) -> Task:
    """The first GRU serves the auxiliary loss alone, and the second is a plain one over the weighted steps."""
    shapes, lists = _item_shapes(settings), _item_shapes(settings, "_history")
    history, width = _history(lists, _USUAL, 0), sum(shape[1] for shape in shapes.values())
    attention = nn.TargetAttention(softmax_scale=width**-0.5, name="attention")
    weights = attention.weights(history, _candidates(shapes, _USUAL, "attention_", 0))
    _, (interest,) = nn.GRU(width, name="evolution")(history.with_rows(weights[:, None] * history.rows))

    states, _ = nn.GRU(width, 2, name="extractor")(history)
    negatives = _looked_up(lists, (_redrawn(each.rows) for each in _history_ids(lists)), _USUAL, "negative_", 0)
    auxiliary = nn.next_step_loss(states, history.rows, negatives).mean()
    task = _interest_task(settings, ops.concat([interest, _candidates(shapes, _USUAL, "", 0)], 1))
    return replace(task, loss=ops.by_mode(task.loss + auxiliary, task.loss))


def _redrawn(ids: Value) -> Value:
    return ids[ops.random_bits(ids.shape).astype("int64") % size_value(ids.shape[0])]


def _interest_task(settings: Settings, features: Value) -> Task:
    (items, _), (categories, _) = _item_shapes(settings).values()
    logits = nn.MLP([80, 40, 1], nn.sigmoid, weight_init=_USUAL, bias_init=_ZERO, name="deep")(features)
    logits += _candidates({"item": (items, 1)}, _ZERO, "bias_of_")
    model, rate = ClickModel(logits), settings.positive(full_key("optimizer.learning_rate_base_lr"))
    return Task(
        nn.binary_cross_entropy_with_logits(logits[:, 0], model.label).mean(),
        {"score": model.score},
        click_metrics(model.score, model.label),
        line_reading(partial(line_formats.din, items=items, categories=categories)),
        optimizer=optim.SGD(rate),
    )


def _bst(settings: Settings) -> Task:
    def whole(key: str) -> int:
        return settings.whole(full_key(key))

    shapes = [_table_shape(settings, kind) for kind in ("item", "cat", "position")]
    lists = dict(zip(("history", "cate", "position"), shapes, strict=True))
    singles = dict(zip(("target", "target_cate", "target_position"), shapes, strict=True))
    width, heads = whole("d_model"), whole("n_head")
    if {sum(shape[1] for shape in shapes), heads * whole("d_value"), heads * whole("d_key")} != {width}:
        raise JobError(
            f"{settings.place(full_key('d_model'))}: d_model must equal the sum of the three embedding sizes, "
            "n_head * d_key and n_head * d_value"
        )
    user = {"userid": (whole("user_count"), width)}
    rate = settings.share(full_key("dropout_rate"), 0.0)
    commands = settings.text(full_key("postprocess_cmd"), "da")  # PaddleRec reads it for preprocess_cmd too.
    if set(commands) - set("da"):
        raise JobError(f"{settings.place(full_key('postprocess_cmd'))}: postprocess_cmd may hold only d and a")
    # This key's value only switches the dropout on.
    switched_on = settings.share(full_key("prepostprocess_dropout"), 0.0) and "d" in commands
    processed = partial(nn.dropout, p=rate if switched_on else 0)

    def small(shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        return np.asarray(init.truncated_normal(0.1 / shape[1] ** 0.5)(shape, generator))

    history = _history(lists, small)
    x = ops.concat([_candidates(singles, small), history.rows])
    attention = nn.MultiHeadAttention(heads, scale=1, dropout=rate, name="attention")
    x = processed(x + _self_attention(attention, processed(x), history))
    feed_forward = nn.MLP([whole("d_inner_hid"), width], nn.leaky_relu, name="feed_forward")
    x = processed(processed(x + nn.dropout(feed_forward(x), rate)))

    # The logit is a sum over the user, the candidate and each step.
    deep = nn.MLP([*settings.sizes(full_key("fc_sizes")), 1], nn.leaky_relu, name="deep")
    batch = ops.arange(history.count)
    terms = deep(ops.concat([_candidates(user, small), x]))
    logits = ops.segment_sum(terms, ops.concat([batch, batch, history.owners]), history.count)
    starts = dict.fromkeys(("attention", "feed_forward", "deep"), init.fan_in_normal(0.1))
    model = ClickModel(start_from(logits, {**starts, "*.bias": _ZERO}))
    counts = {name: shape[0] for name, shape in (singles | user).items()}
    read = line_reading(
        partial(line_formats.bst, singles=counts, lists={name: shape[0] for name, shape in lists.items()})
    )
    return Task(
        model.loss,
        {"score": model.score},
        click_metrics(model.score, model.label),
        lambda *arguments: _WithPlaces(read(*arguments)),
        optimizer=optim.Adagrad(0.001, eps=1e-6),
    )


def _self_attention(attention: nn.MultiHeadAttention, x: Value, history: Ragged) -> Value:
    """`x` holds the candidates and then all steps. Only here are they padded, to as many as the input `places`."""
    places, batch = ops.input("places", ("places",), "int64"), ops.arange(history.count)[:, None]
    present = places <= history.lengths[:, None]
    sources = ops.where(
        present & (places > 0), ops.size_value(history.count) + history.offsets[:-1, None] + places - 1, batch
    )
    padded = attention(x[sources], mask=present)
    steps = history.owners * places.shape[0] + places[history.positions + 1]
    return ops.concat([padded[:, 0], padded.reshape(-1, x.shape[1])[steps]])


@dataclass(frozen=True)
class _WithPlaces:
    """Adds `places`, which counts from 0 to the length of the batch's longest history."""

    source: Batches

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.source:
            assert isinstance(batch, Batch)
            batch["places"] = np.arange(np.diff(batch["history" + OFFSETS]).max() + 1)
            yield batch


_TABLE_KEYS = ("item_count", "item_emb_size", "cat_count", "cat_emb_size")
_INTEREST_KEYS = (*_TABLE_KEYS, "optimizer.learning_rate_base_lr")
_BST_KEYS = """
    position_count position_emb_size user_count d_model d_key d_value n_head d_inner_hid fc_sizes dropout_rate
    postprocess_cmd prepostprocess_dropout
"""

RECIPES = {
    "din": Recipe("DIN", _INTEREST_KEYS, _din, readers=("dinReader",)),
    "dien": Recipe("DIEN", _INTEREST_KEYS, _dien, readers=("dien_reader",)),
    "bst": Recipe(
        "BST", (*_TABLE_KEYS, *_BST_KEYS.split()), _bst, readers=("amazon_reader",), telling_key="d_inner_hid"
    ),
}
