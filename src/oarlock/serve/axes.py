"""Which of a program's inputs and outputs have an entry for each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.graph import Array, Value
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.graph.sizes import Size
from oarlock.runtime.feeds import sequences_of

Schema = dict[str, Any]
"""A JSON Schema."""


@dataclass(frozen=True)
class Port:
    """An input or an output, with a ragged one's flat arrays taken together."""

    name: str
    by_row: bool
    levels: int
    """How many ragged axes follow its first one."""
    value: Value
    """Its elements."""
    offsets_of: str | None = None
    """For an output with an entry for each step of a ragged input, that input."""

    @property
    def shape(self) -> tuple[Size | None, ...]:
        """Of a row's entry, or else of the whole. None is a ragged axis."""
        whole = (None,) * (self.levels + 1) + self.value.shape[1:] if self.levels else self.value.shape
        return whole[self.by_row :]

    @property
    def schema(self) -> Schema:
        dtype = self.value.dtype
        kind = "boolean" if dtype == "bool" else "integer" if "int" in dtype else "number"
        schema: Schema = {"type": kind}
        for size in reversed(self.shape):
            fixed = {"minItems": size, "maxItems": size} if isinstance(size, int) else {}
            schema = {"type": "array", "items": schema, **fixed}
        return schema | {"description": f"{dtype}{self.shape_text if self.shape else ''}"}

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(str(size) if isinstance(size, int) else 'any' for size in self.shape)}]"

    def entries(self, arrays: Mapping[str, Array], feeds: Mapping[str, Array]) -> Any:
        """An array, or lists of arrays, that orjson can write."""
        if not self.levels:
            return _plain(arrays[self.name])
        paths = [ROWS * depth + OFFSETS for depth in range(self.levels)]
        source, name = (feeds, self.offsets_of) if self.offsets_of else (arrays, self.name)
        innermost = arrays[self.name if self.offsets_of else self.name + ROWS * self.levels]
        flat = {path: source[name + path] for path in paths} | {ROWS * self.levels: _plain(innermost)}
        return sequences_of(flat, "")


def ports(values: Mapping[str, Value], batch: Size | None, inputs: Sequence[Port] | None = None) -> list[Port]:
    """`batch` is the size that counts rows. For outputs, give the `inputs` too."""
    steps = {each.value.shape[0]: each for each in inputs or () if each.by_row and each.levels}
    found, claimed = [], set[str]()
    for name, value in values.items():
        base, levels = name, 0
        while base.endswith(ROWS):
            base, levels = base.removesuffix(ROWS), levels + 1
        offsets = [base + ROWS * depth + OFFSETS for depth in range(levels)]
        # A program that treats each step alone does not read its input's offsets.
        if levels and (inputs is None or set(offsets) <= values.keys()):
            claimed.update(offsets)
            found.append(
                Port(base, offsets[0] not in values or values[offsets[0]].shape[0] - 1 == batch, levels, value)
            )
        elif value.ndim and (sequence := steps.get(value.shape[0])):
            found.append(Port(name, True, sequence.levels, value, sequence.name))
        else:
            found.append(Port(name, value.shape[:1] == (batch,), 0, value))
    return [each for each in found if each.name not in claimed]


def _plain(array: Array) -> Any:
    if array.dtype.kind == "U" or not array.ndim:
        return array.tolist()
    half = array.dtype.name.endswith("float16")
    return np.ascontiguousarray(array, np.float32 if half else None)
