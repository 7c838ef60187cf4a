"""Text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return [
        "".join(f"  {pad(cell, width)}" for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in rows
    ]


def printable(name: str) -> str:
    """A name from a file must not steer the terminal."""
    return name if name.isprintable() else repr(name)
