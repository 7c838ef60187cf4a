"""Tables that stay in host memory. A step pulls its rows there, works on them on the device, and pushes them back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from oarlock.backends import Overlapping, Pending
from oarlock.backends.torch.step import Work
from oarlock.graph import Array, Value
from oarlock.graph.node import Node, evaluate, walk
from oarlock.graph.ops.indexing import Take, checked_ids
from oarlock.graph.ops.sources import State
from oarlock.graph.sizes import Bindings

_ROWS = "\0"  # Starts the names of rows on their way, which no feed's or output's can be mistaken for.


def lookups(work: Work) -> dict[str, list[Node]]:
    """The variables that are only read and written by rows, at ids that the feeds alone decide, with their lookups."""
    users: dict[str, list[Node]] = defaultdict(list)
    stateful: set[str] = set()
    for node in walk(work.results):
        if isinstance(node.op, State) or any(x.node.key in stateful for x in node.inputs):
            stateful.add(node.key)
        for x in node.inputs:
            users[x.key].append(node)
    results, found = [x.key for x in work.results], {}
    for name, table in work.variables.items():
        takes = [node for node in users[table.key] if node.op == Take(0)]
        puts = [work.updates[name].node] if name in work.updates else []
        is_pushed = not puts or (
            work.puts_rows(name) and (key := work.updates[name].key) not in users and results.count(key) == 1
        )
        if is_pushed and takes and len(takes + puts) == len(users[table.key]) and table.key not in results:
            found[name] = takes
            if any(node.inputs[1].node.key in stateful for node in takes + puts):
                del found[name]
    return found


def without_tables(work: Work, names: Collection[str]) -> Work:
    """`work`, fed with the rows that it looks up in those tables, and giving those that it would put there."""
    pulled = {
        _ROWS + node.key: node.outputs[0] for name, nodes in lookups(work).items() if name in names for node in nodes
    }
    return Work(
        work.inputs | pulled,
        {name: x for name, x in work.variables.items() if name not in names},
        work.outputs | {_ROWS + name: x.node.inputs[2] for name, x in work.updates.items() if name in names},
        {name: x for name, x in work.updates.items() if name not in names},
        work.finders,
    )


class HostTables(Overlapping):
    """A step's rows depend on the last step's push, so each is done before `start` returns."""

    def __init__(self, whole: Work, rest: Work, run: Overlapping, tables: Mapping[str, Array]) -> None:
        self._inputs, self._run, self._tables = whole.inputs, run, tables
        self._known = {whole.variables[name].key: table for name, table in tables.items()}
        self._pulled = {name: x for name, x in rest.inputs.items() if name not in whole.inputs}
        self._pushed_ids: dict[str, Value] = {n: x.node.inputs[1] for n, x in whole.updates.items() if n in tables}

    def layer_seconds(self) -> dict[str, float]:
        return self._run.layer_seconds()

    def start(self, feeds: Mapping[str, Array], sizes: Bindings) -> Pending:
        known = self._known | {x.key: feeds[name] for name, x in self._inputs.items()}
        with np.errstate(all="ignore"):
            found = iter(evaluate([*self._pulled.values(), *self._pushed_ids.values()], known, dict(sizes)))
        rows = {name: next(found) for name in self._pulled}
        ids = {name: checked_ids(next(found), len(self._tables[name])) for name in self._pushed_ids}
        outputs = self._run({**feeds, **rows}, sizes)
        self.late_compile_seconds = self._run.late_compile_seconds
        for name, places in ids.items():
            self._tables[name][places] = outputs.pop(_ROWS + name)
        return lambda: outputs
