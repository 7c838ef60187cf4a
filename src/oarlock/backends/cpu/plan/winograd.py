"""Winograd's minimal filtering along the rows of an image: four outputs of three taps from 6 products, not 12.

A convolution is the transpose of multiplying two polynomials, which can be done by multiplying their values at a few
points. Doing so along one axis only keeps the transformed images small enough to stay in the cache.
"""

from __future__ import annotations

import string

import numpy as np

from oarlock.graph import Array, Value, ops
from oarlock.graph.node import Node, evaluate, walk
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.sources import Constant
from oarlock.graph.ops.views import Reshape, broadcast_axes
from oarlock.graph.ops.windows import Windows
from oarlock.passes.convolutions import Roles

_TAPS, _OUTPUTS = 3, 4
_POINTS = (0, 1, -1, 2, -0.5)  # And infinity. These round less than ±2 do.
_SPAN = _OUTPUTS + _TAPS - 1
_LEAST_CHANNELS = 64  # With fewer, the transforms cost more than the products that they save.
_LEAST_WIDTH = 12  # A narrower image uses each weight too seldom to make up for there being twice as many.


def _values_at_points(coefficients: int) -> Array:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def _transformed(matrix: Array, x: Value, axis: int) -> Value:
    """`matrix` times `x` along `axis`, written out so that it is one element-wise kernel."""
    shape = x.type.resized(axis, len(matrix)).shape
    terms = [
        broadcast_axes(ops.constant(column, x.dtype), shape, [axis]) * ops.narrow(x, axis, place, 1)
        for place, column in enumerate(matrix.T)
    ]
    return sum(terms[1:], terms[0])


def with_fewer_products(node: Node) -> Value | None:
    """For a convolution in two dimensions whose weights are constants."""
    if not isinstance(op := node.op, Einsum) or node.inputs[0].dtype != "float32":
        return None
    windows, weight = node.inputs
    if not isinstance(sliding := windows.node.op, Windows) or len(sliding.taps) != 2:
        return None
    axis = sliding.axis
    y, x, i, j = list(op.left[axis : axis + 4])
    width, (_, columns, summed) = sliding.counts[1], op.matrix_sizes(node.input_types)
    if not (
        Roles(sliding, op.left, op.right, op.result).is_convolution
        and (sliding.taps[1], sliding.strides[1], sliding.dilations[1]) == (_TAPS, 1, 1)
        and all(isinstance(each.op, Constant | Reshape) for each in walk([weight]))
        and isinstance(width, int)
        and isinstance(columns, int)
        and isinstance(summed, int)
        and width >= _LEAST_WIDTH
        and min(columns, summed // _TAPS**2) >= _LEAST_CHANNELS
    ):
        return None

    tiles, point = -(-width // _OUTPUTS), next(c for c in string.ascii_letters if c not in op.formula)
    image = ops.narrow(windows.node.inputs[0], axis + 1, 0, width + _TAPS - 1)
    image = ops.pad_axis(image, axis + 1, 0, tiles * _OUTPUTS - width)
    spans = ops.windows(image, axis + 1, [_SPAN], [_OUTPUTS])
    values = _transformed(np.linalg.inv(_values_at_points(_SPAN)).T, spans, axis + 2)
    rows = Windows(axis, sliding.counts[:1], sliding.taps[:1], sliding.strides[:1], sliding.dilations[:1])(values)

    taps_axis = op.right.index(j)
    filters = np.tensordot(_values_at_points(_TAPS), evaluate([weight], {}, {})[0], (1, taps_axis))
    left = op.left[:axis] + y + i + x + point + op.left[axis + 4 :]
    products = Einsum(left, point + op.right.replace(j, ""), op.result.replace(x, x + point))(
        rows, ops.constant(filters, "float32")
    )
    place = op.result.index(x)
    outputs = _transformed(_values_at_points(_OUTPUTS).T, products, place + 1)
    return ops.narrow(outputs.reshape(node.outputs[0].type.resized(place, tiles * _OUTPUTS).shape), place, 0, width)
