"""Moves the state of a cut step, and the updates to it, from the workers to servers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oarlock.graph import Program, Value, Variable, ops
from oarlock.graph.node import Node, rewrite, walk
from oarlock.graph.ops.indexing import Put
from oarlock.graph.ops.markers import Named
from oarlock.graph.ops.sources import State
from oarlock.graph.sizes import Size, resolve, upper_bound
from oarlock.passes.cut import Cut, inputs_of
from oarlock.passes.tables import depending_on, row_lookups

SQUARED_NORM = "optimizer/squared_norm"
"""Names a sum over a gradient's elements. Each holder of some of them finds its part, and the parts are added."""
PULLED = "pulled/"
"""Starts the name of the feed that holds a table's rows."""


@dataclass(frozen=True)
class Holding:
    """The updates of one process. `update` also takes the outputs of every holder's `norms`, added up."""

    update: Program
    norms: Program


@dataclass(frozen=True)
class Placement:
    lookup: Program
    """Gives the distinct ids whose rows `compute` wants."""
    tables: Mapping[str, tuple[str, ...]]
    """For each output of `lookup`, the tables that it indexes."""
    compute: Program
    worker: Holding
    servers: Sequence[Holding]
    split: Mapping[str, Variable]
    """The variables whose row i is row i // n of server i % n."""
    split_ids: Sequence[str]
    """The exchanged lists of ids that are dealt out in that way."""
    homes: Mapping[str, int]
    """The variables that one server holds whole."""


def place_on_servers(step: Cut, servers: int, dense_on_servers: bool = False) -> Placement:
    """A table is split if it is only read at ids that the feeds decide, and only updated by rows."""
    if not servers:
        return Placement(Program({}), {}, step.compute, Holding(step.update, Program({})), [], {}, [], {})
    variables = step.compute.variables | step.update.variables
    updates, norms = _with_norms_fed(step.update)
    sources = {name: inputs_of([value]) - norms.keys() for name, value in updates.items()}
    lookups = _lookups(step.compute)
    split = {name: variables[name] for name in lookups if name not in step.update.variables}
    split_ids, split_feeds = [], set()
    for ids, rows in step.joined.items():
        fed = {ids, *rows}
        moved = [updates[name] for name in updates if sources[name] & fed]
        state = {node.op.name for node in walk(moved) if isinstance(node.op, State) and node.outputs[0].ndim}
        if all(isinstance(x.node.op, Put) for x in moved) and state & step.compute.variables.keys() <= lookups.keys():
            split |= {name: variables[name] for name in sorted(state)}
            split_ids.append(ids)
            split_feeds |= fed
    others = [feeds for feeds in _feed_groups(step) if not feeds & split_feeds]
    server_feeds = [set(split_feeds) for _ in range(servers)]
    if dense_on_servers:
        loads = [0] * servers
        for feeds in sorted(others, key=lambda feeds: -_size(step, feeds)):
            server_feeds[lightest := loads.index(min(loads))] |= feeds
            loads[lightest] += _size(step, feeds)
    shards = {x.key: type(x)(name, (f"rows of {name}", *x.shape[1:]), dtype=x.dtype) for name, x in split.items()}

    def holding(feeds: set[str]) -> Holding:
        """Every holder counts the steps for itself."""
        own = {variables[name]: value for name, value in updates.items() if sources[name] <= feeds}
        parts = {name: value for name, value in norms.items() if inputs_of([value]) <= feeds}
        return Holding(
            Program({}, {shards.get(x.key, x): _on_shards(value, shards) for x, value in own.items()}),
            Program({name: _on_shards(value, shards) for name, value in parts.items()}),
        )

    held = list(map(holding, server_feeds))
    homes = {}
    if dense_on_servers:
        for name in variables.keys() - split.keys():
            homes[name] = next((place for place, each in enumerate(held) if name in each.update.variables), 0)
    worker = Holding(Program({}), Program({})) if dense_on_servers else holding(set().union(*others))
    pulled = {name: lookups[name] for name in lookups if name in split}
    return Placement(*_pulling(step.compute, pulled), worker, held, split, split_ids, homes)


def _feed_groups(step: Cut) -> list[set[str]]:
    return [*({name} for name in step.summed), *({ids, *rows} for ids, rows in step.joined.items())]


def _size(step: Cut, feeds: set[str]) -> int:
    sizes = defaultdict[str, int](lambda: 1)
    return sum(resolve(upper_bound(step.compute.outputs[name].type.size), sizes) for name in feeds)


def _with_norms_fed(update: Program) -> tuple[dict[str, Value], dict[str, Value]]:
    terms = [node.outputs[0] for node in update.nodes if node.op == Named(SQUARED_NORM)]
    norms = {f"norm/{place}": term for place, term in enumerate(terms)}
    fed = {term.key: ops.input(name, (), term.dtype) for name, term in norms.items()}
    return dict(zip(update.updates, rewrite(list(update.updates.values()), replacing=fed), strict=True)), norms


def _on_shards(value: Value, shards: Mapping[str, Variable]) -> Value:
    if isinstance(value.node.op, Put):  # The only op whose type follows the table's height.
        return Put()(*rewrite(value.node.inputs, replacing=shards))
    return rewrite([value], replacing=shards)[0]


def _lookups(compute: Program) -> dict[str, list[Node]]:
    """By table, the nodes that read it, if all of them are lookups at ids that need feeds and no state."""
    usable = depending_on(compute, compute.inputs) - depending_on(compute, compute.variables)
    lookups = row_lookups(compute)
    return {name: nodes for name, nodes in lookups.items() if all(node.inputs[1].key in usable for node in nodes)}


def _pulling(
    compute: Program, lookups: Mapping[str, Sequence[Node]]
) -> tuple[Program, dict[str, tuple[str, ...]], Program]:
    """Both programs find the distinct ids, in the same order, so only the rows pass from one to the other."""
    wanted: dict[str, Value] = {}
    tables: dict[str, tuple[str, ...]] = {}
    replacing = {}
    for name, nodes in lookups.items():
        table, lists = nodes[0].inputs[0], [node.inputs[1] for node in nodes]
        distinct, places = ops.unique(lists[0] if len(lists) == 1 else ops.concat([ids.flatten() for ids in lists]))
        label = next((label for label, ids in wanted.items() if ids.key == distinct.key), f"wanted/{len(wanted)}")
        wanted[label], tables[label] = distinct, (*tables.get(label, ()), name)
        rows = ops.input(PULLED + name, (label, *table.shape[1:]), table.dtype)
        start: Size = 0
        for node, ids in zip(nodes, lists, strict=True):
            own = places if len(lists) == 1 else ops.narrow(places, 0, start, ids.type.size).reshape(ids.shape)
            replacing[node.outputs[0].key] = ops.take(rows, own)
            start += ids.type.size
    return Program(wanted), tables, compute.transformed(lambda results: rewrite(results, replacing=replacing))
