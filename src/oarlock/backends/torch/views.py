"""Ops that make or rearrange elements. Where padding would land among the real ones, they are gathered instead."""

from __future__ import annotations

import itertools
import math

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame, along, fitted, picked
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.graph.node import Node
from oarlock.graph.ops.sources import Arange, Constant
from oarlock.graph.ops.views import Broadcast, Concat, Reshape, Slice
from oarlock.graph.ops.windows import OverlapAdd, Windows
from oarlock.graph.sizes import Shape, Size, product


def constant(frame: Frame, op: Constant, node: Node) -> Tensor:
    """A step that is to be fused is not given its scalars, so that they become part of its code."""
    if (given := frame.constants.get(node.key)) is not None:
        return given
    return torch.full((), op.array.item(), dtype=torch_dtype(node.outputs[0].dtype), device=frame.place)


def arange(frame: Frame, op: Arange, node: Node) -> Tensor:
    numbers = frame.arange(frame.held(op.length))
    return numbers if op.start == 0 else numbers + frame.actual(op.start)


def reshape(frame: Frame, op: Reshape, node: Node, x: Tensor) -> Tensor:
    return reshaped(frame, x, node.inputs[0].shape, op.shape)


def reshaped(frame: Frame, x: Tensor, old: Shape, new: Shape) -> Tensor:
    if _padded_blocks(frame, old) == _padded_blocks(frame, new):
        return x.reshape(frame.shape(new))
    flat = places = frame.arange(1).reshape(())
    for axis, size in enumerate(new):
        flat = flat * frame.actual(size) + along(frame.arange(frame.held(size)), axis, len(new))
    for axis, size in reversed(list(enumerate(old))):
        length = frame.actual(size).clamp(min=1) if frame.is_padded(size) else max(frame.held(size), 1)
        places, flat = places + flat % length * math.prod(x.shape[axis + 1 :]), flat // length
    return picked(x.reshape(-1), 0, places)


def _padded_blocks(frame: Frame, shape: Shape) -> list[tuple[Size, int]]:
    """The real and the held length of each run of elements that padding follows."""
    blocks = (shape[axis:] for axis, size in enumerate(shape) if frame.is_padded(size))
    return [(product(block), math.prod(frame.shape(block))) for block in blocks]


def broadcast(frame: Frame, op: Broadcast, node: Node, x: Tensor) -> Tensor:
    shape = frame.shape(op.shape)
    return x.reshape([size if axis in op.axes else 1 for axis, size in enumerate(shape)]).expand(shape)


def slice_(frame: Frame, op: Slice, node: Node, x: Tensor) -> Tensor:
    length, start = frame.held(op.length), frame.actual(op.start)
    if isinstance(start, int):
        low, high = sorted((start, start + (length - 1) * op.step))
        if length and low >= 0 and high < x.shape[op.axis]:
            x = x[(slice(None),) * op.axis + (slice(low, high + 1, abs(op.step)),)]
            return x.flip(op.axis) if op.step < 0 else x
    return picked(x, op.axis, start + op.step * frame.arange(length))


def concat(frame: Frame, op: Concat, node: Node, *pieces: Tensor) -> Tensor:
    joined, (*starts, total) = torch.cat(pieces, op.axis), op.offsets(node.input_types)
    if not any(map(frame.is_padded, starts)):
        return fitted(joined, op.axis, frame.held(total))
    places = sources = frame.arange(frame.held(total))
    held_starts = itertools.accumulate(piece.shape[op.axis] for piece in pieces)
    for start, held_start in zip(map(frame.actual, starts[1:]), held_starts, strict=False):
        sources = torch.where(places >= start, places - start + held_start, sources)
    return picked(joined, op.axis, sources)


def windows(frame: Frame, op: Windows, node: Node, x: Tensor) -> Tensor:
    if 0 in (shape := frame.shape(node.outputs[0].shape)):
        return x.new_empty(shape)
    rank, axes = (
        len(op.counts),
        zip(frame.shape(op.counts), frame.shape(op.taps), op.strides, op.dilations, strict=True),
    )
    for axis, (count, taps, stride, dilation) in enumerate(axes, op.axis):
        span = (taps - 1) * dilation + 1
        x = fitted(x, axis, (count - 1) * stride + span).unfold(axis, span, stride)[..., ::dilation]
    return x.movedim(tuple(range(-rank, 0)), tuple(range(op.axis + rank, op.axis + 2 * rank)))


def overlap_add(frame: Frame, op: OverlapAdd, node: Node, x: Tensor) -> Tensor:
    """Each place gathers from the few windows that cover it, which fuses and needs no atomic adds."""
    if not x.numel():
        return x.new_zeros(frame.shape(node.outputs[0].shape))
    rank = len(op.lengths)
    x = frame.masked(x, node.inputs[0].shape, 0, range(op.axis, op.axis + 2 * rank))
    axes = zip(frame.shape(op.lengths), op.strides, op.dilations, strict=True)
    for axis, (length, stride, dilation) in enumerate(axes, op.axis):
        x = x.movedim(op.axis + rank, axis + 1)
        (count, taps), place = x.shape[axis : axis + 2], frame.arange(length)[:, None]
        covering = (taps - 1) * dilation // stride + 1
        if covering < taps:
            window = place // stride - frame.arange(covering)
        else:
            window = (place - frame.arange(taps) * dilation) // stride
        tap = (place - window * stride) // dilation if covering < taps else frame.arange(taps).expand(length, taps)
        hits = (window * stride + tap * dilation == place) & (window >= 0) & (window < count) & (tap < taps)
        terms = x[(slice(None),) * axis + (window.clamp(0, count - 1), tap.clamp(max=taps - 1))]
        x = torch.where(along(hits, axis, x.ndim), terms, 0).sum(axis + 1, dtype=x.dtype)
    return x
