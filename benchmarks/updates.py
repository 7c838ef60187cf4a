"""Updating day by day beside training on all days at once, and what smaller tables cost, on the Criteo sample.

    python benchmarks/updates.py [--model NAME] [--seed N]

Needs the reference data. The training file is cut into five days of equal length.
"""

import argparse
import gzip
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import SHARED, oarlock

import oarlock as ok

CRITEO = SHARED / "data" / "criteo"
DAYS = 5
MOST_GAP = 0.005
MIN_COUNT = ok.features.Category.min_count


def keys_in(lines):
    cells = (line.decode().rstrip("\n").split("\t") for line in lines)
    return Counter((f"c{place}", row[place]) for row in cells for place in range(14, 40) if row[place])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="wide_deep")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    lines = gzip.decompress((CRITEO / "train.tsv.gz").read_bytes()).splitlines(keepends=True)
    days = [lines[day * len(lines) // DAYS : (day + 1) * len(lines) // DAYS] for day in range(DAYS)]
    test = ("--test", CRITEO / "test.tsv.gz")
    train = ("train", "--no-header", "--label", "c0", "--model", options.model, "--seed", options.seed, *test)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for day, rows in enumerate(days):
            (path := folder / f"day-{day}.tsv").write_bytes(b"".join(rows))
            command = ("update", folder / "daily", *test) if day else (*train, "--out", folder / "daily")
            daily = oarlock(*command, "--data", path)["metrics"]["auc"]
            print(f"After day {day + 1}: AUC {daily:.4f}", flush=True)
        whole = oarlock(*train, "--data", CRITEO / "train.tsv.gz", "--out", folder / "whole")["metrics"]["auc"]
        print(f"All at once: AUC {whole:.4f}; the gap is {whole - daily:.4f}, and may be {MOST_GAP}")

        # The sample is shuffled, so no common id is new on the last day. Here some are given new names.
        renamed = [re.sub(rb"\t(0[0-9a-f]{7})\b", rb"\tnew\1", line) for line in days[-1]]
        (path := folder / "renamed.tsv").write_bytes(b"".join(renamed))
        oarlock("update", folder / "daily" / str(DAYS - 2), "--data", path, "--out", folder / "renamed")
        vocabularies = ok.load(folder / "renamed").encoder.vocabularies
        known = {(name, key) for name, each in vocabularies.items() for key in each.keys.to_pylist()}
        due = {key for key, count in keys_in(renamed).items() if count >= MIN_COUNT and key[1].startswith("new")}
        print(f"Ids first seen on the last day, {MIN_COUNT} times or more: {len(due)}; with a row: {len(due & known)}")

        for tables in ("float16", "int8"):
            shrunk = oarlock("shrink", folder / "whole", "--tables", tables, "--out", folder / tables, *test)
            change = shrunk["metrics"]["after"]["auc"] - shrunk["metrics"]["before"]["auc"]
            print(
                f"{tables}: weights {shrunk['bytes_before']:,} to {shrunk['bytes_after']:,} bytes, AUC {change:+.6f}, "
                f"scores move by {shrunk['mean_change']:.1e} on average and {shrunk['largest_change']:.1e} at most"
            )
    sys.exit(whole - daily > MOST_GAP or not due or not due <= known)


if __name__ == "__main__":
    main()
