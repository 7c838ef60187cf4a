"""Casts to and from the 16-bit floats, bit for bit against rounding worked out from the list of all their values."""

import numpy as np
import pytest

import oarlock as ok
from oarlock.graph import from_json, to_json
from oarlock.graph.types import HALVES

pytestmark = pytest.mark.parametrize("half", HALVES)
LAYOUTS = {"float16": (10, 15), "bfloat16": (7, 127)}


def magnitudes(half):
    """The value of each bit pattern up to infinity's, which counts as the next power of two."""
    fraction_bits, bias = LAYOUTS[half]
    exponent, fraction = np.divmod(np.arange((2 * bias + 1 << fraction_bits) + 1), 1 << fraction_bits)
    return (fraction / (1 << fraction_bits) + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)


def nearest_bits(x, half):
    values = magnitudes(half)
    middles = (values[:-1] + values[1:]) / 2
    low, high = (np.searchsorted(middles, abs(x.astype("float64")), side) for side in ("left", "right"))
    return (np.where(low % 2, high, low) | np.signbit(x) << 15).astype("uint16")


def cast(backend, array, dtype):
    x = ok.input("x", ("n",), array.dtype.name)
    return ok.Executor(backend).run(x.astype(dtype), {"x": array})


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_tie_and_its_neighbours_round_as_ieee_says(backend, half, source):
    values = magnitudes(half)
    marks = np.concatenate([values[:-1], (values[:-1] + values[1:]) / 2, [1e38, np.inf]]).astype(source)
    if source == "float64":  # It reaches 16 bits through float32, whose subnormals a step flushes.
        marks = marks[marks > np.finfo("float32").tiny]
    x = np.concatenate([marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf)])
    x = np.concatenate([x, -x])
    np.testing.assert_array_equal(cast(backend, x, half).view("uint16"), nearest_bits(x, half))


def test_integers_round_once(backend, half):
    x = np.array([0, 1, -257, 2049, 2051, 65519, 65520, 2**30 + 2**22, 2**30 + 2**22 + 1, -(2**31)], "int32")
    np.testing.assert_array_equal(cast(backend, x, half).view("uint16"), nearest_bits(x, half))


def test_every_value_widens_exactly(backend, half):
    values = np.append(magnitudes(half)[:-1], np.inf)
    bits = np.arange(len(values), dtype="uint16")
    wide = cast(backend, np.concatenate([bits, bits | 1 << 15]).view(half), "float32")
    assert wide.tobytes() == np.concatenate([values, -values]).astype("float32").tobytes()


def test_a_nan_stays_one(backend, half):
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], "uint32").view("float32")
    assert np.isnan(cast(backend, cast(backend, nans, half), "float32")).all()


def test_numbers_that_do_not_fit_in_16_bits_count_in_full(backend, half):
    x = ok.input("x", ("n",), half)
    mean, scaled = ok.Executor(backend).run([x.mean(), x[:1] * 2.0**-30], {"x": np.full(100_000, 1024)})
    assert (mean.dtype, float(mean), float(scaled[0])) == (half, 1024, 2.0**-20)


def test_gradients_have_the_type_of_their_source(backend, half):
    a, b = ok.input("a", (2, 3), half), ok.input("b", (3, 4), half)
    loss = ((a @ b) * 2).astype("float32").sum() + a[ok.constant([0, 0], "int64")].sum()
    program = from_json(to_json(ok.Program(dict(zip("ab", ok.gradients(loss, [a, b]), strict=True)))))
    found = ok.Executor(backend).run(program, {"a": np.ones((2, 3)), "b": np.full((3, 4), 0.5)})
    assert found["a"].dtype == half
    assert (found["a"].tolist(), found["b"].tolist()) == ([[6] * 3, [4] * 3], [[4] * 4] * 3)


def test_the_two_types_meet_in_float32(half):
    other = next(each for each in HALVES if each != half)
    assert (ok.input("a", (), half) + ok.input("b", (), other)).dtype == "float32"
