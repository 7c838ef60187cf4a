"""Back ends: each turns a program into a function that runs it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from oarlock.graph import Array, Program, Signature
from oarlock.graph.sizes import Bindings

Pending: TypeAlias = Callable[[], dict[str, Array]]
"""Waits for a step that was started, and gives its outputs or raises its error."""


class Run(Protocol):
    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        """Takes checked, C-contiguous feeds and the run-time sizes, updates the state, and returns the outputs."""
        ...

    def layer_seconds(self) -> dict[str, float]:
        """For a timed run, the time of all calls so far by layer. Work outside any layer is under ""."""
        ...


class Overlapping(ABC):
    """A Run whose steps go on after `start` returns. Once one fails, later ones fail too until that has been raised."""

    late_compile_seconds = 0.0
    """What compiling for particular sizes has taken."""

    @abstractmethod
    def start(self, feeds: Mapping[str, Array], sizes: Bindings) -> Pending:
        """The feeds may be reused as soon as this returns."""

    @abstractmethod
    def layer_seconds(self) -> dict[str, float]: ...

    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        return self.start(feeds, sizes)()


class Resident(ABC):
    """A variable's contents where NumPy cannot reach them. Only a back end with the same `home` is handed one."""

    def __init__(self, home: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.home, self.shape, self.dtype = home, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    @abstractmethod
    def fetch(self) -> Array:
        """A copy, as the steps that have been started leave it."""

    @abstractmethod
    def store(self, array: Array) -> None: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.fetch(), dtype)


class Remembering(ABC):
    """A back end that can find a program's code by a name, in any later process, without the program."""

    @abstractmethod
    def compile_as(self, name: str, program: Program, state: dict[str, Any]) -> Run:
        """As `compile`. Equal names must mean equal programs."""

    @abstractmethod
    def knows(self, name: str) -> bool:
        """Whether a program has been compiled as `name`."""

    @abstractmethod
    def recall(self, name: str, held: Callable[[str], Any]) -> tuple[Run, Signature, dict[str, Any]] | None:
        """With the program's signature, and its variables as `held` gives them."""


class Backend(Protocol):
    @property
    def threads(self) -> int: ...

    @property
    def home(self) -> str | None:
        """Where it keeps state, unless that is in NumPy's arrays."""
        ...

    def compile(self, program: Program, state: dict[str, Any], *, timed: bool = False) -> Run:
        """`state` holds the program's variables. A back end may swap an entry for an equal array or Resident."""
        ...
