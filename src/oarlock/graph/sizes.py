"""Sizes of axes: integers, or polynomials in symbols whose values arrive at run time."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from oarlock.errors import GraphError

MAX_TERMS, MAX_FACTORS = 4096, 32
_PLAIN_NAME = re.compile(r"[^\W\d][\w./#]*")


@dataclass(frozen=True)
class Symbol:
    """A size known at run time: from a feed's shape or, where it has a `bound`, from the data."""

    name: str
    bound: Size | None = None

    @property
    def size(self) -> Size:
        return Formula((((self,), 1),))


Term: TypeAlias = tuple[tuple[Symbol, ...], int]


@dataclass(frozen=True, repr=False)
class Formula:
    """A sum of products of symbols, in a canonical order so that equal sizes compare equal."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Formula):
            return NotImplemented
        return from_terms(self.terms + terms_of(other))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Formula):
            return NotImplemented
        if isinstance(other, int) and other:
            return Formula(tuple((factors, scale * other) for factors, scale in self.terms))
        return from_terms((a + b, p * q) for a, p in self.terms for b, q in terms_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Nodes' keys are made from it, so a name that could pass for a number or a formula is quoted."""

        def show(factors: tuple[Symbol, ...], scale: int) -> str:
            names = [each.name if _PLAIN_NAME.fullmatch(each.name) else repr(each.name) for each in factors]
            return "*".join(names if scale == 1 and names else [str(scale), *names])

        first, *others = (show(*term) for term in reversed(self.terms))
        return first + "".join(f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in others)


Size: TypeAlias = int | Formula
Shape: TypeAlias = tuple[Size, ...]
Bindings: TypeAlias = dict[str, int]


def terms_of(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Formula) else (((), size),)


def from_terms(terms: Iterable[Term]) -> Size:
    scales: dict[tuple[Symbol, ...], int] = defaultdict(int)
    for count, (factors, scale) in enumerate(terms):
        if count == MAX_TERMS or len(factors) > MAX_FACTORS:
            raise GraphError(f"a size may be a sum of up to {MAX_TERMS:,} products, each of up to {MAX_FACTORS} sizes")
        scales[tuple(sorted(factors, key=lambda symbol: symbol.name))] += scale
    kept = sorted((term for term in scales.items() if term[1]), key=lambda term: [symbol.name for symbol in term[0]])
    return Formula(tuple(kept)) if any(factors for factors, _ in kept) else scales[()]


def as_shape(shape: Iterable[Size | str] | int) -> Shape:
    """A shape as users write it, in which a string names a run-time size."""

    def as_size(size: Size | str) -> Size:
        if isinstance(size, str):
            return Symbol(size).size
        if isinstance(size, Formula):
            return size
        if not hasattr(size, "__index__"):
            raise GraphError(f"a size is a whole number or a name such as 'batch', not {size!r}")
        return int(size)

    return tuple(map(as_size, shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def symbols_of(size: Size) -> list[Symbol]:
    return [symbol for factors, _ in size.terms for symbol in factors] if isinstance(size, Formula) else []


def lone_symbol(size: Size) -> Symbol | None:
    """The symbol that `size` consists of, if it is nothing more."""
    found = shifted_symbol(size)
    return found[0] if found and not found[1] else None


def shifted_symbol(size: Size) -> tuple[Symbol, int] | None:
    """The symbol and the number whose sum is `size`, if it is nothing more. An axis of such a size gives the symbol."""
    match terms_of(size):
        case [((symbol,), 1)]:
            return symbol, 0
        case [((), shift), ((symbol,), 1)]:
            return symbol, shift
    return None


def resolve(size: Size, bindings: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    return sum(scale * math.prod(bindings[symbol.name] for symbol in factors) for factors, scale in size.terms)


def resolve_shape(shape: Shape, bindings: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(resolve(size, bindings) for size in shape)


def upper_bound(size: Size) -> Size:
    """The most that `size` can be, in terms of the feeds' sizes alone."""
    total: Size = 0
    for factors, scale in terms_of(size):
        if scale > 0 or all(symbol.bound is None for symbol in factors):
            total += scale * product(s.size if s.bound is None else upper_bound(s.bound) for s in factors)
    return total


def lower_bound(size: Size) -> Size:
    """The least that `size` can be, in terms of the feeds' sizes alone."""
    # One bound at a time, so that a symbol less another that it bounds comes to nothing.
    while bounded := [(term, s) for term in terms_of(size) for s in term[0] if term[1] < 0 and s.bound is not None]:
        (factors, scale), symbol = max(bounded, key=lambda each: _nesting(each[1]))
        others = list(factors)
        others.remove(symbol)
        size = size + from_terms([(tuple(others), scale)]) * ((symbol.bound or 0) - symbol.size)
    return from_terms(term for term in terms_of(size) if all(symbol.bound is None for symbol in term[0]))


def _nesting(symbol: Symbol) -> int:
    return 0 if symbol.bound is None else 1 + max(map(_nesting, symbols_of(symbol.bound)), default=0)


def substitute(size: Size, old: Size, new: Size) -> Size:
    """`size` with `new` in place of the symbol `old`."""
    total: Size = 0
    for factors, scale in terms_of(size):
        total += scale * product(new if symbol.size == old else symbol.size for symbol in factors)
    return total


def rename(size: Size, old: Symbol, name: str) -> Size:
    """`size` with the symbol `old` called `name`, also in the bounds of other symbols."""

    def renamed(symbol: Symbol) -> Symbol:
        return Symbol(name if symbol == old else symbol.name, symbol.bound and rename(symbol.bound, old, name))

    return from_terms((tuple(map(renamed, factors)), scale) for factors, scale in terms_of(size))


def never_negative(size: Size) -> bool:
    return all(scale >= 0 for _, scale in size.terms) if isinstance(size, Formula) else size >= 0


def divide(size: Size, divisor: Size) -> Size | None:
    """The exact quotient, or None where there is none."""
    if divisor == 0:
        return None

    def rank(term: Term) -> tuple[int, list[str]]:
        return -len(term[0]), [symbol.name for symbol in term[0]]

    lead_factors, lead_scale = min(terms_of(divisor), key=rank)
    quotient: Size = 0
    while size != 0:
        factors, scale = min(terms_of(size), key=rank)
        left = list(factors)
        for symbol in lead_factors:
            if symbol not in left:
                return None
            left.remove(symbol)
        if scale % lead_scale:
            return None
        part = from_terms([(tuple(left), scale // lead_scale)])
        quotient, size = quotient + part, size - part * divisor
    return quotient
