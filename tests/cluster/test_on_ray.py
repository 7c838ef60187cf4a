"""Runs each file of `isolated/`, whose tests start real Ray processes, in a network namespace of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.isolation import can_isolate, isolated
from tests.needs import require

FILES = sorted((Path(__file__).parent / "isolated").glob("test_*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_in_a_namespace(file):
    require(can_isolate(), "Linux, unshare and iproute2")
    command = isolated(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file)
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert not done.returncode, done.stdout + done.stderr
