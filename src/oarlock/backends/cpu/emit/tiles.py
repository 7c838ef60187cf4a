"""The register-sized routines that contractions are made of. A module has each variant once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from oarlock.backends.cpu.emit.blocking import Tile
from oarlock.backends.cpu.emit.code import Code, Int, Reg, Var
from oarlock.backends.cpu.emit.pairs import PAIRED, multiply_add_pairs
from oarlock.backends.cpu.target import Target


def multiply_tile(target: Target, dtype: str, tile: Tile, panel_width: int) -> Code:
    """totals[r, c] (+)= Σ direct[row_offsets[r] + depth_offsets[k]] · panel[k, c], with all totals in registers.

    The two tables of offsets let it read any strided operand where it lies. `next_offsets` are rows to prefetch.
    """
    code = Code(target, [*["pointer"] * 6, "int64", "int64", "bool"])
    direct, row_offsets, next_offsets, depth_offsets, panel, totals, pitch, depth, goes_on = code.parameters
    is_paired, stored = dtype == PAIRED, dtype
    dtype, depth_step = ("float32", 2) if is_paired else (dtype, tile.depth_step)
    lanes = target.lanes(dtype)
    rows, vectors, steps = tile.rows // tile.row_step, tile.vectors(lanes), depth // depth_step
    starts = [direct.at(row_offsets.at(row * tile.row_step).load(), stored) for row in range(rows)]
    word, multiply_add = ("int32", multiply_add_pairs) if is_paired else (dtype, code.multiply_add)
    # A small tile has too few sums to hide their latency, so it keeps two sets. A large one is not unrolled:
    # given two steps to interleave, LLVM's scheduler runs out of registers.
    turns = 2 if 3 * rows * vectors <= target.registers else 1
    sets = [[[code.variable(0, dtype, lanes) for _ in range(vectors)] for _ in range(rows)] for _ in range(turns)]

    def advance(k: Int, sums: list[list[Var]], *, is_half_pair: bool = False) -> None:
        offset = depth_offsets.at(k * depth_step).load()
        if vectors > 1 and rows > 2:  # Otherwise loads are what limits the loop already.
            ahead = next_offsets.at(k % (1 << rows.bit_length() - 1) * tile.row_step).load()
            direct.at(ahead + offset, stored).prefetch()
        columns = [panel.at(k * panel_width + column * lanes, word).load(lanes) for column in range(vectors)]
        for start, row in zip(starts, sums, strict=True):
            place = start + offset
            factor = place.load().low_bits() if is_half_pair else place.as_type(word).load(tile.strands)
            factor = factor.repeated(lanes)
            for total, vector in zip(row, columns, strict=True):
                total.set(multiply_add(vector, factor, total.get()))

    with code.count(0, steps - (turns - 1), turns) as k:
        for turn, sums in enumerate(sets):
            advance(k + turn, sums)
    if turns == 2:
        with code.when((steps % 2).equals(1)):
            advance(steps - 1, sets[0])
    if is_paired:
        with code.when((depth % 2).equals(1)):
            advance(steps, sets[0], is_half_pair=True)
    results = []
    for row in range(rows):
        found = [_total([sums[row][column].get() for sums in sets]) for column in range(vectors)]
        results += _unbraided(found, tile, lanes)
    places = [
        (totals.at(pitch * row + column * lanes, dtype), code.variable(vector))
        for row, found in enumerate(results)
        for column, vector in enumerate(found)
    ]
    with code.when(goes_on):
        for place, total in places:
            total.set(total.get() + place.load(lanes))
    for place, total in places:
        place.store(total.get())
    return code


def _total(vectors: Sequence[Reg]) -> Reg:
    return functools.reduce(operator.add, vectors)


def _picked(vectors: Sequence[Reg], places: Sequence[int]) -> Reg:
    """Lanes of `vectors`, numbered as if those were joined. A place past their end gives anything."""
    lanes, result = vectors[0].lanes, vectors[0].pick([place % vectors[0].lanes for place in places])
    for number, vector in list(enumerate(vectors))[1:]:
        if any(place // lanes == number for place in places):
            picks = [lanes + place % lanes if place // lanes == number else lane for lane, place in enumerate(places)]
            result = result.shuffle(vector, picks)
    return result


def _unbraided(vectors: list[Reg], tile: Tile, lanes: int) -> list[list[Reg]]:
    """The rows of plain totals that one row of registers holds."""
    if tile.strands == 1:
        return [vectors]
    strands = [
        [
            _picked(vectors, [(first + lane) * tile.strands + strand for lane in range(lanes)])
            for first in range(0, tile.columns, lanes)
        ]
        for strand in range(tile.strands)
    ]
    return strands if tile.strands_are_rows else [list(map(_total, zip(*strands, strict=True)))]


def braid_panel(target: Target, dtype: str, tile: Tile) -> Code:
    """Rewrites a plain panel with each column's strands side by side."""
    code = Code(target, ["pointer", "pointer", "int64"])
    plain, braided, depth = code.parameters
    lanes = target.lanes(dtype)
    pitch, vectors = math.ceil(tile.columns / lanes) * lanes, tile.vectors(lanes)
    with code.count(0, depth // tile.depth_step) as k:
        span = tile.depth_step * pitch
        sources = [plain.at(k * span + start, dtype).load(lanes) for start in range(0, span, lanes)]
        for vector in range(vectors):
            spots = (divmod(vector * lanes + lane, tile.strands) for lane in range(lanes))
            places = [column + strand % tile.depth_step * pitch for column, strand in spots]
            braided.at((k * vectors + vector) * lanes, dtype).store(_picked(sources, places))
    return code


def transpose_strip(target: Target, dtype: str) -> Code:
    """Turns one vector's worth of rows, `length` long, into `length` rows of one vector. Works in whole squares."""
    code = Code(target, ["pointer", "int64", "pointer", "int64", "int64"])
    source, source_pitch, result, result_pitch, length = code.parameters
    lanes = target.lanes(dtype)
    with code.count(0, length, lanes) as start:
        square = [source.at(source_pitch * row + start, dtype).load(lanes) for row in range(lanes)]
        size = 1
        while size < lanes:  # Swaps the off-diagonal blocks of each size in turn.
            low = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
            high = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
            for row in (row for row in range(lanes) if not row & size):
                upper, lower = square[row], square[row + size]
                square[row], square[row + size] = upper.shuffle(lower, low), upper.shuffle(lower, high)
            size *= 2
        for row, vector in enumerate(square):
            result.at(result_pitch * (start + row), dtype).store(vector)
    return code
