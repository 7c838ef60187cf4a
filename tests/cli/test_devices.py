import subprocess
import sys

import pytest
import torch

from oarlock.backends import torch as torch_backend
from oarlock.backends.torch import devices, discovery
from oarlock.extras import install_command


@pytest.fixture
def pytorch_sees(monkeypatch):
    def set_up(gpus, built=True):
        monkeypatch.setattr(torch_backend, "has_driver", lambda: True)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(devices, "Cuda", lambda index: opened.append(index) or devices.Device())
        return opened

    opened = []
    return set_up


@pytest.mark.parametrize(
    ("gpus", "built", "options", "message"),
    [
        (0, False, "--device cuda", "built without CUDA; install a CUDA build"),
        (0, True, "--device cuda", "PyTorch finds no GPU; check that `nvidia-smi`"),
        (2, True, "--device cuda:2", "there is no GPU 2; choose from cuda:0, cuda:1"),
        (1, True, "--device gpu", "choose cpu, cuda"),
        (1, True, "--device cuda --backend cpu", "leave the back end out"),
    ],
)
def test_a_gpu_that_is_not_there_gets_the_fix(oarlock, job, pytorch_sees, gpus, built, options, message):
    pytorch_sees(gpus, built)
    assert message in oarlock.error("train", "-m", job, *options.split())


def test_a_missing_pytorch_gets_the_fix(oarlock, job, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert install_command("gpu") in oarlock.error("train", "-m", job, "--device", "cuda")


def test_use_gpu_takes_one_and_otherwise_falls_back(oarlock, job, pytorch_sees):
    command, opened = ("train", "-m", job, "-o", "runner.use_gpu=True"), pytorch_sees(0)
    assert "use_gpu is True, but the job runs on the CPU: PyTorch finds no GPU" in oarlock.run(*command).err
    pytorch_sees(1)
    assert "use_gpu" not in oarlock.run(*command, "--device", "cpu").err and not opened
    assert "use_gpu" not in oarlock.run(*command).err and set(opened) == {0}


def test_gpus_names_the_device(oarlock, pytorch_sees):
    opened = pytorch_sees(2)
    assert "has no t10k-images" in oarlock.error("demo", "mnist", "--gpus", "1", "--data-dir", ".")
    assert opened == [1]


@pytest.mark.parametrize(
    ("answer", "options", "hidden", "lines"),
    [
        ("97, Busy\n0, NVIDIA H100 80GB HBM3\n", [], False, 1),
        ("0, NVIDIA H100 80GB HBM3\n", ["--device", "cpu"], False, 0),
        ("0, NVIDIA H100 80GB HBM3\n", [], True, 0),
        ("97, NVIDIA H100\n[N/A], NVIDIA H100\nnonsense", [], False, 0),
    ],
)
def test_an_idle_gpu_gets_one_line(oarlock, job, monkeypatch, answer, options, hidden, lines):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0,1")
    monkeypatch.setattr(discovery, "has_driver", lambda: True)
    monkeypatch.setattr(discovery, "_ASK", [sys.executable, "-S", "-c", f"print({answer!r})"])
    monkeypatch.setattr("oarlock.train.trainer.idle_gpu", discovery.idle_gpu.__wrapped__)
    said = oarlock.run("train", "-m", job, "--backend", "reference", *options).err
    assert said.count("while the NVIDIA H100") == said.count("--device cuda") == lines


def test_training_on_the_cpu_never_imports_pytorch(job):
    code = "import atexit, sys, oarlock.cli; atexit.register(lambda: print('torch' in sys.modules)); oarlock.cli.main()"
    command = [sys.executable, "-c", code, "train", "-m", job, "--backend", "reference"]
    assert subprocess.run(command, capture_output=True, check=True, cwd=job.parent).stdout.split()[-1] == b"False"
