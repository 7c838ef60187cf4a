"""A model's weights: taking them from another model, and describing them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from oarlock import graph
from oarlock.errors import ModelFileError
from oarlock.graph import Program, Value
from oarlock.graph.node import refuse
from oarlock.inspection.table import Table
from oarlock.optim.attributes import matches
from oarlock.runtime import Scope
from oarlock.train.named_weights import fitted_weights
from oarlock.train.saved_model import read_weights
from oarlock.train.tensors import read_tensors

Missing: TypeAlias = Literal["fail", "fresh", "zero"]


def load_weights(
    model: Value,
    scope: Scope,
    source: str | os.PathLike[str] | Mapping[str, ArrayLike],
    *,
    missing: Missing = "fail",
    fresh: str | Sequence[str] = (),
) -> list[str]:
    """Copies the model's weights and running statistics by name into `scope`, all or none. Returns those not copied.

    `source` is a saved model, a checkpoint, a safetensors file, or arrays by name. Names that a pattern in `fresh`
    picks start from their initialisers, whatever `source` holds.
    """
    if missing not in get_args(Missing):
        refuse(f"load_weights: missing must be one of {', '.join(get_args(Missing))}, not {missing!r}")
    where = "the given weights" if isinstance(source, Mapping) else str(source)
    if not isinstance(source, Mapping):
        path = Path(source).expanduser()
        source = read_tensors(path) if path.is_file() else read_weights(path)
    variables = Program({"model": model}).variables | {each.name: each for each in graph.parameters(model)}
    skipped = set()
    for pattern in [fresh] if isinstance(fresh, str) else fresh:
        if not (picked := {name for name in variables if matches(name, pattern)}):
            refuse(f"load_weights: no weight of the model matches {pattern!r}")
        skipped |= picked
    names = {name: name for name in variables if name in source and name not in skipped}
    loaded = fitted_weights(
        where, variables, names, lambda name, _: source[name], "name it in `fresh` to start it anew"
    )
    absent = [name for name in variables if name not in loaded and name not in skipped]
    if absent and (missing == "fail" or not loaded):
        nearest = ", ".join(difflib.get_close_matches(absent[0], source, 3, 0)) or "none"
        fix = "pass missing='fresh' to start them anew" if loaded else "name the layers as they were named there"
        raise ModelFileError(
            f"{where}: {len(absent)} of the model's {len(variables)} weights are missing, such as {absent[0]} "
            f"(the nearest names are {nearest}); {fix}"
        )
    started = {}
    for name in [name for name in variables if name not in loaded]:
        first = Scope(seed=scope.seed).provide(variables[name])
        started[name] = np.zeros_like(first) if missing == "zero" and name in absent else first
    scope.update(loaded | started)
    return list(started)


def statistics(model: Value, scope: Scope) -> Table:
    """For each parameter, its mean, spread and extremes, and the share of it that is zero."""
    rows = {}
    for parameter in graph.parameters(model):
        scope.initialize(parameter)
        if (weight := scope.view(parameter.name)).size:
            rows[parameter.name] = {
                "mean": float(weight.mean(dtype=np.float64)),
                "deviation": float(weight.std(dtype=np.float64)),
                "min": float(weight.min()),
                "max": float(weight.max()),
                "zeros": float(np.mean(weight == 0)),
            }
    return Table("parameter", rows)
