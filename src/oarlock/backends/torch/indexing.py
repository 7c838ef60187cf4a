"""Ops that go by ids. A bad id fails the step and is then clamped: on a GPU, using it would end the process."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from oarlock.backends.torch.frame import BAD_ID, Frame, along, picked
from oarlock.backends.torch.tensors import stored
from oarlock.backends.torch.views import reshaped
from oarlock.graph import Value
from oarlock.graph.node import Node
from oarlock.graph.ops.indexing import SegmentSum, Take, Unique, fitting_constant
from oarlock.graph.ops.segments import Head, Owners, SegmentMax
from oarlock.graph.ops.sorting import Argsort
from oarlock.graph.sizes import Size

_MOST_RECOMPUTED = 2  # A computed table whose entries are each taken more often than this is stored first.


def usable_ids(frame: Frame, value: Value, ids: Tensor, height: Size) -> Tensor:
    """`ids` as one list, all inside the held `height` if that is not 0."""
    if (value.key, height) not in frame.checked_ids:
        if ids.numel() and not _are_known_to_fit(value, height):
            lowest, highest = frame.masked(ids, value.shape, 0).amin(), frame.masked(ids, value.shape, -1).amax()
            rows = frame.actual(height)
            frame.report((lowest < 0) | (highest >= rows), BAD_ID, torch.where(lowest < 0, lowest, highest), rows)
            ids = ids.clamp(0, max(frame.held(height) - 1, 0))
        frame.checked_ids[value.key, height] = ids.reshape(-1)
    return frame.checked_ids[value.key, height]


def _are_known_to_fit(ids: Value, height: Size) -> bool:
    if isinstance(ids.node.op, Unique):
        return ids.index == 1 and height == ids.node.outputs[0].shape[0]
    return fitting_constant(ids, height) is not None


def take(frame: Frame, op: Take, node: Node, table: Tensor, ids: Tensor) -> Tensor:
    places = usable_ids(frame, node.inputs[1], ids, node.inputs[0].shape[op.axis])
    shape = frame.shape(node.outputs[0].shape)
    if not table.numel():
        return table.new_zeros(shape)
    if node.inputs[0].node.inputs and len(places) > _MOST_RECOMPUTED * table.shape[op.axis]:
        table = stored(table)
    return table.index_select(op.axis, places).reshape(shape)


def segment_sum(frame: Frame, op: SegmentSum, node: Node, rows: Tensor, ids: Tensor) -> Tensor:
    places, end = usable_ids(frame, node.inputs[1], ids, op.segments), op.axis + ids.ndim
    sums = rows.new_zeros(frame.shape(node.outputs[0].shape))
    if not sums.numel():
        return sums
    rows = frame.masked(rows, node.inputs[0].shape, 0, range(op.axis, end))
    return sums.index_add_(op.axis, places, rows.reshape((*rows.shape[: op.axis], len(places), *rows.shape[end:])))


def segment_max(frame: Frame, op: SegmentMax, node: Node, rows: Tensor, ids: Tensor) -> Tensor:
    places = usable_ids(frame, node.inputs[1], ids, op.segments)
    largest = rows.new_full(frame.shape(node.outputs[0].shape), -math.inf)
    if not largest.numel():
        return largest
    rows = frame.masked(rows, node.inputs[0].shape, -math.inf, [0])
    return largest.scatter_reduce_(0, along(places, 0, rows.ndim).expand(rows.shape), rows, "amax")


def put(frame: Frame, op: object, node: Node, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    # Given a plain `index_copy`, Inductor writes into a broadcast table as if it had all its elements.
    copy = table.clone(memory_format=torch.contiguous_format)
    return copy.index_copy_(0, *agreeing_rows(frame, node, table, ids, rows))


def agreeing_rows(frame: Frame, node: Node, table: Tensor, ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A put's ids and rows, such that equal ids have equal rows, so that they can be written in any order."""
    listed = node.inputs[1]
    ids, (count,) = usable_ids(frame, listed, ids, node.inputs[0].shape[0]), listed.shape
    if not len(table) or not len(ids):
        return ids[:0], rows[:0]
    padded, distinct = frame.is_padded(count), isinstance(listed.node.op, Unique) and listed.index == 0
    if distinct and not padded:
        return ids, rows
    sources = frame.masked(frame.arange(len(ids)), listed.shape, 0)  # Padding repeats the first entry.
    ids = ids[sources] if padded else ids
    if not distinct:
        sources = ids.new_zeros(len(table)).scatter_reduce_(0, ids, sources, "amax")[ids]
    rows = rows.index_select(0, sources)
    return ids, torch.where(frame.actual(count) > 0, rows, table.index_select(0, ids)) if padded else rows


def unique(frame: Frame, op: Unique, node: Node, ids: Tensor) -> tuple[Tensor, Tensor]:
    shape, listed = node.inputs[0].shape, (node.inputs[0].type.size,)
    flat = reshaped(frame, ids, shape, listed)
    flat = frame.masked(flat, listed, flat[:1]).contiguous()
    ordered, order = flat.sort(stable=True)
    first = order[torch.searchsorted(ordered, flat)]
    is_first = frame.masked(first == frame.arange(len(flat)), listed, False)
    places = (is_first.cumsum(0) - 1).clamp(min=0)[first]
    frame.found[op.count] = is_first.sum()
    return torch.zeros_like(flat).index_copy_(0, places, flat), reshaped(frame, places, listed, shape)


def head(frame: Frame, op: Head, node: Node, rows: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    failed = (count < 0) | (count > frame.actual(node.inputs[0].shape[0]))
    frame.check(failed, op)
    frame.found[op.count] = torch.where(failed, 0, count)
    return rows, count


def owners(frame: Frame, op: Owners, node: Node, offsets: Tensor) -> tuple[Tensor, Tensor]:
    shape, total = node.inputs[0].shape, frame.actual(op.total)
    last = picked(offsets, 0, frame.arange(1) + (frame.actual(shape[0]) - 1))[0]
    edges = frame.masked(offsets, shape, last)
    frame.check((edges[0] != 0) | (last != total) | (edges[1:] < edges[:-1]).any(), op)
    return torch.searchsorted(edges.contiguous(), frame.arange(frame.held(op.total)), right=True) - 1, offsets


def argsort(frame: Frame, op: Argsort, node: Node, x: Tensor) -> Tensor:
    """The sort is stable, so padding that equals the last element in the order stays last."""
    if x.is_floating_point():  # A GPU may sort by bits, where NaN and 0 have signs.
        x, last = torch.where(x.isnan(), math.nan, torch.where(x == 0, 0, x)), -math.inf if op.descending else math.nan
    else:
        last = torch.iinfo(x.dtype).min if op.descending else torch.iinfo(x.dtype).max
    keys = frame.masked(x, node.inputs[0].shape, last, [x.ndim - 1])
    return keys.argsort(dim=-1, descending=op.descending, stable=True)[..., : op.count]
