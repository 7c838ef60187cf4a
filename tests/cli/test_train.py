import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.data.synthetic import write_clicks
from tests.jobs.small_job import SCHEMA, TEXT, XDEEPFM_KEYS, write_job


def weights(folder):
    return Path(folder, "weights.safetensors").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def replace_line(path, number, text):
    lines = path.read_bytes().splitlines()
    lines[number - 1] = text
    path.write_bytes(b"\n".join(lines))


def test_train_and_both_forms_of_evaluate_agree(oarlock, job):
    trained = oarlock.json("train", "-m", job)
    assert (trained["rows"], trained["metrics_from"]) == (200, "test")
    assert trained["rows_per_second"] == pytest.approx(200 / trained["seconds"])
    assert {"compile_seconds", "first_step_seconds", "input_wait_share"} < trained.keys()

    evaluated = oarlock.json("evaluate", "-m", job)
    assert evaluated["rows"] == 40
    assert evaluated["metrics"] == trained["metrics"] != evaluated["models"][0]["metrics"]
    assert oarlock.json("evaluate", "output/1", job.parent / "test")["metrics"] == pytest.approx(trained["metrics"])
    assert oarlock.run("evaluate", "-m", job).out.count(": auc 0.") == 2
    for size in (1, 39, 41):
        resized = oarlock.json("evaluate", "-m", job, "-o", f"runner.infer_batch_size={size}")
        assert resized["metrics"] == pytest.approx(trained["metrics"], abs=1e-6)


@pytest.mark.parametrize("count", [1, 15, 16, 17])
def test_every_row_is_trained_on(oarlock, job, count):
    write_clicks(job.parent / "train" / "part-0", count, SCHEMA)
    report = oarlock.json("train", "-m", job, "-o", "runner.epochs=1", "runner.test_data_dir=nowhere")
    assert (report["rows"], report["metrics_from"]) == (count, "recent_training")
    assert (report["metrics"]["auc"] is None) == (count == 1)


def test_the_last_override_wins_however_they_are_grouped(oarlock, job):
    pairs = ["-o", "runner.epochs=3", "runner.model_save_path=a", "-o", "runner.model_save_path=b", "runner.epochs=1"]
    oarlock.run("train", *pairs, "-m", job)
    assert sorted(path.name for path in Path("b").iterdir()) == ["0", "checkpoints"]


def test_the_seed_decides_and_the_spelling_of_the_data_does_not(oarlock, job):
    def trained(*options):
        oarlock.run("train", "-m", job, *options)
        return weights("output/1")

    clean = trained("--seed", 3)
    part = job.parent / "train" / "part-0"
    part.write_bytes(b"\xef\xbb\xbf" + part.read_bytes().replace(b"\n", b"  \r\n\r\n"))
    assert trained("-o", "runner.seed=3") == clean != trained()


def test_training_can_start_from_a_saved_model(oarlock, job):
    first = oarlock.json("train", "-m", job)
    still = ["runner.model_init_path=output/1", "hyper_parameters.optimizer.learning_rate=1e-30"]
    assert oarlock.json("train", "-m", job, "-o", *still)["metrics"] == first["metrics"]
    assert "another model" in oarlock.error("train", "-m", job, "-o", *still, "hyper_parameters.fc_sizes=8,5")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"click:0 nonsense", "expected a name:value pair"),
        (b"click:0 dense_feature:0 dense_feature:0 2:50", "outside the table"),
    ],
)
def test_a_bad_line_is_named_and_loses_nothing(oarlock, job, line, cause):
    oarlock.run("train", "-m", job)
    before = weights("output/0"), weights("output/1"), weights("output/checkpoints/step-14")
    replace_line(job.parent / "train" / "part-0", 70, line)
    message = oarlock.error("train", "-m", job)
    assert "part-0, line 70" in message and cause in message
    assert (weights("output/0"), weights("output/1"), weights("output/checkpoints/earlier-1/step-14")) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "runner.train_data_dir=missing"], "missing: no such file or folder (runner.train_data_dir"),
        (["-o", "runner.train_batchsize=8"], "did you mean runner.train_batch_size?"),
        (["-o", "runner.model_init_path=missing"], "missing: no such file or folder"),
        (["-o", "runner.model_save_path=output/0/graph.json"], "cannot be written"),
        (["-o", "runner.train_batch_size=8", "--resume"], "another batch size (16, not 8)"),
        (["-o", "hyper_parameters.sparse_feature_dim=4", "--resume"], "another model"),
        (["-o", "runner.train_data_dir=test", "--resume"], "the data files have changed"),
        (["-m", "missing.yaml"], "missing.yaml: the job file cannot be read"),
        (["--backend", "jax"], "no back end 'jax'"),
        (["--save-every", "0s"], "above zero"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(oarlock, job, options, cause):
    oarlock.run("train", "-m", job, "--backend", "reference")
    before = contents("output")
    assert cause in oarlock.error("train", "-m", job, *options)
    assert contents("output") == before


def test_wrong_usage_is_explained(oarlock, job):
    assert "--save-every" in oarlock.run("train", "-m", job, "--save-every", "soon", status=2).err
    assert "either MODEL and DATA" in oarlock.run("evaluate", "output/0", status=2).err
    assert "no model of epoch 0" in oarlock.error("evaluate", "-m", job)


def test_divergence_names_the_step_and_the_lines(oarlock, job, backend):
    rate = "hyper_parameters.optimizer.learning_rate=1e30"
    message = oarlock.error("train", "-m", job, "-o", rate, "--save-every", 1, "--backend", backend)
    assert "step 2 (epoch 0, part-0 lines 17-32)" in message and message.endswith("step-1")
    assert sorted(path.name for path in Path("output/checkpoints").iterdir()) == ["step-1"]
    assert all(np.isfinite(weight).all() for weight in ok.load("output/checkpoints/step-1").executor.scope.values())
    assert not Path("output/0").exists()


@pytest.mark.parametrize("ending", ["kill", "ctrl-c"])
def test_a_stopped_process_resumes_to_the_same_bits(oarlock, job, ending):
    if ending == "ctrl-c" and sys.platform == "win32":
        pytest.skip("Windows sends Ctrl-C to every process of a console")
    write_job(job.parent, TEXT + XDEEPFM_KEYS)
    write_clicks(job.parent / "train" / "part-0", 1000, SCHEMA)
    command = ["train", "-m", str(job), "--model", "xdeepfm"]
    oarlock.run(*command, "-o", "runner.model_save_path=unbroken")

    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    child = [sys.executable, "-m", "oarlock", *command, "--save-every", "1"]
    with subprocess.Popen(child, stderr=subprocess.PIPE, env=environment) as process:
        next(line for line in process.stderr if b"checkpoint at step 3" in line)
        process.kill() if ending == "kill" else process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    if ending == "ctrl-c":
        assert process.returncode == 130
        assert b"--resume" in rest and b"Traceback" not in rest

    assert 0 < oarlock.json(*command, "--resume")["rows"] <= 2000 - 3 * 16
    assert [weights(f"output/{epoch}") for epoch in (0, 1)] == [weights(f"unbroken/{epoch}") for epoch in (0, 1)]


def test_the_demo_reports_speed_and_auc_and_leaves_nothing(oarlock, tmp_path):
    out = oarlock.run("demo", "--rows", 512).out
    assert "Trained on 512 rows" in out and "rows/s" in out and "Test data: auc 0." in out
    assert not list(tmp_path.iterdir())
