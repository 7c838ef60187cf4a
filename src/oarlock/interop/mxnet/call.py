"""What the translation of one node may ask for: its options, its inputs and its weights."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from oarlock.graph import Array, Parameter, Value, Variable, ops
from oarlock.interop.mxnet.symbol import VARIABLE, Reference, Symbol, SymbolNode
from oarlock.interop.weights import kernel_axes
from oarlock.train.named_weights import as_weight

T = TypeVar("T")

ROLES = {
    "weight": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_var": "running_var",
    "running_mean": "running_mean",
    "running_var": "running_var",
    "alpha": "weight",
}
"""Oarlock's word for each ending of a weight's name."""

# Options that change only speed, placement or training.
_IRRELEVANT = re.compile(
    r"__\w+__|cudnn_\w+|workspace|num_args|sparse_grad|\w*(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage)"
)
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class UnfitError(Exception):
    """Why a node cannot be translated."""


class Translation:
    """The values of the nodes so far, and the weights that they use."""

    def __init__(self, symbol: Symbol, path: Path, arrays: Mapping[str, Array], ceil_pooling: bool) -> None:
        self.symbol = symbol
        self.path = path
        self.arrays = arrays
        self.ceil_pooling = ceil_pooling
        self.values: dict[Reference, Value] = {}
        self.weights: dict[str, Array] = {}
        self._variables: dict[str, tuple[Variable, bool]] = {}

    def value(self, reference: Reference, *, kernel: bool = False) -> Value:
        """With `kernel`, transposed to the layout of Oarlock's weights. A weight is stored as its first user wants."""
        node = self.symbol.nodes[reference[0]]
        value: Value
        if reference in self.values:
            value, stored_as_kernel = self.values[reference], False
        elif node.op != VARIABLE:
            raise UnfitError(f"Oarlock lacks output {reference[1]} of {node.op} {node.name}")
        else:
            if node.name not in self._variables:
                self._variables[node.name] = self._variable(node.name, kernel), kernel
            value, stored_as_kernel = self._variables[node.name]
        if kernel == stored_as_kernel:
            return value
        axes = kernel_axes(value.ndim)
        return ops.transpose(value, axes if kernel else np.argsort(axes).tolist())

    def _variable(self, name: str, kernel: bool) -> Variable:
        if name not in self.arrays:
            raise UnfitError(
                f"{name} is not among the weights in {self.path.name}; if it is an input, give the shape of one "
                f"sample, as in --input {name}=3,224,224"
            )
        array = self.arrays[name]
        weight = as_weight(self.path, name, array.transpose(kernel_axes(array.ndim)) if kernel else array)
        ending = next((each for each in ROLES if name.endswith(f"_{each}")), "")
        ours = f"{name.removesuffix(f'_{ending}')}.{ROLES[ending]}" if ending else name
        while ours in self.weights:
            ours += "_"
        self.weights[ours] = weight
        return (Variable if ending.endswith(("mean", "var")) else Parameter)(ours, weight.shape)


class Call:
    """An option that the translation never asks for is refused afterwards, so none is silently ignored."""

    def __init__(self, node: SymbolNode, translation: Translation) -> None:
        self.node = node
        self.translation = translation
        self.unread = {name for name in node.options if not _IRRELEVANT.fullmatch(name)}

    @property
    def x(self) -> Value:
        return self.input(0)

    @property
    def inputs(self) -> list[Value]:
        return [self.x, *map(self.input, range(1, len(self.node.inputs)))]

    def input(self, place: int, *, kernel: bool = False) -> Value:
        if place >= len(self.node.inputs):
            raise UnfitError(f"it has only {len(self.node.inputs)} inputs")
        return self.translation.value(self.node.inputs[place], kernel=kernel)

    def weight(self, place: int, shape: Sequence[object], *, kernel: bool = False) -> Value:
        """An input that must have `shape` in MXNet's layout."""
        value = self.input(place, kernel=kernel)
        found = tuple(value.shape[axis] for axis in np.argsort(kernel_axes(value.ndim))) if kernel else value.shape
        if found != tuple(shape):
            name = self.translation.symbol.nodes[self.node.inputs[place][0]].name
            hint = ", or try --ceil-pooling if MXNet 0.7.0 or earlier wrote it" if self.node.early else ""
            raise UnfitError(
                f"{name} has the shape {found}, and an input of {self.x.type} needs {tuple(shape)}; "
                f"check the shape given for the model's input{hint}"
            )
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return self._option(name, default, lambda text: int(text.removesuffix("L")))

    def number(self, name: str, default: float | None = None) -> float:
        return self._option(name, default, float)

    def flag(self, name: str, default: bool) -> bool:
        return self._option(name, default, lambda text: _FLAGS[text.lower()])

    def integers(self, name: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        """An empty tuple stands for the default. Python 2 wrote an L after some numbers."""

        def parse(text: str) -> tuple[int, ...]:
            numbers = tuple(int(part.removesuffix("L")) for part in re.findall(r"[^\s,()\[\]]+", text))
            return numbers or default or ()

        return self._option(name, default, parse)

    def choice(self, name: str, *choices: str) -> str:
        """The first of `choices` is the default."""
        return self._option(name, choices[0], lambda text: choices[choices.index(text)])

    def ignore(self, *names: str) -> None:
        self.unread -= {*names}

    def lacks(self, name: str) -> UnfitError:
        return UnfitError(f"Oarlock lacks its option {name}={self.node.options.get(name, 'None'):.60}")

    def _option(self, name: str, default: T | None, parse: Callable[[str], T]) -> T:
        self.unread.discard(name)
        if (text := self.node.options.get(name, "None")) == "None":
            if default is None:
                raise UnfitError(f"its option {name} is missing")
            return default
        try:
            return parse(text)
        except (KeyError, ValueError):
            raise self.lacks(name) from None
