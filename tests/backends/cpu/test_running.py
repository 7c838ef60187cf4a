"""The threads and the floating-point mode."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ok
from oarlock.backends.cpu import threads

X = ok.input("x", ("batch", 64))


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
