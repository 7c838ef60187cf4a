"""The reference back end: every op in NumPy, one after another. It defines what the others must compute."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from oarlock.backends import Run
from oarlock.graph import Array, Program
from oarlock.graph.node import Node, evaluate
from oarlock.graph.sizes import Bindings


class ReferenceBackend:
    threads = 1
    home = None

    def compile(self, program: Program, state: dict[str, Array], *, timed: bool = False) -> Run:
        return _Interpreter(program, state)


class _Interpreter:
    def __init__(self, program: Program, state: dict[str, Array]) -> None:
        self._program = program
        self._state = state
        self._seconds: dict[str, float] = defaultdict(float)
        self._booked_until = 0.0

    def __call__(self, feeds: Mapping[str, Array], sizes: Bindings) -> dict[str, Array]:
        program, state = self._program, self._state
        known = {value.key: feeds[name] for name, value in program.inputs.items()}
        known |= {value.key: state[name] for name, value in program.variables.items()}
        self._booked_until = time.perf_counter()
        with np.errstate(all="ignore"):
            # Copies, since a result may be a view of a feed or of state that is about to change.
            results = [np.array(each, order="C") for each in evaluate(program.results, known, dict(sizes), self._book)]
        for name, result in zip(program.updates, results[len(program.outputs) :], strict=True):
            state[name][...] = result
        return dict(zip(program.outputs, results, strict=False))

    def _book(self, node: Node) -> None:
        started, self._booked_until = self._booked_until, time.perf_counter()
        self._seconds[node.layer] += self._booked_until - started

    def layer_seconds(self) -> dict[str, float]:
        return dict(self._seconds)
