"""Convolution in one to three dimensions: its functions, their checks, and its layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

from oarlock.graph import Initializer, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ops.composites import CONVOLUTION
from oarlock.graph.sizes import resolve_shape
from oarlock.nn.convolution_geometry import Geometry, with_wide_groups
from oarlock.nn.dense import Affine
from oarlock.nn.spatial import PerAxis, channels_first, channels_last, per_axis, spatial_shape

Padding = PerAxis | Literal["same"]


def _options(
    title: str, x: Value, weight: Value, stride: PerAxis, dilation: PerAxis, groups: int
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The input's space, the taps, the strides and the dilations."""
    space = spatial_shape(title, x)
    fixed = all(isinstance(size, int) and size > 0 for size in weight.shape)
    if weight.ndim != x.ndim or not fixed or weight.dtype != x.dtype:
        refuse(f"{title}: wants a weight of the input's rank and element type, got {x.type}, {weight.type}")
    shape = resolve_shape(weight.shape, {})
    if groups < 1 or shape[-1] % groups:
        refuse(f"{title}: {groups} groups do not divide the {shape[-1]} channels of the weight's last axis")
    return (
        space,
        shape[:-2],
        per_axis(title, "stride", stride, len(space)),
        per_axis(title, "dilation", dilation, len(space)),
    )


def conv(
    x: Value, weight: Value, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1
) -> Value:
    """Cross-correlates `x` (batch, in, *space) with `weight` (*taps, in / groups, out).

    "same" pads so that the result has ⌈size / stride⌉ places, with any odd one at the end.
    """
    space, taps, strides, dilations = _options("conv", x, weight, stride, dilation, groups)
    if x.shape[1] != weight.shape[-2] * groups:
        refuse(f"conv: wants {weight.shape[-2] * groups} input channels, got {x.type}, {weight.type}")
    weight, groups = with_wide_groups(weight, groups)
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, dilations, strict=True)]
    if padding == "same":
        margins = [max(span - 1 - (size - 1) % step, 0) for size, span, step in zip(space, spans, strides, strict=True)]
    else:
        margins = [2 * each for each in per_axis("conv", "padding", padding, len(space), 0)]
    outputs = tuple(
        (size + margin - span) // step + 1
        for size, margin, span, step in zip(space, margins, spans, strides, strict=True)
    )
    if min(outputs) < 1:
        refuse(f"conv: wants an input at least as large as its filter, {tuple(spans)}, got {x.type}")
    shape = Geometry(space, outputs, taps, strides, dilations, tuple(margin // 2 for margin in margins), groups)

    def gradient(g: Value, y: Value, x: Value, weight: Value) -> list[Value]:
        return [shape.to_input(g, weight), shape.to_weight(x, g)]

    return channels_first(ops.composite(CONVOLUTION, shape.forward, channels_last(x), weight, gradient=gradient))


def conv_transpose(
    x: Value,
    weight: Value,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    """The transpose of `conv` with the same options and weight, which here is (*taps, out / groups, in)."""
    title = "conv_transpose"
    space, taps, strides, dilations = _options(title, x, weight, stride, dilation, groups)
    if x.shape[1] != weight.shape[-1]:
        refuse(f"{title}: wants {weight.shape[-1]} input channels, got {x.type}, {weight.type}")
    weight, groups = with_wide_groups(weight, groups)
    before = per_axis(title, "padding", padding, len(space), 0)
    extra = per_axis(title, "output_padding", output_padding, len(space), 0)
    reach = Geometry((), space, taps, strides, dilations, before, groups).reach
    grown = tuple(size - 2 * margin + more for size, margin, more in zip(reach, before, extra, strict=True))
    if min(grown) < 1:
        refuse(f"{title}: the padding {before} leaves nothing of {x.type}")
    shape = Geometry(grown, space, taps, strides, dilations, before, groups)

    def gradient(g: Value, y: Value, x: Value, weight: Value) -> list[Value]:
        return [shape.forward(g, weight), shape.to_weight(g, x)]

    return channels_first(ops.composite(title, shape.to_input, channels_last(x), weight, gradient=gradient))


class _Convolution(Affine):
    rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        *,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        l2: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(channels, bias=bias, weight_init=weight_init, bias_init=bias_init, l2=l2, name=name)
        if (padding == "same") if self.transposed else output_padding != 0:
            refuse(f"{self.name}: 'same' is for plain convolution, and output_padding for transposed convolution")
        self.taps = per_axis(self.name, "kernel_size", kernel_size, self.rank)
        self.options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        if self.transposed:
            self.options["output_padding"] = output_padding

    def forward(self, x: Value) -> Value:
        if len(spatial_shape(self.name, x)) != self.rank:
            refuse(f"{self.name}: wants (batch, channels) and {self.rank} axes of space, got {x.type}")
        given, groups = self.fixed_size(x, 1), self.options["groups"]
        if groups < 1 or given % groups or self.width % groups:
            refuse(f"{self.name}: {groups} groups do not divide {given} input and {self.width} output channels")
        split, whole = (self.width, given) if self.transposed else (given, self.width)
        weight, bias = self.weight_and_bias(
            x, (*self.taps, split // groups, whole), math.prod(self.taps) * split // groups
        )
        y = conv_transpose(x, weight, **self.options) if self.transposed else conv(x, weight, **self.options)
        return y if bias is None else y + bias.reshape(-1, *[1] * self.rank)


class Conv1d(_Convolution):
    """`conv` with a learned weight (taps, in / groups, channels) and bias."""

    rank = 1


class Conv2d(_Convolution):
    """`conv` with a learned weight (height, width, in / groups, channels) and bias."""

    rank = 2


class Conv3d(_Convolution):
    """`conv` with a learned weight (depth, height, width, in / groups, channels) and bias."""

    rank = 3


class ConvTranspose1d(_Convolution):
    """`conv_transpose` with a learned weight (taps, channels / groups, in) and bias."""

    rank, transposed = 1, True


class ConvTranspose2d(_Convolution):
    """`conv_transpose` with a learned weight (height, width, channels / groups, in) and bias."""

    rank, transposed = 2, True
