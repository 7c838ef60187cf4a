"""Random programs give the same results on every back end, and the same bits on any number of threads.

OARLOCK_RANDOM_GRAPHS sets how many there are.
"""

import os

import numpy as np
import pytest

import oarlock as ok
from oarlock.passes import simplify
from tests.backends.random_graphs import RandomGraph

TOLERANCES = {"float32": 1e-4, "float64": 1e-10}


class Trial:
    """A seed's graph, and what the reference makes of it."""

    def __init__(self, seed):
        dtype = "float64" if seed % 3 == 0 else "float32"
        self.graph = RandomGraph(seed, dtype)
        self.tolerance = TOLERANCES[dtype]
        self.description = f"seed {seed}, sizes {self.graph.step_sizes}:\n{self.graph.program}"
        self.expected = self.graph.run("reference")
        self.precise = self.expected if dtype == "float64" else RandomGraph(seed, "float64").run("reference")

    def check(self, results):
        assert results.keys() == self.expected.keys(), self.description
        for name, expected in self.expected.items():
            assert np.isfinite(expected).all(), f"{name} of {self.description}"
            # The reference's own rounding error shows how ill-conditioned this result is.
            noise = np.abs(expected - self.precise[name]).max(initial=0)
            allowed = self.tolerance * np.abs(expected).max(initial=1) + 20 * noise if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                results[name], expected, 0, allowed, err_msg=f"{name} of {self.description}", strict=True
            )


@pytest.fixture(scope="module", params=range(int(os.environ.get("OARLOCK_RANDOM_GRAPHS", "60"))), ids="seed{}".format)
def trial(request):
    return Trial(request.param)


def test_cpu_agrees_and_gives_the_same_bits_on_any_number_of_threads(trial):
    alone = trial.graph.run("cpu", threads=1)
    trial.check(alone)
    for threads in (2, 3, 5):
        results = trial.graph.run("cpu", threads=threads)
        changed = [name for name, array in alone.items() if results[name].tobytes() != array.tobytes()]
        assert not changed, f"{changed} differ on {threads} threads, in {trial.description}"


def test_simplifying_keeps_the_reference_values(trial):
    trial.check(trial.graph.run("reference", program=trial.graph.program.transformed(simplify)))


def test_json_keeps_the_reference_program(trial):
    assert ok.from_json(ok.to_json(trial.graph.program)).key == trial.graph.program.key, trial.description


@pytest.mark.torch_backend
def test_torch_agrees(trial, torch_backend):
    trial.check(trial.graph.run(torch_backend))
