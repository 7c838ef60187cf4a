"""Tests the oldest version of each dependency that pyproject.toml admits. Run it with the oldest Python admitted.

Any arguments go to pytest, in place of the tests that lean most on libraries.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ["backends/test_halves.py", "backends/torch", "cli", "data", "features", "interop/onnx", "interop/test_timm.py"]
PARTS += ["jobs", "passes/test_precision.py", "serve", "test_reliability.py", "train"]


def lower_bounds() -> str:
    """As a constraints file."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement) for group in groups for requirement in group)
    return "".join(sorted({f"{bound[1]}=={bound[2]}\n" for bound in bounds if bound}))


def main(folder: Path, arguments: list[str]) -> int:
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    (constraints := folder / "oldest.txt").write_text(lower_bounds(), encoding="utf-8")
    install = [python, "-m", "pip", "install", "-q", "--no-compile", "-c", constraints, "-e", ".[test]"]
    subprocess.run(install, cwd=ROOT, check=True)
    tests = arguments or [f"tests/{part}" for part in PARTS]
    return subprocess.run([python, "-m", "pytest", "-q", *tests], cwd=ROOT).returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary), sys.argv[1:]))
