"""Sorts rows stably: by insertion where few places are wanted, by counting if short, and else by the keys' bytes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oarlock.backends.cpu.emit.code import Address, Int, Reg
from oarlock.backends.cpu.emit.task import Task
from oarlock.backends.cpu.plan.kernels import Sorting

_SHORT_VECTORS = 32
_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_MOST = 2**63 - 1

RankAt = Callable[[Int, int], Reg]
"""The ranks of so many keys, from a place in the row on."""


def emit_sorting(task: Task, kernel: Sorting) -> None:
    code, length, kept = task.code, task.size(kernel.length), task.size(kernel.kept)
    is_whole = kernel.kept == kernel.length
    task.cycles = kernel.rows * (kernel.length * 40 if is_whole else kernel.length + kernel.kept * 200)
    with code.count(*task.share(task.size(kernel.rows))) as row:
        keys = task.start_of(kernel.keys) + row * length
        order, spare = (task.start_of(each) + row * kept for each in (kernel.order, kernel.spare))

        def rank_at(place: Int, lanes: int) -> Reg:
            rank = _rank((keys + place).load(lanes))
            return ~rank if kernel.descending else rank

        if not is_whole:
            _select(task, rank_at, length, kept, order, spare, code.target.lanes(kernel.keys.dtype))
        else:
            most = _SHORT_VECTORS * code.target.lanes(rank_type := "int64" if "64" in keys.dtype else "int32")
            is_short = code.number(length) <= most
            if not isinstance(length, int) or length <= most:
                with code.when(is_short):
                    _sort_by_counting(task, rank_at, length, order, rank_type, most)
            if not isinstance(length, int) or length > most:
                with code.when(~is_short):
                    _sort_by_digits(task, rank_at, length, order, spare)


def _rank(key: Reg) -> Reg:
    """An int64 in the order of the keys. The two zeros are equal, and NaN is largest."""
    if not key.is_float:
        return key.to("int64")
    most = int(np.iinfo(whole := key.dtype.replace("float", "int")).max)
    size = key.bits(whole) & most
    return key.differs(key).choose(most, key.equals(0).choose(0, (key < 0).choose(-size, size))).to("int64")


def _insert(task: Task, rank: Reg, place: Int, free: Int, order: Address, ranks: Address) -> None:
    """Puts `place` among those before the slot `free`, after any of equal rank."""
    code = task.code
    slot = code.variable(free)
    with code.repeat(lambda: (slot.get() > 0) & ((ranks + code.most(slot.get() - 1, 0)).load() > rank)):
        for each in (order, ranks):
            (each + slot.get()).store((each + (slot.get() - 1)).load())
        slot.set(slot.get() - 1)
    (order + slot.get()).store(place)
    (ranks + slot.get()).store(rank)


def _select(task: Task, rank_at: RankAt, length: Int, kept: Int, order: Address, ranks: Address, lanes: int) -> None:
    """Most vectors of a long row hold nothing better than the last that is kept, and are passed over whole."""
    code, last = task.code, ranks + (kept - 1)
    with code.count(0, kept) as place:
        _insert(task, rank_at(place, 1), place, place, order, ranks)
    with code.count(kept, length, lanes) as start:
        end = code.variable(code.least(code.number(start) + lanes, length))
        with code.when((end.get() - start).equals(lanes)):
            end.set((rank_at(start, lanes) < last.load()).any().choose(end.get(), start))
        with code.count(start, end.get()) as place, code.when((rank := rank_at(place, 1)) < last.load()):
            _insert(task, rank, place, kept - 1, order, ranks)


def _sort_by_counting(task: Task, rank_at: RankAt, length: Int, order: Address, dtype: str, most: int) -> None:
    """A key goes after all that are smaller, or equal and earlier. Counting those takes vectors and no branches."""
    code, lanes = task.code, 2 * task.code.target.lanes(dtype)
    ranks, slots = task.scratch(most, dtype), task.scratch(lanes, dtype)
    with code.count(0, length) as place:
        (ranks + place).store(rank_at(place, 1).to(dtype))
    with code.count(0, length, lanes) as start:
        own, end = (ranks + start).load(lanes), code.least(code.number(start) + lanes, length)
        before, numbers = code.variable(0, dtype, lanes), code.vector(range(lanes), dtype)
        with code.count(0, start) as other:
            before.set(before.get() + ((ranks + other).load() <= own).to(dtype))
        with code.count(start, end) as other:
            rank, is_earlier = (ranks + other).load(), code.number(other - start).to(dtype) < numbers
            before.set(before.get() + ((rank < own) | (is_earlier & (rank <= own))).to(dtype))
        with code.count(end, length) as other:
            before.set(before.get() + ((ranks + other).load() < own).to(dtype))
        slots.store(before.get())
        with code.count(start, end) as place:
            (order + (slots + (place - start)).load().to("int64")).store(place)


def _sort_by_digits(task: Task, rank_at: RankAt, length: Int, order: Address, spare: Address) -> None:
    """Ranks count from the lowest, so that a narrow range of keys takes few passes."""
    code, starts = task.code, task.scratch(_DIGITS, "int64")
    low, high = code.variable(_MOST), code.variable(~_MOST)
    with code.count(0, length) as place:
        (order + place).store(place)
        (spare + place).store(place)
        low.set(code.least(low.get(), rank := rank_at(place, 1)))
        high.set(code.most(high.get(), rank))
    source, target = code.variable(order.pointer), code.variable(spare.pointer)
    shift, span = code.variable(0), code.variable(high.get() - low.get())

    def next_slot(place: Int) -> Reg:
        start = starts + (((rank_at(place, 1) - low.get()) >> shift.get()) & (_DIGITS - 1))
        start.store((slot := start.load()) + 1)
        return slot

    with code.repeat(lambda: span.get().differs(0)):
        with code.count(0, _DIGITS) as digit:
            (starts + digit).store(0)
        with code.count(0, length) as place:
            next_slot(place)
        total = code.variable(0)
        with code.count(0, _DIGITS) as digit:
            count = (starts + digit).load()
            (starts + digit).store(total.get())
            total.set(total.get() + count)
        with code.count(0, length) as step:
            place = source.get().at(step).load()
            # Keys that a caller changes meanwhile could fill a digit's slots past the row's end.
            target.get().at(code.least(next_slot(place), length - 1)).store(place)
        emptied = source.get()
        source.set(target.get())
        target.set(emptied)
        shift.set(shift.get() + _DIGIT_BITS)
        span.set(span.get() >> _DIGIT_BITS)
    with code.count(0, length) as place:
        (order + place).store(source.get().at(place).load())
