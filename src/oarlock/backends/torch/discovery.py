"""What can be learnt of the machine's GPUs without the seconds that importing PyTorch takes."""

from __future__ import annotations

import ctypes
import os
import subprocess
from functools import cache

_IDLE_BELOW = 10  # Percent. A desktop's own drawing stays under this.
_ASK = ("nvidia-smi", "--query-gpu=utilization.gpu,name", "--format=csv,noheader,nounits")


def has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def idle_gpu() -> str | None:
    """The name of an NVIDIA GPU that nothing keeps busy, unless the user has hidden the GPUs."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not has_driver():
        return None
    try:
        answer = subprocess.run(_ASK, capture_output=True, encoding="ascii", errors="replace", timeout=2, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    rows = (line.partition(", ") for line in answer.stdout.splitlines())
    return next((name for use, _, name in rows if use.isdecimal() and float(use) < _IDLE_BELOW), None)
