"""Sorting on each side of the sizes at which a back end changes its method, against Python's stable sort."""

import math

import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import FeedError, GraphError

LENGTHS = 0, 1, 2, 17, 32, 33, 65, 128, 130, 256, 257, 512, 513, 1000


@pytest.fixture
def executor(backend):
    return ok.Executor(backend, threads=1)


def rows_of(dtype, length):
    """Keys over the type's whole range, keys with many ties, and keys in order either way."""
    random = np.random.default_rng(length)
    if dtype.startswith("float"):
        wide = random.normal(size=length) * 10.0 ** random.integers(-30, 30, length)
        odd = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 1, -1, np.finfo(dtype).max]
    else:
        limits = np.iinfo(dtype)
        wide, odd = random.integers(limits.min, limits.max, length), [limits.min, limits.max, 0, 1]
    return np.array([wide, random.choice(odd, length), np.sort(wide), np.sort(wide)[::-1], np.ones(length, int)], dtype)


def places(x, descending):
    def of(row):
        keys = [(math.isnan(key), 0 if math.isnan(key) else key) for key in row]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.array([of(row) for row in x.tolist()], np.int64)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
def test_rows_of_any_length(executor, dtype):
    x = ok.input("x", ("rows", "length"), dtype)
    for length in LENGTHS:
        given = rows_of(dtype, length)
        up, down = executor.run([ok.argsort(x), ok.argsort(x, descending=True)], {"x": given})
        np.testing.assert_array_equal(up, places(given, False))
        np.testing.assert_array_equal(down, places(given, True))
    counts = 1, 17, 128, 129
    for length in LENGTHS[-3:]:
        given = rows_of(dtype, length)
        for k, found in zip(counts, executor.run([ok.top_k(x, k)[1] for k in counts], {"x": given}), strict=True):
            np.testing.assert_array_equal(found, places(given, True)[:, :k])


@pytest.mark.parametrize(("length", "k"), [(5, 0), (5, 5), (40, 40), (40, 39), (300, 200)])
def test_top_k_of_a_fixed_axis_feeds_other_ops(executor, length, k):
    given = rows_of("float32", length)
    best, found = ok.top_k(ok.input("x", (length, "rows")), k, 0)
    best, found = executor.run([best.flatten(), found.T.flatten()], {"x": given.T})
    np.testing.assert_array_equal(found, (expected := places(given, True)[:, :k]).ravel())
    np.testing.assert_array_equal(best, np.take_along_axis(given, expected, 1).T.ravel())


def test_top_k_wants_enough_elements(executor):
    with pytest.raises(GraphError, match="at least 4 elements"):
        ok.top_k(ok.input("x", (3,)), 4)
    with pytest.raises(FeedError, match="reaches outside"):
        executor.run(ok.top_k(ok.input("x", ("length",)), 4)[1], {"x": np.ones(3)})
