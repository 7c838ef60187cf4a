"""What a new user tries first, mistakes included."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import oarlock as ok
from oarlock.errors import FeedError

TRAIN = "train", "--label", "click", "--out", "model", "--backend", "reference"


def test_the_version(oarlock):
    assert oarlock.run("--version").out == f"oarlock {version('oarlock')}\n"


def test_demo_files_overwrite_nothing(oarlock):
    oarlock.run("demo", "files", "--out", "try")
    Path("try/new.csv").unlink()
    oarlock.run("demo", "files", "--out", "try")
    Path("try/new.csv").unlink()
    Path("try/tuesday.csv").write_bytes(b"mine")
    assert "tuesday.csv: exists" in oarlock.error("demo", "files", "--out", "try")
    assert Path("try/tuesday.csv").read_bytes() == b"mine"
    assert not Path("try/new.csv").exists()
    assert "cannot be written" in oarlock.error("demo", "files", "--out", "try/tuesday.csv")


@pytest.mark.parametrize("command", ["predict", "evaluate", "serve", "compare", "importance", "demo mnist"])
def test_only_commands_that_train_tables_offer_their_precision(oarlock, command):
    assert "No such option" in oarlock.run(*command.split(), "--table-precision", "float16", status=2).err


def test_batch_size_and_learning_rate(oarlock):
    oarlock.run("demo", "files")
    oarlock.run("init", "--data", "tuesday.csv", "--label", "click", "--batch-size", 77, "--learning-rate", 0.03)
    assert "batch_size: 77\n  learning_rate: 0.03\n" in Path("job.yaml").read_text(encoding="utf-8")


def test_mistakes_are_named(oarlock):
    oarlock.run("demo", "files")
    for *command, message in (
        (*TRAIN, "--data", "monday.csv", "--data=tuesday.csv", "glob in quotes"),
        (*TRAIN, "--data", "monday.csv", "tuesday.csv", "glob in quotes"),
        ("evaluate", "model", "monday.csv", "tuesday.csv", "glob in quotes"),
        (*TRAIN, "--data", "monday.csv", "-o", "model.widht=3", "no option 'widht'; its options: width"),
        (*TRAIN, "--data", "monday.csv", "-o", "zzz=3", "sections data, model, training"),
        (*TRAIN, "--data", "monday.csv", "--learning-rate", "-1", "learning_rate"),
        ("train", "-m", "xdeepfm", f"such as {Path('xdeepfm/config.yaml')}"),
        ("check", "-m", "xdeepfm/config.yaml", "is PaddleRec's"),
    ):
        assert message in oarlock.error(*command)


def test_raw_columns_are_sent_to_score(oarlock):
    oarlock.run("demo", "files")
    oarlock.run(*TRAIN, "--data", "tuesday.csv", "--model", "lr", "--epochs", 1)
    with pytest.raises(FeedError, match="use `score`"):
        ok.load("model", backend="reference").predict({"city": ["Oslo"]})


def test_an_export_does_not_replace_data(oarlock, job):
    oarlock.run("train", "-m", job, "--backend", "reference")
    before = job.read_bytes()
    assert "will not be overwritten" in oarlock.error("export", "output", "--format", "onnx", "--out", job)
    assert job.read_bytes() == before


def test_a_command_spares_arrow_the_import_of_pandas_and_leaves_it_to_others(tmp_path):
    script = """if True:
        import atexit, importlib.util, sys
        from oarlock.__main__ import run
        atexit.register(lambda: print("pandas" in sys.modules, bool(importlib.util.find_spec("pandas"))))
        run()
    """
    (data := tmp_path / "rows.csv").write_text("click,item\n" + "0,a\n1,b\n" * 50, encoding="utf-8")
    arguments = "check", "--data", data, "--label", "click"
    assert subprocess.check_output([sys.executable, "-c", script, *arguments]).splitlines()[-1] == b"False True"
