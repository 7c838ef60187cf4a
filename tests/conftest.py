import os
import signal
from pathlib import Path

import ml_dtypes  # noqa: F401  Tests give NumPy the name "bfloat16" before Oarlock has.
import pytest
from hypothesis import settings

from tests.needs import require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data that lies beside the checkout."""
    folder = Path(os.environ.get("OARLOCK_SHARED") or Path(__file__).resolve().parents[2] / "shared")
    require(folder.is_dir(), "the reference data in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OARLOCK_CACHE", str(tmp_path_factory.mktemp("compile-cache")))
        yield


def pytest_addoption(parser):
    parser.addoption("--torch-device", default="cpu", help="for the torch back end: cpu, cuda, or mock for a mock GPU")
    parser.addoption("--torch-stage", choices=["captured", "fused"], help="taken from each program's first call on")


@pytest.fixture
def torch_backend(request, monkeypatch):
    """The back end's name, with the command line's choices in force."""
    device, stage = request.config.getoption("--torch-device"), request.config.getoption("--torch-stage")
    if device != "cpu" or stage:
        from tests.backends.torch.gpus import redirect

        redirect(monkeypatch, device, stage)
    return "torch"


@pytest.fixture(params=["reference", "cpu", pytest.param("torch", marks=pytest.mark.torch_backend)])
def backend(request):
    if request.param == "torch":
        request.getfixturevalue("torch_backend")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell starts a background job with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
