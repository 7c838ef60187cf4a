"""Puts another framework's weights into the scope of an equivalent model, by name."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from oarlock.errors import ModelFileError, OarlockError
from oarlock.graph import Array, Program, Value
from oarlock.graph.sizes import resolve_shape
from oarlock.runtime import Scope
from oarlock.train.named_weights import fitted_weights

Model: TypeAlias = Value | Mapping[str, Value] | Program
Missing: TypeAlias = Literal["fail", "keep"]


class Loaded(NamedTuple):
    kept: list[str]
    """The model's variables that the file lacks."""
    unused: list[str]
    """The file's arrays that the model lacks."""


class WeightFile(Protocol):
    path: object

    @property
    def names(self) -> Collection[str]: ...

    def spellings(self, layer: str, role: str) -> Sequence[str]:
        """What the variable `layer.role` may be called in the file."""

    def converted(self, name: str, shape: tuple[int, ...]) -> Array:
        """The array in Oarlock's layout, for a variable of this shape."""


def kernel_axes(rank: int) -> tuple[int, ...]:
    """The transpose from (out, in, *taps) to (*taps, in, out). It also serves for dense and transposed weights."""
    return (*range(2, rank), 1, 0) if rank > 1 else tuple(range(rank))


def assign(file: WeightFile, model: Model, scope: Scope, names: Mapping[str, str] | None, missing: Missing) -> Loaded:
    """The scope changes only if everything fits."""
    if missing not in ("fail", "keep"):
        raise OarlockError(f'missing must be "fail" or "keep", not {missing!r}')
    if not isinstance(model, Program):
        model = Program(model if isinstance(model, Mapping) else {"model": model})
    names = names or {}
    layers = {name.rpartition(".")[0] for name in model.variables}
    if unknown := sorted(names.keys() - layers - model.variables.keys()):
        raise OarlockError(f"the model has no layer or variable {unknown[0]}; its layers are {listed(layers)}")
    paired, kept = {}, []
    for name in model.variables:
        layer, _, role = name.rpartition(".")
        spellings = [names[name]] if name in names else [*file.spellings(names.get(layer, layer), role), name]
        theirs = next((each for each in spellings if each in file.names), None)
        # Copied as they are, a cell's gates would be in the wrong order.
        if f"{layer}.hidden_weight" in model.variables and theirs != name:
            if missing == "fail":
                raise ModelFileError(
                    f'{file.path}: {layer} is a recurrent cell, whose gates need converting; pass missing="keep", '
                    "or for Paddle's pass converting={cell: its layer there}"
                )
            theirs = None
        if theirs is None:
            if missing == "fail":
                raise ModelFileError(
                    f"{file.path}: has no {spellings[0]} for {name}; it has {listed(file.names)}. "
                    'Pair the layers with names={ours: theirs}, or pass missing="keep"'
                )
            kept.append(name)
            continue
        paired[name] = theirs
    weights = fitted_weights(
        file.path,
        model.variables,
        paired,
        lambda theirs, variable: file.converted(theirs, resolve_shape(variable.shape, {})),
        "both are in Oarlock's layout",
    )
    if not weights:
        raise ModelFileError(f"{file.path}: no name matches the model's; it has {listed(file.names)}")
    scope.update(weights)
    return Loaded(kept, sorted(set(file.names) - set(paired.values())))


def listed(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + more or "none"
