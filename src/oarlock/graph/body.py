"""Nested graphs: the bodies of loops and composites."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from oarlock.graph.node import Node, Op, digest, evaluate, expect, refuse, rewrite, sizes_first, walk
from oarlock.graph.ops.sources import Arange, Constant, Input, State
from oarlock.graph.ops.views import Broadcast
from oarlock.graph.sizes import Bindings, Formula, Size, Symbol, lone_symbol, rename, substitute, symbols_of
from oarlock.graph.types import Array, Type
from oarlock.graph.value import Value

_tracing: ContextVar[tuple[tuple[Symbol, ...], ...]] = ContextVar("tracing", default=())
"""For each body being traced, outermost first, the sizes that are its own."""


@dataclass(frozen=True)
class Argument(Op):
    """A body's argument. `depth` is 0 in a finished body, and tells nested bodies apart while they are traced."""

    place: int
    type: Type
    depth: int = 0

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        expect(not inputs, "no inputs")
        return [self.type]

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        raise LookupError(f"argument {self.place} was not supplied")


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A closed graph: its results depend on its arguments and on nothing else."""

    takes: tuple[Type, ...]
    results: tuple[Value, ...]

    def __post_init__(self) -> None:
        own = {argument.key for argument in self.arguments}
        for node in self.nodes:
            if isinstance(node.op, Argument | Input | State) and node.outputs[0].key not in own:
                refuse(f"a nested graph reads {node.op}, which is not among its arguments")

    @cached_property
    def arguments(self) -> list[Value]:
        return [Argument(place, type_)() for place, type_ in enumerate(self.takes)]

    @cached_property
    def nodes(self) -> list[Node]:
        return sizes_first(self.results)

    @property
    def gives(self) -> list[Type]:
        return [result.type for result in self.results]

    @cached_property
    def symbols(self) -> set[Symbol]:
        return set().union(*map(mentioned_symbols, self.nodes))

    @cached_property
    def found_symbols(self) -> list[Symbol]:
        """The sizes that it finds from data."""
        return [symbol for node in self.nodes if (symbol := node.op.defines(node.input_types))]

    @cached_property
    def inner_names(self) -> set[str]:
        return {symbol.name for symbol in self.found_symbols}.union(*(_inner_names(node.op) for node in self.nodes))

    @property
    def read_places(self) -> set[int]:
        """Which of its arguments it uses."""
        return {node.op.place for node in self.nodes if isinstance(node.op, Argument)}

    def __repr__(self) -> str:
        return f"Body({digest(self.takes, *(result.key for result in self.results))})"

    def apply(self, values: Sequence[Value]) -> list[Value]:
        """The results, built from `values` in place of the arguments."""
        return rewrite(self.results, replacing={old.key: new for old, new in zip(self.arguments, values, strict=True)})

    def with_size(self, old: Size, new: Size) -> Body:
        resized: Body = _resized(self, partial(substitute, old=old, new=new))
        return resized

    def without(self, places: Collection[int]) -> Body:
        """The same results without the arguments at `places`, which it must not use."""
        kept = [x for place, x in enumerate(self.arguments) if place not in places]
        moved = {x.key: Argument(place, x.type)() for place, x in enumerate(kept)}
        return Body(tuple(x.type for x in kept), tuple(rewrite(self.results, replacing=moved)))

    def evaluate(self, arrays: Sequence[Array], sizes: Bindings) -> list[Array]:
        return evaluate(self.results, {old.key: new for old, new in zip(self.arguments, arrays, strict=True)}, sizes)


def trace_depth() -> int:
    return len(_tracing.get())


def local_symbol(role: str, bound: Size) -> Size:
    """A size for the body that is about to be traced, which no body around it has."""
    return Symbol(f"{role}_{trace_depth() + 1}", bound).size


def loop_counters() -> list[Size]:
    """The step numbers of the loops that are being traced."""
    return [symbols[0].size for symbols in _tracing.get() if symbols]


def trace(
    function: Callable[..., Sequence[Value]],
    takes: Sequence[Type],
    *,
    hoist: bool,
    local: Sequence[Symbol] = (),
    everything: bool = False,
) -> tuple[Body, list[Value]]:
    """The body that `function` builds, and the outer values that it captured, which become its last arguments.

    Whatever depends on outer values, and on neither the arguments nor the `local` sizes, is captured. With `hoist`,
    so is work on constants alone, which a loop would otherwise repeat. With `everything`, all the work that
    `function` asks for stays inside, except what has to update state, and all earlier work stays outside.
    """
    arguments = [Argument(place, type_, trace_depth() + 1)() for place, type_ in enumerate(takes)]
    first_serial = arguments[0].node.serial if everything else math.inf
    token = _tracing.set((*_tracing.get(), tuple(local)))
    try:
        results = list(function(*arguments))
    finally:
        _tracing.reset(token)

    inner, fixed, own = {argument.node.key for argument in arguments}, set(), set(local)
    for node in sizes_first(results):
        if everything and node.serial < first_serial:
            continue
        is_leaf = isinstance(node.op, Argument | Input | State)
        is_asked = node.serial > first_serial and not is_leaf and node.op.kind not in ("accrue", "constant")
        if is_asked or any(x.node.key in inner for x in node.inputs) or (own and own & mentioned_symbols(node)):
            inner.add(node.key)
            own.update(filter(None, [node.op.defines(node.input_types)]))
        elif not is_leaf and all(x.node.key in fixed for x in node.inputs) and not node.op.defines(node.input_types):
            fixed.add(node.key)

    def is_outer(value: Value) -> bool:
        is_free = isinstance(value.node.op, Constant | Arange | Broadcast)
        return not (is_free or value.node.key in inner or (value.node.key in fixed and not hoist))

    used = [*results, *(value for node in walk(results, is_outer) for value in node.inputs)]
    captures = list({value.key: value for value in used if is_outer(value)}.values())
    closed = {value.key: Argument(place, value.type)() for place, value in enumerate([*arguments, *captures])}
    results = without_shadows(rewrite(results, replacing=closed), own)
    return Body((*takes, *(value.type for value in captures)), tuple(results)), captures


def mentioned_symbols(node: Node) -> set[Symbol]:
    """The run-time sizes in the node's results and options, and those that its body takes from outside."""
    found = {symbol for x in node.outputs for size in x.shape if type(size) is not int for symbol in symbols_of(size)}
    for option in vars(node.op).values():
        if isinstance(option, Formula):
            found.update(symbols_of(option))
        elif isinstance(option, Body):
            own = {*node.op.local_symbols, *option.found_symbols}
            found |= option.symbols - own
    return found | {s for symbol in node.op.local_symbols for s in symbols_of(symbol.bound or 0)}


def with_size(values: Sequence[Value], old: Size, new: Size, known: Mapping[str, Value]) -> list[Value]:
    """`values`, rebuilt from those that are `known` by key, with the size `new` in place of the symbol `old`."""
    return _rebuilt(values, partial(substitute, old=old, new=new), known)


def without_shadows(values: Sequence[Value], outer: Collection[Symbol]) -> list[Value]:
    """`values`, with new names for the sizes of nested graphs that are called as one of `outer` is.

    A loop's sizes are named by where it was built, but its gradient, or work on constants, may end up in another.
    """
    taken = {symbol.name for symbol in outer}

    def renamed(node: Node) -> Sequence[Value] | None:
        op = node.op
        if taken.isdisjoint(names := _inner_names(op)):
            return None
        given = {symbol for x in (*node.inputs, *node.outputs) for size in x.shape for symbol in symbols_of(size)}
        # A renamed size changes the bounds of others, so each is looked for anew.
        while old := next((each for each in _own_symbols(op) if each.name in taken and each not in given), None):
            name = next(each for n in itertools.count(1) if (each := f"{old.name}_{n}") not in taken | names)
            names.add(name)
            op = _resized(op, partial(rename, old=old, name=name))
        bodies: dict[str, Any] = {
            role: Body(body.takes, tuple(without_shadows(body.results, outer))) for role, body in bodies_of(op).items()
        }
        return Node(dataclasses.replace(op, **bodies), node.inputs).outputs  # type: ignore[type-var]

    return rewrite(values, renamed)


def bodies_of(op: Op) -> dict[str, Body]:
    return {role: option for role, option in vars(op).items() if isinstance(option, Body)}


def _own_symbols(op: Op) -> list[Symbol]:
    return [*op.local_symbols, *(symbol for body in bodies_of(op).values() for symbol in body.found_symbols)]


def _inner_names(op: Op) -> set[str]:
    """The names of the sizes that exist only inside the op, at any depth."""
    return {symbol.name for symbol in op.local_symbols}.union(*(body.inner_names for body in bodies_of(op).values()))


def _rebuilt(values: Sequence[Value], change: Callable[[Size], Size], known: Mapping[str, Value]) -> list[Value]:
    built = dict(known)
    for node in walk(values, lambda value: value.key in known):
        op = _resized(node.op, change)
        if (found := node.op.defines(node.input_types)) and (new := lone_symbol(change(found.size))):
            op = dataclasses.replace(op, count=new.name)
        with node.as_origin():
            rebuilt = Node(op, [built[x.key] for x in node.inputs])
        for before, after in zip(node.outputs, rebuilt.outputs, strict=True):
            built.setdefault(before.key, after)
    return [built[value.key] for value in values]


def _resized(option: Any, change: Callable[[Size], Size]) -> Any:
    if isinstance(option, Formula):
        return change(option)
    if isinstance(option, tuple):
        return tuple(_resized(each, change) for each in option)
    if isinstance(option, Body):
        return Body(_resized(option.takes, change), tuple(_rebuilt(option.results, change, {})))
    if dataclasses.is_dataclass(option) and not isinstance(option, type):
        return dataclasses.replace(option, **{name: _resized(each, change) for name, each in vars(option).items()})
    return option
