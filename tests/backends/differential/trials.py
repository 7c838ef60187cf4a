"""Runs a pack of random programs as one, and compares a back end's results with the reference's."""

import os
import random
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import numpy as np

import oarlock as ok
from oarlock.backends.cpu.target import host_target, x86_levels
from oarlock.graph.types import FLOATS, HALVES
from tests.backends.differential.guards import GuardedBackend
from tests.backends.random_graphs import RandomGraph

PACK = 10
"""This many neighbouring seeds have the same settings, and share a compile."""
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2**-9, "bfloat16": 2**-6}
"""As shares of a result's largest element."""
EXPORTS = ("onnx", "linux-arm64", "linux-armv7")


@dataclass(frozen=True)
class Settings:
    dtype: str = "float32"
    trains: bool = True
    frozen: bool = False
    precision: str | None = None
    table_precision: str | None = None
    isa: str = ""
    threads: int = 2

    @staticmethod
    def of(seed):
        """The kinds and the instruction sets take turns, in cycles of lengths with no common factor."""
        pack = seed // PACK
        kind = KINDS[pack % len(KINDS)]
        isas = ["", *reversed(x86_levels(host_target()))]
        # Only the host's own instructions may multiply bfloat16.
        isa = "" if "bfloat16" in kind.values() and pack % 3 == 0 else isas[pack % len(isas)]
        return Settings(**kind, isa=isa, threads=random.Random(pack).choice([2, 2, 3, 4, 5, 8]))

    @property
    def coarsest(self):
        kinds = {self.dtype, self.precision, self.table_precision}
        return "bfloat16" if kinds.intersection(HALVES) and self.dtype != "float16" else self.dtype


FROZEN = {"trains": False, "frozen": True}
KINDS = [
    {},
    FROZEN,
    {"dtype": "float64"},
    {"precision": "bfloat16"},
    {},
    {"dtype": "float16"},
    FROZEN | {"precision": "bfloat16"},
    {"trains": False},
    {"dtype": "bfloat16"},
    {},
    FROZEN,
    {"precision": "float16", "table_precision": "bfloat16"},
    {},
]


class Trial:
    def __init__(self, seeds, most_moves=None, dtype=None):
        self.seeds, self.most_moves = seeds, most_moves
        self.settings = settings = Settings.of(seeds[0])
        options = {"trains": settings.trains, "coarse": settings.coarsest == "bfloat16", "most_moves": most_moves}
        self.graphs = [RandomGraph(seed, dtype or settings.dtype, **options) for seed in seeds]
        self.program = ok.Program(
            _merged(graph.outputs for graph in self.graphs),
            {variable: x for graph in self.graphs for variable, x in graph.updates.items()},
            training=settings.trains,
        )
        self.feeds = list(map(_merged, zip(*(graph.feeds for graph in self.graphs), strict=True)))

    def __str__(self):
        return f"seeds {list(self.seeds)}, {self.settings}"

    def results(self, executor, program=None):
        """Every output, and every variable, after each step."""
        for variable in self.program.variables.values():
            executor.scope.provide(variable)
        step, results = executor.compile(program or self.program), {}
        for number, feeds in enumerate(self.feeds):
            arrays = {**step(feeds), **executor.scope}
            results |= {f"{name} in step {number}": array for name, array in arrays.items()}
        return results

    def executor(self, backend, **options):
        settings = self.settings
        return ok.Executor(backend, precision=settings.precision, table_precision=settings.table_precision, **options)

    def run(self, name):
        """On a back end, on "guarded", or on one of EXPORTS."""
        settings = self.settings
        with mock.patch.dict(os.environ, OARLOCK_ISA=settings.isa), tempfile.TemporaryDirectory() as folder:
            backend = name if name in ("cpu", "torch") else "reference"
            executor = self.executor(backend, frozen=settings.frozen, threads=settings.threads if name == "cpu" else 1)
            if name == "guarded":
                executor.backend = GuardedBackend(settings.threads)
            elif name in EXPORTS:
                from tests.backends.differential.exports import ExportBackend

                executor.backend = ExportBackend(Path(folder), name)
            return self.results(executor)

    @cached_property
    def expected(self):
        return self.results(self.executor("reference"))

    @cached_property
    def _other_precision(self):
        dtype = "float32" if self.settings.dtype == "float64" else "float64"
        return Trial(self.seeds, self.most_moves, dtype).results(ok.Executor("reference"))

    def _noise(self, name):
        """Some multiple of the reference's own rounding error, which shows how ill-conditioned a result is."""
        factor = {"float64": 20 * 2.0**-29, "float32": 20}.get(self.settings.coarsest, 4)
        return factor * _distance(self.expected[name], self._other_precision[name])

    def compare(self, name):
        # ONNX Runtime has erf only in float32.
        self.check(self.run(name), 1e-6 if name == "onnx" else 0)

    def check(self, results, least_tolerance=0):
        tolerance = max(TOLERANCES[self.settings.coarsest], least_tolerance)
        assert results.keys() == self.expected.keys(), str(self)
        for name, expected in self.expected.items():
            found = results[name]
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), f"{name} of {self}"
            if expected.dtype.name not in FLOATS:
                assert np.array_equal(found, expected), f"{name} of {self}"
                continue
            allowed = tolerance * max(_distance(expected, np.zeros(())), 1)
            assert np.isfinite(allowed), f"the reference's {name} is not finite, in {self}"
            error = _distance(found, expected)
            assert error <= allowed or error <= allowed + self._noise(name), f"{name} is off by {error:.3g}, in {self}"


def _distance(a, b):
    return np.abs(a.astype("float64") - b.astype("float64")).max(initial=0)


def _merged(dicts):
    return {name: value for each in dicts for name, value in each.items()}
