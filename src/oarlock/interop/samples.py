"""Made-up inputs that a saved model accepts. A model keeps none of the rows that it was trained on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.data import SlotSchema
from oarlock.graph import Array, Program, Value
from oarlock.graph.body import Body
from oarlock.graph.node import Node
from oarlock.graph.ops.indexing import Take
from oarlock.graph.ops.loops import Scan
from oarlock.graph.ops.sources import Input
from oarlock.graph.ragged import OFFSETS, ROWS
from oarlock.graph.sizes import Bindings, Size, resolve, resolve_shape, shifted_symbol, symbols_of
from oarlock.graph.types import FLOATS
from oarlock.train import SavedModel

if TYPE_CHECKING:
    from oarlock.features.encoder import Encoder

Feeds = dict[str, Array]

_MISSING_SHARE = 0.05
_USUAL_LIMIT = 256
_GUESSES = ((7, None), (32, None), (7, 2), (32, 1))
"""The length of an axis that the model leaves open, and a limit on ids beside that of their tables."""


def made_up_rows(encoder: Encoder, count: int, seed: int = 0) -> dict[str, list[Any]]:
    """Raw columns, with known keys, unseen keys and gaps, and with numbers spread as the training data's were."""
    from oarlock.features.declared import Category, Multi, Number, Time

    generator = np.random.default_rng(seed)
    columns: dict[str, list[Any]] = {}
    # Of features that share a column, the one that asks most of it comes last.
    for feature in sorted(encoder.spec.features, key=lambda each: (isinstance(each, Number), isinstance(each, Time))):
        cells: list[Any]
        if isinstance(feature, Number):
            fitted = encoder.numbers[feature.name]
            edges = fitted.quantile_edges or fitted.log_edges or [fitted.mean]
            cells = (generator.choice(edges, count) * generator.choice([1, 0.9, 1.1], count)).tolist()
        elif isinstance(feature, Time):
            cells = generator.integers(10**9, 2 * 10**9, count).astype("datetime64[s]").astype(str).tolist()
        elif isinstance(feature, Category):
            keys = [f"unseen{number}" for number in range(16)]
            if known := encoder.vocabularies.get(feature.owner):
                keys += known.keys.take(generator.integers(len(known), size=240)).to_pylist()
            if isinstance(feature, Multi):
                cells = [generator.choice(keys, length).tolist() for length in generator.integers(8, size=count)]
            else:
                cells = generator.choice(keys, count).tolist()
        else:
            continue
        for row in np.flatnonzero(generator.random(count - 1) < _MISSING_SHARE):
            cells[row + 1] = None
        if isinstance(feature, Multi) and feature.values:
            columns[feature.values] = [keys and generator.lognormal(size=len(keys)).tolist() for keys in cells]
        if isinstance(feature, Number) and feature.place is not None:
            lists = columns.setdefault(feature.source, [[] for _ in cells])
            for items, cell in zip(lists, cells, strict=True):
                items += [0.0] * (feature.place + 1 - len(items))
                items[feature.place] = cell
        else:
            columns[feature.source] = cells
    return {name: columns[name] for name in encoder.spec.columns}


def batch_symbol(program: Program) -> str | None:
    """The run-time size that counts rows."""
    leading = (shifted_symbol(x.shape[0]) for name, x in program.inputs.items() if x.ndim and ROWS not in name)
    names = [found[0].name for found in leading if found]
    return "batch" if "batch" in program.symbols else names[0] if names else None


def guessed_feeds(model: SavedModel, rows: int, seed: int = 0) -> Iterator[Feeds]:
    """Feeds of the right types, with ids inside the tables that they index. Each guess is more timid than the last."""
    program, scope = model.program, model.executor.scope
    held: Bindings = {}
    for variable in program.variables.values():
        scope.initialize(variable)
        for size, actual in zip(variable.shape, scope.held(variable.name).shape, strict=True):
            held |= {symbol.name: actual for symbol in symbols_of(size)}
    limits = {"ids": model.schema.table_rows} if isinstance(model.schema, SlotSchema) else _id_limits(program, held)
    for length, most in _GUESSES:
        generator = np.random.default_rng(seed)
        sizes = dict.fromkeys(program.symbols, length) | {batch_symbol(program) or "": rows} | held
        feeds = _offsets(program, sizes, generator)
        for name, value in program.inputs.items():
            if name not in feeds:
                limit = min(limits.get(name, _USUAL_LIMIT), most or np.inf)
                feeds[name] = _contents(value, resolve_shape(value.shape, sizes), int(limit), generator)
        yield feeds


def _contents(value: Value, shape: tuple[int, ...], limit: int, generator: np.random.Generator) -> Array:
    if value.dtype in FLOATS:
        return generator.random(shape, np.float32).astype(value.dtype)
    most = 2 if value.dtype == "bool" else min(limit, np.iinfo(value.dtype).max)
    return generator.integers(max(most, 1), size=shape).astype(value.dtype)


def _offsets(program: Program, sizes: Bindings, generator: np.random.Generator) -> Feeds:
    """Outer levels first, since each says how many rows the next has. Those numbers go into `sizes`."""
    drawn: dict[tuple[Size, Size], Array] = {}
    feeds = {}
    for name in sorted((name for name in program.inputs if name.endswith(OFFSETS)), key=lambda name: name.count(ROWS)):
        count, path = program.inputs[name].shape[0] - 1, name.removesuffix(OFFSETS) + ROWS
        inner = program.inputs.get(path, program.inputs.get(path + OFFSETS))
        total = 0 if inner is None else inner.shape[0] - (path not in program.inputs)
        if (count, total) not in drawn:  # An input that is like another has its sizes.
            lengths = generator.integers(9, size=resolve(count, sizes))
            lengths[:1] = 5
            drawn[count, total] = np.pad(lengths.cumsum(), (1, 0))
            sizes |= {symbol.name: int(lengths.sum()) for symbol in symbols_of(total)}
        feeds[name] = drawn[count, total]
    return feeds


def _id_limits(program: Program, held: Bindings) -> dict[str, int]:
    """For each input, the shortest axis of a known size that is indexed by whole numbers made from it."""
    limits: dict[str, int] = {}

    def follow(nodes: list[Node], sources: dict[str, set[str]]) -> None:
        for node in nodes:
            given = [sources.get(x.key, set()) for x in node.inputs]
            found = {node.op.name} if isinstance(node.op, Input) else set().union(*given)
            if isinstance(node.op, Take):
                size, found = node.inputs[0].shape[node.op.axis], given[0]
                if all(symbol.name in held for symbol in symbols_of(size)):
                    limits.update({name: min(resolve(size, held), limits.get(name, 2**62)) for name in given[1]})
            elif isinstance(body := getattr(node.op, "body", None), Body):
                follow(body.nodes, {x.key: each for x, each in zip(body.arguments, given, strict=False)})
                found = set() if isinstance(node.op, Scan) else found
            for x in node.outputs:
                sources.setdefault(x.key, set() if x.dtype in (*FLOATS, "bool") else found)

    follow(program.nodes, {})
    return limits
