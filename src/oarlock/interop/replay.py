"""Replays sample inputs through an export, and refuses it unless it gives the model's own scores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.data import SlotReader, SlotSchema
from oarlock.data.files import read_rows_array
from oarlock.errors import DataError, ExportError, FeedError, IdError
from oarlock.graph import Array, Program, ops
from oarlock.graph.node import rewrite
from oarlock.graph.sizes import resolve
from oarlock.graph.types import FLOATS
from oarlock.interop.samples import Feeds, batch_symbol, guessed_feeds, made_up_rows
from oarlock.runtime.feeds import conform, with_ragged_unpacked
from oarlock.train import SavedModel
from oarlock.train.batches import row_counter

BATCH_SIZES = (1, 1000)
_MOST_ELEMENTS = 2**27
"""Of any one value. The large batch shrinks to fit, as it must for large images."""
_USUAL_QUANTILE = 0.9
_TIED_SHARE = 0.005
"""Of whole-number results, such as the likeliest class, how many rounding may tip the other way, at the least."""

Scorer = Callable[[Feeds], Mapping[str, Array]]
"""Runs an export. It is given exactly the program's inputs, contiguous and of their types; ragged ones are flat."""


@dataclass(frozen=True)
class Sample:
    rows: int
    feeds: Feeds
    outputs: dict[str, Array]
    """The model's own."""


@dataclass(frozen=True)
class Replay:
    batch_sizes: list[int]
    difference: float
    """The largest, as a share of the score's own size or of `usual_size`, whichever is more."""
    tipped: int
    """The whole-number results that differ."""


def without_state(model: SavedModel) -> tuple[SavedModel, dict[str, Array]]:
    """What a run updates, such as a memory, becomes the input NAME and the output NAME.next. Also gives it."""
    program = model.program
    if not program.updates:
        return model, {}
    variables = {name: program.variables[name] for name in program.updates}
    fed = {x.key: ops.input(name, x.shape, x.dtype) for name, x in variables.items()}
    names = [*program.outputs, *(f"{name}.next" for name in variables)]
    pure = Program(dict(zip(names, rewrite(program.results, replacing=fed), strict=True)))
    state = {name: model.executor.scope.provide(x).copy() for name, x in variables.items()}
    return SavedModel(pure, model.executor, model.schema), state


def take_samples(model: SavedModel, data: Any = None, state: Feeds | None = None, **reading: Any) -> list[Sample]:
    """One row and a large batch, from `data` or else made up. `reading` is for `open_table`.

    `data` is what the model scores: a table, slot text or a .npy file. A model of tensors also takes a dict of feeds.
    `state` is fed along with each.
    """
    state = state or {}
    if isinstance(data, Mapping) and not model.reads_tables:
        return [_sample(model, {**state, **data})]
    sizes = dict.fromkeys(min(rows, _most_rows(model.program)) for rows in BATCH_SIZES)
    if data is None and not model.reads_tables:
        return [_guessed_sample(model, rows, state) for rows in sizes]
    return [_sample(model, {**state, **_first_rows(model, data, rows, state, reading)}) for rows in sizes]


def replay(samples: Sequence[Sample], scorer: Scorer, tolerance: float) -> Replay:
    largest, tipped = 0.0, 0
    for sample in samples:
        given = scorer(sample.feeds)
        for name, expected in sample.outputs.items():
            got, subject = np.asarray(given[name]), f"at batch {sample.rows:,}, the export's {name}"
            if (got.shape, got.dtype) != (expected.shape, expected.dtype):
                raise _mismatch(f"{subject} is {got.dtype}{[*got.shape]}, not {expected.dtype}{[*expected.shape]}")
            if expected.dtype.name in FLOATS:
                largest = max(largest, difference := _difference(got, expected))
                if not difference <= tolerance:
                    raise _mismatch(f"{subject} differs from the model's by {difference:.2g}, over {tolerance:g}")
            else:
                tipped += (count := int(np.count_nonzero(got != expected)))
                if count > max(_TIED_SHARE, tolerance) * expected.size:
                    raise _mismatch(f"{subject} differs from the model's in {count:,} of {expected.size:,} places")
    return Replay([sample.rows for sample in samples], largest, tipped)


def usual_size(scores: Array) -> float:
    """What rounding is in proportion to: at least 1, and unmoved by a few huge scores or a mask such as −1e9."""
    sizes = np.unique(abs(scores[np.isfinite(scores)].astype(np.promote_types(scores.dtype, np.float32))))
    return max(float(sizes[int(_USUAL_QUANTILE * (sizes.size - 1))]), 1) if sizes.size else 1


def _difference(got: Array, expected: Array) -> float:
    if not (finite := np.isfinite(expected) & np.isfinite(got)).all():
        if not np.array_equal(got[~finite].astype(float), expected[~finite].astype(float), equal_nan=True):
            return np.inf
        got, expected = got[finite], expected[finite]
    usual, expected = usual_size(expected), expected.astype(np.float64)
    return float((abs(got.astype(np.float64) - expected) / np.maximum(abs(expected), usual)).max(initial=0))


def _mismatch(fault: str) -> ExportError:
    return ExportError(f"nothing was written: {fault}. If rounding explains that, allow for it with --tolerance")


def _sample(model: SavedModel, given: Mapping[str, Any]) -> Sample:
    program, outputs = model.program, model.predict(given)
    flat = with_ragged_unpacked(program.signature, given)
    feeds = {name: np.array(conform(name, flat[name], value.type), order="C") for name, value in program.inputs.items()}
    return Sample(row_counter(program)(feeds), feeds, {name: np.array(array) for name, array in outputs.items()})


def _guessed_sample(model: SavedModel, rows: int, state: Feeds) -> Sample:
    for feeds in guessed_feeds(model, rows):
        try:
            return _sample(model, feeds | state)
        except (FeedError, IdError) as error:
            fault = error
    raise ExportError(f"the model refuses made-up inputs ({fault}); give real ones to replay, with --data")


def _first_rows(model: SavedModel, data: Any, rows: int, state: Feeds, reading: Mapping[str, Any]) -> Mapping[str, Any]:
    batches: Iterable[Mapping[str, Any]]
    if model.reads_tables:
        from oarlock.features.streaming import TableBatches

        if data is None:
            data, reading = made_up_rows(model.encoder, rows), {"header": True}
        batches = TableBatches(model.encoder, data, rows, labelled=False, **reading)
    elif isinstance(model.schema, SlotSchema):
        batches = SlotReader(data, model.schema, rows, labelled=False)
    elif len(inputs := model.program.inputs.keys() - state) == 1:
        return dict.fromkeys(inputs, read_rows_array(data)[:rows])
    else:
        raise DataError(f"{os.fspath(data)}: a file feeds one input, and this model has {len(inputs)}; use ok.export")
    with closing(iter(batches)) as stream:
        return {name: np.array(array) for name, array in next(stream).items()}


def _most_rows(program: Program) -> int:
    batch, rows = batch_symbol(program), max(BATCH_SIZES)

    def largest(rows: int) -> int:
        sizes = dict.fromkeys(program.symbols, 1) | {batch or "": rows}
        return max(resolve(count, sizes) for count in program.element_counts)

    while rows > 2 and largest(rows) > max(_MOST_ELEMENTS, largest(1)):
        rows //= 2
    return rows
