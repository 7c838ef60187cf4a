"""The cache, the threads, and the floating-point mode."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ok
from oarlock.backends.cpu import machine_code, threads

X = ok.input("x", ("batch", 64))


def doubled():
    return ok.Executor(threads=1).run(X * 2, {"x": np.ones((3, 64))})


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and the list of what has been compiled since."""
    monkeypatch.setenv("OARLOCK_CACHE", str(tmp_path / "cache"))
    calls, real = [], machine_code.compile_object
    monkeypatch.setattr(machine_code, "compile_object", lambda *args, **named: calls.append(1) or real(*args, **named))
    return calls


def test_a_program_is_compiled_once(compiles):
    assert (doubled() + doubled() == 4).all()
    assert len(compiles) == 1


def test_another_process_finds_a_training_step_in_the_cache(compiles):
    script = """
import oarlock as ok
from oarlock.features import Fields
fields = Fields(ok.models.slot_layout(50, 3, 2))
model = ok.models.ClickModel(ok.models.xdeepfm(fields, width=5, cin=(7, 6, 4), deep=(33,)))
ok.Executor(threads=1).compile(ok.Program({"loss": model.loss}, ok.optim.Adam().updates(model.loss)))
"""
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(machine_code.cache_folder().iterdir())) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-99], lambda data: data[:500] + bytes(400) + data[900:]]
)
def test_a_damaged_entry_is_compiled_again(compiles, damage):
    doubled()
    (entry,) = machine_code.cache_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (doubled() + doubled() == 4).all()
    assert len(compiles) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(compiles):
    machine_code.cache_folder().write_text("a file where the folder should be")
    assert (doubled() == 2).all()


def test_the_cache_drops_its_own_oldest_entries_only(compiles, monkeypatch):
    doubled()
    (entry,) = machine_code.cache_folder().iterdir()
    (bystander := entry.with_name("notes.txt")).write_text("kept")
    monkeypatch.setattr(machine_code, "_CACHE_BYTES", entry.stat().st_size * 3 // 2)
    time.sleep(0.05)
    ok.Executor(threads=1).run(X * 3, {"x": np.ones((3, 64))})
    assert bystander.exists() and not entry.exists() and len(list(entry.parent.iterdir())) == 2


def test_every_thread_flushes_subnormals_and_the_caller_keeps_them():
    tiny = np.full((40_000, 64), 1e-30, "float32")
    run = ok.Executor(threads=3).compile(ok.Program({"y": X * 1e-10}))
    assert not any(run({"x": tiny})["y"].view("int32").any() for _ in range(10))
    assert (tiny[:1] * np.float32(1e-10)).view("int32").all()


@pytest.mark.parametrize("count", [1, 2])
def test_one_function_can_be_called_from_many_threads(count):
    run = ok.Executor(threads=count).compile(ok.Program({"y": (X @ X.T).sum(1)}))

    def is_right(rows):
        return (run({"x": np.ones((rows, 64), "float32")})["y"] == np.full(rows, 64 * rows)).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 400, 3)))


def test_idle_helpers_go_to_sleep_and_come_back():
    executor = ok.Executor(threads=4)
    team = threads.team_for(executor.backend.target, 4)
    for _ in range(2):
        assert executor.run(X.sum(), {"x": np.ones((50_000, 64))}) == 64 * 50_000
        deadline = time.monotonic() + 30
        while len(team.asleep) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(team.asleep) == 3


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_follow_the_physical_cores_and_the_containers_quota(tmp_path, monkeypatch, files, most):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(threads.psutil, "cpu_count", lambda logical=True: 16 if logical else 8)
    monkeypatch.setattr(threads.psutil.Process, "cpu_affinity", lambda _: range(16), raising=False)
    assert threads.default_threads() == most
