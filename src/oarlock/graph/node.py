"""Ops, the nodes that apply them, and walks over nodes."""

from __future__ import annotations

import hashlib
import itertools
import operator
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias

from oarlock.errors import GraphError
from oarlock.graph.sizes import Bindings, Formula, Size, Symbol, symbols_of
from oarlock.graph.types import HALVES, Array, Type
from oarlock.graph.value import Value

if TYPE_CHECKING:
    from oarlock.graph.ops.indexing import Rows

Cotangent: TypeAlias = "Value | Rows | None"
Pullback: TypeAlias = Callable[[Sequence[Value], Sequence[Value | None], Sequence[Value]], list[Cotangent]]

_serials = itertools.count()
_origin: ContextVar[tuple[str | None, str]] = ContextVar("origin", default=(None, ""))


def user_line() -> str:
    """Where the user's code called into Oarlock, as ' (at FILE:LINE)'. Empty under the command line."""
    frame: FrameType | None = sys._getframe(1)
    # By module and not by file, since a dataclass's generated methods have no file.
    while frame and (module := frame.f_globals.get("__name__", "")).partition(".")[0] == "oarlock":
        if module.startswith("oarlock.cli"):
            return ""
        frame = frame.f_back
    return f" (at {frame.f_code.co_filename}:{frame.f_lineno})" if frame else ""


def refuse(message: str) -> NoReturn:
    raise GraphError(message + user_line())


def expect_count(title: str, option: str, given: int, least: int = 1) -> None:
    if not hasattr(given, "__index__") or given < least:
        refuse(f"{title}: wants as {option} a whole number of at least {least}, got {given!r}")


class made_by:
    """Nodes made inside belong to `layer`, and to `location` if one is given."""

    def __init__(self, layer: str, location: str | None = None) -> None:
        self._origin = location, layer

    def __enter__(self) -> None:
        self._token = _origin.set(self._origin)

    def __exit__(self, *_: object) -> None:
        _origin.reset(self._token)


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


@dataclass(frozen=True)
class Backward:
    """What a gradient rule is given."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    cotangents: tuple[Value | None, ...]
    wanted: tuple[bool, ...]
    pullback: Pullback
    """`pullback(results, their cotangents, sources)`, for ops that hold a nested graph."""

    @property
    def cotangent(self) -> Value:
        (only,) = self.cotangents
        assert only is not None
        return only


class Op:  # Not an ABC, for which `isinstance` takes several times as long.
    """A primitive. Each is a frozen dataclass of its options, with its type rule, NumPy reference and gradient."""

    by_name: ClassVar[dict[str, type[Op]]] = {}
    kind: ClassVar[str]
    widens: ClassVar[bool] = False
    """Whether calling it on 16-bit floats puts casts around it, so that no back end meets it with those."""

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        Op.by_name[cls.kind] = cls

    @property
    def title(self) -> str:
        return self.kind

    @property
    def options(self) -> dict[str, Any]:
        return dict(vars(self))

    @abstractmethod
    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        """The results' types. Raises GraphError where the inputs or the options do not fit."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        """The results, in NumPy. An op that finds a data-dependent size adds it to `sizes`."""

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return [None] * len(step.inputs)

    def requirements(self, inputs: Sequence[Type]) -> Sequence[Size]:
        """Sizes that must not be negative for the op to stay inside its inputs."""
        return ()

    def defines(self, inputs: Sequence[Type]) -> Symbol | None:
        """The data-dependent size that the op finds."""
        return None

    @property
    def local_symbols(self) -> Sequence[Symbol]:
        """The sizes that the op gives to its body."""
        return ()

    @property
    def droppable_inputs(self) -> range:
        """The places of the inputs that the op can do without if its body does not read them."""
        return range(0)

    def __call__(self, *inputs: Value) -> Value:
        if self.widens and (half := next((x.dtype for x in inputs if x.dtype in HALVES), None)):
            wide = self(*(x.astype("float32") if x.dtype == half else x for x in inputs))
            return wide.astype(half) if wide.dtype == "float32" else wide
        (output,) = Node(self, inputs).outputs
        return output


def expect(holds: object, wanted: str) -> None:
    """A demand of a type rule. The node adds the op's name, the types that it got and the user's line."""
    if not holds:
        raise GraphError(f"wants {wanted}")


class Node:
    """An op applied to values. Nodes that compute the same thing have the same `key`, so passes merge them."""

    __slots__ = ("inputs", "key", "layer", "location", "op", "outputs", "serial")

    def __init__(self, op: Op, inputs: Iterable[Value], location: str | None = None) -> None:
        self.op = op
        self.serial = next(_serials)
        self.inputs = tuple(inputs)
        inherited, self.layer = _origin.get()
        location = inherited if location is None else location
        self.location: str = user_line() if location is None else location
        try:
            expect(not (op.widens and any(x.dtype in HALVES for x in self.inputs)), "no 16-bit floats")
            types = op.infer(self.input_types)
        except GraphError as error:
            got = f", got {', '.join(map(str, self.input_types))}" if self.inputs else ""
            raise GraphError(f"{op.title}: {error}{got}{self.location}") from None
        self.key: str = digest(op, *[value.key for value in self.inputs])
        self.outputs = tuple([Value(self, index, type_) for index, type_ in enumerate(types)])

    @property
    def input_types(self) -> list[Type]:
        return [value.type for value in self.inputs]

    def with_inputs(self, inputs: Sequence[Value]) -> Node:
        if len(inputs) == len(self.inputs) and all(map(operator.is_, inputs, self.inputs)):
            return self
        with self.as_origin():
            return Node(self.op, inputs)

    def as_origin(self) -> made_by:
        """Nodes made inside count as this one's in errors and profiles."""
        return made_by(self.layer, self.location)


def walk(
    values: Iterable[Value],
    stop: Callable[[Value], bool] | None = None,
    needs: Callable[[Node], Sequence[Value]] | None = None,
) -> list[Node]:
    """The distinct nodes that `values` need, producers first, without passing through a value that `stop` picks."""
    order: dict[str, Node] = {}
    pending: list[Value | Node] = [*values]
    pending.reverse()
    while pending:
        if isinstance(item := pending.pop(), Node):  # All that it needs is done.
            order.setdefault(item.key, item)
        elif (node := item.node).key not in order and not (stop and stop(item)):
            pending.append(node)
            pending += (needs(node) if needs else node.inputs)[::-1]
    return list(order.values())


def rewrite(
    values: Sequence[Value],
    rule: Callable[[Node], Sequence[Value] | None] = lambda _: None,
    replacing: Mapping[str, Value] | None = None,
) -> list[Value]:
    """Rebuild `values`, with those in `replacing` swapped (by key) and `rule` tried once on every other node."""
    given = replacing or {}
    built = dict(given)
    for node in walk(values, (lambda value: value.key in given) if given else None):
        rebuilt = node.with_inputs([built[value.key] for value in node.inputs])
        with node.as_origin():
            results = rule(rebuilt) or rebuilt.outputs
        for old, new in zip(node.outputs, results, strict=True):
            assert new is old or new.type == old.type, f"rewriting {node.op.title} turned {old.type} into {new.type}"
            built.setdefault(old.key, new)
    return [built[value.key] for value in values]


def evaluate(
    values: Sequence[Value], known: Mapping[str, Array], sizes: Bindings, done: Callable[[Node], None] = lambda _: None
) -> list[Array]:
    """Compute `values` in NumPy from the `known` arrays, which are looked up by key."""
    arrays = dict(known)
    nodes = sizes_first(values, lambda value: value.key in known)
    last_use = {value.key: node for node in nodes for value in node.inputs}
    kept = {value.key for value in values}
    for node in nodes:
        results = node.op.evaluate([arrays[value.key] for value in node.inputs], sizes)
        arrays.update(zip((value.key for value in node.outputs), results, strict=True))
        for key in {value.key for value in node.inputs} - kept:
            if last_use[key] is node:
                del arrays[key]
        done(node)
    return [arrays[value.key] for value in values]


def size_finders(nodes: Sequence[Node]) -> list[Value]:
    """Values whose nodes must run even if only their sizes are used."""
    return [node.outputs[0] for node in nodes if node.op.defines(node.input_types)]


def sizes_first(values: Sequence[Value], stop: Callable[[Value], bool] | None = None) -> list[Node]:
    """As `walk`, but a data-dependent size is found before any node that has it only in its shape."""
    nodes = walk(values, stop)
    finders: dict[Symbol, Value] = {}
    for node in nodes:
        if symbol := node.op.defines(node.input_types):
            finders.setdefault(symbol, node.outputs[0])
    asked: set[Symbol] = set()

    def needs(node: Node) -> list[Value]:
        # Each finder is asked for once, which also keeps a damaged graph from leading in a circle.
        sizes = [*(size for x in node.outputs for size in x.shape), *node.op.options.values()]
        symbols = dict.fromkeys(s for size in sizes if isinstance(size, Formula) for s in symbols_of(size))
        wanted = [symbol for symbol in symbols if symbol in finders and symbol not in asked]
        asked.update(wanted)
        return [*(finders[symbol] for symbol in wanted if finders[symbol].node.key != node.key), *node.inputs]

    return walk([*finders.values(), *values], stop, needs) if finders else nodes
