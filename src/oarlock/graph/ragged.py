"""A batch of sequences of different lengths, without padding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from oarlock.graph import ops
from oarlock.graph.node import Node, expect_count, refuse
from oarlock.graph.ops.segments import Owners
from oarlock.graph.sizes import Size, as_shape, product
from oarlock.graph.types import FLOATS, INTEGERS
from oarlock.graph.value import Value

ROWS, OFFSETS = ".rows", ".offsets"
"""The endings of the names of a ragged input's two feeds. Rows that are ragged themselves add theirs in turn."""

POOLINGS = ("sum", "mean", "max", "sqrtn", "first", "last")


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sequence i is `rows[offsets[i] : offsets[i + 1]]`, as in Arrow, and `owners` gives each row's i.

    A sequence may be empty, and then pools to zeros. A nested value is its innermost sequences, and `outer`, whose
    rows are their numbers. So whatever works on sequences works on the innermost ones of a nested value.
    """

    rows: Value
    offsets: Value
    owners: Value
    outer: Ragged | None = None

    def __post_init__(self) -> None:
        if self.rows.shape[:1] != self.owners.shape:
            refuse(f"ragged: wants one row for each of its {self.owners.shape[0]} steps, got {self.rows.type}")

    @staticmethod
    def from_offsets(rows: Value, offsets: Value, name: str = "a ragged value") -> Ragged:
        """Sequence i is `rows[offsets[i]:offsets[i + 1]]`. Errors call it `name`."""
        if not rows.ndim or offsets.dtype not in INTEGERS:
            refuse(f"ragged: wants rows and integer offsets, got {rows.type}, {offsets.type}")
        owners, checked = Node(Owners(rows.shape[0], name), [offsets.astype("int64")]).outputs
        return Ragged(rows, checked, owners)

    @staticmethod
    def from_lengths(rows: Value, lengths: Value) -> Ragged:
        """`rows`, cut into sequences of these lengths."""
        if lengths.ndim != 1 or lengths.dtype not in INTEGERS:
            refuse(f"ragged: wants a list of integer lengths, got {lengths.type}")
        return Ragged.from_offsets(rows, ops.pad_axis(ops.cumsum(lengths), 0, 1, 0))

    @staticmethod
    def from_dense(x: Value) -> Ragged:
        """Sequences of one length, from (sequences, steps, …)."""
        if x.ndim < 2:
            refuse(f"from_dense: wants (sequences, steps, …), got {x.type}")
        count, steps, *row_shape = x.shape
        return Ragged.from_offsets(x.reshape(count * steps, *row_shape), ops.arange(count + 1) * steps)

    @property
    def count(self) -> Size:
        """The number of sequences."""
        return self.offsets.shape[0] - 1

    @property
    def lengths(self) -> Value:
        """The number of rows in each sequence."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def positions(self) -> Value:
        """Each row's place within its sequence."""
        return ops.arange(self.rows.shape[0]) - self.offsets[self.owners]

    @property
    def is_first(self) -> Value:
        """Whether each row starts its sequence."""
        return self.positions == 0

    @property
    def is_last(self) -> Value:
        """For each row, whether it ends its sequence."""
        return self.positions == self.expand(self.lengths) - 1

    def with_rows(self, rows: Value) -> Ragged:
        """The same sequences, with one of `rows` in place of each row."""
        return replace(self, rows=rows)

    def outputs(self, name: str) -> dict[str, Value]:
        """The flat values, named as the feeds of an input `name` are. `sequences_of` puts their arrays together."""
        levels = [self]
        while levels[0].outer:
            levels.insert(0, levels[0].outer)
        offsets = {name + ROWS * depth + OFFSETS: level.offsets for depth, level in enumerate(levels)}
        return offsets | {name + ROWS * len(levels): self.rows}

    def nested(self, outer: Ragged) -> Ragged:
        """These sequences in the place of the rows of `outer`."""
        if outer.rows.shape[0] != self.count:
            refuse(f"nested: wants a row for each of the {self.count} sequences, got {outer.rows.type}")
        return replace(self, outer=outer.with_rows(ops.arange(self.count)))

    def grouped(self, values: Value) -> Ragged:
        """An entry for each inner sequence of a nested value, as the rows of the next level out."""
        return self._outer("grouped").with_rows(values)

    def merged(self) -> Ragged:
        """One level less: the inner sequences of each outer one, end to end."""
        outer = self._outer("merged")
        return Ragged(self.rows, self.offsets[outer.offsets], outer.owners[self.owners], outer.outer)

    def map(self, function: Callable[[Value], Value]) -> Ragged:
        """Applies a layer or function that treats each row by itself."""
        return self.with_rows(function(self.rows))

    def expand(self, values: Value) -> Value:
        """Each sequence's entry of `values`, repeated for each of its rows."""
        if values.shape[:1] != (self.count,):
            refuse(f"expand: wants one entry for each of the {self.count} sequences, got {values.type}")
        return values[self.owners]

    def sum(self) -> Value:
        """Each sequence's sum; zeros for an empty one."""
        return ops.segment_sum(self.rows, self.owners, self.count)

    def mean(self) -> Value:
        """Each sequence's mean; zeros for an empty one."""
        return self.sum() / self._like_rows(ops.maximum(self.lengths, 1))

    def max(self) -> Value:
        """Each sequence's element-wise maximum; zeros for an empty one."""
        return ops.where(self._like_rows(self.lengths > 0), ops.segment_max(self.rows, self.owners, self.count), 0)

    def first(self) -> Value:
        """Each sequence's first row; zeros for an empty one."""
        return self._only(self.is_first).sum()

    def last(self) -> Value:
        """Each sequence's last row; zeros for an empty one."""
        return self._only(self.is_last).sum()

    def sqrtn(self) -> Value:
        """The sum over the root of the length."""
        lengths = ops.maximum(self.lengths, 1)
        return self.sum() / self._like_rows(ops.sqrt(lengths.astype(ops.sqrt(self.rows).dtype)))

    def pool(self, mode: str) -> Value:
        """A row for each sequence, by the method that `mode` names, such as `"mean"` or `"last"`."""
        if mode not in POOLINGS:
            refuse(f"pool: wants as mode one of {', '.join(map(repr, POOLINGS))}, got {mode!r}")
        pooled: Value = getattr(self, mode)()
        return pooled

    def pool_windows(self, mode: str, stride: int, *, from_end: bool = False) -> Ragged:
        """A row for each of the pieces that `chunked` cuts."""
        pieces = self.chunked(stride, from_end=from_end)
        return pieces.grouped(pieces.pool(mode))

    def chunked(self, length: int, *, from_end: bool = False) -> Ragged:
        """One level more: each sequence in pieces of `length`. The last may be shorter, or `from_end` the first."""
        expect_count("chunked", "length", length)
        places = self.positions - self.expand(self.lengths) if from_end else self.positions
        starts = self.with_rows(ops.arange(self.rows.shape[0])).filter(self.is_first | (places % length == 0))
        return Ragged.from_offsets(self.rows, ops.concat([starts.rows, self.offsets[-1:]])).nested(starts)

    def softmax(self) -> Ragged:
        """Over the steps of each sequence."""
        if self.rows.dtype not in FLOATS:
            refuse(f"softmax: wants floats, got {self.rows.type}")
        powers = self.with_rows(ops.exp(self.rows - self.expand(ops.stop_gradient(self.max()))))
        return self.with_rows(powers.rows / self.expand(powers.sum()))

    def argsort(self, *, descending: bool = False) -> Ragged:
        """The positions that sort each sequence of numbers. Equal ones keep their order."""
        if self.rows.ndim != 1:
            refuse(f"argsort: wants one number for each step, got {self.rows.type}")
        order = ops.argsort(self.rows, descending=descending)
        return self.with_rows(self.positions[order[ops.argsort(self.owners[order])]])

    def top_k(self, k: int) -> Value:
        """(sequences, k): the positions of the largest numbers, largest first, and then −1 if there are fewer."""
        expect_count("top_k", "k", k)
        return self.argsort(descending=True).at(ops.broadcast_to(ops.arange(k), (self.count, k)), -1)

    def at(self, positions: Value, fill: float = 0) -> Value:
        """The rows at `positions`, which is (sequences, …), and `fill` for a position outside its sequence."""
        self._expect_positions("at", positions)
        starts, lengths = (
            x.reshape(self.count, *[1] * (positions.ndim - 1)) for x in (self.offsets[:-1], self.lengths)
        )
        inside = (positions >= 0) & (positions < lengths)
        return ops.pad_axis(self.rows, 0, 1, 0, fill)[ops.where(inside, starts + positions + 1, 0)]

    def shifted(self, steps: int, fill: float = 0) -> Ragged:
        """Each row replaced by the one `steps` earlier (later, if negative), or by `fill` where there is none."""
        padded = ops.pad_axis(self.rows, 0, max(steps, 0), max(-steps, 0), fill)
        moved = ops.narrow(padded, 0, max(-steps, 0), self.rows.shape[0])
        sources = self.positions - steps
        inside = sources >= 0 if steps >= 0 else sources < self.expand(self.lengths)
        return self.with_rows(ops.where(self._like_rows(inside), moved, ops.constant(fill, moved.dtype)))

    def reversed(self) -> Ragged:
        """Each sequence from its end to its start."""
        return self.with_rows(self.rows[self.expand(self.offsets[1:]) - 1 - self.positions])

    def concat(self, other: Ragged) -> Ragged:
        """Each sequence followed by that of `other`."""
        if other.count != self.count:
            refuse(f"concat: wants as many sequences on both sides, got {self.count} and {other.count}")
        joined = Ragged.from_offsets(ops.concat([self.rows, other.rows]), self.offsets + other.offsets)
        beyond = joined.positions - joined.expand(self.lengths)
        starts = ops.where(
            beyond < 0, joined.expand(self.offsets[1:]), joined.expand(other.offsets[:-1] + self.offsets[-1])
        )
        return replace(joined, rows=joined.rows[starts + beyond], outer=self.outer)

    def filter(self, kept: Value) -> Ragged:
        """The rows for which `kept` is true."""
        if kept.dtype != "bool" or kept.shape != self.owners.shape:
            refuse(f"filter: wants a bool for each of the {self.owners.shape[0]} steps, got {kept.type}")
        offsets = ops.pad_axis(ops.cumsum(kept), 0, 1, 0)[self.offsets]
        return replace(Ragged.from_offsets(self.rows[ops.nonzero(kept)], offsets), outer=self.outer)

    def slice(self, start: Value | int = 0, stop: Value | int | None = None) -> Ragged:
        """`sequence[start:stop]` of each, as in Python. A bound is one number, or one for each sequence."""

        def place(bound: Value | int) -> Value:
            bound = bound if isinstance(bound, Value) else ops.full([self.count], operator.index(bound), "int64")
            self._expect_positions("slice", bound, 1)
            return ops.clip(ops.where(bound < 0, bound + self.lengths, bound), 0, self.lengths)

        first, end = place(start), self.lengths if stop is None else place(stop)
        return replace(self._runs(self.offsets[:-1] + first, ops.maximum(end - first, 0), 1), outer=self.outer)

    def spans(self, starts: Value, stops: Value) -> Ragged:
        """One level more: the slices of each sequence between bounds of (sequences, k). A negative bound gives none."""
        listed = self._listed("spans", starts)
        if stops.shape != starts.shape or stops.dtype not in INTEGERS:
            refuse(f"spans: wants starts and stops of one shape, both integers, got {starts.type}, {stops.type}")
        kept = (listed.rows >= 0) & (stops.flatten() >= 0)
        firsts, ends = (listed.with_rows(bounds.flatten()).filter(kept) for bounds in (starts, stops))
        lengths = firsts.expand(self.lengths)
        first, end = ops.minimum(firsts.rows, lengths), ops.minimum(ends.rows, lengths)
        found = self._runs(firsts.expand(self.offsets[:-1]) + first, ops.maximum(end - first, 0), starts.shape[1])
        return found.nested(firsts)

    def take(self, numbers: Value, copies: int = 1) -> Ragged:
        """The sequences with these numbers. There is room for `copies` of each."""
        expect_count("take", "copies", copies)
        if numbers.ndim != 1 or numbers.dtype not in INTEGERS:
            refuse(f"take: wants a list of the integer numbers of sequences, got {numbers.type}")
        return self._runs(self.offsets[numbers], self.lengths[numbers], copies)

    def pick(self, positions: Value) -> Ragged:
        """Of a nested value, the inner sequences at `positions` (outer sequences, k). A negative one gives none."""
        outer = self._outer("pick")
        listed = outer._listed("pick", positions)
        chosen = listed.filter(listed.rows >= 0)
        inside = ops.require(chosen.rows < chosen.expand(outer.lengths), "pick: a position is past its sequence's end")
        numbers = ops.where(inside, chosen.expand(outer.offsets[:-1]) + chosen.rows, 0)
        return self._runs(self.offsets[numbers], self.lengths[numbers], positions.shape[1]).nested(chosen)

    def reshape(self, width: int) -> Ragged:
        """Each sequence's numbers, in order, as rows of `width`."""
        expect_count("reshape", "width", width)
        if not isinstance(old := product(self.rows.shape[1:]), int):
            refuse(f"reshape: wants rows of a fixed size, got {self.rows.type}")
        whole = ops.require(
            (self.offsets * old % width).max() == 0, f"reshape: a sequence does not fill rows of {width}"
        )
        offsets, total = ops.where(whole, self.offsets * old // width, 0), self.rows.shape[0]
        if old % width:
            numbers = ops.head(ops.arange(total * (old // width + 1)), offsets[-1])
            rows = self.rows.flatten()[numbers[:, None] * width + ops.arange(width)]
        else:
            rows = self.rows.reshape(total * (old // width), width)
        return replace(Ragged.from_offsets(rows, offsets), outer=self.outer)

    def to_padded(self, length: int) -> tuple[Value, Value]:
        """(sequences, length, …) with the last `length` rows of each and then zeros, and which of those are rows."""
        places, kept = self._padded_places(length)
        flat = ops.segment_sum(self._only(kept).rows, places, self.count * length)
        return flat.reshape(self.count, length, *self.rows.shape[1:]), ops.arange(length) < self.lengths[:, None]

    def from_padded(self, padded: Value) -> Ragged:
        """The inverse of `to_padded`, with zeros for the rows that it left out."""
        if padded.ndim < 2 or padded.shape[0] != self.count or not isinstance(length := padded.shape[1], int):
            refuse(f"from_padded: wants {self.count} sequences of a fixed length, got {padded.type}")
        places, kept = self._padded_places(length)
        return self.with_rows(padded.reshape(self.count * length, *padded.shape[2:])[places])._only(kept)

    def _padded_places(self, length: int) -> tuple[Value, Value]:
        if length < 1:
            refuse(f"padding: wants a length of at least 1, got {length}")
        places = self.positions - self.expand(ops.maximum(self.lengths - length, 0))
        return self.owners * length + ops.maximum(places, 0), places >= 0

    def _outer(self, title: str) -> Ragged:
        if self.outer is None:
            refuse(f"{title}: wants a nested value; see `levels` of ragged_input")
        return self.outer

    def _expect_positions(self, title: str, positions: Value, rank: int | None = None) -> None:
        if (
            positions.shape[:1] != (self.count,)
            or positions.dtype not in INTEGERS
            or rank not in (None, positions.ndim)
        ):
            each = "an integer" if rank == 1 else "a row of integers"
            refuse(f"{title}: wants {each} for each of the {self.count} sequences, got {positions.type}")

    def _listed(self, title: str, positions: Value) -> Ragged:
        self._expect_positions(title, positions, 2)
        return replace(Ragged.from_dense(positions), outer=self.outer)

    def _runs(self, starts: Value, lengths: Value, copies: Size) -> Ragged:
        """Runs of rows as sequences. `copies` times the rows is the bound by which memory is set aside."""
        room, total = self.rows.shape[0] * copies, lengths.sum()
        fits = ops.require(total <= room, "take: the sequences have more rows than there is room for; raise `copies`")
        runs = Ragged.from_lengths(ops.head(ops.arange(room), ops.where(fits, total, 0)), lengths)
        return runs.with_rows(self.rows[runs.rows + runs.expand(starts - runs.offsets[:-1])])

    def _only(self, chosen: Value) -> Ragged:
        return self.with_rows(ops.where(self._like_rows(chosen), self.rows, 0))

    def _like_rows(self, numbers: Value) -> Value:
        return numbers.reshape(-1, *[1] * (self.rows.ndim - 1))


def expect_aligned(title: str, *values: Ragged) -> None:
    if not all(isinstance(each, Ragged) for each in values):
        refuse(f"{title}: wants ragged values; see ragged_input and Ragged.from_dense")
    if len({each.owners.key for each in values}) > 1:
        refuse(f"{title}: wants ragged values with the same offsets; see `like` and `with_rows`")


def ragged_input(
    name: str,
    row_shape: Iterable[Size | str] = (),
    dtype: str = "float32",
    *,
    count: str = "batch",
    levels: int = 1,
    like: Ragged | None = None,
) -> Ragged:
    """`count` sequences of rows, `levels` deep, fed under `name` as nested lists or an Arrow list array.

    The flat arrays may be fed instead, as `NAME.rows` and `NAME.offsets`. An input that is `like` another has the
    same levels and lengths, so that their rows can be combined.
    """
    expect_count("ragged_input", "levels", levels)
    if like is not None:
        return _input_like(name, tuple(row_shape), dtype, like)
    paths, level = [name + ROWS * depth for depth in range(levels + 1)], None
    counts = as_shape([count, *paths[1:]])
    feeds = [ops.input(path + OFFSETS, [size + 1], "int64") for path, size in zip(paths[:-1], counts, strict=False)]
    feeds.append(ops.input(paths[-1], (counts[-1], *row_shape), dtype))
    for depth in range(levels):
        rows = feeds[-1] if depth == levels - 1 else ops.arange(counts[depth + 1])
        # Offsets are checked against the length of the next feed, so a program must take it. Simplifying undoes this.
        offsets = ops.where(ops.constant(True), feeds[depth], feeds[depth + 1][:0].sum().astype("int64"))
        if level:  # Whatever reads a level reads those around it, which check it and give the number of samples.
            offsets = ops.where(level.offsets[-1] >= 0, offsets, 0)
        level = replace(Ragged.from_offsets(rows, offsets, name), outer=level)
    assert level
    return level


def _input_like(name: str, row_shape: tuple[Size | str, ...], dtype: str, like: Ragged) -> Ragged:
    *levels, (rows_name, _) = like.outputs(name).items()
    differences = ops.concat([ops.input(feed, offsets.shape, "int64") != offsets for feed, offsets in levels]).sum()
    agreed = ops.require(differences == 0, f"the sequences of {name} must have the lengths of those it is like")
    return like.with_rows(ops.where(agreed, ops.input(rows_name, (like.rows.shape[0], *row_shape), dtype), 0))
