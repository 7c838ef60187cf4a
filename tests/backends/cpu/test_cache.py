"""What the cache of compiled code spares, and what must never be found in it."""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock import caching
from oarlock.backends.cpu import executable, machine_code, preparation
from oarlock.errors import FeedError, IdError, ModelFileError
from oarlock.train import SavedModel, folders, saved_model, tensors

X = ok.input("x", ("batch", 64))
IDS = {"ids": np.array([[0, 3], [2, 2]])}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty cache, and counts of the costly steps since."""
    monkeypatch.setenv("OARLOCK_CACHE", str(tmp_path / "cache"))
    counts = Counter()
    for module, name in ((machine_code, "compile_object"), (preparation, "prepare"), (saved_model, "from_json")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, **k: counts.update([real.__name__]) or real(*a, **k))
    return counts


def scaled(factor=2):
    return ok.Executor(threads=1).run(X * factor, {"x": np.ones((3, 64))})


def saved(path, rows=5, seed=0):
    with ok.namespace():
        vectors = ok.nn.Embedding(rows, 64, name="table")(ok.input("ids", ("batch", 2), "int64"))
        program = ok.Program({"y": ok.nn.MLP([256, 3], name="mlp")(vectors.flatten(1)[1:])})
    SavedModel(program, ok.Executor(scope=ok.Scope(seed=seed)), None).save(path)
    return path


def check(model, tolerance=1e-5):
    expected = ok.Executor("reference", scope=model.executor.scope).run(model.program, IDS)["y"]
    np.testing.assert_allclose(model.predict(IDS)["y"], expected, 0, tolerance * abs(expected).max())


def test_a_program_is_planned_and_compiled_once(work):
    assert (scaled() + scaled() == 4).all()
    assert work == {"prepare": 1, "compile_object": 1}


def test_another_process_runs_a_training_step_without_the_planner(work):
    script = """
import sys, oarlock as ok
ids, y = ok.input("ids", ("batch",), "int64"), ok.input("y", ("batch", 2))
loss = ((ok.nn.Linear(2)(ok.nn.Embedding(9, 4)(ids)) - y) ** 2).mean()
step = ok.Executor(threads=1).compile(ok.Program({"loss": loss}, ok.optim.Adam().updates(loss)))
print([step({"ids": [1, 7], "y": [[1, 2], [3, 4]]})["loss"].item() for _ in range(3)])
print(any(".cpu.plan" in name or ".cpu.emit" in name for name in sys.modules))
"""
    cold, warm = (subprocess.check_output([sys.executable, "-c", script]).splitlines() for _ in range(2))
    assert (cold[0], cold[1], warm[1]) == (warm[0], b"True", b"False")


def test_an_edit_of_the_source_is_never_served_old_code(work, tmp_path):
    copy = shutil.copytree(Path(ok.__file__).parent, tmp_path / "oarlock", ignore=shutil.ignore_patterns("*-loop"))
    source = copy / "backends/cpu/plan/rewrites.py"
    edit = "\nrules = lambda _: [lambda node: node.inputs[0] if node.op.title == 'exp' else None]\n"

    def run(before=""):
        script = f"import oarlock as ok\n{before}\n"
        script += "print(ok.Executor(threads=1).run(ok.exp(ok.input('x', ())), {'x': 0}))"
        return float(subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": tmp_path}))

    # The first process goes on with the planner that it has imported.
    editing = f"import oarlock.backends.cpu.preparation; open({str(source)!r}, 'a').write({edit!r})"
    assert run() == 1
    assert (run(editing), run()) == (1, 0)


def test_a_state_that_lies_differently_gets_other_code(work):
    table, wide = ok.Variable("table", (3, 2)), np.arange(12, dtype="float32").reshape(3, 4)
    for array in (wide[:, :2].copy(), wide[:, :2]):
        assert (ok.Executor(scope=ok.Scope.sharing({"table": array})).run(table + 1) == array + 1).all()


def test_cached_code_raises_the_same_errors(work):
    ids = ok.input("ids", ("batch",), "int64")
    picked = ok.take(ok.constant([1.0, 2.0]), ok.where(ok.require(ids != 1, "no ones"), ids, 0))
    for _ in range(2):
        with pytest.raises(FeedError, match="no ones"):
            ok.Executor().run(picked, {"ids": [1]})
        with pytest.raises(IdError, match="7"):
            ok.Executor().run(picked, {"ids": [7]})
    assert work["prepare"] == 1


@pytest.mark.parametrize("rows", [5, 5000], ids=["folded", "kept"])
def test_a_model_that_has_scored_before_is_neither_parsed_nor_planned(work, tmp_path, rows):
    first = ok.load(saved(tmp_path / "model", rows)).predict(IDS)["y"]
    work.clear()
    model = ok.load(tmp_path / "model")
    assert model.predict(IDS)["y"].tobytes() == first.tobytes()
    with pytest.raises(FeedError, match="reaches outside"):
        model.predict({"ids": IDS["ids"][:0]})
    assert not work
    check(model)


def test_other_weights_and_options_get_their_own_constants_and_the_same_object(work, tmp_path):
    check(ok.load(saved(tmp_path / "model")))
    work.clear()
    check(ok.load(saved(tmp_path / "model", seed=1)))
    assert work["prepare"] == 1 and not work["compile_object"]
    check(ok.load(tmp_path / "model", precision="bfloat16"), 0.05)
    assert work["prepare"] == 2


@pytest.mark.parametrize("scores_first", [False, True])
def test_a_loaded_model_follows_a_change_of_weights_and_keeps_it_to_itself(work, tmp_path, scores_first):
    path = saved(tmp_path / "model")
    for _ in range(2):  # With nothing in the cache, and then with the file's weights in it.
        model = ok.load(path)
        if scores_first:
            check(model)
        model.executor.scope["mlp.linear_1.bias"] = np.full(3, 9, "float32")
        check(model)
        check(ok.load(path))


def test_a_mapped_file_that_is_written_over_leaves_no_wrong_weights_behind(work, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "MAPPED_BYTES", 1 << 16)
    first, second = saved(tmp_path / "first"), saved(tmp_path / "second", seed=1)
    model = ok.load(live := shutil.copytree(first, tmp_path / "live"))
    with (live / folders.WEIGHTS).open("rb+") as file:
        file.write((second / folders.WEIGHTS).read_bytes())
    model.predict(IDS)
    check(ok.load(first))


def test_new_variables_beside_a_loaded_models_are_not_taken_for_part_of_it(work, tmp_path):
    path = saved(tmp_path / "model")
    for start in (1, 2):
        assert ok.load(path).executor.run(ok.Variable("extra", (3,), ok.nn.init.constant(start)).sum()) == 3 * start


def test_a_known_graph_is_still_checked_against_other_weights(work, tmp_path):
    ok.load(path := saved(tmp_path / "model")).predict(IDS)
    other = saved(tmp_path / "other", rows=6)
    sources = {folders.GRAPH: path, folders.WEIGHTS: other}
    writers = {name: lambda file: shutil.copy(sources[file.name] / file.name, file) for name in sources}
    folders.write_folder(tmp_path / "mixed", writers)
    with pytest.raises(ModelFileError, match="of another model"):
        ok.load(tmp_path / "mixed")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-99], lambda data: data[:500] + bytes(400) + data[900:]]
)
def test_a_damaged_entry_is_made_again(work, tmp_path, damage):
    check(ok.load(path := saved(tmp_path / "model"), threads=1))
    for entry in caching.cache_folder().iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        check(ok.load(path, threads=1))
    assert work["prepare"] == work["compile_object"] == 2


def test_a_cache_that_cannot_be_written_costs_only_time(work, tmp_path):
    caching.cache_folder().write_text("a file where the folder should be")
    assert (scaled() == 2).all()
    check(ok.load(saved(tmp_path / "model")))


def test_the_cache_drops_its_own_oldest_entries_only(work, monkeypatch):
    scaled()
    entries = sorted(caching.cache_folder().iterdir(), key=lambda entry: entry.suffix)
    (bystander := entries[0].with_name("notes.txt")).write_text("kept")
    for shelf, entry in zip((machine_code.OBJECTS, executable.EXECUTABLES), entries, strict=True):
        monkeypatch.setattr(shelf, "room", entry.stat().st_size * 3 // 2)
    time.sleep(0.05)
    scaled(3)
    assert bystander.exists() and not any(map(Path.exists, entries)) and len(list(bystander.parent.iterdir())) == 3


def test_a_run_that_only_reads_drops_what_has_lain_unused_for_weeks(work):
    scaled()
    (entry,) = caching.cache_folder().glob("*-program")
    stale = Path(shutil.copy(entry, entry.with_stem("stale")))
    for file in (entry, stale):
        os.utime(file, (time.time() - 15 * 86400,) * 2)
    scaled()
    assert entry.exists() and not stale.exists() and work["prepare"] == 1
