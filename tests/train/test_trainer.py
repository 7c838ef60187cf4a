import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import oarlock as ok
from oarlock import nn, optim
from oarlock.errors import DataError, FeedError, GraphError, IdError, NonFiniteError
from oarlock.train import EpochEnded, StepEnded
from tests.train.toy import Toy, batched, rows, state_bits


def test_a_classifier_is_trained_saved_and_loaded(tmp_path, backend):
    data = rows(600)
    images, labels = ok.input("x", ("batch", 4)), ok.input("y", ("batch",), "int64")
    logits = nn.MLP([16, 2])(images)
    loss = nn.cross_entropy(logits, labels).mean()
    accuracy = ok.metrics.Accuracy(logits, labels)
    trainer = ok.Trainer(loss, optim.SGD(0.1, momentum=0.9), metrics=[accuracy], backend=backend)

    report = trainer.fit(batched(data, 50), epochs=4, validation=batched(data, 128))
    trainer.save(tmp_path / "model", outputs={"digit": logits.argmax(-1)})

    digits = ok.load(tmp_path / "model", backend=backend).predict({"x": data["x"]})["digit"]
    assert report.rows == 2400
    assert report.metrics["accuracy"] == np.mean(digits == data["y"]) > 0.85


@pytest.mark.parametrize("count", [1, 15, 16, 17])
def test_every_row_is_used_once(count, backend):
    trainer, seen = Toy().trainer(optim.Adam(name="optimizer"), backend=backend), []
    trainer.on(StepEnded, lambda event: seen.append(event.rows))
    assert trainer.fit(batched(rows(count), 16)).rows == sum(seen) == count
    assert trainer.scope["optimizer/steps"] == len(seen)


def test_evaluation_is_exact_and_pooled_at_every_batch_size(backend):
    toy, data = Toy(), rows(301)
    data["x"][100:200] = data["x"][:100]  # Ties.
    trainer = toy.trainer(backend=backend)
    scores = trainer.executor.run(toy.score, data)
    whole = trainer.evaluate([data])
    assert whole["auc"] == pytest.approx(roc_auc_score(data["y"], scores), abs=1e-9)
    assert whole["logloss"] == pytest.approx(log_loss(data["y"], scores.astype(np.float64)), abs=1e-9)
    for size in (1, 7, 300):
        assert trainer.evaluate(batched(data, size)) == pytest.approx(whole, abs=1e-6)


def test_evaluation_depends_on_the_weights_alone():
    toy, first, second = Toy(), batched(rows(200, 1), 32), batched(rows(90, 2), 32)
    used = toy.trainer()
    used.fit(first, validation=first)
    before = state_bits(used)
    assert used.evaluate(second) == toy.trainer(scope=ok.Scope(used.scope)).evaluate(second)
    assert state_bits(used) == before


def test_the_seed_decides_the_result():
    def trained(seed):
        trainer = Toy().trainer(seed=seed)
        trainer.fit(batched(rows(64), 16))
        return state_bits(trainer)

    assert trained(1) == trained(1) != trained(2)


def test_events_come_in_order():
    trainer, events, batches = Toy().trainer(), [], batched(rows(20), 10)
    trainer.on(StepEnded, events.append)
    trainer.on(EpochEnded, events.append)
    report = trainer.fit(batches, 2, validation=batches)
    assert [(type(event), event.epoch, event.step) for event in events] == [
        (StepEnded, 0, 1),
        (StepEnded, 0, 2),
        (EpochEnded, 0, 2),
        (StepEnded, 1, 3),
        (StepEnded, 1, 4),
        (EpochEnded, 1, 4),
    ]
    assert events[-1].validation == report.metrics == trainer.evaluate(batches)


def test_running_metrics_cover_the_last_hundred_steps():
    trainer, losses = Toy().trainer(), []
    trainer.on(StepEnded, lambda event: losses.append(event.loss))
    report = trainer.fit(batched(rows(520), 4))
    assert report.metrics["loss"] == pytest.approx(np.mean(losses[-100:]))


def test_memory_does_not_grow_with_the_data():
    trainer, data, used = Toy().trainer(), rows(2000), {}
    trainer.on(StepEnded, lambda event: event.step % 150 or used.update({event.step: tracemalloc.get_traced_memory()}))
    tracemalloc.start()
    try:
        trainer.fit(data for _ in range(300))
    finally:
        tracemalloc.stop()
    assert used[300][0] - used[150][0] < 150 * data["y"].nbytes / 2


def test_an_iterator_serves_one_epoch_only():
    trainer, batches = Toy().trainer(), batched(rows(20), 10)
    with pytest.raises(DataError, match="training data is an iterator"):
        trainer.fit(iter(batches), epochs=2)
    with pytest.raises(DataError, match="validation data is an iterator"):
        trainer.fit(batches, epochs=2, validation=iter(batches))
    assert trainer.fit(iter(batches)).rows == 20


def test_an_empty_pass_is_an_error():
    stream = iter(batched(rows(20), 10))

    class UsedUp:
        def __iter__(self):
            return stream

    with pytest.raises(DataError, match="epoch 1 found no batches"):
        Toy().trainer().fit(UsedUp(), epochs=2)
    with pytest.raises(DataError, match="no batches"):
        Toy().trainer().evaluate([])


def test_habits_from_other_frameworks_are_answered(tmp_path):
    array = np.ones((4, 3), np.float32)
    guess = nn.Linear(1)(ok.input("x", ("batch", 3), array.dtype) + ok.input("shift", (3,), np.float32))
    trainer = ok.Trainer(guess.mean(), optim.SGD(), backend="reference", progress=False)
    for mistake, words in (
        (lambda: trainer.fit(array, array), "ArrayBatches"),
        (lambda: trainer.fit([(array, array)]), "by input name"),
        (lambda: trainer.evaluate(array), "by input name"),
        (lambda: trainer.save(tmp_path, guess), "outputs={"),
        (lambda: ok.Trainer(guess.mean(), optim.SGD(), ["accuracy"]), "as a list"),
        (lambda: ok.Trainer(guess.mean(), optim.SGD(), ok.metrics.Mean(guess)), "as a list"),
    ):
        with pytest.raises(ok.errors.OarlockError, match=words):
            mistake()


def test_mistakes_are_named():
    toy = Toy()
    with pytest.raises(DataError, match="one dict"):
        toy.trainer().fit(rows(8))
    with pytest.raises(FeedError, match=r"step 2 \(epoch 0, batch 2\): the feed y"):
        toy.trainer().fit([rows(8), {"x": rows(8)["x"]}])
    with pytest.raises(GraphError, match="take its mean"):
        ok.Trainer(toy.score, optim.SGD())
    with pytest.raises(GraphError, match="two measures are called auc"):
        ok.Trainer(toy.loss, optim.SGD(), [ok.metrics.AUC(toy.score, toy.y)] * 2)


def test_an_id_outside_its_table_names_the_step(backend):
    loss = nn.Embedding(5, 2)(ok.input("ids", ("batch",), "int64")).mean()
    with pytest.raises(IdError, match="step 2"):
        ok.Trainer(loss, optim.SGD(), backend=backend).fit([{"ids": [4]}, {"ids": [5]}])


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, backend):
    data = rows(60)
    data["y"][45] = np.nan
    trainer = Toy().trainer(backend=backend)
    with pytest.raises(NonFiniteError, match=r"step 5 \(epoch 0, batch 5\).*last good checkpoint is .*step-4"):
        trainer.fit(batched(data, 10), checkpoints=ok.Checkpoints(tmp_path, 2))
    assert np.isfinite(ok.load(tmp_path / "step-4", backend=backend).predict(data)["score"]).all()
    with pytest.raises(NonFiniteError, match="resume from a checkpoint"):
        trainer.save(tmp_path / "model")

    data["y"][45] = 0
    assert trainer.fit(batched(data, 10), checkpoints=ok.Checkpoints(tmp_path, resume=True)).rows == 20


def test_a_loss_that_is_not_finite_stops_the_run_though_its_gradient_is(backend):
    toy = Toy()
    trainer = ok.Trainer(toy.loss + ok.input("extra", ()), optim.SGD(), backend=backend)
    with pytest.raises(NonFiniteError, match="the loss"):
        trainer.fit([rows(4) | {"extra": np.inf}])


def test_importing_loads_nothing_slow():
    code = "import sys, oarlock; print(*{'llvmlite', 'numba', 'rich', 'psutil', 'torch', 'yaml'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
