"""The kinds of loop nest that a program is lowered to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from oarlock.backends.cpu.plan.expressions import Buffer, Expr, Index, Loop, indices_in, loads_in, subexpressions
from oarlock.graph.ops.loops import Course, Scan
from oarlock.graph.ops.segments import Head, Owners
from oarlock.graph.sizes import Size, Symbol, symbols_of

Access = tuple[Buffer, Index | None]
"""A buffer, and the one element of it that each point touches, where there is just one."""


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    index: Index
    value: Expr
    kept: bool = True
    """False where only later stores of the same kernel read the value, so it never reaches memory."""
    forwarded: bool = False
    """Whether later stores of the kernel see the value. They do not for state, which they read as it was."""


@dataclass(eq=False, kw_only=True)
class Kernel:
    """What scheduling needs to know of any kernel."""

    layer: str = ""
    """Whose work this is, for profiles."""
    after: tuple[Kernel, ...] = ()
    """Kernels that must come first, although this one reads nothing of theirs."""
    loops: tuple[Loop, ...] = ()
    stores: tuple[Store, ...] = ()

    @property
    def operands(self) -> list[Expr]:
        """What the kernel reads along its inner loops, apart from what it stores."""
        return []

    @property
    def inner_loops(self) -> tuple[Loop, ...]:
        return ()

    @cached_property
    def stored(self) -> list[Expr]:
        return [expr for store in self.stores for expr in (store.value, *store.index.ids)]

    @cached_property
    def reads(self) -> list[Access]:
        forwarded = {(store.buffer, store.index) for store in self.stores if store.forwarded}
        pointwise = (access for access in loads_in(self.stored) if access not in forwarded)
        return [*((buffer, None) for buffer, _ in loads_in(self.operands)), *pointwise]

    @cached_property
    def writes(self) -> list[Access]:
        return [(store.buffer, store.index) for store in self.stores if store.kept]

    @cached_property
    def indices(self) -> list[Index]:
        return [*indices_in([*self.operands, *self.stored]), *(store.index for store in self.stores)]

    @cached_property
    def symbols(self) -> set[Symbol]:
        sizes = [loop.extent for loop in (*self.loops, *self.inner_loops)]
        sizes += [size for index in self.indices for size in index.sizes]
        sizes += [expr.detail for expr in subexpressions([*self.operands, *self.stored]) if expr.kind == "bounded"]
        return {symbol for size in sizes for symbol in symbols_of(size)}


@dataclass(eq=False, kw_only=True)
class Map(Kernel):
    """Does its stores at every point of `loops`."""

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]


class IdCheck(Map):
    """Only reads ids and checks their range. It is never fused, so that state can wait for it."""


@dataclass(eq=False, kw_only=True)
class Scatter(Kernel):
    """A map whose points may store to one element as the `ordered` loops advance, so one thread does those."""

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    ordered: tuple[Loop, ...]
    combine: str | None
    """The element-wise function that joins a value with what is there. Without one it replaces that."""
    undivided: Loop | None = None
    """One of `loops` that threads must not share, although its own points do not overlap."""

    @property
    def inner_loops(self) -> tuple[Loop, ...]:
        return self.ordered


@dataclass(eq=False, kw_only=True)
class Reduction(Kernel):
    """Its one store's value is combined over the `reduced` loops by `function`.

    With `parts`, the reduced range is cut into that loop's extent of pieces, each with a result of its own.
    """

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    reduced: tuple[Loop, ...]
    function: str
    identity: float
    parts: Loop | None = None

    @property
    def inner_loops(self) -> tuple[Loop, ...]:
        return (*self.reduced, self.parts) if self.parts else self.reduced


@dataclass(eq=False, kw_only=True)
class Contraction(Kernel):
    """A map whose stores may use the sum over `summed` of `direct` times `packed`.

    `direct` is a plain load that the last of `loops` does not move. `packed` is any expression.
    """

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    summed: tuple[Loop, ...]
    direct: Expr
    packed: Expr
    parts: Loop | None = None
    """As in a Reduction."""
    panels: Buffer | None = None
    """Where a Packing has put `packed` beforehand."""

    @cached_property
    def reads(self) -> list[Access]:
        return [*super().reads, *([(self.panels, None)] if self.panels else [])]

    @property
    def operands(self) -> list[Expr]:
        return [self.direct, self.packed]

    @property
    def inner_loops(self) -> tuple[Loop, ...]:
        return (*self.summed, self.parts) if self.parts else self.summed


@dataclass(eq=False)
class Packing(Kernel):
    """Fills the `panels` of a contraction in a loop that follows."""

    contraction: Contraction

    def __post_init__(self) -> None:
        assert self.contraction.panels is not None
        self.reads = [(self.contraction.packed.detail, None)]
        self.writes = [(self.contraction.panels, None)]


@dataclass(eq=False)
class Partition(Kernel):
    """Sets `count` to the number of parts, each at least `least` long, to cut `length` into: from 1 to its bound."""

    count: Symbol
    length: Size
    least: int

    def __post_init__(self) -> None:
        self.symbols = set(symbols_of(self.length))


@dataclass(eq=False)
class Deduplication(Kernel):
    """Finds the distinct ids and each id's place among them, and sets `count`. `table` is room for hashing."""

    ids: Buffer
    length: Size
    distinct: Buffer
    places: Buffer
    table: Buffer
    count: Symbol

    def __post_init__(self) -> None:
        self.reads = [(self.ids, None)]
        self.writes = [(self.distinct, None), (self.places, None), (self.table, None)]
        self.symbols = set(symbols_of(self.length))


@dataclass(eq=False)
class Ownership(Kernel):
    """Checks and copies the offsets of `count` sequences, and finds the sequence of each row."""

    op: Owners
    count: Size
    offsets: Buffer
    checked: Buffer
    owners: Buffer

    def __post_init__(self) -> None:
        self.reads = [(self.offsets, None)]
        self.writes = [(self.checked, None), (self.owners, None)]
        self.symbols = {*symbols_of(self.count), *symbols_of(self.op.total)}


@dataclass(eq=False)
class Sorting(Kernel):
    """Fills `order` with the first `kept` places that sort each row of `keys`. `spare` is as large."""

    keys: Buffer
    order: Buffer
    spare: Buffer
    rows: Size
    length: Size
    kept: Size
    descending: bool

    def __post_init__(self) -> None:
        self.reads = [(self.keys, None)]
        self.writes = [(self.order, None), (self.spare, None)]
        self.symbols = {*symbols_of(self.rows), *symbols_of(self.length)}


@dataclass(eq=False)
class Measurement(Kernel):
    """Sets `count` to `value`, or blames `op` if that is not between 0 and the count's bound."""

    count: Symbol
    value: Expr
    op: Head | Scan

    @property
    def operands(self) -> list[Expr]:
        return [self.value]

    @property
    def inner_loops(self) -> tuple[Loop, ...]:
        return (Loop(0, self.count.bound or 0),)  # So that it waits for the sizes in the bound.


@dataclass(eq=False)
class Repetition(Kernel):
    """Runs `body` for each step of `course`, while `flag` holds. Buffers in `local` do not outlive one step."""

    course: Course
    flag: Buffer | None
    body: list[Kernel]
    local: set[Buffer]

    def __post_init__(self) -> None:
        self.reads = [(b, None) for kernel in self.body for b, _ in kernel.reads if b not in self.local]
        self.reads += [(self.flag, None)] if self.flag else []
        self.writes = [(b, None) for kernel in self.body for b, _ in kernel.writes if b not in self.local]
        self.symbols = set(symbols_of(self.course.length)).union(*(kernel.symbols for kernel in self.body))
