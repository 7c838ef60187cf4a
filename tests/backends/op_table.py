"""One table of ops: how to build each, what NumPy says it gives, and which uses of it are mistakes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.special

from oarlock.errors import FeedError, IdError, NonFiniteError
from oarlock.graph import Ragged, ops
from oarlock.graph.ops.windows import OverlapAdd
from oarlock.graph.types import HALVES, INTEGERS

FLOATS = ("float32", "float64")  # The 16-bit ones have a family of their own.
NUMBERS = (*INTEGERS, *FLOATS)
DTYPES = ("bool", *NUMBERS)
BITS = ("bool", *INTEGERS)
SIGNED = ("int32", "int64", *FLOATS)
B = "batch"


def anything(generator, shape, dtype):
    if dtype in FLOATS:
        return generator.standard_normal(shape)
    return generator.integers(-9 if dtype in SIGNED else 0, 2 if dtype == "bool" else 10, shape)


def between(low, high):
    return lambda generator, shape, dtype: generator.uniform(low, high, shape)


class Arg:
    """An operand. Without a `dtype` it takes each element type of its case in turn."""

    def __init__(self, *shape, draw=anything, dtype=None):
        self.shape, self.draw, self.dtype = shape, draw, dtype

    def sample(self, generator, dtype, batch):
        shape = tuple(batch if size == B else size for size in self.shape)
        return np.asarray(self.draw(generator, shape, self.dtype or dtype)).astype(self.dtype or dtype)


def ids(*shape, below, dtype="int64"):
    return Arg(*shape, draw=between(0, below), dtype=dtype)


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    numpy: Callable | None
    """None where `build` itself reads as NumPy."""
    operands: list[Arg]
    dtypes: tuple[str, ...] = DTYPES
    differentiable: bool = True

    def inputs(self, dtype):
        return [ops.input(f"{self.name}/{n}", x.shape, x.dtype or dtype) for n, x in enumerate(self.operands)]

    def expected(self, arrays):
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in listed((self.numpy or self.build)(*arrays))]


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


X = Arg(B, 5)
CUBE = Arg(B, 3, 4)
POSITIVE = Arg(B, 5, draw=between(1, 4))
MASK = Arg(B, 5, dtype="bool")


def as_float(x):
    return x if x.dtype.kind == "f" else x.astype("float32")


def widened(x):
    return x if x.dtype.kind == "f" else x.astype("int64")


def unsigned_shift(a, b):
    bits = 8 * a.itemsize
    shifted = [(int(x) % 2**bits) >> (int(y) % bits) for x, y in zip(a.flat, b.flat, strict=True)]
    return np.array(shifted, f"u{a.itemsize}").view(a.dtype).reshape(a.shape)


def converted(x, dtype):
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    whole = [0 if np.isnan(each) else int(min(max(float(each), limits.min), limits.max)) for each in x.flat]
    return np.array(whole, dtype).reshape(x.shape)


def casts(x):
    return [ops.cast(x, dtype) for dtype in DTYPES]


def numpy_casts(x):
    return [converted(x, dtype) for dtype in DTYPES]


def comparisons(a, b):
    return [a < b, a <= b, a > b, a >= b, a == b, a != b]


ELEMENTWISE = [
    Case("negative", ops.negative, np.negative, [X], NUMBERS),
    Case("abs", ops.abs, np.abs, [X], NUMBERS),
    Case("floor", ops.floor, np.floor, [X], FLOATS),
    Case("sqrt", ops.sqrt, lambda x: np.sqrt(as_float(x)), [POSITIVE], NUMBERS),
    Case("exp", ops.exp, np.exp, [X], FLOATS),
    Case("expm1", ops.expm1, np.expm1, [X], FLOATS),
    Case("log", ops.log, np.log, [POSITIVE], FLOATS),
    Case("log1p", ops.log1p, np.log1p, [POSITIVE], FLOATS),
    Case("tanh", ops.tanh, np.tanh, [X], FLOATS),
    Case("sin", ops.sin, np.sin, [X], FLOATS),
    Case("cos", ops.cos, np.cos, [X], FLOATS),
    Case("erf", ops.erf, scipy.special.erf, [X], FLOATS),
    Case("stop_gradient", ops.stop_gradient, np.copy, [X], differentiable=False),
    Case("require_finite", lambda x: ops.require_finite(x, "x"), np.copy, [X], FLOATS),
    Case("add", ops.add, np.add, [X, X], NUMBERS),
    Case("subtract", ops.subtract, np.subtract, [X, X], NUMBERS),
    Case("multiply", ops.multiply, np.multiply, [X, X], NUMBERS),
    Case("divide", ops.divide, lambda a, b: as_float(a) / as_float(b), [X, POSITIVE], NUMBERS),
    Case("floor_divide", ops.floor_divide, np.floor_divide, [X, POSITIVE], NUMBERS),
    Case("remainder", ops.remainder, np.remainder, [X, POSITIVE], NUMBERS),
    Case("negative_divisor", lambda x: [x // -3, x % -3], None, [X], SIGNED),
    Case("maximum", ops.maximum, np.maximum, [X, X], NUMBERS),
    Case("minimum", ops.minimum, np.minimum, [X, X], NUMBERS),
    Case("shift_right", ops.shift_right, unsigned_shift, [X, X], INTEGERS),
    Case("bitwise_and", ops.bitwise_and, np.bitwise_and, [X, X], BITS),
    Case("bitwise_or", ops.bitwise_or, np.bitwise_or, [X, X], BITS),
    Case("bitwise_xor", ops.bitwise_xor, np.bitwise_xor, [X, X], BITS),
    Case("invert", ops.invert, np.invert, [X], BITS),
    Case("equal", ops.equal, np.equal, [X, X]),
    Case("not_equal", ops.not_equal, np.not_equal, [X, X]),
    Case("less", ops.less, np.less, [X, X], NUMBERS),
    Case("less_equal", ops.less_equal, np.less_equal, [X, X], NUMBERS),
    Case("where", ops.where, np.where, [MASK, X, X]),
    Case("where_broadcast", ops.where, np.where, [Arg(B, 1, dtype="bool"), Arg(5), Arg()]),
    Case("where_fixed", lambda x: ops.where(np.arange(5) < 2, x, 0), lambda x: x * (np.arange(5) < 2), [X], NUMBERS),
    Case("clip", lambda x: ops.clip(x, -1, 1), lambda x: np.clip(x, -1, 1), [X], SIGNED),
    Case("cast", casts, numpy_casts, [X], differentiable=False),
    Case("power", ops.power, np.power, [POSITIVE, X], FLOATS),
    Case("whole_powers", lambda x: [x**0, x**1, x**2, x**5, x ** np.uint8(3)], None, [X], NUMBERS),
    Case("other_powers", lambda x: [x**0.5, x**-2, x**1.7, 2**x], None, [POSITIVE], FLOATS),
    Case("reflected", lambda x: [7 - x, 2 * x, 1 + x, 7 // x, 7 % x], None, [POSITIVE], NUMBERS),
    Case("broadcasting", lambda a, b, c: a * b + c, None, [Arg(B, 1, 4), Arg(3, 1), Arg()], NUMBERS),
    Case("with_an_array", lambda x: np.arange(5, dtype=x.dtype) * x, None, [X], NUMBERS),
]


def special_values(dtype):
    """Subnormals are left out, since a back end may flush them."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        small = [0, 1, 2, 7, 8, 31, 32, 33, 63, 64, -1, -2, -7]
        return np.array([*small, limits.min, limits.min + 1, limits.max - 1, limits.max]).astype(dtype)
    limits = np.finfo(dtype)
    overflow = np.log(float(limits.max))
    sizes = [0, limits.tiny, 1e-20, limits.eps, 0.5, 1 - limits.epsneg, 1, 1.5, 2, 20, 255.5, 256, 2.0**31, 2.0**63]
    sizes += [overflow - 0.01, overflow + 0.01, limits.max, np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes)], dtype)


def sweep(generator, shape, dtype):
    """The special values, then numbers of every magnitude, then many of ordinary size."""
    numbers = anything(generator, shape, dtype).astype(dtype)
    if dtype in FLOATS:
        decades = np.log10(np.finfo(dtype).max) - 2
        numbers[::4] = np.sign(numbers[::4]) * 10 ** generator.uniform(-decades, decades, len(numbers[::4]))
        numbers[1::4] *= 30
        numbers[2::4] /= 30
    special = special_values(dtype)
    numbers[: len(special)] = special
    return numbers


def in_wide_floats(function):
    return lambda x: function(x.astype(np.longdouble)).astype(x.dtype)


def extremes(a, b):
    pairs = ops.stack([a, b, a], 1)
    return [pairs.max(1), pairs.min(1), pairs.argmax(1)]


def numpy_extremes(a, b):
    pairs = np.stack([a, b, a], 1)
    return [pairs.max(1), pairs.min(1), pairs.argmax(1)]


_PAIRINGS = len(special_values("float32")) ** 2
SWEEP = Arg(4001, draw=sweep)
ANGLES = Arg(4001, draw=lambda *arguments: np.where(abs(x := sweep(*arguments)) > 1e9, np.inf, x))
PAIRS = [
    Arg(_PAIRINGS, draw=lambda _, shape, dtype: np.resize(special_values(dtype), shape)),
    Arg(_PAIRINGS, draw=lambda _, shape, dtype: np.resize(np.repeat(each := special_values(dtype), len(each)), shape)),
]

_EDGES = [np.nan, -np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, np.inf]
POWER_PAIRS = [Arg(10, 1, draw=lambda *_: np.reshape(_EDGES, (10, 1))), Arg(10, draw=lambda *_: _EDGES)]

SPECIAL_VALUES = [
    Case("power", ops.power, lambda x, n: np.power(*map(np.copy, np.broadcast_arrays(x, n))), POWER_PAIRS, FLOATS),
    *(
        Case(name, getattr(ops, name), in_wide_floats(getattr(np, name)), [SWEEP], FLOATS)
        for name in ("floor", "sqrt", "exp", "expm1", "log", "log1p", "tanh")
    ),
    *(
        Case(name, getattr(ops, name), getattr(np, name), PAIRS, NUMBERS)
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    ),
    Case("erf", ops.erf, scipy.special.erf, [SWEEP], FLOATS),
    Case("waves", lambda x: [ops.sin(x), ops.cos(x)], lambda x: [np.sin(x), np.cos(x)], [ANGLES], FLOATS),
    Case("argsort", ops.argsort, lambda x: np.argsort(x, kind="stable"), [SWEEP], NUMBERS),
    Case("signs", lambda x: [-x, abs(x)], None, [SWEEP], NUMBERS),
    Case("cast", casts, numpy_casts, [SWEEP]),
    Case("divide", ops.divide, np.divide, PAIRS, FLOATS),
    Case("floor_divide", ops.floor_divide, np.floor_divide, PAIRS, INTEGERS),
    Case("shift_right", ops.shift_right, unsigned_shift, PAIRS, INTEGERS),
    Case("comparisons", comparisons, None, PAIRS, NUMBERS),
    Case("extremes", extremes, numpy_extremes, PAIRS, NUMBERS),
]


def on_both(function):
    """A case's two functions, from one that takes `ops` or `np` first."""
    return lambda *values: function(ops, *values), lambda *arrays: function(np, *arrays)


VIEWS = [
    Case("reshape", lambda x: [x.reshape(x.shape[0], 2, 6), x.reshape(-1, 2), x.reshape(-1)], None, [CUBE]),
    Case("flatten", lambda x: x.flatten(1), lambda x: x.reshape(len(x), 12), [CUBE]),
    Case("expand_dims", *on_both(lambda m, x: [m.expand_dims(x, 0), m.expand_dims(x, -1)]), [X]),
    Case("transpose", lambda x: [x.T, x.transpose(1, 2, 0), x.transpose((0, -1, 1))], None, [CUBE]),
    Case("reshaped_transpose", lambda x: x.transpose(2, 0, 1).reshape(-1, 6).T, None, [CUBE]),
    Case("broadcast_to", *on_both(lambda m, x: m.broadcast_to(x, (2, x.shape[0], 3, 4))), [Arg(B, 1, 4)]),
    Case("slices", lambda x: [x[:, 1:4], x[:, ::2], x[:, 4:0:-3], x[:, 3:3], x[:, -2:99]], None, [X]),
    Case("subscript", lambda x: [x[:, 1], x[..., -1], x[None, :, None, 2, 1:], x[::-1, ::-1, 0]], None, [CUBE]),
    Case("scalars", lambda x: [x[2, 1], x[2, 1][None], x[0][::-1]], None, [Arg(3, 4)]),
    Case("narrow", lambda x: ops.narrow(x, -1, 1, 2, 2), lambda x: x[:, 1::2], [X]),
    Case("flip", *on_both(lambda m, x: [m.flip(x, 0), m.flip(x, -1)]), [X]),
    Case("concat", *on_both(lambda m, a, b: m.concat([a, b, a], axis=1)), [X, Arg(B, 2)]),
    Case("concat_rows", *on_both(lambda m, a, b: m.concat([a, b, a])), [X, Arg(2, 5)]),
    Case("run_time_slices", *on_both(lambda m, a, b: m.concat([a, b])[1:-1]), [X, Arg(2, 5)]),
    Case("numpy_bounds", *on_both(lambda m, a, b: m.concat([a, b])[np.int64(-2) :]), [X, Arg(2, 5)]),
    Case("last_row", *on_both(lambda m, a, b: m.concat([b, a])[-1]), [X, Arg(2, 5)]),
    Case("stack", *on_both(lambda m, a, b: [m.stack([a, b]), m.stack([a, b], -1)]), [X, X]),
    Case("pad_rows", lambda x: ops.pad_axis(x, 0, 2, 1), lambda x: np.pad(x, [(2, 1), (0, 0)]), [X]),
    Case(
        "pad_with_ones",
        lambda x: ops.pad_axis(x, -1, 0, 3, fill=1),
        lambda x: np.pad(x, [(0, 0), (0, 3)], constant_values=1),
        [X],
    ),
    Case("fills", *on_both(lambda m, x: [x, m.zeros_like(x), m.full(x.shape, 1, x.dtype)]), [X]),
    Case("constant", lambda x: ops.constant([[1, 0]], x.dtype), lambda x: np.array([[1, 0]], x.dtype), [Arg()]),
    Case("arange", *on_both(lambda m, x: [x, m.arange(x.shape[0]), m.arange(4)]), [X]),
    Case("size_value", lambda x: [x, ops.size_value(2 * x.shape[0] + 1)], lambda x: [x, np.int64(2 * len(x) + 1)], [X]),
]

_AXES = [None, 0, 1, -1, (0, 2), (1, 2), ()]


def numpy_extreme(function, lowest):
    def reduced(x):
        limits = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return [function(x, axis, initial=limits[0 if lowest else 1]) for axis in _AXES]

    return reduced


REDUCTIONS = [
    Case("sum", lambda x: [x.sum(a) for a in _AXES], lambda x: [widened(x).sum(a) for a in _AXES], [CUBE]),
    Case("max", lambda x: [x.max(a) for a in _AXES], numpy_extreme(np.max, lowest=True), [CUBE], NUMBERS),
    Case("min", lambda x: [x.min(a) for a in _AXES], numpy_extreme(np.min, lowest=False), [CUBE], NUMBERS),
    Case("mean", lambda x: x.mean((1, 2)), lambda x: as_float(x).mean((1, 2)), [CUBE]),
    Case("batch_mean", lambda x: x.mean(0), lambda x: x.sum(0) / len(x), [X], FLOATS),
    Case("keepdims", lambda x: [x - x.sum(1, keepdims=True), x.max((1, 2), keepdims=True)], None, [CUBE], FLOATS),
    Case("argmax", lambda x: [x.argmax(-1), x.argmax(1)], None, [CUBE], NUMBERS),
    Case("long_rows", lambda x: [x.max(1), x.min(1), x.argmax(1)], None, [Arg(2, 67)], NUMBERS),
]


def contraction(formula, *shapes):
    return Case(formula, *on_both(lambda m, *xs: m.einsum(formula, *xs)), [Arg(*shape) for shape in shapes], SIGNED)


def product(left, right):
    return Case(f"{left}@{right}", ops.matmul, np.matmul, [Arg(*left), Arg(*right)], NUMBERS)


CONTRACTIONS = [
    contraction("bi,io->ob", (B, 5), (5, 3)),
    contraction("bi,bo->io", (B, 5), (B, 3)),
    contraction("b,o->bo", (B,), (3,)),
    contraction("bi,bi->", (B, 5), (B, 5)),
    contraction(",bi->ib", (), (B, 5)),
    contraction("bij,jki->kb", (B, 2, 3), (3, 4, 2)),
    contraction("bij,bk->k", (B, 2, 3), (B, 4)),
    contraction("bij->jb", (B, 2, 3)),
    contraction("bm,bj,mjk->bk", (B, 3), (B, 2), (3, 2, 4)),
    contraction("b,b,b->b", (B,), (B,), (B,)),
    product((B, 5), (5, 17)),
    product((B, 5), (5,)),
    product((B,), (B,)),
    product((3,), (B, 3, 2)),
    product((B, 2, 3), (3, 4)),
    product((B, 1, 2, 3), (2, 3, 2)),
    product((3, 0), (0, 2)),
]


def numpy_segment_sum(rows, places, segments):
    sums = np.zeros((segments, *rows.shape[places.ndim :]), rows.dtype)
    for index in np.ndindex(places.shape):
        sums[places[index]] += rows[index]
    return sums


def numpy_put(table, places, rows):
    result = table.copy()
    for place, row in zip(places, rows, strict=True):
        result[place] = row
    return result


def numpy_unique(numbers):
    distinct = list(dict.fromkeys(numbers.flat))
    places = [distinct.index(number) for number in numbers.flat]
    return np.array(distinct, "int64"), np.array(places, "int64").reshape(numbers.shape)


def group_sums(unique, segment_sum):
    def sums(rows, keys):
        distinct, places = unique(keys)
        return segment_sum(rows, places, distinct.shape[0])

    return sums


TABLE = Arg(6, 3)
FAR_APART = Arg(B, 3, draw=lambda generator, shape, _: generator.integers(-4, 4, shape) * 2**60, dtype="int64")

INDEXING = [
    Case("take", ops.take, lambda table, at: table[at], [TABLE, ids(B, 2, below=6)]),
    Case("take_one", ops.take, lambda table, at: table[at], [TABLE, ids(below=6, dtype="uint8")]),
    Case("take_columns", *on_both(lambda m, x, at: m.take(x, at, 1)), [CUBE, ids(2, 4, below=3, dtype="int32")]),
    Case("take_twice", lambda table, a, b: [table[a], table[b]], None, [TABLE, ids(B, below=6), ids(2, 2, below=6)]),
    Case("take_and_use", lambda table, at: [table[at], table.T], None, [TABLE, ids(B, below=6)]),
    Case("take_listed", lambda x: [x[:, [2, 0, 2]], x[:, 1, np.array([3, 3])]], None, [CUBE]),
    Case(
        "segment_sum",
        lambda rows, at: ops.segment_sum(rows, at, 4),
        lambda rows, at: numpy_segment_sum(rows, at, 4),
        [CUBE, ids(B, 3, below=4)],
        NUMBERS,
    ),
    Case(
        "segment_sum_columns",
        lambda rows, at: ops.segment_sum(rows, at, 2, axis=-1),
        lambda rows, at: numpy_segment_sum(rows.T, at, 2).T,
        [X, ids(5, below=2)],
        NUMBERS,
    ),
    Case("put", ops.put, numpy_put, [TABLE, ids(B, below=6), Arg(B, 3)]),
    Case("put_scalars", ops.put, numpy_put, [Arg(3), ids(B, below=3), Arg(B)]),
    Case("unique", ops.unique, numpy_unique, [Arg(B, 3)], INTEGERS),
    Case("unique_far_apart", ops.unique, numpy_unique, [FAR_APART], ("int64",)),
    Case(
        "group_sums",
        group_sums(ops.unique, ops.segment_sum),
        group_sums(numpy_unique, numpy_segment_sum),
        [X, ids(B, below=4)],
        NUMBERS,
    ),
]


class Unrolled:
    """NumPy under the names of `ops`, with loops written out and composites opened."""

    tanh, exp, where, zeros_like = map(staticmethod, (np.tanh, np.exp, np.where, np.zeros_like))

    @staticmethod
    def composite(name, function, *inputs, gradient=None):
        return function(*inputs)

    @staticmethod
    def scan(step, carry, sequence, reverse=False):
        sequences = listed(sequence)

        def call(carry, items):
            return step(carry, items if isinstance(sequence, list) else items[0])

        _, example = call(carry, [np.zeros(each.shape[1:], each.dtype) for each in sequences])
        stacks = [np.empty((len(sequences[0]), *each.shape), each.dtype) for each in listed(example)]
        for place in range(len(sequences[0]))[:: -1 if reverse else 1]:
            carry, output = call(carry, [each[place] for each in sequences])
            for stack, item in zip(stacks, listed(output), strict=True):
                stack[place] = item
        return carry, stacks if isinstance(example, list) else stacks[0]


def nested_graph(function, operands, dtypes=FLOATS):
    return Case(function.__name__, lambda *x: function(ops, *x), lambda *x: function(Unrolled, *x), operands, dtypes)


def running_sum(m, start, items):
    return m.scan(lambda total, item: (total + item, total), start, items)


def reversed_decay(m, start, items):
    return m.scan(lambda state, item: (0.5 * state + item, state * item), start, items, reverse=True)


def recurrent_layer(m, start, items, weight, bias):
    return m.scan(lambda h, x: (m.tanh(h @ (0.5 * weight).T + x + bias), h.sum(1)), start, items)


def batch_inside(m, start, items):
    return m.scan(lambda h, x: (m.tanh(h * x), h.sum(0)), start, items)


def swapped_carries(m, a, b, xs, ys):
    carries, outputs = m.scan(lambda c, x: ([c[1], m.tanh(c[0] * x[0])], [c[0] + x[1], x[0]]), [a, b], [xs, ys])
    return [*carries, *outputs]


def transposed_carry(m, start, items):
    return m.scan(lambda h, x: (h.T * 0.5 + x, []), start, items)[0]


def no_carry(m, items, captured):
    return m.scan(lambda _, x: ([], [x * captured, captured]), [], items)[1]


def one_value_in_every_role(m, x):
    return m.scan(lambda h, item: (m.tanh(h * x + item), h), x, x)


def counting(m, count, start, items):
    def step(carry, item):
        count, total = carry
        return [count + 1, m.where(count % 2 == 0, total + item, total * 0.5)], count

    carries, counts = m.scan(step, [count, start], items)
    return [*carries, counts]


def latch(m, start, items):
    return m.scan(lambda seen, item: (seen ^ item, seen), start, items)


def looked_up(m, start, at, table):
    return m.scan(lambda h, i: (m.tanh(h + table[i].sum(0)), h * table[i[0]]), start, at)


def nested_loops(m, start, items, weight):
    def outer(h, row):
        h, inner = m.scan(lambda g, x: (m.tanh(g * weight + x + h), g), h, row, reverse=True)
        return h, inner.sum(0)

    return m.scan(outer, start, items)


def plain_composite(m, x, captured):
    return m.composite("gate", lambda x: m.tanh(x * captured) * x, x)


def repeated_inputs(m, x):
    return m.composite("mix", lambda a, b: a * m.exp(b), x, x)


def own_gradient(m, x, scale):
    def gradient(g, y, x, scale):
        return [g * y * scale, (g * y * x).sum(0)]

    return m.composite("scaled_exp", lambda x, scale: m.exp(x * scale), x, scale, gradient=gradient)


def nested_composites(m, a, b):
    return m.composite("outer", lambda a, b: m.composite("inner", lambda b, c: b - 2 * c * a, b, a), a, b)


def composite_of_ids(m, table, at):
    return m.composite("bag", lambda table, at: table[at].sum(1), table, at)


def loop_in_composite(m, start, items):
    return m.composite("total", lambda start, items: reversed_decay(m, start, items)[1], start, items)


def composite_in_loop(m, start, items, captured):
    return m.scan(lambda h, x: (plain_composite(m, h + x, captured), h), start, items)


LOOPS = [
    nested_graph(running_sum, [Arg(5), X], NUMBERS),
    nested_graph(reversed_decay, [Arg(), Arg(B)]),
    nested_graph(recurrent_layer, [Arg(3, 4), CUBE, Arg(4, 4), Arg(4)]),
    nested_graph(batch_inside, [Arg(B, 2), Arg(3, B, 2)]),
    nested_graph(swapped_carries, [Arg(5), Arg(5), X, X]),
    nested_graph(transposed_carry, [Arg(3, 3), Arg(B, 3)]),
    nested_graph(no_carry, [X, Arg(5)]),
    nested_graph(one_value_in_every_role, [Arg(3, 3)]),
    nested_graph(counting, [Arg(dtype="int32"), Arg(5), X]),
    nested_graph(latch, [Arg(5), X], BITS),
    nested_graph(looked_up, [Arg(3), ids(B, 2, below=6), TABLE]),
    nested_graph(nested_loops, [Arg(4), CUBE, Arg(4)]),
]

COMPOSITES = [
    nested_graph(plain_composite, [X, Arg(5)]),
    nested_graph(repeated_inputs, [X]),
    nested_graph(own_gradient, [X, Arg(5)]),
    nested_graph(nested_composites, [X, X], NUMBERS),
    nested_graph(composite_of_ids, [TABLE, ids(B, 2, below=6)]),
    nested_graph(loop_in_composite, [Arg(5), X]),
    nested_graph(composite_in_loop, [Arg(5), X, Arg(5)]),
]


def numpy_windows(x):
    view = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
    return view[:, ::2, :, :, :, ::2].transpose(0, 1, 2, 4, 5, 3)


def numpy_overlap_add(x):
    return sum(np.pad(x[:, place], [(0, 0), (2 * place, 4 - 2 * place)]) for place in range(3))


def descending_places(x):
    return np.argsort(-x.astype("float64"), 1, kind="stable")


WINDOWS_AND_SORTING = [
    Case("windows", lambda x: ops.windows(x, 1, (2, 2), (2, 1), (1, 2)), numpy_windows, [Arg(B, 5, 4, 3)]),
    Case(
        "windows_of_rows",
        lambda a, b: ops.windows(ops.concat([a, b]), 0, [2]),
        lambda a, b: np.stack([np.concat([a, b])[:-1], np.concat([a, b])[1:]], 1),
        [X, Arg(2, 5)],
    ),
    Case("overlap_add", OverlapAdd(1, (8,), (2,), (1,)), numpy_overlap_add, [CUBE], NUMBERS),
    Case("argsort", lambda x: ops.argsort(x, 0), lambda x: np.argsort(x, 0, kind="stable"), [CUBE], NUMBERS),
    Case("sort", *on_both(lambda m, x: m.sort(x, 1)), [CUBE], NUMBERS),
    Case("take_along_axis", *on_both(lambda m, x, at: m.take_along_axis(x, at, 1)), [CUBE, ids(B, 2, 4, below=3)]),
    Case(
        "top_k",
        lambda x: ops.top_k(x, 2),
        lambda x: [np.sort(x)[:, :-3:-1], descending_places(x)[:, :2]],
        [X],
        NUMBERS,
    ),
]


def within_bounds(x):
    """What every draw satisfies. The distributions have tests of their own."""
    uniform, normal = ops.random_uniform(x.shape, x.dtype), ops.random_normal(x.shape, x.dtype)
    return x * ((uniform > 0) & (uniform < 1) & (abs(normal) < 6) & (ops.random_bits(x.shape) // 2**30 < 2))


MARKERS = [
    Case("named", lambda x: ops.find("inner", -ops.named(x * 2, "inner")), lambda x: x * 2, [X], NUMBERS),
    Case("by_mode", lambda x: ops.by_mode(x * 2, x * 3), lambda x: x * 3, [X], NUMBERS),
    Case("random", within_bounds, np.copy, [X], FLOATS),
]

WIDTHS = [(0, 0), (2, 0), (1, 5)]
DERIVED = [
    Case(
        "cumsum", lambda x: [ops.cumsum(x, 0), ops.cumsum(x)], lambda x: [widened(x).cumsum(n) for n in (0, 2)], [CUBE]
    ),
    Case("logsumexp", lambda x: ops.logsumexp(x * 500, 1), lambda x: np.logaddexp.reduce(x * 500, 1), [CUBE], FLOATS),
    Case(
        "one_hot",
        lambda i: ops.one_hot(i, 4),
        lambda i: np.eye(4, dtype="float32")[i],
        [ids(B, 2, below=4)],
        ("int32",),
    ),
    Case("pad", lambda x: ops.pad(x, WIDTHS[1:], fill=1), lambda x: np.pad(x, WIDTHS, constant_values=1), [CUBE]),
    Case("pad_reflect", *on_both(lambda m, x: m.pad(x, WIDTHS, "reflect")), [CUBE]),
    Case("split", lambda x: ops.split(x, 2, 1), lambda x: np.split(x, [2, 4], 1), [X]),
    Case("split_by_sizes", lambda x: ops.split(x, [1, 4], -1), lambda x: np.split(x, [1], 1), [X]),
]


def sequence_extremes(rows, cut):
    return ops.segment_max(rows, cut_in_two(rows, cut).owners, 4)[1:3]


def sequence_extremes_in_numpy(rows, cut):
    return np.stack([part.max(0) for part in np.split(rows, [cut])])


def cut_in_two(rows, cut):
    return Ragged.from_offsets(rows, ops.concat([ops.constant([0, 0]), cut[None], ops.constant([6, 6])]))


def numpy_while(x):
    done = next((count for count in range(4) if x.sum() * 2**count >= 20), 4)
    return [x * 2**done, np.array([x.sum() * 2**count * (count < done) for count in range(4)], x.dtype), np.int64(done)]


BRANCHES = [
    Case("nonzero", lambda x: ops.nonzero(x[:, 0] > 0), lambda x: np.nonzero(x[:, 0] > 0)[0], [X], NUMBERS),
    Case("head", lambda x: ops.head(x, (x[:, 0] > 0).sum()), lambda x: x[: (x[:, 0] > 0).sum()], [X], NUMBERS),
    Case(
        "cond",
        lambda x: ops.cond(x.sum() > 0, lambda: [x * x, x.T], lambda: [x + x, -x.T]),
        lambda x: [x * x, x.T] if x.sum() > 0 else [x + x, -x.T],
        [X],
        SIGNED,
    ),
    Case(
        "if_else",
        lambda x: ops.if_else(x[:, 1] > 0, lambda rows: rows * rows, ops.negative, x),
        lambda x: np.where(x[:, 1:2] > 0, x * x, -x),
        [X],
        SIGNED,
    ),
    Case(
        "while_loop",
        lambda x: ops.while_loop(lambda v: v.sum() < 20, lambda v: (v * 2, v.sum()), x, 4),
        numpy_while,
        [POSITIVE],
        FLOATS,
    ),
]

SEGMENTS = [
    Case(
        "segment_max",
        sequence_extremes,
        sequence_extremes_in_numpy,
        [TABLE, Arg(draw=between(1, 6), dtype="int64")],
        FLOATS,
    ),
    Case("require", lambda x: ops.where(ops.require(x == x, "a NaN"), x, 0), np.copy, [X], NUMBERS),
]


def in_sixteen_bits(half):
    """Operands are eighths, so that sums are exact in float32 and only the last rounding shows."""

    def eighths(*shape):
        return Arg(*shape, draw=lambda generator, shape, _: generator.integers(-120, 120, shape) / 8)

    def case(name, build, numpy, *operands):
        def built(*xs):
            return build(*(x.astype(half) if x.dtype == "float32" else x for x in xs)).astype("float32")

        def expected(*xs):
            return np.asarray((numpy or build)(*xs)).astype(half).astype("float32")

        return Case(f"{name} in {half}", built, expected, list(operands), ("float32",))

    return [
        case("cast", lambda x: x, None, X),
        case("multiply", lambda a, b: a * b, None, eighths(B, 5), eighths(5)),
        case("sum", lambda x: x.sum(0), None, eighths(B, 5)),
        case("views", lambda x: x.T[1:4], None, X),
        case("join", lambda a, b: ops.concat([a, b], 1), lambda a, b: np.concatenate([a, b], 1), X, X),
        case("where", ops.where, np.where, MASK, X, X),
        case("take", lambda table, at: table[at], None, Arg(9, 20), ids(B, below=9)),
        case("product", lambda a, b: a @ b, None, eighths(B, 35), eighths(35, 20)),
        case("product over rows", lambda a, b: a.T @ b, None, eighths(B, 18), eighths(B, 21)),
        case("dot product", lambda a, b: a @ b, None, eighths(B, 6), eighths(6)),
    ]


FAMILIES = {
    "halves": [case for half in HALVES for case in in_sixteen_bits(half)],
    "segments": SEGMENTS,
    "branches": BRANCHES,
    "derived": DERIVED,
    "windows_and_sorting": WINDOWS_AND_SORTING,
    "markers": MARKERS,
    "elementwise": ELEMENTWISE,
    "special_values": SPECIAL_VALUES,
    "views": VIEWS,
    "reductions": REDUCTIONS,
    "contractions": CONTRACTIONS,
    "indexing": INDEXING,
    "loops": LOOPS,
    "composites": COMPOSITES,
}

# Each takes x: float32[batch, 5] and i: int64[batch]. The text is how its message starts.
BUILD_MISTAKES = [
    ("one_hot: wants integer ids", lambda x, i: ops.one_hot(x, 3)),
    ("pad: wants a pair (before, after)", lambda x, i: ops.pad(x, (1, 1))),
    ("pad: the mode 'edge' wants a fixed size", lambda x, i: ops.pad(i, [(1, 1)], "edge")),
    ("split: wants sizes that add up to 5", lambda x, i: ops.split(x, [2, 2], 1)),
    ("add: wants shapes that broadcast", lambda x, i: x + i),
    ("add: wants uint8 or", lambda x, i: (x > 0) + (x < 0)),
    ("'one' is not a number", lambda x, i: x + "one"),
    ("constant: 300 cannot be held as uint8", lambda x, i: i.astype("uint8") + 300),
    ("constant: nan cannot be held as int64", lambda x, i: ops.full((2,), np.nan, "int64")),
    ("constant: [[1], [1, 2]] cannot be held as an array", lambda x, i: ops.constant([[1], [1, 2]])),
    ("invert: wants bool or integers", lambda x, i: ~x),
    ("cast: 'real' is not an element type", lambda x, i: x.astype("real")),
    ("bitwise_and: wants bool or", lambda x, i: x & x),
    ("shift_right: wants uint8 or", lambda x, i: ops.shift_right(x, 1)),
    ("where: wants a bool condition", lambda x, i: ops.where(x, 1, 0)),
    ("cast: 'complex64' is not an element type", lambda x, i: x.astype("complex64")),
    ("require_finite: wants floats", lambda x, i: ops.require_finite(i, "i")),
    ("reshape: wants as many elements", lambda x, i: x.reshape(7, 5)),
    ("reshape: float32[batch, 5] cannot take", lambda x, i: x.reshape(-1, 2)),
    ("reshape: float32[batch, 5] cannot take", lambda x, i: x.reshape(-1, -1)),
    ("transpose: wants each axis once", lambda x, i: x.transpose(0, 0)),
    ("broadcast: float32[batch, 5] cannot be repeated", lambda x, i: ops.broadcast_to(x, (3, 5))),
    ("slice: wants 1 elements from 5 on", lambda x, i: x[:, 5]),
    ("slice: wants a step other than 0", lambda x, i: ops.narrow(x, 1, 0, 2, 0)),
    ("index: wants whole numbers, not 1.5", lambda x, i: x[1.5]),
    ("index: wants whole numbers, not True", lambda x, i: x[:, True]),
    ("index: wants whole numbers, not 2.5", lambda x, i: x[:, :2.5]),
    ("index: a slice cannot have the step 0", lambda x, i: x[:, ::0]),
    ("index: too many indices", lambda x, i: x[0, 0, 0]),
    ("index: wants one array of ids", lambda x, i: x[i, i]),
    ("index: a slice of the run-time size batch", lambda x, i: x[::2]),
    ("concat: wants equal types", lambda x, i: ops.concat([x, x.T])),
    ("concat: wants at least one", lambda x, i: ops.concat([])),
    ("concat: wants at least one value, and graph values only", lambda x, i: ops.concat([x, np.ones((1, 5))])),
    ("there is no axis 1.5", lambda x, i: x.sum(1.5)),
    ("there is no axis 5", lambda x, i: x.flatten(5)),
    ("argmax: wants at least one element", lambda x, i: x[:, :0].argmax()),
    ("einsum: wants a letter for each axis", lambda x, i: ops.einsum("b.->b", x)),
    ("einsum: wants one size for each letter", lambda x, i: ops.einsum("ab,bc,cd->ad", x, x, x)),
    ("scan: wants graph values", lambda x, i: ops.scan(lambda c, e: (c, e), 0.0, x)),
    ("scan: the step must return a pair", lambda x, i: ops.scan(lambda c, e: c + e, x[0], x)),
    ("there is no axis 2", lambda x, i: x.sum(2)),
    ("sum: wants distinct axes", lambda x, i: x.sum((1, -1))),
    ("max: wants numbers", lambda x, i: (x > 0).max()),
    ("matmul: wants as many columns", lambda x, i: x @ x),
    ("einsum: wants a letter for each axis", lambda x, i: ops.einsum("bi,bi", x, x)),
    ("einsum: wants no letter twice", lambda x, i: ops.einsum("ii->i", x)),
    ("einsum: wants one size for each letter", lambda x, i: ops.einsum("bi,ib->b", x, x)),
    ("take: wants a table and integer ids", lambda x, i: ops.take(x, x)),
    ("segment_sum: wants one id for each row", lambda x, i: ops.segment_sum(x.T, i, 3)),
    ("put: wants one row of the table's type", lambda x, i: ops.put(x, i, x.T)),
    ("unique: wants integer ids", lambda x, i: ops.unique(x)),
    ("scan: wants a step that keeps the carries' types", lambda x, i: ops.scan(lambda c, e: (e, e), x, x)),
    ("scan: wants sequences of one length", lambda x, i: ops.scan(lambda c, e: (c, c), x, [x, x.T])),
    ("scan: wants sequences with at least one axis", lambda x, i: ops.scan(lambda c, e: (c, c), x, x.sum())),
    ("scan: the step was given 1 carries and returned 2", lambda x, i: ops.scan(lambda c, e: ([c, c], e), x, x)),
    ("f: wants no size that depends on data", lambda x, i: ops.composite("f", lambda i: ops.unique(i)[1], i)),
    ("f: its gradient must return a list", lambda x, i: ops.composite("f", abs, x, gradient=lambda g, y, x: g)),
    ("f: wants a gradient with the inputs'", lambda x, i: ops.composite("f", abs, x, gradient=lambda g, *_: [g.T])),
    ("f has a gradient of its own", lambda x, i: ops.composite("f", lambda a: a * x, x, gradient=lambda g, *_: [g])),
]


@dataclass(frozen=True)
class Failure:
    """A program of x: float32[batch, 5] and i: int64[batch] that runs on zeros, and fails on each of `spoilers`."""

    name: str
    build: Callable
    error: type
    spoilers: list[tuple[Callable, str]]
    """Functions that spoil the feeds, each with a part of the message."""


def with_element(name, number):
    def spoil(feeds):
        feeds[name].flat[-2] = number

    return spoil


def with_rows(count):
    return lambda feeds: feeds.update({name: array[:count] for name, array in feeds.items()})


BAD_IDS = [(with_element("i", id_), f"the id {id_} is outside a table of 5 rows") for id_ in (5, -1, 2**40, -(2**63))]
NOT_FINITE = [(with_element("x", number), "the signal is not finite") for number in (np.nan, np.inf, -np.inf)]


def checked(x):
    return ops.require_finite(x, "the signal")


RUN_FAILURES = [
    Failure("take", lambda x, i: x.T[i], IdError, BAD_IDS),
    Failure("take_columns", lambda x, i: x[:, i].sum(), IdError, BAD_IDS),
    Failure("segment_sum", lambda x, i: ops.segment_sum(x, i, 5), IdError, BAD_IDS),
    Failure("put", lambda x, i: ops.put(x.T @ x, i, x), IdError, BAD_IDS),
    Failure("take_in_loop", lambda x, i: ops.scan(lambda c, e: (c + x[0][e], []), x[0, 0], i)[0], IdError, BAD_IDS),
    Failure("require_finite", lambda x, i: checked(x).sum(), NonFiniteError, NOT_FINITE),
    Failure(
        "finite_in_loop", lambda x, i: ops.scan(lambda c, e: (c, checked(e)), [], x)[1], NonFiniteError, NOT_FINITE
    ),
    Failure(
        "slice", lambda x, i: x[2:4], FeedError, [(with_rows(3), "slice reaches outside its input when batch = 3")]
    ),
    Failure("last_row", lambda x, i: x[-1], FeedError, [(with_rows(0), "slice reaches outside its input")]),
]
