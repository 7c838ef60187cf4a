"""Checks of arguments that several layers share. Each refuses at the user's line."""

from __future__ import annotations

from collections.abc import Collection

from oarlock.graph import Ragged, Value
from oarlock.graph.node import expect_count as expect_count
from oarlock.graph.node import refuse
from oarlock.graph.types import FLOATS, INTEGERS


def expect_choice(title: str, option: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        refuse(f"{title}: wants as {option} one of {', '.join(map(repr, choices))}, got {given!r}")


def expect_floats(title: str, x: Value) -> None:
    if x.dtype not in FLOATS:
        refuse(f"{title}: wants floats, got {x.type}; convert with astype('float32')")


def expect_labels(title: str, rows: Value, labels: Value) -> None:
    if not rows.ndim or labels.shape != rows.shape[:-1] or labels.dtype not in INTEGERS:
        refuse(f"{title}: wants one integer label for each row, got {rows.type}, {labels.type}")


def fixed_size(title: str, x: Value, axis: int) -> int:
    size = x.shape[axis] if -x.ndim <= axis < x.ndim else None
    if not isinstance(size, int):
        refuse(f"{title}: wants an input whose axis {axis} has a fixed size, got {x.type}")
    return size


def feature_width(title: str, x: Ragged) -> int:
    if not isinstance(x, Ragged) or x.rows.ndim != 2 or x.rows.dtype not in FLOATS:
        got = f"rows of {x.rows.type}" if isinstance(x, Ragged) else repr(x)
        refuse(f"{title}: wants a ragged value with a row of floats for each step, got {got}")
    return fixed_size(title, x.rows, 1)


def image_shape(title: str, x: Value) -> tuple[int, int, int]:
    """Channels, height and width."""
    sizes = [size for size in x.shape[1:] if isinstance(size, int) and size > 0]
    if x.ndim != 4 or len(sizes) != 3 or x.dtype not in FLOATS:
        refuse(f"{title}: wants floats of shape (batch, channels, height, width), the last three fixed, got {x.type}")
    return sizes[0], sizes[1], sizes[2]


def run_length(title: str, x: Value, runs: int) -> int:
    """The channels (axis 1) over `runs`, which must divide them."""
    length, spare = divmod(fixed_size(title, x, 1), runs)
    if spare:
        refuse(f"{title}: wants a multiple of {runs} channels on axis 1, got {x.type}")
    return length
