"""A cluster of two nodes with a core each, so that two workers talk through Gloo, and its job API."""

import json
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import oarlock as ok
from oarlock.cluster import Cluster
from oarlock.cluster.session import environment, quiet_home, quiet_settings
from oarlock.data import ArrayBatches
from oarlock.train import Notice, StepEnded
from tests.cli.conftest import job, oarlock  # noqa: F401
from tests.cluster.toys import assert_same_state, click_rows, click_trainer, tally_batches, tally_trainer

# ruff: noqa: F811

NODE = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}}
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@pytest.fixture(scope="module")
def nodes(in_a_namespace, tmp_path_factory):

    with tempfile.TemporaryDirectory() as short, environment(quiet_settings() | {"RAY_TMPDIR": short}):
        with environment(quiet_home(tmp_path_factory.mktemp("home"))):
            from ray.cluster_utils import Cluster as Nodes

            made = Nodes(True, head_node_args=NODE | {"include_dashboard": True, "_system_config": QUICK_TO_NOTICE})
            made.add_node(**NODE)
            yield made
        made.shutdown()


def test_the_commands_equal_one_process(nodes, oarlock, job):
    on_cluster = "--workers", 2, "--address", nodes.address
    single = oarlock.json("train", "-m", job, "-o", "runner.model_save_path=single", "--threads", 1)
    shared = oarlock.json("train", "-m", job, *on_cluster)
    assert shared["rows"] == single["rows"] == 200
    assert shared["metrics"] == pytest.approx(single["metrics"], abs=1e-5)
    assert_same_state(ok.load("output/1").executor, ok.load("single/1").executor)

    oarlock.run("predict", "output/1", job.parent / "train", "--out", "alone.npy", "--threads", 1)
    oarlock.run("predict", "output/1", job.parent / "train", "--out", "shared.npy", *on_cluster)
    np.testing.assert_array_equal(np.load("shared.npy"), np.load("alone.npy"))


def test_a_node_leaves_and_another_joins(nodes):
    trainer, reference, rows = click_trainer(), click_trainer(), ArrayBatches(click_rows(900), 9)
    notices = []

    def on_step(event):
        if event.step == 10:
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
        if event.step == 60:
            nodes.add_node(**NODE)
            time.sleep(2)  # The driver looks for new machines that often.

    trainer.on(StepEnded, on_step)
    trainer.on(Notice, lambda event: notices.append(event.text))
    with Cluster(2, min_workers=1, address=nodes.address):
        assert trainer.fit(rows, checkpoints=ok.train.Checkpoints("memory://elastic", 10)).rows == 900
    reference.fit(rows)
    assert [text for text in notices if text.startswith("Training on")] == [
        f"Training on {count}." for count in ("2 workers", "1 worker", "2 workers")
    ]
    assert_same_state(trainer, reference, 1e-4)


def test_too_few_machines_are_not_waited_for_for_ever(nodes):
    with Cluster(5, address=nodes.address, patience=1), pytest.raises(ok.errors.ClusterError, match="no room for 5"):
        tally_trainer(9).fit(tally_batches(9, 3))


def test_the_life_of_a_job(nodes, oarlock, job, monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://{nodes.webui_url}")
    train = "-m", "oarlock", "train", "-m", "deepfm/config.yaml", "--workers", 1, "--backend", "reference"
    train += "-o", f"runner.model_save_path={job.parents[2] / 'output'}"
    log = oarlock.run(
        "job", "submit", "--name", "clicks", "--upload", job.parents[1], "--follow", sys.executable, *train
    )
    assert "Training on 1 worker." in log.out
    assert "Test data: auc" in oarlock.run("job", "logs", "clicks").out

    text = "$(exit 1); 'quoted' `x`"
    script = "import sys, time; print(sys.argv[1], flush=True); time.sleep(600)"
    name = oarlock.run("job", "submit", sys.executable, "-c", script, text).out.strip()
    while text not in oarlock.run("job", "logs", name).out.splitlines():
        assert oarlock.json("job", "status", name)["status"] in ("PENDING", "RUNNING")
        time.sleep(0.2)
    assert "STOPPED" in oarlock.run("job", "stop", name).out
    listed = json.loads(oarlock.run("job", "list", "--json").out)["jobs"]
    assert [(each["name"], each["status"]) for each in listed] == [("clicks", "SUCCEEDED"), (name, "STOPPED")]

    assert "does not exist" in oarlock.error("job", "status", "nobody")
    assert "already exists" in oarlock.error("job", "submit", "--name", "clicks", "true")
    assert "letters, digits" in oarlock.error("job", "stop", "../version")


def test_a_client_without_the_token_is_refused(nodes):

    with environment({"RAY_AUTH_TOKEN": "0" * 64}):
        command = [sys.executable, "-m", "oarlock", "job", "list", "--address", nodes.webui_url]
        refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "refuses this client" in refused.stderr


def test_an_address_where_nothing_listens(oarlock, job):
    assert "no Ray head answers at 127.0.0.1:1" in oarlock.error("train", "-m", job, "--address", "127.0.0.1:1")
    assert "HOST:PORT or auto" in oarlock.error("train", "-m", job, "--address", "ray://127.0.0.1:1")
    assert "no Ray job API answers" in oarlock.error("job", "list", "--address", "127.0.0.1:1")
