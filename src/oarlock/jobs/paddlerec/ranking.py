"""PaddleRec's ranking models that are the zoo's, with its sizes, starting weights and penalties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from oarlock import nn, optim
from oarlock.data import SlotSchema
from oarlock.features import Fields
from oarlock.graph import Value, ops
from oarlock.interop.paddlerec import read_paddlerec_weights
from oarlock.jobs.clicks import slot_fields
from oarlock.jobs.paddlerec.criteo import (
    DEEP_START,
    ONE,
    SLOT_KEYS,
    UNIFORM,
    ZERO,
    click_task,
    schema_and_width,
    small_rows,
)
from oarlock.jobs.paddlerec.recipe import Recipe, Task, full_key, start_from
from oarlock.jobs.settings import Settings
from oarlock.models import ZOO, slot_layout
from oarlock.nn import init

_DEEP = full_key("fc_sizes")


def xdeepfm_task(
    schema: SlotSchema,
    width: int = 9,
    cin: Sequence[int] = (200, 200, 200),
    deep: Sequence[int] = (400, 400),
    batch_size: int = 512,
) -> Task:
    """By default at the sizes of the full Criteo job."""
    logits = ZOO["xdeepfm"](
        slot_fields(schema, small_rows(width)), width=width, cin=cin, deep=deep, usual_batch=batch_size
    )
    start_from(logits, {"number_*": ONE, "deep": init.fan_in_normal(0.1), "deep.*.bias": ZERO})
    return click_task(optim.configure(logits, ["cin.weight_*", "cin.readout", "deep.*.weight"], l2=1e-4), schema)


def _xdeepfm(settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    cin = settings.sizes(full_key("layer_sizes_cin"), at_least=1)
    deep, batch_size = settings.sizes(full_key("layer_sizes_dnn")), settings.whole("runner.train_batch_size", 512)
    return xdeepfm_task(schema, width, cin, deep, batch_size)


def _deepfm(settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    logits = ZOO["deepfm"](
        slot_fields(schema, small_rows(width), padding_id=0), width=width, deep=settings.sizes(_DEEP)
    )
    return click_task(start_from(logits, DEEP_START), schema)


def _machine(name: str, settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    logits = ZOO[name](slot_fields(schema, small_rows(width)), width=width)
    return click_task(start_from(logits, {"number_*": ONE}), schema)


def _dnn(settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    logits = ZOO["dnn"](slot_fields(schema, UNIFORM), 2, width=width, deep=settings.sizes(_DEEP))
    return click_task(start_from(logits, DEEP_START), schema)


def _wide_deep(settings: Settings) -> Task:
    """The wide part reads the numbers alone."""
    schema, width = schema_and_width(settings)
    fields = slot_fields(schema, UNIFORM)
    wide = nn.Linear(1, weight_init=init.truncated_normal(schema.dense_width**-0.5), bias_init=ZERO, name="wide")
    deep = start_from(ZOO["dnn"](fields, width=width, deep=settings.sizes(_DEEP)), DEEP_START)
    return click_task(wide(fields.numbers) + deep, schema)


def _gatenet(settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    logits = ZOO["gatenet"](
        slot_fields(schema, UNIFORM),
        width=width,
        deep=settings.sizes(_DEEP, at_least=1),
        embedding_gate="scalar" if settings.flag(full_key("use_embedding_gate"), False) else "none",
        hidden_gate=settings.flag(full_key("use_hidden_gate"), False),
    )
    return click_task(
        start_from(logits, {**DEEP_START, "head.weight": init.fan_in_normal(), "head.bias": ZERO}), schema
    )


class _ProjectedNumbers(Fields):
    """One linear layer turns log(1 + x) of all the numbers into as many more fields."""

    def flat(self, width: int) -> Value:
        size = len(self.layout.numbers) * width
        projection = nn.Linear(size, weight_init=init.xavier_uniform(), bias_init=ZERO, name="numbers")
        return ops.concat([self.looked_up(width)[0].flatten(1), projection(ops.log1p(self.numbers))], 1)


def _dcn_v2(settings: Settings) -> Task:
    schema, width = schema_and_width(settings)
    slots, numbers = len(schema.id_slots), schema.dense_width
    deep, stacked = settings.sizes(_DEEP, at_least=1), settings.flag(full_key("is_Stacked"), False)
    rank, experts = settings.whole(full_key("low_rank"), 32), settings.repeats(full_key("num_experts"), 4)
    mixture = settings.flag(full_key("use_low_rank_mixture"), False)
    logits = ZOO["dcn_v2"](
        _ProjectedNumbers(slot_layout(schema.table_rows, slots, numbers), table_init=small_rows(width), padding_id=0),
        width=width,
        crosses=settings.repeats(full_key("cross_num")),
        deep=deep,
        stacked=stacked,
        rank=rank if mixture else None,
        experts=experts,
        dropout=0.75,  # It drops half both before and after each ReLU.
    )
    head = init.normal((deep[-1] + (0 if stacked else slots * numbers)) ** -0.5)
    start_from(logits, {**DEEP_START, "head.weight": head, "*.bias": ZERO})
    if mixture:  # Paddle's Xavier rule reads an (experts, size, rank) stack as a convolution with `rank` taps.
        size = (slots + numbers) * width
        outer, core = (init.normal((2 / (rank * (each + experts))) ** 0.5) for each in (size, rank))
        gate = init.uniform(-(bound := (6 / (size + 1)) ** 0.5), bound)
        start_from(logits, {"cross_*.down": outer, "cross_*.up": outer, "cross_*.core": core, "gate.weight": gate})
    else:
        start_from(logits, {"cross_*.weight": init.xavier_uniform()})
    task = click_task(optim.configure(logits, "deep.*.weight", l2=1e-7), schema)
    limit = settings.positive(full_key("optimizer.clip_by_norm"), 10.0)
    return replace(task, optimizer=partial(optim.Adam, clip_norm=limit))


_DCN_V2_KEYS = "cross_num is_Stacked use_low_rank_mixture low_rank num_experts optimizer.clip_by_norm"

RECIPES = {
    "fm": Recipe("FM", SLOT_KEYS, partial(_machine, "fm")),
    "ffm": Recipe("FFM", SLOT_KEYS, partial(_machine, "ffm")),
    "dnn": Recipe("DNN", (*SLOT_KEYS, _DEEP), _dnn),
    "wide_deep": Recipe("Wide & Deep", (*SLOT_KEYS, _DEEP), _wide_deep),
    "deepfm": Recipe("DeepFM", (*SLOT_KEYS, _DEEP), _deepfm, import_weights=read_paddlerec_weights),
    "xdeepfm": Recipe(
        "xDeepFM",
        (*SLOT_KEYS, "layer_sizes_cin", "layer_sizes_dnn"),
        _xdeepfm,
        telling_key="layer_sizes_cin",
        import_weights=read_paddlerec_weights,
    ),
    "gatenet": Recipe("GateNet", (*SLOT_KEYS, _DEEP, "use_embedding_gate", "use_hidden_gate"), _gatenet),
    "dcn_v2": Recipe("DCN-v2", (*SLOT_KEYS, _DEEP, *_DCN_V2_KEYS.split()), _dcn_v2, readers=("reader",)),
}
