"""Cuts a training step into what each worker computes, what the workers exchange, and the update."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from oarlock.graph import Program, Rows, Value, Variable, ops
from oarlock.graph.node import Cotangent, Node, refuse, rewrite, walk
from oarlock.graph.ops.markers import Accrue, Named, accruals, in_mode
from oarlock.graph.ops.random import PLACES
from oarlock.graph.ops.sources import Input, State
from oarlock.graph.sizes import Size, divide, resolve
from oarlock.graph.types import FLOATS
from oarlock.passes.gradients import Differentiate, pullback, sparse_gradients

SHARE, FIRST_ROW = "worker/share", "worker/first_row"
"""The feeds that say what part of the batch's rows a worker has, and where its rows start."""

MakeUpdates: TypeAlias = Callable[[Differentiate], Mapping[Variable, Value]]
"""Builds the optimisers' updates from the gradients that its argument finds."""

_FAR_APART = 0x9E3779B1


@dataclass(frozen=True)
class Cut:
    """`compute` changes no state. Its outputs in `summed` are added up over the workers, those in `joined` are
    concatenated, and the results are the feeds of `update`.
    """

    compute: Program
    update: Program
    summed: tuple[str, ...]
    joined: Mapping[str, tuple[str, ...]]
    """For each list of ids, the tables' gradient rows that go with it."""

    @property
    def listed(self) -> list[str]:
        return [name for ids, rows in self.joined.items() for name in (ids, *rows)]


def cut(outputs: Mapping[str, Value], make_updates: MakeUpdates, rows: Size | None, narrow: bool = True) -> Cut:
    """`rows` is the size of the batch, if that is to be shared out. The losses must be means over it.

    With `narrow`, a gradient is exchanged before it passes back through work on weights alone, where it is smaller
    there. The update of one weight may then need the others.
    """
    exchange = _Exchange(narrow)
    updates = make_updates(exchange.differentiate)
    given = in_mode([*outputs.values(), *updates.values()], training=True)
    keeps = {name_of(node.inputs[1]): node.op.keep for node in accruals(given) if isinstance(node.op, Accrue)}
    whole = Program({**outputs, **exchange.sent}, updates, training=True)
    computed, applied = dict(whole.outputs), {}
    for name, value in whole.updates.items():
        variable = whole.variables[name]
        if inputs_of([value]) - exchange.sent.keys():  # Running statistics, which need the rows themselves.
            if not keeps[name]:
                refuse(f"{name} carries state from one batch to the next, so the model cannot train on a cluster")
            change = value - variable if keeps[name] == 1 else (value - variable) * exchange.share(value)
            computed[label := f"change/{name}"] = change
            value = variable + exchange.summed(label, change)
        applied[variable] = value
    results = list(computed.values()) if rows is None else _drawing_by_row(list(computed.values()), rows)
    compute = Program(dict(zip(computed, results, strict=True)), training=True)
    return Cut(compute, Program({}, applied), tuple(exchange.dense), exchange.joined)


def name_of(leaf: Value) -> str:
    assert isinstance(leaf.node.op, Input | State)
    return leaf.node.op.name


def inputs_of(values: Iterable[Value]) -> set[str]:
    return {node.op.name for node in walk(values) if isinstance(node.op, Input)}


class _Exchange:
    """Differentiates, notes the gradients as `sent`, and gives the optimiser inputs that stand in for them."""

    def __init__(self, narrow: bool) -> None:
        self.sent: dict[str, Value] = {}
        self.dense: list[str] = []
        self.joined: dict[str, tuple[str, ...]] = {}
        self._narrow = narrow
        self._id_names: dict[str, str] = {}

    def share(self, like: Value) -> Value:
        return ops.input(SHARE, (), "float64").astype(like.dtype)

    def differentiate(self, loss: Value, parameters: Sequence[Value]) -> list[Cotangent]:
        folded, behind = _narrower(loss, parameters) if self._narrow else ([], set())
        direct = [parameter for parameter in parameters if parameter.key not in behind]
        # One folded value may come from another, so each is held still while the others vary.
        held = [ops.input(f"held/{place}", x.shape, x.dtype) for place, x in enumerate(folded)]
        (loss,) = rewrite([loss], replacing={x.key: stand_in for x, stand_in in zip(folded, held, strict=True)})
        back = {stand_in.key: x for x, stand_in in zip(folded, held, strict=True)}
        found = sparse_gradients(loss * self.share(loss), [*direct, *held])
        received = {
            source.key: self._received(name_of(source), gradient, back)
            for source, gradient in zip([*direct, *held], found, strict=True)
        }
        cotangents = [x.dense() if isinstance(x := received[each.key], Rows) else x for each in held]
        return [
            received.get(parameter.key, unfolded)
            for parameter, unfolded in zip(parameters, pullback(folded, cotangents, parameters), strict=True)
        ]

    def summed(self, name: str, value: Value) -> Value:
        if not _is_fixed(value):
            refuse(f"{name} has a run-time size, so workers cannot add it up; give the parameter a fixed shape")
        self.sent[name] = value
        self.dense.append(name)
        return ops.input(name, value.shape, value.dtype)

    def _received(self, source: str, gradient: Cotangent, back: Mapping[str, Value]) -> Cotangent:
        if gradient is None:
            return None
        name = f"gradient/{len(self.sent)}/{source}"
        if not isinstance(gradient, Rows):
            return self.summed(name, *rewrite([gradient], replacing=back))
        parts = tuple((ids, rows) for ids, rows in (rewrite(part, replacing=back) for part in gradient.parts))
        ids, rows = Rows(parts, gradient.height).merged()
        ids_name = self._id_names.setdefault(ids.key, f"ids/{len(self._id_names)}")
        self.sent |= {ids_name: ids, name: rows}
        self.joined[ids_name] = (*self.joined.get(ids_name, ()), name)
        stand_ins = ops.input(ids_name, [ids_name], "int64"), ops.input(name, [ids_name, *rows.shape[1:]], rows.dtype)
        return Rows((stand_ins,), gradient.height)


def _is_fixed(value: Value) -> bool:
    return all(isinstance(size, int) for size in value.shape)


def _narrower(loss: Value, parameters: Sequence[Value]) -> tuple[list[Value], set[str]]:
    """Values made of weights alone, which are smaller than those weights and are all that the rows see of them.

    Also the keys of the weights.
    """
    sizes = {x.key: resolve(x.type.size, {}) for x in parameters if _is_fixed(x)}
    weights: dict[str, frozenset[str]] = {}
    seen: dict[str, Value] = {}
    for node in walk([loss]):
        fixed = not isinstance(node.op, Input) and all(map(_is_fixed, node.outputs))
        if fixed and all(x.key in weights for x in node.inputs):
            below = frozenset[str]().union(*(weights[x.key] for x in node.inputs))
            weights |= {x.key: below | ({x.key} & sizes.keys()) for x in node.outputs}
        else:
            seen |= {x.key: x for x in node.inputs if weights.get(x.key) and x.dtype in FLOATS}
    groups: list[tuple[frozenset[str], list[Value]]] = []
    for x in seen.values():
        linked = [group for group in groups if group[0] & weights[x.key]]
        groups = [group for group in groups if not group[0] & weights[x.key]]
        keys = weights[x.key].union(*(keys for keys, _ in linked))
        groups.append((keys, [*(y for _, values in linked for y in values), x]))
    smaller = [
        (keys, values)
        for keys, values in groups
        if sum(resolve(x.type.size, {}) for x in values) < sum(sizes[key] for key in keys)
    ]
    return [x for _, values in smaller for x in values], {key for keys, _ in smaller for key in keys}


def _drawing_by_row(values: Sequence[Value], rows: Size) -> list[Value]:
    """A row draws the random numbers that it would in the whole batch. Other draws of a run-time size just differ."""

    def shifted(node: Node) -> Sequence[Value] | None:
        if node.op != Named(PLACES) or _is_fixed(places := node.outputs[0]):
            return None
        per_row = divide(places.type.size, rows)
        start = ops.input(FIRST_ROW, (), "int64") * ops.size_value(_FAR_APART if per_row is None else per_row)
        return [places + start.astype(places.dtype)]

    return rewrite(values, shifted)
