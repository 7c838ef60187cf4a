"""Kinds of fault that users of other tools have reported, each with the tests or benchmarks that guard against it."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn, optim
from oarlock.data import ArrayBatches
from oarlock.features.streaming import TableBatches
from oarlock.jobs.tables import TableJob, train_table
from oarlock.jobs.tables.tasks import build_task
from oarlock.models import RETRIEVERS, ZOO
from oarlock.runtime import Engine
from oarlock.train import SavedModel, StepEnded, saved_model
from tests.features.rows import visits
from tests.serve.test_agreement import MULTITASK, SIZES, encoder_for, table

ROOT = Path(__file__).parents[1]

# By the row of faults.md in the reference data. FILE:NAME is the test `test_NAME...`, or a function of a script.
GUARDS = {
    1: "benchmarks/clicks:steady",
    2: "benchmarks/tables:waiting train/test_display:redirected_output",
    3: "benchmarks/tables:sparse",
    4: "benchmarks/tables:memory",
    5: "benchmarks/tables:creep",
    6: "models/test_zoo:outputs_and_gradients models/test_beyond_ranking:outputs_and_gradients"
    " models/test_image_models:logits_agree benchmarks/zoo:scores benchmarks/zoo_beyond_ranking:scores",
    7: "models/test_zoo:a_row_scores_the_same cli/test_tables:a_row_scores_the_same",
    8: "models/test_beyond_ranking:a_row_scores_the_same test_faults:an_empty_history",
    9: "features/test_encoder:large_integers serve/test_scorer:large_integers",
    10: "cli/test_tables:a_row_scores_the_same cli/test_tables:without_a_header cli/test_tables:a_missing_feature",
    11: "features/test_cache:the_cache_holds_exactly features/test_cache:it_is_rebuilt",
    12: "cli/test_tables:dirty_rows",
    13: "cli/test_tables:prediction_i cli/test_predict:row_i",
    14: "features/test_encoder:hashes_are_frozen formats/test_frozen:it_is_whole",
    15: "features/test_encoder:rare_and_unseen serve/test_server:unseen_keys interop/c/test_c_encoding:every_option",
    16: "features/test_records:every_feature_option serve/test_agreement:a_zoo_model",
    17: "train/test_checkpoints:a_run_that_dies test_reliability:real_processes benchmarks/reliability:kills",
    18: "train/test_saved_model:a_kill_at_any_moment benchmarks/reliability:full",
    19: "train/test_trainer:a_nan_stops cli/test_train:divergence",
    20: "train/test_trainer:every_row_is_used_once test_faults:a_last_batch_of_one",
    21: "train/test_trainer:evaluation_is_exact",
    22: "metrics/test_metrics:matches_scikit_learn",
    23: "train/test_trainer:evaluation_depends_on_the_weights",
    24: "cluster/isolated/test_one_machine:compiled_code_on_slot cluster/isolated/test_one_machine:a_killed_worker "
    "benchmarks/cluster:kills",
    25: "test_faults:every_model_scores_the_same cli/test_predict:a_new_process cli/test_tables:a_new_process",
    26: "jobs/test_export:one_differing_score jobs/test_export:raw_rows interop/c/test_c_models:raw_rows"
    " interop/onnx/test_models:the_command_on_a_tables_model",
    27: ".ci/install:check_use",
    28: "cli/test_locale:a_chinese_windows_users_day",
}


@pytest.mark.parametrize("row", GUARDS)
def test_the_guards_exist(row):
    for file, name in (guard.split(":") for guard in GUARDS[row].split()):
        path, start = (file, "") if file.startswith(("benchmarks/", ".ci/")) else (f"tests/{file}", "test_")
        assert f"def {start}{name}" in (ROOT / f"{path}.py").read_text(encoding="utf-8"), (file, name)


def test_every_reported_fault_has_a_guard(shared):
    rows = re.findall(r"^\| (\d+) \|", (shared / "faults.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert list(map(int, rows)) == list(GUARDS)


def test_a_last_batch_of_one_row_trains_with_batch_norm(backend):
    x, y = ok.input("x", ("batch", 3)), ok.input("y", ("batch",))
    guess = nn.Linear(1)(nn.BatchNorm()(nn.Linear(4)(x)))[:, 0]
    trainer, seen = ok.Trainer(nn.squared_error(guess, y).mean(), optim.Adam(), backend=backend, progress=False), []
    trainer.on(StepEnded, lambda event: seen.append(event.rows))
    rows = {"x": np.random.default_rng(0).normal(size=(9, 3)), "y": np.arange(9.0)}
    trainer.fit(ArrayBatches(rows, 8), epochs=2)
    assert seen == [8, 1, 8, 1]
    assert all(np.isfinite(tensor).all() for tensor in trainer.scope.values())
    assert np.isfinite(trainer.evaluate([rows])["loss"])


def test_an_empty_history_is_finite_and_differs_from_an_unknown_item():
    job = TableJob(visits(400), "click", model="din", epochs=1)
    model = train_table(job, engine=Engine(backend="reference"), progress=False).model
    rows = visits(1).take([0, 0]).to_pydict() | {"item_history": ["", "never seen"]}
    empty, unknown = model.score(rows)["score"]
    assert np.isfinite([empty, unknown]).all() and empty != unknown


def test_every_model_scores_the_same_in_a_new_process(tmp_path):
    script = """if True:
        import pathlib, pickle, sys, oarlock as ok
        rows, paths = pickle.load(sys.stdin.buffer), pathlib.Path(sys.argv[1]).iterdir()
        pickle.dump({path.name: ok.load(path, backend="reference").score(rows) for path in paths}, sys.stdout.buffer)
    """
    rows, expected = table(20, 1).to_pydict(), {}
    for name in sorted({*ZOO, *RETRIEVERS}):
        encoder = encoder_for(name in RETRIEVERS, name in MULTITASK, "ncf" not in name)
        task = build_task(TableJob({}, "click", model=name, model_options=SIZES.get(name, {})), encoder)
        scope = ok.Scope(seed=len(name))
        for batch in TableBatches(encoder, table(100, 0), 100) if task.finish else ():
            ok.Executor("reference", scope=scope).run(task.finish, batch)
        saved_model.save(tmp_path / name, task.outputs, scope, encoder)
        frozen = ok.Executor("reference", scope=scope, frozen=True)
        expected[name] = SavedModel(ok.Program(task.outputs), frozen, encoder).score(rows)
    done = subprocess.run([sys.executable, "-c", script, tmp_path], input=pickle.dumps(rows), stdout=subprocess.PIPE)
    np.testing.assert_equal(pickle.loads(done.stdout), expected)
