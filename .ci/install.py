"""Installs Oarlock as a user would, from a wheel and from a git URL, and runs it outside the checkout.

Both are made from the last commit. The environment has the core dependencies alone, and no compiler on its path.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = [sys.executable, "-m", "pip", "-q"]
TRAIN = ["train", "--data", "clicks.csv", "--label", "clicked", "--epochs", "1"]
NEEDING = {  # For each extra, what uses it.
    "cluster": ["-m", "oarlock", *TRAIN, "--out", "shared", "--workers", "2"],
    "gpu": ["-m", "oarlock", "evaluate", "model", "clicks.csv", "--device", "cuda"],
    "http": ["-m", "oarlock", "predict", "model", "http://127.0.0.1:1/new.csv", "--out", "never.csv"],
    "onnx": ["-m", "oarlock", "export", "model", "--format", "onnx", "--out", "model.onnx"],
    "report": ["-m", "oarlock", *TRAIN, "--out", "watched", "--tensorboard", "events"],
    "serve": ["-m", "oarlock", "serve", "model", "--port", "0"],
    "sklearn": ["-c", "import oarlock.jobs.tables.estimators"],
    "vision": ["-c", "from oarlock.data import images; images.load(b'')"],
}


def run(*command: object, status: int = 0, **options: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", errors="replace", **options)
    if done.returncode != status:
        sys.exit(f"{' '.join(done.args)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class User:
    def __init__(self, folder: Path) -> None:
        venv.create(folder / "venv", symlinks=os.name != "nt")
        self.scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self.python, self.folder = self.scripts / Path(sys.executable).with_stem("python").name, folder
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables |= {"PATH": str(self.scripts), "OARLOCK_CACHE": str(folder / "cache")}

    def pip(self, *arguments: object) -> None:
        run(
            *PIP,
            "--python",
            self.python,
            *arguments,
            cwd=self.folder,
            env=self.variables | {"PATH": os.environ["PATH"]},
        )

    def run(self, *command: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        return run(*command, status=status, cwd=self.folder, env=self.variables)

    def oarlock(self, *arguments: object) -> str:
        return self.run(self.scripts / "oarlock", *arguments).stdout

    def fix_for(self, extra: str) -> list[str]:
        """The command that the message about a missing extra gives."""
        message = self.run(self.python, *NEEDING[extra], status=1).stderr.splitlines()[-1]
        found = re.search(rf'pip install "oarlock\[{extra}\] @ [^"]+"', message)
        assert found, message
        return shlex.split(found[0])


def check_contents(wheel: Path, clone: Path) -> None:
    sources = {name.removeprefix("src/") for name in run("git", "-C", clone, "ls-files", "src").stdout.splitlines()}
    with zipfile.ZipFile(wheel) as archive:
        missing = sources - set(archive.namelist())
    assert not missing, f"the wheel lacks {sorted(missing)}"


def check_use(user: User) -> None:
    assert json.loads(user.oarlock("demo", "--rows", 1024, "--json"))["rows"] == 1024
    rows = (f"city {row % 7},{row % 11},{int(row % 7 < 3)}\n" for row in range(20_000))
    (user.folder / "clicks.csv").write_text("city,price,clicked\n" + "".join(rows), encoding="utf-8")
    assert json.loads(user.oarlock(*TRAIN, "--out", "model", "--json"))["metrics"]["auc"] > 0.99
    user.oarlock("predict", "model", "clicks.csv", "--out", "scores.csv")
    assert len((user.folder / "scores.csv").read_bytes().splitlines()) == 20_001


def main(folder: Path) -> None:
    clone, user = folder / "clone", User(folder / "a user")
    run("git", "clone", ROOT, clone)
    run(*PIP, "wheel", "--no-deps", "-w", folder, clone)
    (wheel,) = folder.glob("*.whl")
    check_contents(wheel, clone)
    user.pip("install", "--no-compile", "--only-binary", ":all:", "-c", ROOT / "constraints.txt", wheel)
    check_use(user)
    user.oarlock("export", "model", "--format", "c", "--out", "library")
    for extra in NEEDING:
        assert user.fix_for(extra)[-1].endswith(wheel.name)

    user.pip("uninstall", "-y", "oarlock")
    user.pip("install", "--no-compile", f"git+{clone.as_uri()}")
    check_use(user)
    user.pip(*user.fix_for("vision")[1:], "--no-compile")
    user.run(user.python, "-c", "import PIL, huggingface_hub")
    print("A wheel and a git URL both install and run.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
