"""What calling a program needs to know of it."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.graph.sizes import Size
from oarlock.graph.types import Type


@dataclass(frozen=True)
class Requirement:
    """A size that must not be negative, with the title and the location of the op that needs that."""

    size: Size
    title: str
    location: str


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Type]
    variables: dict[str, Type]
    outputs: dict[str, Type]
    updates: tuple[str, ...]
    symbols: tuple[str, ...]
    """The run-time sizes that the shapes of the inputs and the variables give."""
    requirements: tuple[Requirement, ...]
    element_counts: tuple[Size, ...]
    """The most elements of each value that grows with those."""
