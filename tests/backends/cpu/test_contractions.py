"""Every path through the contraction kernel: tiles, braids, blocks, parts, bands and both ways of packing."""

import re

import numpy as np
import pytest

import oarlock as ok
from oarlock.backends.cpu.emit.blocking import choose_blocking
from oarlock.backends.cpu.plan.program import plan_program
from oarlock.graph.ops.reductions import Einsum

SHAPES = [
    ("mk,kn->mn", {"k": 5, "n": 3}),
    ("mk,kn->mn", {"k": 96, "n": 10}),
    ("mk,nk->mn", {"k": 1100, "n": 20}),
    ("mk,kn->mn", {"k": 4100, "n": 6}),
    ("mk,nk->mn", {"k": 513, "n": 401}),
    ("mk,mn->kn", {"k": 12, "n": 3}),
    ("mk,mn->kn", {"k": 602, "n": 24}),
    ("mk,mn->nk", {"k": 77, "n": 600}),
    ("nk,mk->nm", {"k": 33, "n": 9}),
    ("mak,man->kn", {"a": 9, "k": 20, "n": 10}),
    ("mak,kan->man", {"a": 3, "k": 18, "n": 37}),
    ("mk,kn->mn", {"k": 2051, "n": 70}),
    ("mka,kan->mn", {"a": 3, "k": 25, "n": 19}),
    ("kma,kan->mn", {"a": 3, "k": 7, "n": 19}),
    ("amk,kna->mn", {"a": 7, "k": 90, "n": 50}),
]


def check_shapes(dtype, *, constant_weights=False):
    generator = np.random.default_rng(0)

    def operands(place):
        formula, sizes = SHAPES[place]
        return [(f"{place}{term}", [sizes.get(c, "batch") for c in term]) for term in formula.split("->")[0].split(",")]

    def drawn(batch):
        # Small whole numbers make every sum exact, so any slip shows.
        return {
            name: generator.integers(-3, 4, [batch if size == "batch" else size for size in shape]).astype("float32")
            for place in range(len(SHAPES))
            for name, shape in operands(place)
        }

    fixed = {name: array for name, array in drawn(0).items() if constant_weights and array.size}

    def value(name, shape):
        return ok.constant(fixed[name], dtype) if name in fixed else ok.input(name, shape, dtype)

    outputs = {
        str(place): Einsum(*re.split(",|->", formula))(*(value(*each) for each in operands(place))) * 2
        for place, (formula, _) in enumerate(SHAPES)
    }
    runs = [ok.Executor(threads=threads).compile(ok.Program(outputs)) for threads in (1, 2, 5)]
    for batch in (1, 2, 0, 7, 130, 1031):
        feeds = drawn(batch) | fixed
        results = [run(feeds) for run in runs]
        for place, (formula, _) in enumerate(SHAPES):
            expected = 2 * np.einsum(formula, *(feeds[name] for name, _ in operands(place)), optimize=True)
            for found in results:
                np.testing.assert_array_equal(found[str(place)], expected, f"{SHAPES[place]} at batch {batch}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_contractions_agree_with_numpy_and_between_thread_counts(isa, dtype):
    check_shapes(dtype)


def test_bfloat16_is_multiplied_in_pairs():
    check_shapes("bfloat16")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_constant_operands_are_packed_beforehand(dtype):
    check_shapes(dtype, constant_weights=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_loop_packs_its_weights_once(dtype):
    generator, weights, stacks = np.random.default_rng(0), {}, {}
    shapes = [
        ("mk,kn->mn", (1101, 70)),
        ("mk,nk->mn", (401, 77)),
        ("mk,kn->mn", (96, 10)),
        ("mak,kan->man", (18, 3, 37)),
    ]
    for place, (formula, shape) in enumerate(shapes):
        left, right, result = re.split(",|->", formula)
        sizes = [dict(zip(right, shape, strict=True)).get(c, 9) for c in left]
        weights[f"w{place}"], weights[f"x{place}"] = (generator.integers(-3, 4, each) for each in (shape, (4, *sizes)))
        op, weight = Einsum(left, right, result), ok.input(f"w{place}", shape, dtype)
        steps = ok.input(f"x{place}", ("steps", *sizes), dtype)
        _, (stacks[str(place)],) = ok.scan(lambda _, x, op=op, weight=weight: ([], [op(x, weight)]), [], steps)
    run = ok.Executor().compile(ok.Program(stacks))
    kernels = plan_program(run.program, multiplies_bfloat16=True).kernels
    assert [type(kernel).__name__ for kernel in kernels].count("Packing") == len(shapes)
    for place, found in enumerate(run(weights).values()):
        formula = "t" + shapes[place][0].replace("->", "->t")
        np.testing.assert_array_equal(found, np.einsum(formula, weights[f"x{place}"], weights[f"w{place}"]))


def test_few_columns_are_braided_along_whichever_run_there_is(isa):
    def tile(**runs):
        return choose_blocking(isa, "float32", 1200, 2, 400, **runs).tile

    assert tile(row_run=1, depth_run=400).depth_step > 1
    assert tile(row_run=1200, depth_run=1).row_step > 1
    assert tile(row_run=1, depth_run=25).strands == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint8", "bool"])
def test_a_last_column_of_a_narrow_type_leaves_the_next_row_alone(dtype):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(1, 4, shape).astype("float32") for shape in ((47, 20), (20, 401)))
    found = ok.Executor(threads=1).run(
        (ok.input("a", a.shape) @ ok.input("b", b.shape)).astype(dtype), {"a": a, "b": b}
    )
    np.testing.assert_array_equal(found, (a @ b).astype(dtype))
