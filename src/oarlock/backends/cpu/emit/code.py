"""A small language of loops and vectors that writes LLVM IR. Kernels are written in it, and know no IR."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, overload

import numpy as np

from oarlock.backends.cpu.emit import halves
from oarlock.backends.cpu.target import Target
from oarlock.graph.types import HALVES

_IR_TYPES = {
    "bool": "i1", "uint8": "i8", "int32": "i32", "int64": "i64", "float32": "float", "float64": "double",
    "pointer": "ptr", "float16": "i16", "bfloat16": "i16",
}  # fmt: skip

Int: TypeAlias = "Reg | int"
"""An int64 that may be known already, in which case no code is written for it."""


def ir_type(dtype: str, lanes: int = 1) -> str:
    return _IR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {_IR_TYPES[dtype]}>"


def _bytes(dtype: str) -> int:
    """For a pointer, the least on any target, which is all the alignment that it can count on."""
    return 4 if dtype == "pointer" else np.dtype(dtype).itemsize


def _arithmetic(for_floats: str, for_integers: str, *, reflected: bool = False) -> Callable[[Reg, Reg | float], Reg]:
    def method(self: Reg, other: Reg | float) -> Reg:
        a, b = self.code.alike(other, self) if reflected else self.code.alike(self, other)
        return self.code.compute(a.dtype, a.lanes, f"{for_floats if a.is_float else for_integers} {a}, {b.name}")

    return method


def _comparison(for_floats: str, signed: str, unsigned: str) -> Callable[[Reg, Reg | float], Reg]:
    def method(self: Reg, other: Reg | float) -> Reg:
        a, b = self.code.alike(self, other)
        test = f"fcmp {for_floats}" if a.is_float else f"icmp {signed if a.is_signed else unsigned}"
        return self.code.compute("bool", a.lanes, f"{test} {a}, {b.name}")

    return method


@dataclass(frozen=True, eq=False)
class Reg:
    """A scalar or a vector. Operators write code, and repeat a scalar or a Python number to match a vector."""

    code: Code
    dtype: str
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{ir_type(self.dtype, self.lanes)} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float64")

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    __add__ = __radd__ = _arithmetic("fadd contract", "add")
    __mul__ = __rmul__ = _arithmetic("fmul contract", "mul")
    __sub__, __rsub__ = _arithmetic("fsub contract", "sub"), _arithmetic("fsub contract", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", reflected=True)
    # These four are for counts, which are never negative.
    __floordiv__, __rfloordiv__ = _arithmetic("", "udiv"), _arithmetic("", "udiv", reflected=True)
    __mod__, __rmod__ = _arithmetic("", "urem"), _arithmetic("", "urem", reflected=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    equals, differs = _comparison("oeq", "eq", "eq"), _comparison("une", "ne", "ne")
    is_count_below = _comparison("", "ult", "ult")

    def __neg__(self) -> Reg:
        return self.code.compute(self.dtype, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a register has no value while code is written")

    def spread(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        first = self.code.compute(
            self.dtype, lanes, f"insertelement {ir_type(self.dtype, lanes)} poison, {self}, i32 0"
        )
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Reg, picks: Sequence[int]) -> Reg:
        return self.code.compute(
            self.dtype, len(picks), f"shufflevector {self}, {other}, {self.code.vector(picks, 'int32')}"
        )

    def repeated(self, lanes: int) -> Reg:
        """These lanes over and over."""
        return self.spread(lanes) if self.lanes == 1 else self.pick([lane % self.lanes for lane in range(lanes)])

    def pick(self, lanes: Sequence[int]) -> Reg:
        if len(lanes) == 1:
            return self.code.compute(self.dtype, 1, f"extractelement {self}, i32 {lanes[0]}")
        return self.shuffle(self, lanes)

    def bits(self, dtype: str) -> Reg:
        return self._converted("bitcast", dtype)

    def low_bits(self) -> Reg:
        """The bits of a 16-bit float, as an int32."""
        return self._converted("zext", "int32")

    def to(self, dtype: str) -> Reg:
        if dtype == self.dtype:
            return self
        if "pointer" in (dtype, self.dtype):
            return self._converted("inttoptr" if dtype == "pointer" else "ptrtoint", dtype)
        if self.dtype in HALVES:
            return halves.widened(self.low_bits(), self.dtype).to(dtype)
        if dtype in HALVES:
            return halves.rounded(self, dtype)._converted("trunc", dtype)
        if dtype == "bool":
            return self.differs(0)
        wider = self.dtype == "bool" or _bytes(dtype) > _bytes(self.dtype)
        if dtype.startswith("float"):
            if self.is_float:
                return self._converted("fpext" if wider else "fptrunc", dtype)
            return self._converted("sitofp" if self.is_signed else "uitofp", dtype)
        if self.is_float:
            return self.code.intrinsic("fptoui.sat" if dtype == "uint8" else "fptosi.sat", self, dtype=dtype)
        return self._converted("trunc" if not wider else "sext" if self.is_signed else "zext", dtype)

    def _converted(self, how: str, dtype: str) -> Reg:
        return self.code.compute(dtype, self.lanes, f"{how} {self} to {ir_type(dtype, self.lanes)}")

    def choose(self, if_true: Reg | float, if_false: Reg | float) -> Reg:
        a, b = self.code.alike(if_true, if_false, self.lanes)
        return self.code.compute(a.dtype, a.lanes, f"select {self}, {a}, {b}")

    def any(self) -> Reg:
        return self if self.lanes == 1 else self.code.intrinsic("vector.reduce.or", self, lanes=1)

    def at(self, offset: Int, dtype: str = "int64") -> Address:
        """The element `offset` of the array of `dtype` that this pointer starts."""
        return Address(self, dtype) + offset


def hidden(flags: Reg) -> Reg:
    """The same flags, through an empty piece of assembly so that LLVM cannot know them."""
    code, word = flags.code, f"i{flags.lanes}"
    bits = code.compute("int64", 1, f"zext {word} {code.compute('int64', 1, f'bitcast {flags} to {word}').name} to i64")
    bits = code.compute("int64", 1, f'call i64 asm "", "=r,0"({bits}) nounwind willreturn memory(none)')
    narrow = code.compute("int64", 1, f"trunc {bits} to {word}")
    return code.compute("bool", flags.lanes, f"bitcast {word} {narrow.name} to {ir_type('bool', flags.lanes)}")


@dataclass(frozen=True)
class Address:
    """An element in memory or, where `pointer` is a vector, one for each lane. Bools take a byte each."""

    pointer: Reg
    dtype: str
    alignment: int | None = None

    def __add__(self, offset: Int) -> Address:
        if isinstance(offset, int) and offset == 0:
            return self
        code = self.pointer.code
        steps = code.number(offset)
        step = f"getelementptr {ir_type(self._stored)}, {self.pointer}, {steps}"
        return Address(code.compute("pointer", max(self.pointer.lanes, steps.lanes), step), self.dtype, self.alignment)

    def as_type(self, dtype: str) -> Address:
        """The same place, seen as another type. It is as aligned as before."""
        return Address(self.pointer, dtype, min(self._aligned_to, _bytes(dtype)))

    @property
    def _aligned_to(self) -> int:
        return self.alignment or _bytes(self.dtype)

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    @property
    def _argument(self) -> str:
        return f"{ir_type('pointer', self.pointer.lanes)} align {self._aligned_to} {self.pointer.name}"

    def load(self, lanes: int = 1, mask: Reg | None = None) -> Reg:
        code, vector = self.pointer.code, ir_type(self._stored, lanes)
        if self.pointer.lanes == 1 and mask is None:
            text = f"load {vector}, {self.pointer}, align {self._aligned_to}"
        else:
            how, mask = "load" if self.pointer.lanes == 1 else "gather", self._mask(mask, lanes)
            text = f"call {vector} @llvm.masked.{how}({self._argument}, {mask}, {vector} zeroinitializer)"
        return code.compute(self._stored, lanes, text).to(self.dtype)

    def store(self, value: Reg | float, mask: Reg | None = None) -> None:
        code = self.pointer.code
        stored = code.number(value, self.dtype).to(self._stored)
        if self.pointer.lanes == 1 and mask is None:
            code.write(f"store {stored}, {self.pointer}, align {self._aligned_to}")
        else:
            how = "store" if self.pointer.lanes == 1 else "scatter"
            if mask is not None and self.dtype not in ("float32", "float64", "int64"):
                # Where LLVM finds that a mask has one lane, it stores that at its width from before a truncation.
                mask = hidden(mask)
            code.write(f"call void @llvm.masked.{how}({stored}, {self._argument}, {self._mask(mask, stored.lanes)})")

    def _mask(self, mask: Reg | None, lanes: int) -> Reg:
        return self.pointer.code.number(True, "bool", lanes) if mask is None else mask

    def prefetch(self) -> None:
        self.pointer.code.write(f"call void @llvm.prefetch({self.pointer}, i32 0, i32 3, i32 1)")

    def acquire(self) -> Reg:
        return self.pointer.code.compute("int64", 1, f"load atomic i64, {self.pointer} acquire, align 8")

    def release(self, value: Int) -> None:
        self.pointer.code.write(f"store atomic {self.pointer.code.number(value)}, {self.pointer} release, align 8")

    def add_atomically(self, value: Int) -> None:
        code = self.pointer.code
        code.compute("int64", 1, f"atomicrmw add {self.pointer}, {code.number(value)} acq_rel")

    def swap_if(self, expected: Int, value: Int) -> Reg:
        """Atomically replaces `expected` with `value`, and says whether it did."""
        code = self.pointer.code
        swap = f"cmpxchg {self.pointer}, {code.number(expected)}, {code.number(value)} acq_rel acquire"
        return code.compute("bool", 1, f"extractvalue {{i64, i1}} {code.compute('int64', 1, swap).name}, 1")


@dataclass(frozen=True)
class Var:
    """A register that can be assigned again."""

    address: Address
    lanes: int

    def get(self) -> Reg:
        return self.address.load(self.lanes)

    def set(self, value: Reg | float) -> None:
        self.address.store(self.address.pointer.code.number(value, self.address.dtype, self.lanes))


class Code:
    """The body of one function."""

    def __init__(self, target: Target, parameters: Sequence[str], returns: str | None = None) -> None:
        self.target = target
        self.parameters = [Reg(self, dtype, 1, f"%p{place}") for place, dtype in enumerate(parameters)]
        self._returns = returns
        self._entry: list[str] = []
        self._body: list[str] = []
        self._lines = self._body
        self._count = 0

    def definition(self, name: str, *, exported: bool = False) -> str:
        returns = ir_type(self._returns) if self._returns else "void"
        head = (
            f"define {'' if exported else 'internal '}{returns} @{name}({', '.join(map(str, self.parameters))}) #0 {{"
        )
        return "\n".join([head, *self._entry, *self._body, "unreachable" if self._returns else "ret void", "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def compute(self, dtype: str, lanes: int, instruction: str) -> Reg:
        name = self._fresh("%v")
        self.write(f"{name} = {instruction}")
        return Reg(self, dtype, lanes, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Straight-line code written inside runs first, so its results can be used anywhere."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def number(self, value: Reg | float, dtype: str = "int64", lanes: int = 1) -> Reg:
        if isinstance(value, Reg):
            return value.spread(max(lanes, value.lanes))
        if dtype in HALVES:
            text = str(np.array(value, dtype).view("int16"))
        elif dtype.startswith("float"):
            text = "0x" + struct.pack(">d", np.dtype(dtype).type(value)).hex()
        else:
            text = str(bool(value)).lower() if dtype == "bool" else str(int(value))
        return Reg(self, dtype, lanes, text if lanes == 1 else f"splat ({ir_type(dtype)} {text})")

    def vector(self, numbers: Sequence[int], dtype: str = "int64") -> Reg:
        return Reg(self, dtype, len(numbers), f"<{', '.join(str(self.number(each, dtype)) for each in numbers)}>")

    def alike(self, a: Reg | float, b: Reg | float, lanes: int = 1) -> tuple[Reg, Reg]:
        registers = [each for each in (a, b) if isinstance(each, Reg)]
        dtype, lanes = registers[0].dtype if registers else "int64", max([lanes, *(each.lanes for each in registers)])
        return self.number(a, dtype, lanes), self.number(b, dtype, lanes)

    def intrinsic(self, name: str, *operands: Reg, dtype: str | None = None, lanes: int | None = None) -> Reg:
        dtype, lanes = dtype or operands[0].dtype, lanes or operands[0].lanes
        return self.compute(dtype, lanes, f"call {ir_type(dtype, lanes)} @llvm.{name}({', '.join(map(str, operands))})")

    def multiply_add(self, a: Reg, b: Reg | float, c: Reg | float) -> Reg:
        return self.intrinsic("fmuladd", a, self.number(b, a.dtype, a.lanes), self.number(c, a.dtype, a.lanes))

    @overload
    def least(self, a: Reg, b: Int) -> Reg: ...
    @overload
    def least(self, a: Int, b: Int) -> Int: ...

    def least(self, a: Int, b: Int) -> Int:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.intrinsic("smin", *self.alike(a, b))

    def most(self, a: Int, b: Int) -> Int:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.intrinsic("smax", *self.alike(a, b))

    def function(self, name: str) -> Reg:
        return Reg(self, "pointer", 1, f"@{name}")

    def call(self, function: Reg | str, *arguments: Int) -> None:
        callee = function.name if isinstance(function, Reg) else f"@{function}"
        self.write(f"call void {callee}({', '.join(str(self.number(each)) for each in arguments)})")

    def variable(self, value: Reg | float, dtype: str = "int64", lanes: int = 1) -> Var:
        first = self.number(value, dtype, lanes)
        with self.at_entry():
            room = self.compute("pointer", 1, f"alloca {ir_type(first.dtype.replace('bool', 'uint8'), first.lanes)}")
        variable = Var(Address(room, first.dtype), first.lanes)
        variable.set(first)
        return variable

    def leave(self, value: Int | None = None) -> None:
        self.write("ret void" if value is None else f"ret {self.number(value)}")
        self.write(f"{self._fresh('after')}:")

    @contextmanager
    def when(self, condition: Reg, *, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rarely else ""
        self.write(f"br {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Reg]) -> Iterator[None]:
        test, body, after = self._fresh("test"), self._fresh("body"), self._fresh("after")
        self.write(f"br label %{test}\n{test}:")
        self.write(f"br {condition()}, label %{body}, label %{after}\n{body}:")
        yield
        self.write(f"br label %{test}\n{after}:")

    @contextmanager
    def count(self, start: Int, end: Int, step: Int = 1) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and start < end <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.repeat(lambda: counter.get() < end):
            place = counter.get()
            yield place
            counter.set(self.compute("int64", 1, f"add nsw {place}, {self.number(step).name}"))


def ceil_divide(a: Int, b: Int) -> Int:
    return (a + (b - 1)) // b


def round_up(a: Int, multiple: int) -> Int:
    return ceil_divide(a, multiple) * multiple
