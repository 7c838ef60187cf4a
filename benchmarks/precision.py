"""Mixed precision and 16-bit tables beside Oarlock's own float32, through the command line.

    python benchmarks/precision.py [clicks] [raw] [mnist] [--device cuda]

clicks  PaddleRec's xDeepFM and DeepFM jobs on the Criteo sample: speed and test AUC
raw     xDeepFM from the raw Criteo sample, whose numbers Oarlock scales: test AUC
mnist   the MLP and LeNet: speed and test accuracy
"""

import tempfile
from pathlib import Path

from clicks import clicks, train
from common import SHARED, oarlock, parser_of

PRECISIONS = ["--precision=float32", "--precision=bfloat16", "--precision=float16"]
TABLES = ["--table-precision=bfloat16", "--table-precision=float16"]


def compare(title, run, choices, metric):
    """The first two choices are run twice, in turn, and keep their better speed."""
    reports = {}
    for choice in [*choices[:2], *choices]:
        report = run(choice)
        reports[choice] = max(reports.get(choice, report), report, key=lambda each: each["rows_per_second"])
    for choice, report in reports.items():
        ratio = report["rows_per_second"] / reports[choices[0]]["rows_per_second"]
        print(f"{title} {choice}: {report['rows_per_second']:,.0f} a second, {ratio:.2f}x;", end=" ")
        print(f"{metric} {report['metrics'][metric]:.4f}")


def main():
    parser = parser_of(__doc__, ["clicks", "raw", "mnist"])
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    folder, device = options.data.resolve(), f"--device={options.device}"
    for model in ("xdeepfm", "deepfm") if "clicks" in options.parts else ():
        settings = [model, clicks(folder, "train"), f"runner.test_data_dir={clicks(folder, 'test')}", device]
        compare(model, lambda choice, given=settings: train(*given, choice), PRECISIONS + TABLES, "auc")
    if "raw" in options.parts:
        data, test = (SHARED / "data" / "criteo" / f"{split}.tsv.gz" for split in ("train", "test"))
        with tempfile.TemporaryDirectory() as out:
            settings = ["--data", data, "--test", test, "--label=c0", "--no-header", "--model=xdeepfm", "--epochs=1"]
            compare("raw", lambda choice: oarlock("train", *settings, "--out", out, device, choice), PRECISIONS, "auc")
    for network, epochs in (("mlp", 10), ("lenet", 3)) if "mnist" in options.parts else ():
        settings = ["--network", network, "--data-dir", SHARED / "data" / "mnist", "--num-epochs", epochs, device]
        compare(
            network, lambda choice, given=settings: oarlock("demo", "mnist", *given, choice), PRECISIONS, "accuracy"
        )


if __name__ == "__main__":
    main()
