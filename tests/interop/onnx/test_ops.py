"""The op table in ONNX Runtime, against NumPy."""

import numpy as np
import onnx
import pytest

import oarlock as ok
from oarlock.errors import ExportError
from oarlock.graph import ops
from oarlock.graph.types import FLOATS, HALVES
from oarlock.interop.onnx.running import Session
from oarlock.interop.onnx.writer import write_program
from tests.backends.op_table import FAMILIES, RUN_FAILURES, listed
from tests.backends.test_ops import GROUPS, SPECIAL, cases_of, differences, failure_inputs, sampled, tolerances


@pytest.fixture
def exported(tmp_path):
    def session(outputs, scope=None):
        write_program(ok.Program(outputs), scope or ok.Scope(), path := tmp_path / "model.onnx", {})
        onnx.checker.check_model(path, full_check=True)
        return Session(path, threads=1)

    return session


@pytest.mark.parametrize(("family", "dtype"), GROUPS)
def test_values(exported, family, dtype):
    cases = cases_of(family, dtype)
    built = {case.name: listed(case.build(*case.inputs(dtype))) for case in cases}
    run = exported({f"{name}:{n}": value for name, values in built.items() for n, value in enumerate(values)})
    complaints = []
    for batch in [0] if family == SPECIAL else [7, 0, 1, 37]:
        arrays, feeds = sampled(cases, dtype, batch)
        results = run(feeds)
        for case in cases:
            for n, expected in enumerate(case.expected(arrays[case.name])):
                name, limits = f"{case.name}:{n}", tolerances(family, expected.dtype.name)
                actual = results[name]
                if case.name == "extremes" and dtype in FLOATS:  # ONNX does not say what a NaN among them gives.
                    usual = ~np.isnan(arrays[case.name]).any(0)
                    actual, expected = actual[usual], expected[usual]
                elif case.name in ("erf", "waves") and dtype == "float64":  # ONNX Runtime's are less exact.
                    limits = (0, 1e-7 if case.name == "erf" else 1e-15)
                complaints += differences(f"{name} at batch {batch}", actual, expected, *limits)
    assert not complaints, "\n\n".join(complaints)


@pytest.mark.parametrize("failure", RUN_FAILURES, ids=lambda failure: failure.name)
def test_what_fails_in_oarlock_fails_in_onnx(exported, failure):
    def zeros():
        return {"x": np.zeros((513, 5), "float32"), "i": np.zeros(513, "int64")}

    run = exported({"y": failure.build(*failure_inputs())})
    assert not run(zeros())["y"].any()
    for spoil, _ in failure.spoilers:
        spoil(feeds := zeros())
        with pytest.raises(ExportError, match="cannot run"):
            run(feeds)


@pytest.mark.parametrize("offsets", [[1, 2, 4], [0, 3, 2, 4], [0, 2, 3], [0, 2, 5], [-1, 4], [0, -1, 4]])
def test_bad_offsets_fail_by_name(exported, offsets):
    run = exported({"sums": ok.ragged_input("x").sum()})
    assert run({"x.rows": np.ones(4, "float32"), "x.offsets": np.array([0, 0, 3, 4])})["sums"].tolist() == [0, 3, 1]
    with pytest.raises(ExportError, match="the offsets of x must start at 0"):
        run({"x.rows": np.ones(4, "float32"), "x.offsets": np.array(offsets)})


@pytest.mark.parametrize("id_", [-1, -3, 3, -(2**63), 2**32])
def test_no_id_wraps(exported, id_):
    run = exported({"y": ops.constant([1.0, 2.0, 3.0])[ok.input("i", ("batch",), "int64")]})
    with pytest.raises(ExportError, match="look up in"):
        run({"i": np.array([0, id_])})


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in (SPECIAL, "markers")])
def test_16_bit_floats_agree_with_the_reference(exported, family, dtype):
    cases = cases_of(family, "float32")
    built = {case.name: listed(case.build(*case.inputs(dtype))) for case in cases}
    outputs = {f"{name}:{n}": value for name, values in built.items() for n, value in enumerate(values)}
    inputs = ok.Program(outputs).inputs
    feeds = {
        name: x.astype(inputs[name].dtype) for name, x in sampled(cases, "float32", 7)[1].items() if name in inputs
    }
    results, complaints = exported(outputs)(feeds), []
    for name, expected in ok.Executor("reference").run(outputs, feeds).items():
        assert results[name].dtype == expected.dtype, name
        # ONNX Runtime may keep a value in float32 between two operators.
        complaints += differences(name, results[name].astype(float), expected.astype(float), 0.02, 0.02)
    assert not complaints, "\n\n".join(complaints)
