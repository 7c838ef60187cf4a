import pytest

from tests.backends.torch.gpus import redirect


@pytest.fixture
def gpu(monkeypatch):
    return redirect(monkeypatch, "mock")
