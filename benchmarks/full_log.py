"""One epoch of a PaddleRec job on as many rows as Criteo's full log has, through the command line.

    python benchmarks/full_log.py [--model xdeepfm] [--rows 45000000] [--data FOLDER] [--only-write]

The rows take 23 GB as slot text, and are kept for the next run. They are for timing and memory, not for accuracy.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from clicks import clicks, job_file
from common import finished

ID_SLOTS, OTHER_SLOTS = 26, 14
RARE_BELOW = 3
SMALLEST, COUNT = 100_000, 900_000
"""The ids of six digits, which are nine in ten of the table's."""


def write_log(sample, path, rows):
    """The sample over and over, with its rare ids of six digits renamed in place in each lap."""
    text = np.fromfile(sample, np.uint8)
    ends = np.flatnonzero(text <= ord(" ")).reshape(-1, OTHER_SLOTS + ID_SLOTS)
    starts = ends[:, OTHER_SLOTS:].ravel() - 6
    slots = np.tile(np.arange(ID_SLOTS), len(ends))[whole := text[starts - 1] == ord(":")]
    names = np.ndarray(len(text) - 5, "S6", text, strides=(1,))
    ids = names[starts[whole]].astype(np.int64) - SMALLEST
    _, places, counts = np.unique(slots * COUNT + ids, return_inverse=True, return_counts=True)
    starts, ids = (each[counts[places] < RARE_BELOW] for each in (starts[whole], ids))
    spellings, random = np.arange(SMALLEST, SMALLEST + COUNT).astype("S6"), np.random.default_rng(0)
    with path.open("wb") as file:
        for done in range(0, rows, len(ends)):
            file.write(text[: ends[min(rows - done, len(ends)) - 1, -1] + 1])
            names[starts] = spellings[random.permutation(COUNT)[ids]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="xdeepfm", choices=["xdeepfm", "deepfm"])
    parser.add_argument("--rows", type=int, default=45_000_000)
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    parser.add_argument("--only-write", action="store_true")
    options = parser.parse_args()
    if not (log := options.data.resolve() / f"log-{options.rows}").exists():
        write_log(clicks(options.data, "train") / "part-0", partial := log.with_suffix(".partial"), options.rows)
        partial.rename(log)
    if options.only_write:
        return
    with tempfile.TemporaryDirectory() as scratch:
        settings = f"runner.train_data_dir={log}", "runner.epochs=1"
        run = finished("-m", "oarlock", "train", "-m", job_file(options.model), "-o", *settings, "--json", cwd=scratch)
    report = json.loads(run.output)
    print(
        f"{options.model} on {report['rows']:,} rows, {log.stat().st_size / 1e9:.1f} GB: {run.seconds:,.0f} s from "
        f"start to saved model, {report['rows_per_second']:,.0f} rows a second, {report['input_wait_share']:.1%} "
        f"waiting for input, at most {run.peak / 1e6:,.0f} MB of memory"
    )


if __name__ == "__main__":
    main()
