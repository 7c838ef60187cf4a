"""Makes Arrow columns of the values that a format's native loop has found in a block of text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import COPY_BYTES, ZERO, copy_over, int32_at, prefetch_to_write, put_byte, put_word, word_at
from oarlock.data.tables.buffers import Ints, Padded, int_table, room
from oarlock.errors import DataError
from oarlock.jit import entry_point

CODE, VALUE, KEY = 0, 1, 3
"""A cell has the code of its name, and the start and end of its value. In some formats, those of a key follow."""
LINE, STOP = range(2)
"""A row has its line, and the count of cells up to its end."""
SINGLE, SINGLE_OR_ZERO, LIST = range(3)
"""A column's shape. The first two allow one cell in a row, and without any have null or "0"."""

_FIRST, _ITEM, _BYTE = range(3)
_TEXT, _LISTS = pa.string(), pa.list_(pa.string())


@dataclass(frozen=True)
class Cells:
    text: Padded
    cells: Ints
    rows: Ints
    shortest: int = 1
    """A value of fewer bytes is null."""

    def columns(self, targets: Sequence[int] | Ints, shapes: Sequence[int], span: int = VALUE) -> list[pa.Array]:
        """A column of text for each shape. `targets` has each code's column, or -1.

        They are slices of one array, which is far quicker to make than many.
        """
        count, cursors = len(self.rows), np.zeros((len(shapes), 3), np.int64)
        plan = self.cells, span, np.asarray(targets, np.int32), np.array(shapes, np.int32), cursors
        items, size = _make_room(*plan, count)
        if max(items, size) >> 31:
            raise DataError(f"{count:,} rows of {len(shapes):,} columns are too many for one block; read fewer columns")
        data, offsets, valid = room(size), room(4 * items + 4), np.frombuffer(room(items), np.bool_, items)
        lists = int_table(len(shapes) * (LIST in shapes), count + 1)
        places = self.text.address, data.address, np.frombuffer(offsets, np.int32)
        _gather(*plan, self.rows, self.shortest, *places, valid, lists)
        bits = pa.py_buffer(np.packbits(valid, bitorder="little"))
        whole = pa.Array.from_buffers(_TEXT, items, [bits, offsets, data])
        columns = [whole.slice(first, stop - first) for first, stop, _ in cursors.tolist()]
        return [
            pa.Array.from_buffers(_LISTS, count, [None, pa.py_buffer(lists[place])], 0, children=[column])
            if shape == LIST
            else column
            for place, (shape, column) in enumerate(zip(shapes, columns, strict=True))
        ]


@entry_point
def _make_room(
    cells: Ints, span: int, targets: Ints, shapes: Ints, cursors: NDArray[np.int64], rows: int
) -> tuple[int, int]:
    """Puts each column's cursors at its start, and gives the counts of items and bytes.

    After each column comes a null item, which holds the bytes that a copy may write too many.
    """
    start, end = np.uint64(span), np.uint64(span + 1)
    for cell in range(len(cells)):
        target = targets[np.uint32(cells[cell, CODE])]
        if target >= 0:
            cursors[target, _ITEM] += 1
            cursors[target, _BYTE] += max(cells[cell, end] - cells[cell, start], 0)
    items = size = 0
    for column in range(len(shapes)):
        count, length = cursors[column, _ITEM], cursors[column, _BYTE]
        cursors[column, _FIRST], cursors[column, _ITEM], cursors[column, _BYTE] = items, items, size
        items += (count if shapes[column] == LIST else rows) + 1
        size += length + (rows - count) * (shapes[column] == SINGLE_OR_ZERO) + COPY_BYTES
    return items, size


@entry_point
def _gather(
    cells: Ints,
    span: int,
    targets: Ints,
    shapes: Ints,
    cursors: NDArray[np.int64],
    rows: Ints,
    shortest: int,
    text: int,
    data: int,
    offsets: Ints,
    valid: NDArray[np.bool_],
    lists: Ints,
) -> None:
    for column in range(len(shapes)):
        offsets[cursors[column, _ITEM]] = cursors[column, _BYTE]
    for column in range(len(lists)):
        lists[column, 0] = 0
    cell, step, one = np.int64(cells.ctypes.data), cells.strides[0], np.uint64(1)
    for row in range(len(rows)):
        placed, stop = 0, np.int64(cells.ctypes.data) + step * rows[row, STOP]
        while cell < stop:
            target = targets[np.uint32(int32_at(cell))]
            if target >= 0:
                source = int32_at(cell + 4 * span)
                length = int32_at(cell + 4 * span + 4) - source
                cursor = np.int64(cursors.ctypes.data) + 24 * target
                item, at = word_at(cursor + 8 * _ITEM), word_at(cursor + 8 * _BYTE)
                copy_over(data + at, text + source, length)
                prefetch_to_write(data + at + 128)
                prefetch_to_write(np.int64(offsets.ctypes.data) + 4 * item + 128)
                at += max(length, 0)
                put_word(cursor + 8 * _ITEM, item + 1)
                put_word(cursor + 8 * _BYTE, at)
                valid[np.uint64(item)], offsets[np.uint64(item + 1)] = length >= shortest, at
                placed += 1
            cell += step
        if placed == len(shapes) and not len(lists):
            continue
        for column in range(len(shapes)):
            item = np.uint64(cursors[column, _ITEM])
            count = cursors[column, _ITEM] - cursors[column, _FIRST]
            if shapes[column] == LIST:
                lists[column, row + 1] = count
            elif count == row:
                filled = shapes[column] == SINGLE_OR_ZERO
                put_byte(data + cursors[column, _BYTE], ZERO)
                cursors[column, _ITEM] += 1
                cursors[column, _BYTE] += filled
                valid[item], offsets[item + one] = filled, cursors[column, _BYTE]
    for column in range(len(shapes)):
        valid[cursors[column, _ITEM]] = False
    offsets[len(valid)] = offsets[len(valid) - 1]
