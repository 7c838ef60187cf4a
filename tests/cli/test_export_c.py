from pathlib import Path

import numpy as np
import pyarrow.csv

from tests.features.rows import visits
from tests.interop.c.programs import build, call


def test_a_c_program_scores_a_file_as_predict_does(oarlock):
    pyarrow.csv.write_csv(table := visits(1000).select(["city", "price", "tags", "click"]), "log.csv")
    oarlock.run("train", "--data", "log.csv", "--label", "click", "--model", "lr", "--threads", 1, "--out", "saved")
    oarlock.run("predict", "saved", "log.csv", "--out", "scores.npy")
    export = "export", "saved", "--format", "c", "--out", "library", "--prefix", "shop"
    assert "Not replayed" in oarlock.run(*export, "--target", "android-arm64-v8a").out
    assert oarlock.json(*export, "--data", "log.csv")["replay"]["batch_sizes"] == [1, 1000]

    folder = Path("library").resolve()
    lines = "".join(f"{row['city']}\t{row['price'] or ''}\t{row['tags']}\n\n" for row in table.to_pylist())
    example = build(folder, folder / "example_rows.c", prefix="shop")
    printed = call(*example, folder / "shop.weights", input=lines.encode()).stdout.split()
    np.testing.assert_allclose(list(map(float, printed)), np.load("scores.npy").ravel(), 0, 1e-5)
