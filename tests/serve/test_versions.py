import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import oarlock as ok
from oarlock.errors import ModelFileError
from oarlock.jobs.tables import TableJob, train_table
from oarlock.jobs.updating import update
from oarlock.runtime import Engine
from oarlock.serve.versions import Versions
from oarlock.train import folders
from tests.serve.serving import ROW, clicks, predicted, scores, served, until


def watched(path, log=None, load=lambda path: ok.load(path, backend="reference")):
    return Versions(path, load, False, ([] if log is None else log).append)


def number(versions):
    versions.refresh()
    return int(versions.current.version.partition("-")[0])


@pytest.mark.parametrize("in_place", [False, True])
def test_no_request_is_lost_or_mixed_up_across_swaps(tmp_path, in_place):
    def save(seed):
        clicks(seed).save(tmp_path / "model" if in_place else tmp_path / "model" / str(seed))

    expected, seen, done = [scores(clicks(seed), [ROW])[0] for seed in range(5)], {}, threading.Event()

    def call():
        while not done.is_set():
            answer = client.post("/predict", json={"rows": [ROW]})
            assert answer.status_code == 200
            seen.setdefault(answer.headers["oarlock-version"], []).extend(answer.json()["scores"])

    save(0)
    with served(tmp_path / "model", poll_seconds=0.01) as client, ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            for seed in range(1, 5):
                until(lambda seed=seed: len(seen) == seed)
                save(seed)
            until(lambda: len(seen) == 5)
        finally:
            done.set()
        assert [caller.result() for caller in callers] == [None] * 3
    for found, score in zip(seen.values(), expected, strict=True):
        assert found == pytest.approx([score] * len(found), abs=1e-6)


@pytest.mark.parametrize("file", [folders.MANIFEST, *folders.FOR_SCORING])
def test_a_damaged_version_is_reported_once_and_used_when_it_is_mended(tmp_path, file):
    clicks(0).save(tmp_path / "0")
    versions = watched(tmp_path, log := [])
    clicks(1).save(tmp_path / "1")
    whole = (path := tmp_path / "1" / file).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert (number(versions), number(versions), versions.failures) == (0, 0, 1)
    assert len(log) == 2 and file in log[1] and file in versions.faults[1].message
    path.write_bytes(whole)
    assert number(versions) == 1 and not versions.faults


def test_the_highest_whole_version_is_served_and_removing_it_goes_back(tmp_path):
    for name in ("2", "9", "10"):
        clicks().save(tmp_path / name)
    (tmp_path / "11").mkdir()
    versions = watched(tmp_path)
    assert number(versions) == 10 and list(versions.faults) == [11]
    (tmp_path / "10" / folders.WEIGHTS).write_bytes(b"")
    assert number(versions) == 10 and list(versions.faults) == [11, 10]
    shutil.rmtree(tmp_path / "10")
    assert number(versions) == 9
    shutil.rmtree(tmp_path)
    assert number(versions) == 9 and "no such folder" in versions.faults[0].message


def test_a_plain_folder_is_the_version_before_those_that_are_added_to_it(tmp_path):
    clicks(0).save(tmp_path)
    versions = watched(tmp_path)
    (tmp_path / "1").mkdir()
    assert (number(versions), versions.loads) == (0, 1)
    clicks(1).save(folders.next_version(tmp_path))
    assert number(versions) == 2


def test_an_update_is_picked_up_with_its_new_keys(tmp_path):
    def day(*cities):
        return {"city": [*cities] * 40, "click": [0, 1] * 40}

    options = {"engine": Engine("reference"), "progress": False}
    train_table(TableJob(day("Oslo", "Lima"), "click", model="lr", epochs=1), tmp_path / "model", **options)
    with served(tmp_path / "model", poll_seconds=0.01) as client:
        rows = [{"city": "Rome"}, {"city": "Bern"}]
        assert len(set(predicted(client, rows)["scores"])) == 1
        update(tmp_path / "model", day("Oslo", "Rome"), **options)
        until(lambda: client.get("/health").json()["version"].startswith("1-"))
        rome, bern = found = predicted(client, rows)["scores"]
    assert rome > bern and found == pytest.approx(scores(ok.load(tmp_path / "model", backend="reference"), rows))


def test_a_folder_that_is_replaced_while_it_is_read_is_read_again(tmp_path):
    clicks(0).save(tmp_path / "model")
    loaded = []

    def load(path):
        loaded.append(ok.load(path, backend="reference"))
        if len(loaded) == 1:
            clicks(1).save(path)
        return loaded[-1]

    assert watched(tmp_path / "model", load=load).current.version == watched(tmp_path / "model").current.version
    assert len(loaded) == 2


def test_a_version_that_cannot_score_its_own_features_is_damaged(tmp_path):
    clicks().save(tmp_path / "0")
    model = clicks()
    ok.train.SavedModel(ok.Program({"y": ok.input("other", ("batch",))}), model.executor, model.schema).save(
        tmp_path / "1"
    )
    versions = watched(tmp_path)
    assert number(versions) == 0 and "cannot score rows of its own" in versions.faults[1].message


def test_writing_over_the_served_files_changes_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock.train.tensors.MAPPED_BYTES", 1)
    clicks().save(tmp_path)
    with served(tmp_path, "cpu", poll_seconds=0.01) as client:
        before = predicted(client, [ROW])
        with (weights := tmp_path / folders.WEIGHTS).open("r+b") as file:
            file.write(bytes(weights.stat().st_size))
        until(lambda: client.get("/health").json()["damaged"] == [0])
        assert predicted(client, [ROW]) == before
        assert "checksum" in client.get("/model").json()["damaged"]["0"]


def test_the_weights_of_earlier_versions_are_freed(tmp_path):
    clicks().save(tmp_path / "0")
    with served(tmp_path, "cpu", poll_seconds=0.01) as client:
        for name in ("1", "2"):
            assert predicted(client, [ROW])
            table = weakref.ref(client.server.versions.current.model.executor.scope.storage("id_scalars.weight"))
            clicks().save(tmp_path / name)
            until(lambda table=table: table() is None)


def test_a_server_does_not_start_without_a_whole_version(tmp_path):
    with pytest.raises(ModelFileError, match="not a model that Oarlock saved"):
        watched(tmp_path)
