"""State by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from oarlock.backends import Resident
from oarlock.errors import FeedError, OutOfMemoryError
from oarlock.graph import Array, Variable


class Changes:
    """Counts what has happened to the tensors of a family of scopes."""

    writes = 0
    """Times that one may have been given other contents."""
    moves = 0
    """Times that one has been put elsewhere in memory, where compiled functions have to find it again."""


class Scope(MutableMapping[str, Array]):
    """The tensors of variables: weights, optimiser moments, counters.

    A name that the scope lacks is looked up in its `parent`. A variable that neither has starts from its
    initialiser, seeded by `seed`. Reading gives a copy, and writing copies in.
    """

    def __init__(
        self, contents: Mapping[str, ArrayLike] | None = None, *, seed: int = 0, parent: Scope | None = None
    ) -> None:
        self.seed = seed
        self.parent = parent
        self._arrays: dict[str, Array | Resident] = {}
        self._fingerprint: str | None = None
        self.changes: Changes = Changes() if parent is None else parent.changes
        self.update(contents or {})  # type: ignore[arg-type]

    @classmethod
    def sharing(cls, arrays: Mapping[str, Array], fingerprint: str | None = None) -> Scope:
        """A scope of `arrays` themselves, not of copies. Equal fingerprints must mean equal arrays."""
        scope = cls()
        scope._arrays.update(arrays)
        scope._fingerprint = fingerprint
        return scope

    @property
    def fingerprint(self) -> str | None:
        """The one given to `sharing`, until a tensor is written or added."""
        return None if self.changes.writes else self._fingerprint

    def is_mapped(self, name: str) -> bool:
        """Whether the tensor's memory is a file's."""
        return isinstance(getattr(self.held(name), "base", None), np.memmap)

    def view(self, name: str) -> Array:
        """The tensor, read-only, and copied only from a device. It may not be contiguous, and a run may change it."""
        held = self.held(name)
        view = held.fetch() if isinstance(held, Resident) else held.view()
        view.flags.writeable = False
        return view

    def held(self, name: str) -> Array | Resident:
        """The tensor itself, not a copy, wherever it lives."""
        return self._owner(name)._arrays[name]

    def storage(self, name: str) -> Array:
        """The tensor itself, to change in place. One that is on a device comes back from there, which is slow."""
        if isinstance(held := self.held(name), Resident):
            self.move(name, held := held.fetch())
        self.changes.writes += 1
        return held

    def move(self, name: str, array: Array | Resident) -> None:
        """Takes `array` itself as the tensor's storage, in the scope that has the name or else in this one."""
        owner = self._owner(name) if name in self else self
        if owner._arrays.get(name) is not array:
            if name not in owner._arrays:
                self._fingerprint = None
            owner._arrays[name] = array
            self.changes.moves += 1

    def provide(self, variable: Variable) -> Array:
        """A `view` of the variable, initialised if this is its first use."""
        self.initialize(variable)
        return self.view(variable.name)

    def initialize(self, variable: Variable) -> None:
        """Unless the scope has it already."""
        if variable.name not in self:
            if variable.initializer is None or not all(isinstance(size, int) for size in variable.shape):
                raise FeedError(f"the scope has no {variable.name} ({variable.type}); load it or set it first")
            try:
                self[variable.name] = variable.first_contents(self.seed)
            except MemoryError as error:
                raise OutOfMemoryError(f"{variable.name} is {variable.type}, which does not fit in memory") from error

    def _owner(self, name: str) -> Scope:
        if name in self._arrays:
            return self
        if self.parent is None:
            raise KeyError(name)
        return self.parent._owner(name)

    def __getitem__(self, name: str) -> Array:
        held = self.held(name)
        return held.fetch() if isinstance(held, Resident) else held.copy()

    def __setitem__(self, name: str, contents: ArrayLike) -> None:
        array, held = np.asarray(contents), self._arrays.get(name)
        self.changes.writes += name in self
        self._fingerprint = None
        # Only floats may lose precision on the way. What is held in 16 bits may be a table of float32.
        casting: Final = "same_kind" if held is not None and held.dtype.name in ("float32", "float64") else "safe"
        if held is not None and held.shape == array.shape and np.can_cast(array.dtype, held.dtype, casting):
            if isinstance(held, Resident):
                held.store(array)
            else:
                held[...] = array
        else:
            self._arrays[name] = np.array(array, order="C")
            self.changes.moves += 1

    def __delitem__(self, name: str) -> None:
        del self._arrays[name]
        self.changes.writes += 1
        self.changes.moves += 1

    def __contains__(self, name: object) -> bool:
        return name in self._arrays or (self.parent is not None and name in self.parent)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._arrays, *(self.parent or ())]))

    def __len__(self) -> int:
        return sum(1 for _ in self)
