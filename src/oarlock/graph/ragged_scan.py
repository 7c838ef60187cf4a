"""A step function run along ragged sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.graph import ops
from oarlock.graph.body import local_symbol, trace
from oarlock.graph.loop_motion import run_ragged_loop
from oarlock.graph.node import refuse
from oarlock.graph.ops.control import Step, StepFunction, Values, listed, shaped
from oarlock.graph.ops.loops import Course
from oarlock.graph.ragged import Ragged
from oarlock.graph.sizes import Size
from oarlock.graph.value import Value


class Packing(NamedTuple):
    """Rows by step and then by sequence. With the longest first, the sequences still running are the first ones."""

    order: Value
    """The sequences, longest first. `ranks` is the inverse."""
    ranks: Value
    starts: Value
    """Where each step's rows start."""
    places: Value
    """Where each row goes. `sources` is the inverse."""
    sources: Value


def step_count(sequences: Ragged) -> Value:
    return ops.maximum(sequences.lengths.max(), 0)


def packing(sequences: Ragged, steps: Value) -> Packing:
    """`steps` counts up to `step_count`."""
    order, positions = ops.argsort(-sequences.lengths), sequences.positions
    ranks = _inverse(order)
    running = ops.segment_sum(ops.full(positions.shape, 1, "int64"), positions, positions.shape[0])[steps]
    starts = ops.pad_axis(ops.cumsum(running), 0, 1, 0)
    places = starts[positions] + sequences.expand(ranks)
    return Packing(order, ranks, starts, places, _inverse(places))


def ragged_scan(
    step: Step,
    carry: Values,
    sequence: Ragged | Sequence[Ragged],
    *,
    static: Value | Ragged | Sequence[Value | Ragged] | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, output = step(carry, item)` along each sequence, and returns the last carries and ragged outputs.

    Carries, items and outputs have one row for each sequence that is still running, in no stated order. So has
    `static`, which if given is the step's third argument: values with a row for each sequence, or ragged values with
    a sequence for each. An empty sequence keeps its first carry.
    """
    title = "ragged_scan"
    function = StepFunction(title, step, carry)
    sequences: list[Ragged] = listed(title, sequence, Ragged)
    statics: list[Value | Ragged] = listed(title, static, Value | Ragged)
    if not sequences or any(each.owners.key != sequences[0].owners.key for each in sequences):
        refuse(f"{title}: wants one or more ragged values with the same offsets; see `like` and `with_rows`")
    first, count = sequences[0], sequences[0].count
    for each in (*function.carries, *statics):
        if ((each.count,) if isinstance(each, Ragged) else each.shape[:1]) != (count,):
            refuse(f"{title}: wants carries and static values with a row for each of the {count} sequences")

    steps = ops.head(ops.arange(first.rows.shape[0]), step_count(first))
    order, ranks, starts, places, sources = packing(first, steps)
    active = local_symbol("active", count)
    course = Course(local_symbol("step", steps.shape[0]), bool(reverse), active=active, total=first.rows.shape[0])

    carries = [each[order] for each in function.carries]
    packed = [each.rows[sources] for each in sequences]
    arranged = [_reordered(each, order) if isinstance(each, Ragged) else each[order] for each in statics]
    by_row = [each for each in arranged if isinstance(each, Value)]

    def flat_step(*seen: Value) -> list[Value]:
        items, rows = seen[len(carries) : len(carries) + len(packed)], iter(seen[len(carries) + len(packed) :])
        given = [_first_sequences(each, active) if isinstance(each, Ragged) else next(rows) for each in arranged]
        extra = [] if static is None else [shaped(given, static)]
        results = function(seen[: len(carries)], shaped(items, sequence), *extra)
        if not all(course.has_rows(x.type) for x in results):
            refuse(f"{title}: the step must give values with one row for each row that it is given")
        return results

    takes = [each.type.resized(0, active) for each in (*carries, *packed, *by_row)]
    body, captures = trace(flat_step, takes, hoist=True, local=course.symbols)
    finals, stacks = run_ragged_loop(body, course, carries, packed, [*by_row, *captures, starts])
    return function.results([each[ranks] for each in finals], [first.with_rows(each[places]) for each in stacks])


def _inverse(permutation: Value) -> Value:
    return ops.segment_sum(ops.arange(permutation.shape[0]), permutation, permutation.shape[0])


def _reordered(ragged: Ragged, order: Value) -> Ragged:
    moved = Ragged.from_offsets(ragged.rows, ops.pad_axis(ops.cumsum(ragged.lengths[order]), 0, 1, 0))
    return moved.with_rows(ragged.rows[moved.expand(ragged.offsets[order]) + moved.positions])


def _first_sequences(ragged: Ragged, count: Size) -> Ragged:
    total = ragged.offsets[ops.size_value(count)]
    return Ragged(
        ops.head(ragged.rows, total), ops.narrow(ragged.offsets, 0, 0, count + 1), ops.head(ragged.owners, total)
    )
