"""What a test needs beyond Python packages."""

import os
import platform
import sys

import pytest

IS_X86_LINUX = sys.platform == "linux" and platform.machine() == "x86_64"


def require(present, what):
    """Skips the test, except in a run that should have everything, as .ci/run does in CI."""
    if not present:
        (pytest.fail if os.environ.get("OARLOCK_TEST_EVERYTHING") == "1" else pytest.skip)(f"needs {what}")
