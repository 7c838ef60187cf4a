"""A program: named outputs, and the updates that a run makes to named state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from oarlock.errors import GraphError
from oarlock.graph.body import Argument, Body, mentioned_symbols, without_shadows
from oarlock.graph.node import Node, digest, refuse, sizes_first, walk
from oarlock.graph.ops.markers import Accrue, in_mode, settle_accruals
from oarlock.graph.ops.sources import Input, Parameter, State, Variable
from oarlock.graph.printing import show
from oarlock.graph.signature import Requirement, Signature
from oarlock.graph.sizes import (
    Size,
    Symbol,
    lower_bound,
    never_negative,
    resolve,
    shifted_symbol,
    symbols_of,
    upper_bound,
)
from oarlock.graph.value import Value

V = TypeVar("V", bound=Value)


class Program:
    """All values are computed from the state as the run found it; the updates then take effect together.

    A program holds only the nodes that its outputs and updates need. `training` chooses how layers such as dropout
    behave; by default a program trains if it is given updates.
    """

    def __init__(
        self,
        outputs: Mapping[str, Value],
        updates: Mapping[Variable, Value] | None = None,
        *,
        training: bool | None = None,
    ) -> None:
        self.outputs = dict(outputs)
        self.updates: dict[str, Value] = {}
        for name, value in self.outputs.items():
            if not isinstance(value, Value):
                refuse(f"the output {name} is {value!r}, not a graph value")
        for variable, value in (updates or {}).items():
            if not isinstance(variable, Variable) or not isinstance(value, Value):
                refuse(f"an update gives a Variable a graph value, but this one gives {variable!r} {value!r}")
            if value.type != variable.type:
                refuse(f"the update of {variable.name} must be {variable.type}, not {value.type}")
            if self.updates.setdefault(variable.name, value).key != value.key:
                refuse(f"{variable.name} is updated twice in one program")
        self.training = bool(updates) if training is None else training
        self._given_results = self.results
        results, accrued = settle_accruals(_with_distinct_sizes(in_mode(self.results, training=self.training)))
        self.outputs = dict(zip(self.outputs, results, strict=False))
        self.updates = dict(zip(self.updates, results[len(outputs) :], strict=True))
        for variable, value in accrued.items():
            if self.updates.setdefault(variable.name, value) is not value:
                refuse(f"{variable.name} is updated twice in one program")
        self.nodes = sizes_first(self.results)
        leaves = [*(updates or {}), *(node.outputs[0] for node in self.nodes if not node.inputs and node.outputs)]
        self.inputs = _by_name((x.node.op.name, x) for x in leaves if isinstance(x.node.op, Input))
        self.variables = _by_name((x.name, x) for x in leaves if isinstance(x, Variable))
        self.key = digest([(name, x.key) for name, x in [*self.outputs.items(), *self.updates.items()]], len(outputs))
        self.symbols = self._given_symbols()
        if any(isinstance(node.op, Argument) for node in self.nodes):
            refuse("a value from inside a loop or a composite is used outside it")
        self.requirements: dict[Size, Node] = {}
        self._check(self.nodes, dict.fromkeys(map(Symbol, self.symbols), ""))

    @property
    def results(self) -> list[Value]:
        """Every value that a run computes: the outputs, and then the new state."""
        return [*self.outputs.values(), *self.updates.values()]

    @cached_property
    def element_counts(self) -> set[Size]:
        """The most elements that each value can have."""
        return {upper_bound(each.size) for each in {x.type for node in nested(self.nodes) for x in node.outputs}}

    def largest_value(self, size: int) -> int:
        """The most elements of any value that grows with the run-time sizes, if each of those is `size`."""
        sizes = dict.fromkeys(self.symbols, size)
        return max((resolve(count, sizes) for count in self.signature.element_counts), default=0)

    @cached_property
    def signature(self) -> Signature:
        """What calling it needs to know of it: its types, its run-time sizes, and what those must satisfy."""
        inputs, variables, outputs = (
            {name: x.type for name, x in named.items()} for named in (self.inputs, self.variables, self.outputs)
        )
        needs = tuple(Requirement(size, node.op.title, node.location) for size, node in self.requirements.items())
        counts = tuple(count for count in self.element_counts if not isinstance(count, int))
        return Signature(inputs, variables, outputs, tuple(self.updates), tuple(self.symbols), needs, counts)

    def transformed(self, transform: Callable[[list[Value]], Sequence[Value]]) -> Program:
        """This program with its results put through a pass, as they were given: before modes and accruals."""
        return self.with_results(transform(self._given_results))

    def with_results(self, results: Sequence[Value]) -> Program:
        """This program with other values for its `results`. Updates that accrue again may be left off the end."""
        updates = dict(zip(map(self.variables.__getitem__, self.updates), results[len(self.outputs) :], strict=False))
        return Program(dict(zip(self.outputs, results, strict=False)), updates, training=self.training)

    def __str__(self) -> str:
        return show(self.nodes, self.outputs, self.updates)

    def _given_symbols(self) -> list[str]:
        """The run-time sizes that the shapes of feeds and state give."""
        shapes = [x.shape for x in [*self.inputs.values(), *self.variables.values()]]
        found = filter(None, (shifted_symbol(size) for shape in shapes for size in shape))
        return sorted({symbol.name for symbol, _ in found if symbol.bound is None})

    def _check(self, nodes: Sequence[Node], known: dict[Symbol, str]) -> None:
        """Checks that every size is known where it is used, and notes those that a run must find not negative.

        `known` has, for each size so far, the key of what it is found from.
        """
        for node in nodes:
            if isinstance(node.op, Accrue):
                raise GraphError(f"a loop or a composite cannot keep running statistics{node.location}")
            if found := node.op.defines(types := node.input_types):
                known = _with_symbol(known, found, node.inputs[-1].key)
            sizes = [*(size for x in node.outputs for size in x.shape), *node.op.requirements(types)]
            for least in {lower_bound(size) for size in sizes if not never_negative(size)}:
                if isinstance(least, int) and least < 0:
                    raise GraphError(f"{node.op.title}: a data-dependent size could be negative{node.location}")
                self.requirements.setdefault(least, node)
            for symbol in mentioned_symbols(node) - known.keys():
                raise GraphError(
                    f"{node.op.title}{node.location} needs the size {symbol.name}, which nothing in this "
                    "program gives; add the value that it comes from to the outputs"
                )
            if isinstance(body := getattr(node.op, "body", None), Body):
                inner = known
                for symbol in node.op.local_symbols:
                    inner = _with_symbol(inner, symbol, None)
                self._check(body.nodes, dict.fromkeys(inner, ""))


def _with_distinct_sizes(values: Sequence[Value]) -> list[Value]:
    sizes = {size for node in walk(values) for x in node.outputs for size in x.shape}
    return without_shadows(values, {symbol for size in sizes for symbol in symbols_of(size)})


def _with_symbol(known: dict[Symbol, str], symbol: Symbol, source: str | None) -> dict[Symbol, str]:
    if any(other.name == symbol.name and (other, key) != (symbol, source) for other, key in known.items()):
        refuse(f"two sizes are called {symbol.name}")
    return known | {symbol: source or ""}


def _by_name(named: Iterable[tuple[str, V]]) -> dict[str, V]:
    found: dict[str, V] = {}
    for name, value in named:
        if (first := found.setdefault(name, value)).type != value.type:
            refuse(f"{name} is declared both as {first.type}{first.node.location} and as {value.type}")
    return found


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of the bodies that they run."""
    for node in nodes:
        yield node
        if isinstance(body := getattr(node.op, "body", None), Body):
            yield from nested(body.nodes)


def parameters(*values: Value) -> list[Parameter]:
    """The parameters that `values` depend on."""
    leaves = (node.outputs[0] for node in walk(values) if isinstance(node.op, State))
    return [leaf for leaf in leaves if isinstance(leaf, Parameter)]
