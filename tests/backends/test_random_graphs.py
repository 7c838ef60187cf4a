"""Random programs give the reference's results on every back end. benchmarks/differential.py runs many more."""

import subprocess
import sys
from pathlib import Path

import pytest

import oarlock as ok
from oarlock.passes import simplify
from tests.backends.differential.trials import KINDS, PACK, Trial

PACKS = range(len(KINDS))
needs_guards = pytest.mark.skipif(sys.platform == "win32", reason="the guard pages are made with mprotect")


def trial_of(pack):
    return Trial(range(pack * PACK, (pack + 1) * PACK))


@pytest.fixture(scope="module", params=PACKS, ids="pack{}".format)
def trial(request):
    return trial_of(request.param)


@needs_guards
def test_cpu_agrees_between_guard_pages_and_gives_the_same_bits_on_any_number_of_threads(trial):
    trial.compare("guarded")


@needs_guards
def test_the_masked_tail_of_a_sum_reads_nothing_past_its_end():
    Trial([5725]).compare("guarded")


@pytest.mark.parametrize("pack", range(len(PACKS), len(PACKS) + 4))
def test_cpu_agrees_in_its_own_arena(pack):
    trial = trial_of(pack)
    trial.compare("cpu")


@pytest.mark.torch_backend
def test_torch_agrees(trial, torch_backend):
    trial.compare(torch_backend)


@pytest.mark.parametrize(
    ("export", "pack"), [*(("onnx", pack) for pack in (0, 1, 2, 8)), ("linux-arm64", 4), ("linux-armv7", 10)]
)
def test_exports_agree(export, pack):
    trial = trial_of(pack)
    trial.compare(export)


def test_simplifying_keeps_the_reference_values(trial):
    trial.check(trial.results(trial.executor("reference"), trial.program.transformed(simplify)))


def test_json_keeps_the_reference_program(trial):
    assert ok.from_json(ok.to_json(trial.program)).key == trial.program.key, str(trial)


def test_a_wrong_number_is_noticed():
    trial = trial_of(0)
    for name, expected in trial.expected.items():
        if expected.dtype == "float32" and expected.size:
            spoilt = expected.copy()
            spoilt.flat[-1] += 1e-3 * max(abs(expected).max(), 1)
            with pytest.raises(AssertionError, match="is off by"):
                trial.check(trial.expected | {name: spoilt})


STRAY = """
import sys
import numpy as np
import oarlock as ok
from oarlock.backends.cpu.emit.task import Task
from tests.backends.differential.guards import GuardedBackend

role, step, start_of = sys.argv[1], int(sys.argv[2]), Task.start_of
Task.start_of = lambda task, buffer: start_of(task, buffer) + step * ((buffer.port or ["arena"])[0] == role)
x, weight = ok.input("x", ("batch", 5)), ok.Parameter("weight", (5, 5), ok.nn.init.normal())
executor = ok.Executor()
executor.backend = GuardedBackend(2)
executor.run((x @ weight)[::-1] + np.arange(5), {"x": np.ones((3, 5))})
"""


@needs_guards
@pytest.mark.parametrize(
    ("role", "step"), [("none", 1), ("input", 1), ("output", -1), ("state", -1), ("constant", 1), ("arena", 1)]
)
def test_an_access_that_strays_by_one_element_ends_the_process(role, step):
    command = [sys.executable, "-c", STRAY, role, str(step)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode < 0 if role != "none" else done.returncode == 0, done.stderr
