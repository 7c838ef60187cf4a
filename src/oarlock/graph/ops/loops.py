"""The one loop primitive, and its gradient. `control` and `ragged_scan` have the functions that users call."""

from __future__ import annotations

import dataclasses
import functools
import operator
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from oarlock.errors import FeedError
from oarlock.graph.body import Body, mentioned_symbols, trace
from oarlock.graph.node import Backward, Cotangent, Node, Op, expect, rewrite
from oarlock.graph.ops.composites import dense_or_zeros
from oarlock.graph.ops.elementwise import Elementwise
from oarlock.graph.ops.indexing import Rows
from oarlock.graph.ops.markers import needed_in_both_modes
from oarlock.graph.ops.reductions import Einsum
from oarlock.graph.ops.segments import Head, head
from oarlock.graph.ops.views import full, pad_axis, zeros_like
from oarlock.graph.sizes import Bindings, Size, Symbol, lone_symbol, resolve, resolve_shape, symbols_of
from oarlock.graph.types import FLOATS, Array, Type
from oarlock.graph.value import Value

T = TypeVar("T")

_MOST_TERMS = 64


@dataclass(frozen=True, repr=False)
class Course:
    """How a loop advances. `counter` is a symbol for the step's number, whose bound is the number of steps."""

    counter: Size
    reverse: bool = False
    stops: bool = False
    """Whether the loop ends once its first carry is false. The second then counts the steps done."""
    active: Size = 0
    """For a ragged loop, a symbol for the number of sequences still running. They are the first, and the longest."""
    total: Size = 0
    """For a ragged loop, the rows of all steps."""

    @property
    def symbols(self) -> list[Symbol]:
        return [*symbols_of(self.counter), *symbols_of(self.active)]

    @property
    def length(self) -> Size:
        return self.symbols[0].bound or 0

    def __repr__(self) -> str:
        """For a node's key. A size's own text leaves out its bound."""
        return f"Course({vars(self)}, {self.symbols})"

    def __str__(self) -> str:
        ragged = f", {self.active} of {self.total} rows" * (self.active != 0)
        way = "down from" if self.reverse else "up to"
        return f"({self.counter} {way} {self.length}{' at most' * self.stops}{ragged})"

    def has_rows(self, seen: Type) -> bool:
        return self.active != 0 and seen.shape[:1] == (self.active,)

    def whole(self, seen: Type) -> Type:
        """The carry or capture of which a step sees this."""
        return seen.resized(0, self.symbols[1].bound or 0) if self.has_rows(seen) else seen

    def stacked(self, item: Type) -> Type:
        return item.resized(0, self.total) if self.has_rows(item) else Type((self.length, *item.shape), item.dtype)


@dataclass(frozen=True)
class Scan(Op):
    """Inputs: first carries, sequences, captures. The body maps carries, items and captures to carries and items.

    Results: last carries, the stacked items, then each carry as every step found it, which the gradient reads.
    A ragged loop's sequences hold each step's rows in turn, and one more input says where each step's rows start.
    """

    body: Body
    carries: int
    sequences: int
    course: Course

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        end = self.carries + self.sequences
        return inputs[: self.carries], inputs[self.carries : end], inputs[end : len(self.body.takes)]

    @property
    def stacked(self) -> list[Value]:
        return [*self.body.results[self.carries :], *self.body.arguments[: self.carries]]

    @property
    def local_symbols(self) -> Sequence[Symbol]:
        return self.course.symbols

    @property
    def droppable_inputs(self) -> range:
        return range(self.carries + self.sequences, len(self.body.takes))

    def infer(self, inputs: Sequence[Type]) -> Sequence[Type]:
        course = self.course
        own = [lone_symbol(size) for size in (course.counter, *[course.active] * (course.active != 0))]
        expect(all(symbol and symbol.bound is not None for symbol in own), "bounded symbols for its step and its rows")
        expect(0 <= self.carries <= self.carries + self.sequences <= len(self.body.takes), "its body's inputs")
        carries, items, captures = self.split(self.body.takes)
        starts = [Type((course.length + 1,), "int64")] * (course.active != 0)
        wanted = [*map(course.whole, carries), *map(course.stacked, items), *map(course.whole, captures), *starts]
        expect(list(inputs) == wanted, "sequences of one length")
        given = tuple(self.body.gives[: self.carries])
        expect(given == carries, f"a step that keeps the carries' types, not one that gives {list(given)}")
        counts = carries[:2] == (Type((), "bool"), Type((), "int64")) and not course.reverse and not starts
        expect(counts or not course.stops, "a flag and a count as the first carries of a loop that stops")
        expect(all(is_stackable(self.body, course, x.type) for x in self.stacked), "outputs of one size at every step")
        return [*inputs[: self.carries], *(course.stacked(x.type) for x in self.stacked)]

    def failure(self) -> FeedError:
        return FeedError("the steps of a ragged loop do not fit its rows")

    def evaluate(self, inputs: Sequence[Array], sizes: Bindings) -> Sequence[Array]:
        course, (firsts, sequences, captures) = self.course, self.split(inputs)
        carries, rows = [np.array(first) for first in firsts], slice(0)
        stack_types = (course.stacked(x.type) for x in self.stacked)
        stacks = [np.zeros(resolve_shape(each.shape, sizes), each.dtype) for each in stack_types]
        for place in range(resolve(course.length, sizes))[:: -1 if course.reverse else 1]:
            if course.stops and not carries[0]:
                break
            sizes[course.symbols[0].name] = place
            if course.active != 0:
                rows = slice(*inputs[-1][place : place + 2].tolist())
                most = resolve(course.symbols[1].bound or 0, sizes)
                if not 0 <= rows.start <= rows.stop <= min(rows.start + most, resolve(course.total, sizes)):
                    raise self.failure()
                sizes[course.symbols[1].name] = rows.stop - rows.start
            seen = []
            for number, (array, type_) in enumerate(
                zip([*carries, *sequences, *captures], self.body.takes, strict=True)
            ):
                if self.carries <= number < self.carries + self.sequences:
                    seen.append(array[rows if course.has_rows(type_) else place])
                else:
                    seen.append(array[: rows.stop - rows.start] if course.has_rows(type_) else array)
            results = [np.array(result) for result in self.body.evaluate(seen, sizes)]
            for stack, item, x in zip(stacks, [*results[self.carries :], *seen], self.stacked, strict=False):
                stack[rows if course.has_rows(x.type) else place] = item
            for carry, result in zip(seen[: self.carries], results, strict=False):
                carry[...] = result
        return [*carries, *stacks]

    def gradient(self, step: Backward) -> Sequence[Cotangent]:
        return _Reversal(self, step).cotangents()


def is_stackable(body: Body, course: Course, item: Type) -> bool:
    local = {*course.symbols, *body.found_symbols}
    return not any(local.intersection(symbols_of(size)) for size in item.shape[course.has_rows(item) :])


def run_loop(
    body: Body, course: Course, carries: Sequence[Value], sequences: Sequence[Value], others: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The last carries and the stacks. `others` are the captures and, for a ragged loop, the starts."""
    # Further results cost nothing unless the gradient reads them: products, which it need not then redo, and sizes.
    products = [node.outputs[0] for node in needed_in_both_modes(body.results) if isinstance(node.op, Einsum)]
    sizes = [node.outputs[1] for node in body.nodes if isinstance(node.op, Head)]
    kept = Body(body.takes, (*body.results, *(x for x in products if is_stackable(body, course, x.type)), *sizes))
    results = Node(Scan(kept, len(carries), len(sequences), course), [*carries, *sequences, *others]).outputs
    return list(results[: len(carries)]), list(results[len(carries) : len(body.results)])


class _Reversal:
    """A loop the other way, which rebuilds each step from what was saved and pulls the cotangents through it.

    Inputs are known by their places. A capture's cotangent is, as far as it can be, one product or one lookup over
    all steps, done after the loop; only the rest is added up step by step.
    """

    def __init__(self, op: Scan, step: Backward) -> None:
        self.op, self.step, self.course = op, step, op.course
        self.carried, self.walked, self.captured = (
            [p for p in part if step.inputs[p].dtype in FLOATS and (p < op.carries or step.wanted[p])]
            for part in op.split(range(len(step.inputs)))
        )
        self.seeded = [p for p, g in enumerate(step.cotangents) if p >= op.carries and g is not None]
        self.saved = [p for p, x in enumerate(op.body.results) if p >= op.carries and isinstance(x.node.op, Einsum)]
        self.forward_symbols = {symbol for node in op.body.nodes for symbol in mentioned_symbols(node)}
        self.summed: list[int] = []
        self.deferred: list[tuple[int, Einsum | None]] = []
        """Each is made of two stacks: a product's operands, or ids and rows."""

    def cotangents(self) -> list[Cotangent]:
        op, step, takes = self.op, self.step, self.op.body.takes
        last = [dense_or_zeros(step.cotangents[p], step.inputs[p]) for p in self.carried]
        stacks = [
            *step.outputs[len(op.body.results) :],
            *op.split(step.inputs)[1],
            *(dense_or_zeros(step.cotangents[p], step.outputs[p]) for p in self.seeded),
            *(step.outputs[p] for p in self.saved),
        ]
        items = [
            *takes[: op.carries + op.sequences],
            *(op.stacked[p - op.carries].type for p in self.seeded + self.saved),
        ]
        outer = op.split(takes)[2]
        # A size that the body finds from constants alone must stay inside too, since nothing may be captured.
        local = [*self.course.symbols, *op.body.found_symbols]
        pulled, _ = trace(self._pull, [*(takes[p] for p in self.carried), *items, *outer], hoist=False, local=local)
        course = dataclasses.replace(self.course, reverse=not self.course.reverse, stops=False)
        if self.course.stops:
            stacks = [head(stack, step.outputs[1]) for stack in stacks]
            course = dataclasses.replace(course, counter=Symbol(course.symbols[0].name, stacks[0].shape[0]).size)
            pulled = pulled.with_size(self.course.counter, course.counter)
        used = {x.key for node in pulled.nodes for x in node.outputs}
        read = [n for n in range(len(items)) if pulled.arguments[len(last) + n].key in used] or [0]
        carries = [*(takes[p] for p in self.carried), *(takes[p] for p in self.summed)]

        def back(*arguments: Value) -> list[Value]:
            running, totals = arguments[: len(last)], arguments[len(last) : len(carries)]
            given = dict(zip(read, arguments[len(carries) :], strict=False))
            seen = [given.get(n, full(item.shape, 0, item.dtype)) for n, item in enumerate(items)]
            results = pulled.apply([*running, *seen, *arguments[len(carries) + len(read) :]])
            return [*results[: len(last)], *map(operator.add, totals, results[len(last) :]), *results[len(carries) :]]

        local = [*course.symbols, *pulled.found_symbols]
        body, _ = trace(back, [*carries, *(items[n] for n in read), *outer], hoist=False, local=local)
        firsts = [*last, *(zeros_like(step.inputs[p]) for p in self.summed)]
        others = step.inputs[op.carries + op.sequences :]
        finals, results = run_loop(body, course, firsts, [stacks[n] for n in read], others)
        return self._gathered(finals, results)

    def _pull(self, *arguments: Value) -> list[Value]:
        """Gives the carries' cotangents, the parts to sum, the items' cotangents, the deferred pairs, and sizes."""
        op, rest = self.op, iter(arguments)
        running, walked, seeds, saved = (
            [next(rest) for _ in range(count)]
            for count in (len(self.carried), op.carries + op.sequences, len(self.seeded), len(self.saved))
        )
        sources = [*walked, *rest]
        results = [*op.body.apply(sources), *sources[: op.carries]]
        found = self.step.pullback([results[p] for p in self.carried + self.seeded], running + seeds, sources)
        parts: list[Value] = []
        pairs: list[Value] = []
        for p in self.captured:
            if (
                isinstance(g := found[p], Rows)
                and not self.course.has_rows(sources[p].type)
                and all(self._stacks(x) for x in g.joined())
            ):
                self.deferred.append((p, None))
                pairs += g.joined()
            elif g is not None:
                remaining = []
                for term in _terms(dense_or_zeros(g, sources[p])):
                    if isinstance(product := term.node.op, Einsum) and self._can_defer(product, term):
                        self.deferred.append((p, product))
                        pairs += term.node.inputs
                    else:
                        remaining.append(term)
                if remaining:
                    self.summed.append(p)
                    parts.append(functools.reduce(operator.add, remaining))
        carried, items = ([dense_or_zeros(found[p], sources[p]) for p in part] for part in (self.carried, self.walked))
        sizes = [x for x in results if isinstance(x.node.op, Head) and x.index == 1]
        known = {results[p].key: item for p, item in zip(self.saved, saved, strict=True)}
        return rewrite([*carried, *parts, *items, *pairs, *sizes], replacing=known)

    def _stacks(self, x: Value) -> bool:
        """Not if it has a size that only the gradient finds, such as the steps that an inner loop took."""
        is_known = all(self.forward_symbols.issuperset(symbols_of(size)) for size in x.shape)
        return is_known and is_stackable(self.op.body, self.course, x.type)

    def _can_defer(self, product: Einsum, term: Value) -> bool:
        operands = term.node.inputs
        if not all(map(self._stacks, operands)) or self.course.has_rows(term.type):
            return False
        over_rows = all(self.course.has_rows(x.type) for x in operands) and product.left[0] == product.right[0]
        return over_rows or self.course.active == 0

    def _gathered(self, finals: list[Value], stacks: list[Value]) -> list[Cotangent]:
        inputs = self.step.inputs
        found: dict[int, Value | Rows] = dict(zip(self.carried + self.summed, finals, strict=True))
        for p, stack in zip(self.walked, stacks, strict=False):
            found[p] = pad_axis(stack, 0, 0, inputs[p].shape[0] - stack.shape[0])
        pairs = iter(stacks[len(self.walked) :])
        for p, product in self.deferred:
            first, second = next(pairs), next(pairs)
            if product is None:
                found[p] = Rows(((first, second),), inputs[p].shape[0])
                continue
            time = "" if self.course.active != 0 else next(c for c in string.ascii_letters if c not in product.formula)
            term = Einsum(time + product.left, time + product.right, product.result)(first, second)
            found[p] = dense_or_zeros(found[p], inputs[p]) + term if p in found else term
        return [found.get(p) for p in range(len(inputs))]


def _terms(x: Value) -> list[Value]:
    pending = [x]
    terms: list[Value] = []
    while pending and len(terms) + len(pending) <= _MOST_TERMS:
        if (term := pending.pop()).node.op == Elementwise("add"):
            pending += term.node.inputs
        else:
            terms.append(term)
    return terms + pending
