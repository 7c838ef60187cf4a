"""Kills, full disks, runs that share a place, and caches that cannot be trusted."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.data import locks
from oarlock.errors import BusyError, DataError, ModelFileError
from oarlock.features.cache import cached
from oarlock.jobs.score_files import write_scores
from oarlock.jobs.tables import train_table
from oarlock.jobs.tables.job_file import read_job
from oarlock.runtime import Engine
from oarlock.train import EpochEnded, folders, saved_model
from tests.formats.sources import write_table_job
from tests.train.toy import Toy, batched, rows

REFERENCE = {"engine": Engine(backend="reference"), "progress": False}


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
    assert not done.returncode, done.stderr
    return done.stdout


def in_another_thread(work, *arguments, **options):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **options).result()


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has run")
def test_real_processes_survive_kills_full_disks_and_each_other():
    printed = python(Path(__file__).parents[1] / "benchmarks" / "reliability.py", "--times", 4)
    assert printed.count("bit for bit") == 6


def test_a_lock_has_one_holder_among_processes_and_leaves_no_file(tmp_path):
    script = """if True:
        import sys, pathlib
        from oarlock.data.locks import claimed
        counter = pathlib.Path(sys.argv[1])
        print(flush=True), input()
        for _ in range(300):
            with claimed(counter, Exception, seconds=60), claimed(counter, Exception):
                counter.write_text(str(int(counter.read_text()) + 1))
    """
    (counter := tmp_path / "counter").write_text("0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen([sys.executable, "-c", script, counter], **pipes) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda child: child.communicate(b"\n"), children))
    assert counter.read_text() == "600" and list(tmp_path.iterdir()) == [counter]


def test_a_second_trainer_cannot_take_the_checkpoints(tmp_path):
    def fit(trainer):
        return trainer.fit(batched(rows(20), 10), 2, checkpoints=ok.Checkpoints(tmp_path, 1))

    def intrude(event):
        with pytest.raises(BusyError, match="another run is writing there"):
            in_another_thread(fit, second)

    first, second = Toy().trainer(), Toy().trainer()
    first.on(EpochEnded, intrude)
    fit(first)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-3", "step-4"]


def test_a_save_waits_for_another_and_then_gives_up(tmp_path, monkeypatch):
    trainer = Toy().trainer()
    with ThreadPoolExecutor(1) as pool:
        with locks.claimed(tmp_path / "model", DataError):
            saving = pool.submit(trainer.save, tmp_path / "model")
            with pytest.raises(TimeoutError):
                saving.result(0.2)
        saving.result()
    monkeypatch.setattr(folders, "_SECONDS_FOR_ANOTHER_SAVE", 0)
    with locks.claimed(tmp_path / "model", DataError), pytest.raises(BusyError):
        in_another_thread(trainer.save, tmp_path / "model")


def test_an_update_keeps_other_writers_out_and_a_killed_one_does_not(tmp_path):
    job, model = read_job(write_table_job(tmp_path), ["training.epochs=1"]), tmp_path / "model"
    train_table(job, model, **REFERENCE)
    with locks.claimed(model / "1", DataError):
        with pytest.raises(BusyError):
            in_another_thread(ok.update, model, tmp_path / "test.csv", **REFERENCE)
        with pytest.raises(BusyError):
            in_another_thread(train_table, job, model, **REFERENCE)
    locks.lock_of(model / "1").touch()
    (model / ".1.partial").mkdir()
    folders.check_destination(model)
    assert ok.update(model, tmp_path / "test.csv", validation=0, **REFERENCE).path == model / "1"
    assert not list(model.glob(".*"))


def test_a_score_file_has_one_writer(tmp_path):
    def batches():
        yield {"score": np.arange(2)}
        with pytest.raises(BusyError):
            in_another_thread(write_scores, tmp_path / "scores.csv", [{"score": np.array([7])}])
        yield {"score": np.arange(2, 4)}

    write_scores(tmp_path / "scores.csv", batches())
    assert (tmp_path / "scores.csv").read_text(encoding="utf-8").split() == ["score", "0", "1", "2", "3"]


@pytest.mark.parametrize("saves", [1, 3])
def test_a_model_that_is_replaced_while_it_loads_is_read_again(tmp_path, monkeypatch, saves):
    Toy().trainer().save(tmp_path / "model")
    others, real = [Toy(hidden).trainer() for hidden in range(3, 3 + saves)], saved_model.read_whole

    def after_a_save(*arguments):
        if others:
            others.pop().save(tmp_path / "model")
        return real(*arguments)

    monkeypatch.setattr(saved_model, "read_whole", after_a_save)
    if saves == 1:
        assert ok.load(tmp_path / "model").executor.scope["net.linear_0.bias"].shape == (3,)
    else:
        with pytest.raises(ModelFileError, match="replaced each time"):
            ok.load(tmp_path / "model")


def fill(folder):
    (folder / "rows").write_bytes(b"12345")


def test_another_run_removes_no_encoded_rows_that_are_in_use(tmp_path, monkeypatch):
    def other_run():
        with cached("other", fill, 1):
            pass

    def fill_beside_another(folder):
        fill(folder)
        in_another_thread(other_run)

    monkeypatch.setenv("OARLOCK_CACHE", str(tmp_path))
    (tmp_path / "tables" / "use-killed-0").mkdir(parents=True)
    with cached("ours", fill_beside_another, 1e6) as (folder, _):
        in_another_thread(other_run)
        assert (folder / "rows").read_bytes() == b"12345"
    assert list((tmp_path / "tables").iterdir()) == [folder]


def test_encoded_rows_need_no_cache_that_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OARLOCK_CACHE", str(tmp_path / "file"))
    with cached("ours", fill, 1e6) as (folder, _):
        assert (folder / "rows").read_bytes() == b"12345"
    assert not folder.exists()


def test_a_damaged_cache_of_loops_costs_only_time(tmp_path):
    """Each round of the script stands for a new process."""
    (tmp_path / "script.py").write_text(
        """if True:
        import pathlib, sys
        from oarlock.jit import entry_point
        def twice(x):
            return 2 * x
        def report():
            compiled = entry_point(twice)
            print(compiled(4), compiled(0.25), len(compiled.stats.cache_hits), end="; ")
        report(), report()
        first, second = pathlib.Path(sys.argv[1]).rglob("*.oarlock-loop")
        whole = first.read_bytes()
        for damaged in (b"", whole[:900] + bytes(200) + whole[1100:], second.read_bytes()):
            first.write_bytes(damaged)
            report()
        report()
        first.unlink(), first.mkdir()
        report()
        """,
        encoding="utf-8",
    )
    printed = python(tmp_path / "script.py", tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert printed == "".join(f"8 0.5 {hits}; " for hits in (0, 2, 1, 1, 1, 2, 1))
