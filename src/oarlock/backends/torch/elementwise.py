"""Element-wise ops, casts and checks."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from oarlock.backends.torch.frame import Frame
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.graph.node import Node
from oarlock.graph.ops.elementwise import Cast, Elementwise, Require, RequireFinite
from oarlock.graph.types import HALVES, INTEGERS


def _integer_divide(a: Tensor, b: Tensor) -> Tensor:
    """Division by 0 traps, and so does that of the lowest number by −1."""
    trivial = (b == 0) | (b == -1) if a.dtype.is_signed else b == 0
    return torch.where(trivial, a * b, torch.div(a, torch.where(trivial, 1, b), rounding_mode="floor"))


def _shift_right(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch's shift copies the sign bit, so that is cleared after the first place."""
    limits = torch.iinfo(a.dtype)
    by = b & (limits.bits - 1)
    return torch.where(by == 0, a, ((a >> 1) & limits.max) >> (by.clamp(min=1) - 1))


_RENAMED: dict[str, Callable[..., Tensor]] = {
    "stop_gradient": lambda x: x,
    "integer_divide": _integer_divide,
    "shift_right": _shift_right,
    "equal": torch.eq,
}


def elementwise(frame: Frame, op: Elementwise, node: Node, *operands: Tensor) -> Tensor:
    return (_RENAMED.get(op.function) or getattr(torch, op.function))(*operands)


def cast(frame: Frame, op: Cast, node: Node, x: Tensor) -> Tensor:
    dtype, source = torch_dtype(op.dtype), node.inputs[0].dtype
    if op.dtype in HALVES and source in ("int32", "int64", "float64"):
        return _rounded_to_odd(x.double()).to(dtype)
    if not x.is_floating_point() or op.dtype not in INTEGERS:
        return x.to(dtype)
    x, limits = x.float() if source in HALVES else x, torch.iinfo(dtype)
    high, low = x >= float(limits.max), x <= float(limits.min)
    inside = torch.where(high | low | x.isnan(), 0, x).to(dtype)
    return torch.where(high, limits.max, torch.where(low, limits.min, inside))


def _rounded_to_odd(x: Tensor) -> Tensor:
    """PyTorch reaches 16 bits by way of float32. Rounded so, that keeps what the second rounding needs to know."""
    near = x.float()
    toward_zero = near.view(torch.int32) - (near.double().abs() > x.abs()).int()
    return (toward_zero | (near.double() != x).int()).view(torch.float32)


def require_finite(frame: Frame, op: RequireFinite, node: Node, x: Tensor) -> Tensor:
    frame.check(~frame.masked(x, node.inputs[0].shape, 0).isfinite().all(), op)
    return x


def require(frame: Frame, op: Require, node: Node, holds: Tensor) -> Tensor:
    frame.check(~frame.masked(holds, node.inputs[0].shape, True).all(), op)
    return holds
