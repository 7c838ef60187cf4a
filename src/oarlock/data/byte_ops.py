"""What the readers' native loops do to text. Importing this module imports Numba.

Text is reached by address, so no array is counted or checked per token. A word is eight bytes, little-endian. A mask
has a bit for each of 64 bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oarlock.jit import helper

TAB, NEWLINE, RETURN, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT, ZERO, COLON, LETTER_E = b'\t\n\r "+,-.0:e'
MASK_BYTES = 64
COPY_BYTES = 32

_QID = int.from_bytes(b"qid:", "little")
_EACH_BYTE = 0x0101010101010101
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_DEFINED_AT_ZERO = ir.IntType(1)(0)


def _operation(emit: Callable[..., Any], returns: Any = types.int64) -> Any:
    """Makes a native function of one or two integers from `emit(builder, *integers)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        if returns is types.none:
            return context.get_dummy_value()
        return context.make_tuple(builder, returns, result) if isinstance(result, tuple) else result

    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda typing_context, first: (returns(types.int64), generate))
    return intrinsic(lambda typing_context, first, second: (returns(types.int64, types.int64), generate))


def _load(builder: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(at, kind.as_pointer()), align=1)


def _store(builder: Any, at: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(at, value.type.as_pointer()), align=1)


def _mask(builder: Any, at: Any, comparison: str, byte: Any) -> Any:
    kind, first = ir.VectorType(_BYTE, MASK_BYTES), ir.IntType(32)(0)
    one = builder.insert_element(kind(None), builder.trunc(byte, _BYTE), first)
    repeated = builder.shuffle_vector(one, one, ir.VectorType(first.type, MASK_BYTES)(None))
    return builder.bitcast(builder.icmp_unsigned(comparison, _load(builder, at, kind), repeated), _WORD)


def _leading_digits(builder: Any, word: Any) -> Any:
    digits = builder.xor(word, _WORD(ZERO * _EACH_BYTE))
    above_nine = builder.or_(builder.add(digits, _WORD(0x76 * _EACH_BYTE)), digits)
    first_other = builder.cttz(builder.and_(above_nine, _WORD(0x80 * _EACH_BYTE)), _DEFINED_AT_ZERO)
    count = builder.lshr(first_other, _WORD(3))
    # In two halves, because one shift by 64 is undefined.
    half_shift = builder.sub(_WORD(32), builder.shl(count, _WORD(2)))
    value = builder.shl(builder.shl(digits, half_shift), half_shift)
    # Neighbours merge into numbers of two digits, then four, then eight.
    for bits, scale, mask in (8, 10, 0x00FF00FF00FF00FF), (16, 100, 0x0000FFFF0000FFFF), (32, 10_000, 0xFFFFFFFF):
        merged = builder.lshr(builder.mul(value, _WORD((scale << bits) + 1)), _WORD(bits))
        value = builder.and_(merged, _WORD(mask))
    return count, value


def _first_bytes(builder: Any, word: Any, count: Any) -> Any:
    kept = builder.not_(builder.shl(_WORD(-1), builder.shl(builder.and_(count, _WORD(7)), _WORD(3))))
    return builder.select(builder.icmp_signed("<", count, _WORD(8)), builder.and_(word, kept), word)


def _without_bytes(builder: Any, word: Any, count: Any) -> Any:
    half_shift = builder.shl(count, _WORD(2))
    return builder.not_(builder.lshr(builder.lshr(builder.not_(word), half_shift), half_shift))


def _prefetch(builder: Any, at: Any) -> None:
    pointer, flags = builder.inttoptr(at, _BYTE.as_pointer()), list(map(ir.IntType(32), (1, 3, 1)))
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in (pointer, *flags)])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, *flags])


def _top_of_product(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.lshr(product, wide(65)), _WORD)


byte_at = _operation(lambda builder, at: builder.zext(_load(builder, at, _BYTE), _WORD))
int32_at = _operation(lambda builder, at: builder.sext(_load(builder, at, ir.IntType(32)), _WORD))
word_at = _operation(lambda builder, at: _load(builder, at, _WORD))
put_byte = _operation(lambda builder, at, byte: _store(builder, at, builder.trunc(byte, _BYTE)), types.none)
put_word = _operation(lambda builder, at, word: _store(builder, at, word), types.none)
_copy_some = _operation(
    lambda builder, to, source: _store(builder, to, _load(builder, source, ir.VectorType(_BYTE, COPY_BYTES))),
    types.none,
)
prefetch_to_write = _operation(_prefetch, types.none)
mask_of = _operation(lambda builder, at, byte: _mask(builder, at, "==", byte))
mask_up_to = _operation(lambda builder, at, byte: _mask(builder, at, "<=", byte))
lowest_bit = _operation(lambda builder, mask: builder.cttz(mask, _DEFINED_AT_ZERO))
"""Its place, or 64 if there is none."""
without_lowest_bit = _operation(lambda builder, mask: builder.and_(mask, builder.sub(mask, _WORD(1))))
count_bits = _operation(lambda builder, mask: builder.ctpop(mask))
leading_zeros = _operation(lambda builder, word: builder.ctlz(word, _DEFINED_AT_ZERO))
first_bytes = _operation(_first_bytes)
"""A word with all but its first `count` bytes made zero."""
without_bytes = _operation(_without_bytes)
"""A word without its first `count` bytes, which may be all eight, and with 0xFF after the others."""
leading_digits = _operation(_leading_digits, types.UniTuple(types.int64, 2))
"""The count of decimal digits that start a word, and their value. No branches."""
top_of_product = _operation(_top_of_product)
"""The first 63 of the 128 bits of two unsigned words' product."""


@helper
def copy_over(to: int, source: int, count: int) -> None:
    """Reads and writes up to COPY_BYTES too many, so that a short text takes one move."""
    done = 0
    while True:
        _copy_some(to + done, source + done)
        done += COPY_BYTES
        if done >= count:
            return


@helper
def find_byte(at: int, end: int, byte: int) -> int:
    """Its first address from `at` on, or `end` if that comes sooner."""
    while True:
        step: int = lowest_bit(mask_of(at, byte))
        at += step
        if step < MASK_BYTES or at >= end:
            return min(at, end)


@helper
def skip_blanks(at: int) -> int:
    while byte_at(at) == SPACE or byte_at(at) == TAB:
        at += 1
    return at


@helper
def is_qid(at: int) -> bool:
    """Whether `qid:` stands there, as in LETOR and libsvm."""
    word: int = first_bytes(word_at(at), 4)
    return word == _QID


@helper
def skip_digits(at: int) -> int:
    while True:
        count: int = leading_digits(word_at(at))[0]
        at += count
        if count < 8:
            return at


@helper
def may_be_space(byte: int) -> bool:
    """Whether a space can start or end with this byte."""
    return (byte <= SPACE) | (byte >= 0x80)


@helper
def _is_space(at: int, length: int) -> bool:
    """Whether these 1 to 3 bytes are one of the characters that `str.strip` removes."""
    code = 0
    for place in range(length):
        code = code << 8 | byte_at(at + place)
    if length == 1:
        return TAB <= code <= RETURN or 0x1C <= code <= SPACE
    if length == 2:
        return code == 0xC285 or code == 0xC2A0
    return 0xE28080 <= code <= 0xE2808A or code in (0xE19A80, 0xE280A8, 0xE280A9, 0xE280AF, 0xE2819F, 0xE38080)


@helper
def strip(start: int, end: int) -> tuple[int, int]:
    """The UTF-8 text between two addresses, without the spaces around it."""
    length = 1
    while length <= min(end - start, 3):
        if _is_space(start, length):
            start, length = start + length, 1
        elif _is_space(end - length, length):
            end, length = end - length, 1
        else:
            length += 1
    return start, end
