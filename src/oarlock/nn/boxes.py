"""Boxes, as (x1, y1, x2, y2) along the last axis: overlap, suppression, and pooling over regions."""

from __future__ import annotations

import itertools
import math

import numpy as np

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.types import FLOATS
from oarlock.nn.checks import expect_count, image_shape
from oarlock.nn.spatial import PerAxis, channels_first, channels_last, per_axis


def expect_boxes(title: str, *values: Value) -> None:
    for boxes in values:
        if boxes.ndim < 2 or boxes.shape[-1] != 4 or boxes.dtype not in FLOATS:
            refuse(f"{title}: wants floats of shape (..., boxes, 4), got {boxes.type}")


def box_iou(a: Value, b: Value) -> Value:
    """Intersection over union of each box of `a` (..., n, 4) with each of `b` (..., m, 4). Empty boxes give 0."""
    expect_boxes("box_iou", a, b)
    ax1, ay1, ax2, ay2 = (a[..., None, n] for n in range(4))
    bx1, by1, bx2, by2 = (b[..., None, :, n] for n in range(4))
    width, height = ops.minimum(ax2, bx2) - ops.maximum(ax1, bx1), ops.minimum(ay2, by2) - ops.maximum(ay1, by1)
    shared = ops.maximum(width, 0) * ops.maximum(height, 0)
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return shared / ops.where(union > 0, union, 1)


def picked(rows: Value, places: Value) -> Value:
    """For `rows` (..., n, width) and `places` (..., m), the rows at those places: (..., m, width)."""
    return ops.take_along_axis(rows, ops.broadcast_to(places[..., None], (*places.shape, rows.shape[-1])), -2)


def nms(boxes: Value, scores: Value, iou_threshold: float, limit: int, *, labels: Value | None = None) -> Value:
    """Non-maximum suppression: the places of up to `limit` boxes, best first, padded with −1.

    A box is dropped if it overlaps a better, kept one by more than `iou_threshold`, or if its score is −∞ or NaN.
    With `labels`, only boxes of one label compete. Any axes before the boxes' are separate problems.
    """
    expect_boxes("nms", boxes)
    expect_count("nms", "limit", limit)
    for each in (scores, scores if labels is None else labels):
        if each.shape != boxes.shape[:-1]:
            refuse(f"nms: wants one score, and any label, for each box, got {boxes.type}, {each.type}")
    # One more box, which is never kept, gives an empty list something to look up.
    boxes = ops.pad_axis(ops.stop_gradient(boxes), -2, 0, 1)
    scores = ops.pad_axis(ops.stop_gradient(ops.where(scores == scores, scores, -math.inf)), -1, 0, 1, -math.inf)
    labels = None if labels is None else ops.pad_axis(labels, -1, 0, 1)

    def keep_best(left: Value, _: Value) -> tuple[Value, Value]:
        best = left.argmax()[..., None]
        beaten = box_iou(picked(boxes, best), boxes)[..., 0, :] > iou_threshold
        if labels is not None:
            beaten = beaten & (labels == ops.take_along_axis(labels, best))
        done = beaten | (ops.arange(left.shape[-1]) == best)
        place = ops.where(ops.take_along_axis(left, best) > -math.inf, best, -1)[..., 0]
        return ops.where(done, -math.inf, left), place

    kept: Value = ops.scan(keep_best, scores, ops.arange(limit))[1]
    return kept.transpose(*range(1, kept.ndim), 0)


def roi_pool(x: Value, regions: Value, output_size: PerAxis, spatial_scale: float = 1.0) -> Value:
    """Max-pools each region (image, x1, y1, x2, y2) to (channels, *output_size), as in Fast R-CNN (Girshick, 2015).

    Corners are multiplied by `spatial_scale` and rounded, and both belong to the region. A cell outside the image is 0.
    """
    channels, height, width = image_shape("roi_pool", x)
    rows, columns = per_axis("roi_pool", "output_size", output_size, 2)
    if regions.shape[1:] != (5,):
        refuse(f"roi_pool: wants regions of shape (regions, 5), each (image, x1, y1, x2, y2), got {regions.type}")
    scaled = regions[:, 1:] * spatial_scale
    corners = (ops.floor(abs(scaled) + 0.5) * ops.where(scaled < 0, -1, 1)).astype("int32").astype("int64")
    images = ops.arange(x.shape[0])[regions[:, 0].astype("int64")]

    # Cells have any size, so the largest element of every block of 2ⁱ × 2ʲ pixels is tabled. Four blocks cover a cell.
    table = _block_maxima(_block_maxima(channels_last(x), 1, height), 3, width).reshape(-1, channels)
    down, has_rows = _covering_blocks(corners[:, 1], corners[:, 3], rows, height)
    across, has_columns = _covering_blocks(corners[:, 0], corners[:, 2], columns, width)
    top = images[:, None] * (height * height.bit_length())
    a, b, c, d = (
        table[((top + row) * (width * width.bit_length()))[:, :, None] + column[:, None]]
        for row, column in itertools.product(down, across)
    )
    inside = has_rows[:, :, None, None] & has_columns[:, None, :, None]
    return channels_first(ops.where(inside, ops.maximum(ops.maximum(a, b), ops.maximum(c, d)), 0))


def _block_maxima(x: Value, axis: int, size: int) -> Value:
    """A new axis before `axis`, whose level i holds the largest of 2ⁱ elements from each place on."""
    levels = [x]
    for span in (2**level for level in range(size.bit_length() - 1)):
        later = ops.pad_axis(ops.narrow(levels[-1], axis, span, size - span), axis, 0, span)
        levels.append(ops.maximum(levels[-1], later))
    return ops.stack(levels, axis)


def _covering_blocks(first: Value, last: Value, cells: int, size: int) -> tuple[list[Value], Value]:
    """For each cell along one axis: two blocks that cover it, as level·size + start, and whether it has any pixel."""
    extent, steps = ops.maximum(last - first + 1, 1)[:, None], ops.arange(cells)
    start = ops.clip(first[:, None] + steps * extent // cells, 0, size)
    end = ops.clip(first[:, None] + ((steps + 1) * extent + cells - 1) // cells, 0, size)
    levels = np.array([max(length.bit_length() - 1, 0) for length in range(size + 1)])
    level, span = (ops.constant(table)[end - start] for table in (levels, 2**levels))
    return [level * size + ops.clip(place, 0, size - 1) for place in (start, end - span)], end > start
