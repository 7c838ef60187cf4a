"""Values, gradients and errors of every op, on every back end. A family of ops is compiled as one program."""

import sys

import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import GraphError
from oarlock.graph import ops
from oarlock.graph.node import Op
from oarlock.graph.ops.elementwise import FUNCTIONS
from oarlock.graph.program import nested
from oarlock.graph.types import DTYPES, FLOATS
from tests.backends import op_table
from tests.backends.op_table import BUILD_MISTAKES, FAMILIES, RUN_FAILURES, listed

SPECIAL = "special_values"


def cases_of(family, dtype):
    return [case for case in FAMILIES[family] if dtype in case.dtypes]


GROUPS = [(family, dtype) for family in FAMILIES for dtype in DTYPES if cases_of(family, dtype)]


def value_program(family, dtype):
    built = {case.name: listed(case.build(*case.inputs(dtype))) for case in cases_of(family, dtype)}
    return ok.Program({f"{name}:{n}": value for name, values in built.items() for n, value in enumerate(values)})


def sampled(cases, dtype, batch):
    """Each case's operands by its name, and all of them as feeds."""
    generator = np.random.default_rng(batch)
    arrays = {case.name: [operand.sample(generator, dtype, batch) for operand in case.operands] for case in cases}
    return arrays, {f"{name}/{n}": array for name, operands in arrays.items() for n, array in enumerate(operands)}


def differences(title, actual, expected, rtol, atol):
    """A list of complaints, so that one wrong op does not hide the others of its family."""
    try:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
    except AssertionError as error:
        return [f"{title}{error}"]
    return []


def tolerances(family, dtype):
    limits = np.finfo(dtype if dtype in FLOATS else "float32")
    return (4 * limits.eps, limits.tiny) if family == SPECIAL else (50 * limits.eps, 100 * limits.eps)


@pytest.mark.parametrize(("family", "dtype"), GROUPS)
def test_values(backend, family, dtype):
    assert_values(ok.Executor(backend).compile(value_program(family, dtype)), family, dtype)


def assert_values(run, family, dtype):
    cases, complaints = cases_of(family, dtype), []
    for batch in [0] if family == SPECIAL else [7, 0, 1, 37]:
        arrays, feeds = sampled(cases, dtype, batch)
        results = run(feeds)
        for case in cases:
            for n, expected in enumerate(case.expected(arrays[case.name])):
                name, limits = f"{case.name}:{n}", tolerances(family, expected.dtype.name)
                complaints += differences(f"{name} at batch {batch}", results[name], expected, *limits)
    assert not complaints, "\n\n".join(complaints)


def weighted_sum(library, results):
    """A scalar in which neighbouring elements of the results count differently."""
    total = 0
    for place, result in enumerate(results):
        if result.dtype == "float64":
            flat = result.reshape(-1)
            weights = ((library.arange(flat.shape[0]) * 7 + place) % 11).astype("float64") / 5 - 0.9
            total = total + (flat * weights).sum()
    return total


def finite_differences(case, arrays, place, step=1e-6):
    slopes = np.zeros(arrays[place].shape)
    for index in np.ndindex(slopes.shape):
        for sign in (1, -1):
            moved = [array.copy() for array in arrays]
            moved[place][index] += sign * step
            slopes[index] += sign * weighted_sum(np, case.expected(moved)) / (2 * step)
    return slopes


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != SPECIAL])
def test_gradients(backend, family):
    cases = [case for case in cases_of(family, "float64") if case.differentiable]
    outputs = {}
    for case in cases:
        inputs = case.inputs("float64")
        loss = weighted_sum(ops, listed(case.build(*inputs)))
        if isinstance(loss, ok.Value):
            sources = [x for x in inputs if x.dtype == "float64"]
            outputs[case.name] = loss
            outputs |= {x.node.op.name: g for x, g in zip(sources, ok.gradients(loss, sources), strict=True)}
    run = ok.Executor(backend).compile(ok.Program(outputs))
    complaints = []
    for batch in [7, 0, 1]:
        arrays, feeds = sampled(cases, "float64", batch)
        results = run(feeds)
        for case in cases:
            for place in range(len(case.operands)):
                if (name := f"{case.name}/{place}") in results:
                    with np.errstate(invalid="ignore"):
                        expected = finite_differences(case, arrays[case.name], place)
                    complaints += differences(f"{name} at batch {batch}", results[name], expected, 1e-6, 1e-6)
    assert not complaints, "\n\n".join(complaints)


def test_the_table_covers_every_primitive():
    titles = set()
    for family, dtype in GROUPS:
        titles |= {
            name for node in nested(value_program(family, dtype).nodes) for name in (node.op.kind, node.op.title)
        }
    # Cases are functions of their feeds. The random graphs cover state, and a program holds neither marker.
    assert {*Op.by_name, *FUNCTIONS} - titles <= {"state", "by_mode", "accrue"}


def test_the_table_covers_every_public_function():
    def identity(code, variables):
        # Functions from one factory share their code, and differ in the row of FUNCTIONS that they hold.
        return code, variables.get("function") if "function" in code.co_freevars else None

    called = set()
    sys.setprofile(lambda frame, event, _: called.add(identity(frame.f_code, frame.f_locals)))
    try:
        for family in FAMILIES:
            value_program(family, "float32")
            value_program(family, "int32")
    finally:
        sys.setprofile(None)
    functions = {name: getattr(ops, name) for name in ops.__all__}
    assert [name for name, each in functions.items() if identity(each.__code__, {"function": name}) not in called] == []


def failure_inputs():
    return ops.input("x", ("batch", 5)), ops.input("i", ("batch",), "int64")


@pytest.mark.parametrize(("start", "build"), BUILD_MISTAKES, ids=[start for start, _ in BUILD_MISTAKES])
def test_a_mistake_names_the_op_and_the_users_line(start, build):
    with pytest.raises(GraphError) as caught:
        build(*failure_inputs())
    assert str(caught.value).startswith(start)
    assert str(caught.value).endswith(f"(at {op_table.__file__}:{build.__code__.co_firstlineno})")


@pytest.mark.parametrize("failure", RUN_FAILURES, ids=lambda failure: failure.name)
def test_a_failed_run_names_the_cause_and_leaves_the_program_usable(backend, failure):
    def zeros():
        return {"x": np.zeros((513, 5), "float32"), "i": np.zeros(513, "int64")}

    run = ok.Executor(backend, threads=2).compile(ok.Program({"y": failure.build(*failure_inputs())}))
    for spoil, message in failure.spoilers:
        spoil(feeds := zeros())
        with pytest.raises(failure.error, match=message):
            run(feeds)
        assert not run(zeros())["y"].any()
