"""NumPy learns of bfloat16 only when it is first named, which each of these must see to in a process of its own."""

import subprocess
import sys

import pytest

import oarlock as ok
from oarlock.train import saved_model

TRAINING = """
loss = ok.nn.Linear(40)(ok.nn.Embedding(9, 40)(ok.input("ids", ("batch",), "int64"))).mean()
ok.Trainer(loss, ok.optim.Adam(), threads=1, progress=False, {}).fit([dict(ids=[0, 1])])
"""
FIRST_USES = {
    "none": TRAINING.format("") + 'assert "ml_dtypes" not in sys.modules',
    "optimiser state": TRAINING.format('table_precision="float16"'),
    "constant": 'ok.constant([1.5], "bfloat16")',
    "cast": 'assert ok.Executor("reference").run(ok.constant(1.5).astype("bfloat16")) == 1.5',
    "weights": 'assert ok.train.saved_model.read_weights(pathlib.Path(sys.argv[1]))["w"].dtype.name == "bfloat16"',
}


@pytest.mark.parametrize("use", FIRST_USES)
def test_first_use_of_bfloat16(use, tmp_path):
    saved_model.save(tmp_path / "model", {"w": ok.Variable("w", (2,), ok.nn.init.constant(1), "bfloat16")}, ok.Scope())
    script = f"import pathlib, sys, oarlock as ok\n{FIRST_USES[use]}"
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)
