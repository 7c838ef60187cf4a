"""A checkpoint as a whole model, or as the weights for one built in Oarlock."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from oarlock.errors import GraphError, ModelFileError
from oarlock.graph import Array, Program, Value, ops
from oarlock.graph.node import made_by
from oarlock.interop.mxnet.call import ROLES, Call, Translation, UnfitError
from oarlock.interop.mxnet.layers import fixes_gamma
from oarlock.interop.mxnet.operators import LOSS_LAYERS, OPERATORS
from oarlock.interop.mxnet.params import read_mxnet_params
from oarlock.interop.mxnet.symbol import BATCH_NORMS, VARIABLE, Symbol, SymbolNode, read_symbol
from oarlock.interop.weights import Loaded, Missing, Model, assign, kernel_axes, listed
from oarlock.runtime import EngineOptions, Executor, Scope
from oarlock.train import SavedModel, saved_model
from oarlock.train.about import About, source_name


def import_mxnet(
    params: str | os.PathLike[str],
    inputs: Mapping[str, Sequence[int]],
    out: str | os.PathLike[str] | None = None,
    *,
    symbol: str | os.PathLike[str] | None = None,
    ceil_pooling: bool = False,
    **options: Unpack[EngineOptions],
) -> SavedModel:
    """The model that predicts as the checkpoint does, also saved in the folder `out` if one is given.

    `inputs` has the shape of one sample of each input. `symbol` is by default the file beside `params`.
    `ceil_pooling` is for checkpoints of MXNet 0.7.0 and earlier, whose pooling rounded sizes up.
    """
    params = Path(params).expanduser()
    arrays = read_mxnet_params(params)
    symbol_path = _symbol_beside(params) if symbol is None else Path(symbol).expanduser()
    translation = Translation(read_symbol(symbol_path), params, arrays, ceil_pooling)
    try:
        outputs = _translate(translation, inputs)
    except UnfitError as error:
        raise ModelFileError(f"{symbol_path}: {error}") from None
    scope = Scope(translation.weights)
    if out is not None:
        saved_model.save(
            Path(out), outputs, scope, about=About(notes=(f"Imported from MXNet's {source_name(params)}.",))
        )
    return SavedModel(Program(outputs), Executor(scope=scope, **options), None)


def load_mxnet_weights(
    params: str | os.PathLike[str],
    model: Model,
    scope: Scope,
    *,
    names: Mapping[str, str] | None = None,
    missing: Missing = "fail",
) -> Loaded:
    """Sets each variable of `model` in `scope`: `fc1.weight` from `fc1_weight`, `bn.bias` from `bn_beta`, and so on.

    `names` maps a layer's or a variable's name here to its name there.
    """
    return assign(_Checkpoint(Path(params).expanduser()), model, scope, names, missing)


class _Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path: object = path
        self.names = read_mxnet_params(path)
        self._tables: set[str] = set()
        if not _symbol_beside(path).exists():
            return
        symbol = read_symbol(_symbol_beside(path))
        for node in symbol.nodes:
            if len(node.inputs) < 2 or (name := symbol.nodes[node.inputs[1][0]].name) not in self.names:
                continue
            try:
                if node.op in BATCH_NORMS and fixes_gamma(Call(node, Translation(symbol, path, {}, False))):
                    self.names[name] = np.ones_like(self.names[name])
            except UnfitError as error:
                raise ModelFileError(f"{_symbol_beside(path)}: {node.op} {node.name}: {error}") from None
            if node.op == "Embedding":
                self._tables.add(name)

    def spellings(self, layer: str, role: str) -> list[str]:
        endings = [ending for ending, ours in ROLES.items() if ours == role] or [role]
        return [f"{layer}{joint}{ending}" for joint in "_." for ending in endings]

    def converted(self, name: str, shape: tuple[int, ...]) -> Array:
        array = self.names[name]
        return array if name in self._tables else array.transpose(kernel_axes(array.ndim))


def _symbol_beside(params: Path) -> Path:
    return params.with_name(re.sub(r"-\d{4,}$", "", params.stem) + "-symbol.json")


def _translate(translation: Translation, inputs: Mapping[str, Sequence[int]]) -> dict[str, Value]:
    symbol = translation.symbol
    needed = _needed(symbol)
    if lacking := {node.op for node in needed.values()} - OPERATORS.keys() - {VARIABLE}:
        raise UnfitError(f"Oarlock lacks the operator{'s' * (len(lacking) > 1)} {listed(lacking)}")
    variables = {node.name for node in needed.values() if node.op == VARIABLE}
    if unknown := sorted(inputs.keys() - variables):
        raise UnfitError(f"has no input {unknown[0]}; its inputs are {listed(variables - translation.arrays.keys())}")
    for place, node in needed.items():
        if node.op != VARIABLE:
            for number, value in enumerate(_translate_node(node, translation)):
                translation.values[place, number] = value
        elif node.name in inputs:
            translation.values[place, 0] = ops.input(node.name, ("batch", *inputs[node.name]))
    outputs: dict[str, Value] = {}
    for head in symbol.heads:
        name = symbol.nodes[head[0]].name
        outputs[f"{name}:{len(outputs)}" if name in outputs else name] = translation.value(head)
    return outputs


def _needed(symbol: Symbol) -> dict[int, SymbolNode]:
    """The nodes that predicting uses, in order."""
    needed, waiting = {}, [place for place, _ in symbol.heads]
    while waiting:
        if (place := waiting.pop()) not in needed:
            node = needed[place] = symbol.nodes[place]
            waiting += [source for source, _ in (node.inputs[:1] if node.op in LOSS_LAYERS else node.inputs)]
    return dict(sorted(needed.items()))


def _translate_node(node: SymbolNode, translation: Translation) -> list[Value]:
    call = Call(node, translation)
    try:
        with made_by(node.name):
            result = OPERATORS[node.op](call)
        if call.unread:
            raise call.lacks(min(call.unread))
    except (GraphError, UnfitError) as error:
        raise UnfitError(f"{node.op} {node.name}: {error}") from None
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise UnfitError(f"{node.op} {node.name}: its options {node.options!r:.200} do not fit its input") from error
    return [ops.named(value, node.name) for value in (result if isinstance(result, list) else [result])]
