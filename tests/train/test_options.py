"""Early stopping, averaged weights, several optimisers, freezing and fetching."""

import math
import signal

import numpy as np
import pytest

import oarlock as ok
from oarlock import optim
from oarlock.errors import OarlockError
from oarlock.train import EpochEnded, EpochStarted, Notice, Objective, Progressed, StepEnded, evaluation
from tests.train.toy import Crash, Toy, batched, rows, state_bits

BATCHES, HELD_OUT = batched(rows(30), 10), batched(rows(200, seed=1), 100)


def averaging(**options):
    return Toy().trainer(optim.Adam(0.1, average=optim.ExponentialAverage(0.5)), **options)


def stop_early(trainer, folder=None, patience=3, metric="loss", epochs=50):
    checkpoints = folder and ok.Checkpoints(folder, every=2, resume=True)
    return trainer.fit(BATCHES, epochs, HELD_OUT, checkpoints, ok.EarlyStopping(metric, patience))


def record(trainer, kind, note=lambda event: event):
    notes = []
    trainer.on(kind, lambda event: notes.append(note(event)))
    return notes


@pytest.mark.parametrize(("metric", "pick"), [("loss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_ends_at_the_best_epoch(backend, metric, pick):
    trainer = averaging(backend=backend, threads=1)
    epochs = record(trainer, EpochEnded, lambda event: (event.validation, state_bits(trainer)))
    report = stop_early(trainer, metric=metric)
    best = pick([validation[metric] for validation, _ in epochs])
    assert 0 < best == len(epochs) - 4 < 40
    assert (report.metrics, state_bits(trainer)) == epochs[best]
    assert trainer.evaluate(HELD_OUT) == report.metrics


def test_early_stopping_resumes_from_any_step(tmp_path):
    whole = averaging()
    steps, expected = record(whole, StepEnded), stop_early(whole).metrics
    for crash_at in range(len(steps) - 10, len(steps) + 1, 2):

        def crash(event, crash_at=crash_at):
            if event.step == crash_at:
                raise Crash

        broken, resumed = averaging(), averaging()
        broken.on(StepEnded, crash)
        with pytest.raises(Crash):
            stop_early(broken, tmp_path / str(crash_at))
        later = record(resumed, StepEnded)
        assert stop_early(resumed, tmp_path / str(crash_at)).metrics == expected
        assert (later[-1], state_bits(resumed)) == (steps[-1], state_bits(whole))


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(tmp_path):
    first, again, patient, unbroken = (averaging() for _ in range(4))
    stop_early(first, tmp_path)
    assert stop_early(again, tmp_path).rows == 0
    assert state_bits(again) == state_bits(first)
    later, steps = record(patient, StepEnded), record(unbroken, StepEnded)
    stop_early(patient, tmp_path, patience=5)
    stop_early(unbroken, patience=5)
    assert later == steps[-6:]


def test_a_metric_that_is_never_finite_keeps_the_last_weights():
    toy = Toy()
    undefined = ok.metrics.Custom(lambda _: math.nan, toy.score, name="undefined")
    trainer = ok.Trainer(toy.loss, optim.SGD(), [undefined], backend="reference", progress=False)
    notices = record(trainer, Notice, lambda event: event.text)
    with pytest.raises(OarlockError, match="say which way undefined is better"):
        stop_early(trainer, metric="undefined")
    assert trainer.fit(BATCHES, 9, HELD_OUT, early_stopping=ok.EarlyStopping("undefined", 2, mode="max")).rows == 60
    assert notices == ["No validation gave a finite undefined. Keeping the last weights."]


def test_averages_are_evaluated_and_saved_while_training_is_undisturbed(backend, tmp_path):
    trainer, plain = averaging(backend=backend, threads=1), Toy().trainer(optim.Adam(0.1), backend=backend, threads=1)
    names = [parameter.name for parameter in ok.parameters(Toy().loss)]
    history = record(plain, StepEnded, lambda _: {name: plain.scope[name] for name in names})
    plain.fit(BATCHES, 2)
    report = trainer.fit(BATCHES, 2, HELD_OUT)
    trainer.save(tmp_path / "model")
    means = {name: np.average([each[name] for each in history], 0, 2.0 ** np.arange(6)) for name in names}
    saved = ok.load(tmp_path / "model").executor.scope
    for name in names:
        np.testing.assert_array_equal(trainer.scope[name], plain.scope[name])
        np.testing.assert_allclose(saved[name], means[name], atol=1e-6)
    assert report.metrics == pytest.approx(Toy().trainer(scope=ok.Scope(means)).evaluate(HELD_OUT), rel=1e-5)


def test_ctrl_c_during_validation_saves_the_real_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "REFRESH_SECONDS", 0)
    broken, resumed, whole = averaging(), averaging(), averaging()
    broken.on(Progressed, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        stop_early(broken, tmp_path, epochs=3)
    stop_early(resumed, tmp_path, epochs=3)
    stop_early(whole, epochs=3)
    assert state_bits(resumed) == state_bits(whole)


def test_each_objective_moves_its_own_parameters_down_its_own_loss(backend):
    toy = Toy()
    objectives = [Objective(optim.SGD(0.5), "net.linear_0", -toy.loss), Objective(optim.SGD(0.1), ["*_1.weight"])]
    trainer, parameters = toy.trainer(objectives, backend=backend, threads=1), ok.parameters(toy.loss)
    slopes = trainer.executor.run(ok.gradients(toy.loss, parameters), BATCHES[0])
    trainer.fit(BATCHES[:1])
    for parameter, slope, rate in zip(parameters, slopes, [-0.5, -0.5, 0.1, 0], strict=True):
        np.testing.assert_allclose(trainer.scope[parameter.name], parameter.first_contents(0) - rate * slope, atol=1e-6)


def test_freezing_holds_for_one_trainer():
    toy, scope = Toy(), ok.Scope()

    def moved():
        return {x.name for x in ok.parameters(toy.loss) if not np.array_equal(scope[x.name], x.first_contents(0))}

    toy.trainer(frozen=["net.linear_0", "*.bias"], scope=scope).fit(BATCHES)
    assert moved() == {"net.linear_1.weight"}
    toy.trainer(scope=scope).fit(BATCHES)
    assert len(moved()) == 4


def test_a_pruning_mask_survives_resuming(tmp_path):
    for epochs in (1, 2):
        toy = Toy()
        optim.configure(toy.loss, "net.linear_0.weight", pruned=0.75)
        trainer = toy.trainer()
        trainer.fit(BATCHES, epochs, checkpoints=ok.Checkpoints(tmp_path, resume=True))
    start = abs(ok.find("net.linear_0.weight", toy.loss).first_contents(0))
    np.testing.assert_array_equal(trainer.scope["net.linear_0.weight"] != 0, start > np.quantile(start, 0.75))


def test_fetched_values_are_from_before_the_update(backend):
    toy, name = Toy(), "net.linear_1.bias"
    fetch = {"loss": ok.find(name, toy.loss), "slope": ok.inspection.gradient(name, toy.loss)}
    trainer = toy.trainer(optim.SGD(0.5), fetch=fetch, backend=backend, threads=1)
    steps = record(trainer, StepEnded, lambda event: (event.values, trainer.scope[name]))
    starts = record(trainer, EpochStarted)
    trainer.fit(BATCHES, 2)
    assert (starts, len(steps)) == ([EpochStarted(0, 0), EpochStarted(1, 3)], 6)
    for values, after in steps:
        np.testing.assert_allclose(values["loss"] - 0.5 * values["slope"], after, atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Toy().trainer([optim.SGD(), optim.Adam()]), "a list of train.Objective"),
        (lambda: Toy().trainer([Objective(optim.SGD()), Objective(optim.Adam())]), "two optimisers write net"),
        (lambda: Toy().trainer(frozen="body"), "no parameter matches 'body'"),
        (lambda: Toy().trainer(frozen="net"), "no trainable parameter"),
        (lambda: Toy().trainer().fit(BATCHES, early_stopping=ok.EarlyStopping()), "pass `validation`"),
        (lambda: stop_early(Toy().trainer(), metric="f1"), "choose from loss, auc, logloss"),
        (lambda: ok.EarlyStopping(patience=0), "as patience a whole number"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(OarlockError, match=message):
        mistake()
