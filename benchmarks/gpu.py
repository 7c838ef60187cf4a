"""Every check and benchmark that needs a GPU. Each part is a process of its own, and is ended after 570 seconds.

    python benchmarks/gpu.py [PART ...]
    python benchmarks/gpu.py --tiny        the same on CPU tensors at tiny sizes, to try this script
    python benchmarks/gpu.py --pack        fills .gpu/ with what a plain GPU image without a network lacks

checks    the op table, random graphs, layers, models and goldens, each step captured as a CUDA graph
fused     the op table in float32 and 16 bits, the goldens and the back end's own tests, through torch.compile
accuracy  mixed precision beside float32, on Criteo and MNIST
speed     xDeepFM, DeepFM, DLRM, the MNIST MLP and ResNet-50 from memory and files, beside eager and compiled PyTorch

Further options go to the part: pytest's, or for `speed` those of gpu_speed.py, such as `--precision=bfloat16`.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from common import SHARED

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".gpu"
PART_SECONDS = 570
MEASURED = ("accuracy", "speed")

GOLDENS = "tests/cli/test_paddlerec_goldens.py"
OPS, OWN, RANDOM = "tests/backends/test_ops.py", "tests/backends/torch", "tests/backends/test_random_graphs.py"
_LEFT_UNFUSED = "test_ops and (int or bool or float64 or gradients) or test_random_graphs and not pack0"
FOLDERS = [f"tests/{name}" for name in ("graph", "models", "nn", "optim", "passes", "runtime", "train")]
TESTS = {
    "checks": ["--torch-stage=captured", GOLDENS, OPS, OWN, RANDOM, *FOLDERS],
    "fused": ["--torch-stage=fused", GOLDENS, OPS, OWN, RANDOM, "-k", f"not ({_LEFT_UNFUSED})"],
}
TINY_TESTS = {
    "checks": ["--torch-stage=captured", "--torch-device=mock", GOLDENS],
    "fused": ["--torch-stage=fused", OPS, "-k", "failed_run and require_finite"],
}


def pack():
    shutil.rmtree(KIT, ignore_errors=True)
    for part in ("paddlerec", "tools", "data/criteo", "data/mnist"):
        shutil.copytree(SHARED / part, KIT / "shared" / part, copy_function=shutil.copyfile)
    # Oarlock itself is there for its version number alone, since src/ comes first on the path.
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", KIT / "site"]
    subprocess.run([sys.executable, *install, "platformdirs", ROOT], check=True)
    print(f"Copy the checkout with {KIT} to the GPU's machine, and run this script there.")


def command(part, options):
    if part in MEASURED:
        return [ROOT / "benchmarks" / f"gpu_{part}.py", *["--tiny"] * options.tiny]
    chosen = TINY_TESTS[part] if options.tiny else ["--torch-device=cuda", "-n", "8", *TESTS[part]]
    return ["-m", "pytest", "-q", "--tb=short", "--show-capture=no", "-m", "torch_backend", *chosen]


def passes(part, options, further):
    print(f"== {part}", flush=True)
    paths = [ROOT / "src", KIT / "site", *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
    env |= {"OARLOCK_SHARED": str(KIT / "shared" if KIT.is_dir() else SHARED), "CI": "true"}  # Nothing is skipped.
    try:
        line = [sys.executable, *command(part, options), *further]
        done = subprocess.run(line, cwd=ROOT, env=env, timeout=PART_SECONDS)
    except subprocess.TimeoutExpired:
        print(f"{part} ran out of time; run it again, since what was compiled is cached")
        return False
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*TESTS, *MEASURED])
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--pack", action="store_true")
    options, further = parser.parse_known_args()
    if unknown := set(options.parts) - {*TESTS, *MEASURED}:
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if options.pack:
        return pack()
    failed = [part for part in options.parts if not passes(part, options, further)]
    sys.exit(f"Failed, or short of the target: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
