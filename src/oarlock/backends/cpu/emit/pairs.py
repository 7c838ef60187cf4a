"""AVX-512 BF16 multiplies two summed steps at once, so those must lie side by side in one word."""

from __future__ import annotations

from oarlock.backends.cpu.emit.code import Address, Code, Int, Reg, ir_type
from oarlock.backends.cpu.emit.task import Task
from oarlock.backends.cpu.target import Target

PAIRED = "bfloat16"
ROW_PITCH = 8
"""Words from one pair of steps to the next in what `pair_rows` writes: a tile's rows at most."""


def multiply_add_pairs(a: Reg, b: Reg, total: Reg) -> Reg:
    """Each lane of `total` plus the two products of that word of `a` and of `b`."""
    code, vector = a.code, ir_type("float32", a.lanes)
    halves = f"<{2 * a.lanes} x bfloat>"
    operands = ", ".join(f"{halves} {code.compute('int32', a.lanes, f'bitcast {x} to {halves}').name}" for x in (a, b))
    return code.compute("float32", a.lanes, f"call {vector} @llvm.x86.avx512bf16.dpbf16ps.512({total}, {operands})")


def _joined(first: Reg, second: Reg) -> Reg:
    return first.low_bits() | (second.low_bits() << 16)


def pair_panel(target: Target, width: int) -> Code:
    """Interleaves each two rows of a plain panel, in place. An odd last row is paired with zeros."""
    code = Code(target, ["pointer", "int64"])
    panel, depth = code.parameters
    lanes = target.lanes()
    with code.when((depth % 2).equals(1)):
        panel.at(depth * width, PAIRED).store(code.number(0, PAIRED, width))
    with code.count(0, depth, 2) as k:
        rows = panel.at(k * width, PAIRED)
        pairs = [_joined((rows + n).load(lanes), (rows + (width + n)).load(lanes)) for n in range(0, width, lanes)]
        for place, pair in enumerate(pairs):
            (rows.as_type("int32") + place * lanes).store(pair)
    return code


def pair_rows(target: Target, rows: int) -> Code:
    """Copies a tile's rows of a direct operand whose steps lie apart, as pairs. An odd last step gets a zero."""
    code = Code(target, [*["pointer"] * 4, "int64"])
    direct, row_offsets, depth_offsets, result, depth = code.parameters
    offsets = [row_offsets.at(row).load() for row in range(rows)]
    apart = code.number(False, "bool")
    for row, offset in enumerate(offsets):
        apart = apart | offset.differs(offsets[0] + row)

    def together(step: Reg) -> list[Reg]:
        mask = code.vector([row < rows for row in range(ROW_PITCH)], "bool") if rows < ROW_PITCH else None
        return [direct.at(offsets[0] + step, PAIRED).load(ROW_PITCH, mask)]

    def singly(step: Reg) -> list[Reg]:
        return [direct.at(offset + step, PAIRED).load() for offset in offsets]

    for condition, read in ((~apart, together), (apart, singly)):
        with code.when(condition):
            with code.count(0, depth // 2) as pair:
                first, second = (read(depth_offsets.at(2 * pair + each).load()) for each in (0, 1))
                for row, both in enumerate(map(_joined, first, second)):
                    result.at(pair * ROW_PITCH + row, "int32").store(both)
            with code.when((depth % 2).equals(1)):
                for row, last in enumerate(read(depth_offsets.at(depth - 1).load())):
                    result.at(depth // 2 * ROW_PITCH + row, "int32").store(last.low_bits())
    return code


class RowPairs:
    """A thread's room for what `pair_rows` writes, and the tables of offsets through which a tile reads that."""

    def __init__(self, task: Task, rows: int, depth: int) -> None:
        self.task, self.rows = task, rows
        self.pairs = task.scratch(depth * ROW_PITCH, PAIRED)
        self.row_offsets, self.depth_offsets = task.scratch(rows, "int64"), task.scratch(depth, "int64")

    def lay_out(self, depth: Int) -> None:
        code = self.task.code
        self.row_offsets.store(code.vector(range(0, 2 * self.rows, 2)))
        with code.count(0, depth) as k:
            (self.depth_offsets + k).store(k * ROW_PITCH)

    def of(self, direct: Address, row_offsets: Address, depth_offsets: Address, depth: Int) -> list[Address]:
        """Fills the room, and gives what to pass to `multiply_tile` in place of the operand and its tables."""
        arrays = (each.pointer for each in (direct, row_offsets, depth_offsets, self.pairs))
        self.task.code.call(self.task.module.shared(pair_rows, self.rows), *arrays, depth)
        return [self.pairs, self.row_offsets, self.row_offsets, self.depth_offsets]
