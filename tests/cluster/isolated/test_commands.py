"""Commands that start a Ray of their own."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import oarlock as ok
from oarlock.data.synthetic import write_clicks
from tests.cli.conftest import job, oarlock  # noqa: F401
from tests.cli.test_mnist import noise  # noqa: F401
from tests.cluster.isolation import listeners
from tests.cluster.toys import assert_same_state
from tests.jobs.small_job import SCHEMA

# ruff: noqa: F811


def command(*arguments):
    return [sys.executable, "-m", "oarlock", *map(str, arguments)]


def test_ray_ends_with_a_killed_driver_and_the_run_resumes_on_other_counts(oarlock, job, tmp_path):
    write_clicks(job.parent / "train" / "part-0", 8000, SCHEMA, seed=1)
    train = "train", "-m", job, "-o", "runner.epochs=1", "--save-every", 20, "--threads", 1
    store = "--checkpoints", (tmp_path / "store").as_uri()
    with subprocess.Popen(command(*train, *store, "--workers", 2, "--servers", 2), stderr=subprocess.PIPE) as driver:
        assert any(b"Saved a checkpoint" in line for line in driver.stderr)
        started = psutil.Process(driver.pid).children(recursive=True)
        assert listeners() <= {"127.0.0.1", "[::ffff:127.0.0.1]"}
        assert {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}.items() <= started[0].environ().items()
        driver.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while left := [each for each in started if each.is_running() and each.status() != "zombie"]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)

    resumed = command(*train, *store, "--workers", 1, "--servers", 1, "--resume", "--json")
    report = json.loads(subprocess.run(resumed, stdout=subprocess.PIPE, check=True).stdout)
    assert report["rows"] in range(320, 8000, 320)
    single = oarlock.json(*train, "-o", "runner.model_save_path=single")
    assert report["metrics"] == pytest.approx(single["metrics"], abs=2e-3)


def test_mnist_with_weights_on_a_server(oarlock):
    demo = "demo", "mnist", "--num-epochs", 2, "--backend", "reference"
    oarlock.run(*demo, "--model-prefix", "single")
    assert "and 1 server" in oarlock.run(*demo, "--model-prefix", "served", "--kv-store", "dist_sync").err
    assert_same_state(ok.load("served-0002").executor, ok.load("single-0002").executor)
    assert not psutil.Process().children()


def test_a_table_with_lists_trains_as_in_one_process(oarlock, tmp_path):
    generator = np.random.default_rng(0)
    with (tmp_path / "rows.jsonl").open("w", encoding="utf-8") as file:
        for user in generator.integers(9, size=400).tolist():
            tags = [f"t{tag}" for tag in generator.integers(5, size=user % 3)]
            print(json.dumps({"user": f"u{user}", "tags": tags, "y": int(generator.random() < user / 9)}), file=file)
    train = "train", "--data", "rows.jsonl", "--label", "y", "--model", "fm", "--epochs", 2, "--backend", "reference"
    single, shared = oarlock.json(*train, "--out", "single"), oarlock.json(*train, "--out", "shared", "--workers", 2)
    assert shared["metrics"] == pytest.approx(single["metrics"], abs=1e-5)
    assert_same_state(ok.load("shared").executor, ok.load("single").executor)
