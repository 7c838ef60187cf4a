"""Files that go past a limit of docs/limits.md, and seeded mutations of valid ones."""

import json
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import oarlock as ok
from oarlock.data import SlotReader, read_idx, read_letor
from oarlock.errors import ModelFileError, OarlockError, OutOfMemoryError
from oarlock.graph import from_json, to_json
from oarlock.interop import read_mxnet_params, read_word2vec
from oarlock.interop.paddle import read_pdparams
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.settings import Settings
from oarlock.jobs.tables.job_file import read_job
from oarlock.jobs.tables.tasks import model_function
from oarlock.passes.folding import fold_weights
from oarlock.train import folders
from tests.formats.targets import FROZEN, TARGETS, reseal
from tests.jobs.small_job import SCHEMA, TEXT


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and caps the address space")
def test_mutated_files_are_read_or_refused():
    script = Path(__file__).parents[2] / "benchmarks" / "fuzz.py"
    done = subprocess.run([sys.executable, script, "--cases", "25"], capture_output=True, text=True, timeout=900)
    assert not done.returncode, done.stdout + done.stderr
    assert done.stdout.count(" 0 faults") == len(TARGETS)


def aliases(spelling):
    lines = (f"a{n + 1}: &a{n + 1} " + spelling.replace("*", f"*a{n}") for n in range(60))
    return "\n".join(["a0: &a0 {x: 1}", *lines]).encode()


def graph(shape):
    node = {"op": "input", "inputs": [], "name": "x", "type": {"shape": shape, "dtype": "float32"}}
    return json.dumps({"format": 1, "outputs": ["y"], "nodes": [node], "results": [0]}).encode()


def read_paddlerec_job(path):
    return PaddleRecJob(path, model="deepfm")


def read_table_job(path):
    return model_function(read_job(path))


def read_graph(path):
    return from_json(path.read_bytes())


def read_slots(path):
    return list(SlotReader(path, SCHEMA, 1))


ARRAY = b"cnumpy.core.multiarray\n_reconstruct\nq\x00(K\x01(Mp\x17tcnumpy\ndtype\nU\x02u1\x85R\x89B" + struct.pack(
    "<I", 6000
)
PAST_A_LIMIT = {
    "line": (read_slots, b"click:1 " + b"x" * 2**21, "MiB|long"),
    "line of words": (read_word2vec, b"a" + b" 1" * 2**20, "long|over|more than"),
    "letor": (read_letor, b"1 qid:1 1048577:1\n", "1,048,576"),
    "idx": (read_idx, struct.pack(">4B2I", 0, 0, 8, 2, 2**20, 2**20), "16 GiB"),
    "idx's promise": (read_idx, struct.pack(">4B2I", 0, 0, 8, 2, 2**20, 2**13), "only 0"),
    "params": (read_mxnet_params, struct.pack("<3Q3I3i", 0x112, 0, 1, 2, 2**20, 2**20, 1, 0, 0), "declares"),
    "job": (Settings, b"#" * (2**20 + 1), "1,048,576"),
    "job's lists": (Settings, b"a: " + b"[" * 100_000, "32 deep"),
    "job's sections": (Settings, b"".join(b" " * n + b"a:\n" for n in range(40)), "32 deep"),
    "slots": (read_paddlerec_job, TEXT.replace("slots: 4", f"slots: {2**40}").encode(), "65,536"),
    "layers": (read_table_job, b"{data: {train: a}, labels: b, model: {name: dcn, crosses: 9999999}}", "1,024"),
    "aliases in lists": (Settings, aliases("[*, *]"), "spell out"),
    "aliases in sections": (Settings, aliases("{l: *, r: *}"), "spell out"),
    "merges": (Settings, aliases("{<<: [*, *]}"), "spell out"),
    "deep key": (read_pdparams, b"\x80\x02})" + b"\x85" * 10**6 + b"Ns.", "tuple of over"),
    "doubling key": (read_pdparams, b"\x80\x02})" + b"2\x86" * 60 + b"Ns.", "tuple of over"),
    "repeated array": (
        read_pdparams,
        b"\x80\x03" + ARRAY + bytes(6000) + b"tq\x01" + b"h\x00)Rh\x01b" * 999,
        "repeats",
    ),
    "nested json": (read_graph, b"[" * 10**6, "not a valid program"),
    "axes": (read_graph, graph([1] * 17), "16 axes"),
    "elements": (read_graph, graph([2**25] * 2), r"2\*\*48"),
    "terms": (read_graph, graph([[[1, [f"s{axis}_{n}", None]] for n in range(9)] for axis in range(16)]), "4,096"),
    "factors": (read_graph, graph([[[1, *[["n", None]] * 33]]]), "32 sizes"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_going_past_a_limit_is_refused_in_little_memory(name, tmp_path):
    read, contents, cause = PAST_A_LIMIT[name]
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(OarlockError, match=cause):
        read(tmp_path / "file")
    tracemalloc.start()  # Only now, when all is imported and compiled.
    try:
        with pytest.raises(OarlockError):
            read(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(FROZEN / "table/model", tmp_path / "model")


def test_a_manifest_names_no_other_file(model):
    manifest = json.loads((model / folders.MANIFEST).read_bytes())
    manifest["sha256"]["../outside"] = ""
    folders.write_json(manifest, model / folders.MANIFEST)
    with pytest.raises(ModelFileError, match="damaged"):
        ok.load(model)


@pytest.mark.skipif(sys.platform == "win32", reason="has no pipes in folders")
def test_a_pipe_is_not_waited_for(model):
    (model / folders.WEIGHTS).unlink()
    os.mkfifo(model / folders.WEIGHTS)
    with pytest.raises(ModelFileError, match="not a regular file"):
        ok.load(model)


def test_a_large_document_is_not_read(model, monkeypatch):
    monkeypatch.setattr("oarlock.data.documents.MAX_DOCUMENT_BYTES", 5000)
    with pytest.raises(ModelFileError, match=r"graph\.json.*over the limit"):
        ok.load(model)


def test_a_recipe_names_no_file_to_read(model):
    recipe = json.loads((model / folders.RECIPE).read_bytes())
    recipe["settings"]["training"]["validation"] = str(FROZEN / "table/test.csv")
    folders.write_json(recipe, model / folders.RECIPE)
    reseal(model / folders.RECIPE)
    with pytest.raises(ModelFileError, match=r"recipe\.json"):
        ok.update(model, FROZEN / "table/later.csv", progress=False)


def test_folding_leaves_large_values_and_loops_to_the_back_end():
    weight = ok.Parameter("weight", (2,))
    spread = ok.exp(ok.broadcast_to(weight, (2**40, 2))).sum(0)
    (looped,), _ = ok.scan(lambda state, x: ([state[0] + x[0]], []), [weight], [ok.stack([weight, weight])])
    program = from_json(to_json(ok.Program({"spread": spread, "looped": looped})))
    folded = fold_weights(program, {"weight": np.ones(2, np.float32)})
    assert {node.op.kind for node in folded.nodes} >= {"reduce", "scan"}


def test_what_no_memory_could_hold_is_an_oarlock_error():
    with pytest.raises(OutOfMemoryError, match="table"):
        ok.Scope().initialize(ok.Parameter("table", (2**24, 2**24), ok.nn.init.normal(1)))
    for backend in ("reference", "cpu"):
        with pytest.raises(OutOfMemoryError):
            ok.Executor(backend, threads=1).run(ok.arange(2**47) + ok.input("x", (), "int64"), {"x": 1})
