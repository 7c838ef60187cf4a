"""Mixed precision on a GPU beside float32, for gpu.py. It fails where a score differs by more than 0.002."""

import argparse
import itertools
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clicks import clicks, train
from common import SHARED, oarlock

MOST_LOST = 0.002


def scores(folder, tiny):
    data, test = (clicks(folder, split, 64 if tiny else None) for split in ("train", "test"))

    def measure(name, precision):
        flags = "--backend=torch", f"--device={'cpu' if tiny else 'cuda'}", f"--precision={precision}"
        if name == "mlp":
            size = ["--batch-size", 6000, "--num-epochs", 1] * tiny
            report = oarlock("demo", "mnist", "--data-dir", SHARED / "data" / "mnist", *size, *flags)
            return report["metrics"]["accuracy"]
        size = [f"runner.{role}_batch_size=16" for role in ("train", "infer")] * tiny
        return train(name, data, f"runner.test_data_dir={test}", *size, *flags)["metrics"]["auc"]

    names = ["deepfm", "mlp", *["xdeepfm"] * (not tiny)]
    runs = list(itertools.product(names, ["float32", "bfloat16", *["float16"] * (not tiny)]))
    with ThreadPoolExecutor(1 if tiny else len(runs)) as pool:  # Nothing here is timed.
        return dict(zip(runs, pool.map(measure, *zip(*runs, strict=True)), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    with tempfile.TemporaryDirectory() as folder:
        found = scores(Path(folder), tiny)
    changes = {(name, precision): value - found[name, "float32"] for (name, precision), value in found.items()}
    for run, change in changes.items():
        print(*run, f"{found[run]:.4f} ({change:+.4f})")
    sys.exit(0 if tiny or max(map(abs, changes.values())) <= MOST_LOST else 1)


if __name__ == "__main__":
    main()
