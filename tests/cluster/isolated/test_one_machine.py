"""One Ray, started as Oarlock starts it. Each class keeps one set of actors."""

import os
import signal
from datetime import timedelta

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn, optim
from oarlock.cluster import Cluster
from oarlock.cluster.session import connected
from oarlock.data import ArrayBatches, SlotReader
from oarlock.data.synthetic import write_clicks
from oarlock.errors import ClusterError, DataError, IdError, NonFiniteError
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.runtime import Engine
from oarlock.train import Checkpoints, Notice, StepEnded
from oarlock.train.workers import CURRENT
from tests.cluster.toys import assert_same_state, click_rows, click_trainer, tally_batches, tally_trainer
from tests.jobs.small_job import SCHEMA, write_job

ROWS = click_rows(109)  # The last batch has one row, so some workers get none.
ENGINE = Engine("reference", threads=1)


def batches():
    return ArrayBatches(ROWS, 27, shuffle=True)


@pytest.fixture(scope="module", autouse=True)
def one_ray(in_a_namespace):
    with connected(None, 6, ()):
        yield


@pytest.fixture(scope="class")
def cluster(request):
    with Cluster(**request.cls.settings) as made:
        yield made


def alone(work, *arguments, **options):
    token = CURRENT.set(None)
    try:
        return work(*arguments, **options)
    finally:
        CURRENT.reset(token)


def kill(actor):
    import ray

    os.kill(ray.get(actor.identify.remote()).process, signal.SIGKILL)


def kill_at(trainer, step, actor):
    trainer.on(StepEnded, lambda event: event.step == step and kill(actor()))


def heard(trainer, kind):
    events = []
    trainer.on(kind, events.append)
    return events


def assert_each_row_once(trainer, rows, epochs=1):
    np.testing.assert_allclose(trainer.scope["uses"], epochs, 1e-5)
    assert trainer.scope["all_uses"] == pytest.approx(epochs * rows, 1e-5)


@pytest.mark.usefixtures("cluster")
class Synchronous:
    def test_it_equals_one_process(self):
        trainer, reference = click_trainer(), click_trainer()
        steps, expected = heard(trainer, StepEnded), heard(reference, StepEnded)
        report, single = trainer.fit(batches(), 2, batches()), alone(reference.fit, batches(), 2, batches())
        assert_same_state(trainer, reference)
        assert report.rows == single.rows == 218
        assert report.metrics == pytest.approx(single.metrics, abs=1e-6)
        assert [(x.step, x.rows) for x in steps] == [(x.step, x.rows) for x in expected]
        assert [x.loss for x in steps] == pytest.approx([x.loss for x in expected], abs=1e-5)

    def test_a_killed_worker_costs_no_row(self, cluster):
        trainer = tally_trainer(1000)
        kill_at(trainer, 17, lambda: cluster.crew(ENGINE).workers[0])
        steps, notices = heard(trainer, StepEnded), heard(trainer, Notice)
        assert trainer.fit(tally_batches(1000, 7)).rows == 1000
        assert_each_row_once(trainer, 1000)
        assert [event.step for event in steps] == list(range(1, 144))
        assert any("Recovering" in notice.text for notice in notices)


class TestThreeWorkers(Synchronous):
    settings = {"workers": 3, "skip_failing": True}  # noqa: RUF012

    def test_compiled_code_on_slot_text_in_uneven_files(self, tmp_path):
        for name, rows in [("part-0", 1), ("part-2", 10_000)]:
            write_clicks(tmp_path / "train" / name, rows, SCHEMA, seed=rows)
        (tmp_path / "train" / "part-1").touch()
        task, reader = PaddleRecJob(write_job(tmp_path / "deepfm")).task, SlotReader(tmp_path / "train", SCHEMA, 2000)
        trainer, reference = (task.trainer(optim.Adam(0.01), ok.Scope(), Engine(threads=1)) for _ in range(2))
        assert trainer.fit(reader).rows == alone(reference.fit, reader).rows == 10_001
        assert_same_state(trainer, reference)
        assert trainer.evaluate(reader) == pytest.approx(alone(trainer.evaluate, reader), abs=1e-12)

    def test_sequences_are_shared_out_and_batch_norm_keeps_a_mean_of_the_workers(self):
        def make():
            words, x = ok.ragged_input("words", (), "int64", levels=2), ok.input("x", ("batch", 2))
            pooled = words.map(nn.Embedding(9, 2, name="table"))
            pooled = words.grouped(pooled.sum()).sum()
            loss = ((pooled - x) ** 2).mean() + 0 * nn.BatchNorm(name="norm")(x).mean()
            return ok.Trainer(loss, optim.SGD(0.1), backend="reference", progress=False)

        words = [[[1, 2], [3]], [], [[], [4, 4]], [[5]], [[6, 7, 8]], [[0]], [[2]]]
        data = [{"words": words, "x": ROWS["x"][:7, :2]}] * 2
        trainer, reference = make(), make()
        trainer.fit(data)
        alone(reference.fit, data)
        for name in ("table.weight", "norm.running_mean"):
            np.testing.assert_allclose(trainer.scope[name], reference.scope[name], atol=1e-6)

    def test_a_bad_batch_is_left_out_on_request(self):
        trainer, data = tally_trainer(60), tally_batches(60, 6)
        data[4]["ids"][5] = 99
        notices = heard(trainer, Notice)
        assert trainer.fit(data).rows == 54
        assert trainer.scope["uses"].round(4).tolist() == [1] * 24 + [0] * 6 + [1] * 30
        assert any(notice.text.startswith("Skipping batch 5: the id 99") for notice in notices)

    def test_ctrl_c_saves_a_checkpoint_to_go_on_from(self, tmp_path):
        trainer, resumed, data = tally_trainer(600), tally_trainer(600), tally_batches(600, 6)
        trainer.on(StepEnded, lambda event: event.step == 2 and signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(data, checkpoints=Checkpoints(tmp_path))
        left = resumed.fit(data, checkpoints=Checkpoints(tmp_path, resume=True)).rows
        assert 0 < left == 600 - round(float(trainer.scope["all_uses"]))
        assert_each_row_once(resumed, 600)

    def test_checkpoints_by_time_do_not_crowd_out_the_steps(self, tmp_path):
        trainer = tally_trainer(30)
        trainer.fit(tally_batches(30, 6), checkpoints=Checkpoints(tmp_path, timedelta(microseconds=1)))
        assert_each_row_once(trainer, 30)
        assert len(list(tmp_path.glob("step-*"))) == 2

    def test_divergence_is_never_skipped(self):
        data = tally_batches(60, 6)
        data[2]["sizes"][0] = np.nan
        with pytest.raises(NonFiniteError, match=r"step 3 \(epoch 0, batch 3\): the loss is not finite"):
            tally_trainer(60).fit(data)


class TestShardedTables(Synchronous):
    settings = {"workers": 2, "servers": 3}  # noqa: RUF012

    def test_a_killed_shard_goes_back_to_the_start_or_to_a_checkpoint(self, cluster, tmp_path):
        trainer, rows = tally_trainer(600), {"ids": np.arange(600), "sizes": np.full(600, 6.0)}
        for step in (5, 150):
            kill_at(trainer, step, lambda: cluster.crew(ENGINE).servers[1])
        notices = heard(trainer, Notice)
        trainer.fit(ArrayBatches(rows, 6, shuffle=True), 2, checkpoints=Checkpoints(tmp_path.as_uri(), 40))
        assert_each_row_once(trainer, 600, epochs=2)
        assert [x.text for x in notices if "Going" in x.text] == ["Going back to step 0.", "Going back to step 120."]

    def test_a_sharded_checkpoint_goes_on_in_one_process(self, tmp_path):
        trainer, resumed, reference = click_trainer(), click_trainer(), click_trainer()
        trainer.on(StepEnded, lambda event: event.step == 3 and 1 / 0)
        with pytest.raises(ZeroDivisionError):
            trainer.fit(batches(), checkpoints=Checkpoints(tmp_path, 2))
        assert {file.name.split("-")[1] for file in tmp_path.glob("step-2/weights-*")} == {"0", "1", "2"}
        assert ok.load(tmp_path / "step-2").executor.scope["table.weight"].shape == (50, 4)
        assert alone(resumed.fit, batches(), checkpoints=Checkpoints(tmp_path, 2, resume=True)).rows == 55
        alone(reference.fit, batches())
        assert_same_state(resumed, reference)

    def test_a_checkpoint_of_one_process_goes_on_here(self, tmp_path):
        resumed, reference = click_trainer(), click_trainer()
        alone(click_trainer().fit, batches(), checkpoints=Checkpoints(tmp_path))
        resumed.fit(batches(), 2, checkpoints=Checkpoints(tmp_path, resume=True))
        alone(reference.fit, batches(), 2)
        assert_same_state(resumed, reference)

    def test_a_bad_row_stops_the_job_with_its_place(self, tmp_path):
        write_clicks(file := tmp_path / "part-0", 100, SCHEMA, seed=1)
        lines = file.read_text(encoding="utf-8").splitlines()
        file.write_text("\n".join([*lines[:44], "click:7", *lines[44:]]), encoding="utf-8")
        trainer = PaddleRecJob(write_job(tmp_path / "deepfm")).task.trainer(optim.Adam(), ok.Scope(), ENGINE)
        with pytest.raises(DataError, match=r"part-0 lines 33-48: .*part-0, line 45: 'click:7'"):
            trainer.fit(SlotReader(file, SCHEMA, 16))
        with pytest.raises(IdError, match="batch 1: the id 60 is outside a table of 60 rows"):
            tally_trainer(60).fit(tally_batches(61, 61))


class TestEverythingOnServers(Synchronous):
    settings = {"workers": 2, "servers": 2, "dense_on_servers": True, "shared_memory": False}  # noqa: RUF012


@pytest.mark.usefixtures("cluster")
class TestAsynchronous:
    settings = {"workers": 2, "servers": 2, "staleness": 3}  # noqa: RUF012

    def test_it_ends_near_one_process(self):
        def make():
            ids, x, y = ok.input("ids", ("batch", 3), "int64"), ok.input("x", ("batch", 4)), ok.input("y", ("batch",))
            terms = nn.Embedding(50, 1, weight_init=nn.init.constant(0), name="table")(ids)
            logits = terms.sum((1, 2)) + nn.Linear(1, name="dense")(x)[:, 0]
            loss, auc = nn.binary_cross_entropy_with_logits(logits, y).mean(), ok.metrics.AUC(nn.sigmoid(logits), y)
            return ok.Trainer(loss, optim.Adam(optim.schedules.linear(0.04, 200)), [auc], **ENGINE.options)

        data, test = ArrayBatches(click_rows(16_000, 1), 80), ArrayBatches(click_rows(4000, 2), 1000)
        trainer, reference = make(), make()
        auc = trainer.fit(data, validation=test).metrics["auc"]
        assert auc == pytest.approx(alone(reference.fit, data, validation=test).metrics["auc"], abs=0.005)
        assert auc > 0.75

    def test_no_gradient_is_staler_than_the_bound(self):
        x, clock = ok.input("x", ("batch",)), ok.Parameter("clock", (), nn.init.constant(0))
        trainer = ok.Trainer(-(x * clock).mean(), optim.SGD(1.0), fetch={"seen": clock}, **ENGINE.options)
        steps = heard(trainer, StepEnded)
        trainer.fit([{"x": [1.0]}] * 100)
        assert trainer.scope["clock"] == 100
        assert max(event.step - 1 - event.values["seen"] for event in steps) in (1, 2, 3)

    def test_a_gradient_that_a_server_refuses_stops_the_job(self):
        x, weight = ok.input("x", ("batch",)), ok.Parameter("weight", (), nn.init.constant(1))
        trainer = ok.Trainer(ok.sqrt(x * weight).mean(), optim.SGD(1e-3), **ENGINE.options)
        with pytest.raises(NonFiniteError, match="the gradient of weight is not finite"):
            trainer.fit([{"x": [float(step != 40)]} for step in range(200)])

    def test_a_killed_worker_loses_no_row(self, cluster):
        trainer = tally_trainer(1000)
        kill_at(trainer, 17, lambda: cluster.crew(ENGINE).workers[1])
        trainer.fit(tally_batches(1000, 10))
        assert trainer.scope["uses"].round(4).min() == 1
        assert (trainer.scope["uses"] > 1.5).sum() <= 10 * (self.settings["staleness"] + 1)

    def test_a_batch_that_kills_its_worker_is_named(self, monkeypatch):
        def parse(feeds):
            if 33 in feeds["ids"]:
                os._exit(1)
            return feeds

        monkeypatch.setattr("oarlock.cluster.training.deferred", lambda data: (data, parse))
        with pytest.raises(ClusterError, match="batch 4 failed 3 times: a process was lost"):
            tally_trainer(100).fit(tally_batches(100, 10))
