"""xDeepFM and DeepFM from PaddleRec's job files, through the command line and from slot text.

    python benchmarks/clicks.py [headline] [grid] [steady] [start] [--data FOLDER]

headline  speed beside the peers, and test AUC after one epoch
grid      speed at other sizes, beside the peers (xDeepFM's folded by hand)
steady    the speed of each 500 steps up to step 5,000, and the peak memory
start     the time to the first step, with empty caches and with full ones
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from common import SHARED, compared, oarlock, parser_of, peers

GRID = [
    # batch, embedding width, CIN width (None for DeepFM), MLP width
    (32, 9, 200, 400),
    (100, 4, 31, 65),
    (257, 13, 100, 333),
    (1000, 10, 128, 256),
    (2048, 16, 64, 128),
    (32, 9, None, 400),
    (100, 5, None, 65),
    (257, 13, None, 333),
    (1024, 16, None, 1024),
    (2048, 32, None, 100),
]


def clicks(folder, split, rows=None):
    out = folder / f"{split}-{rows or 'all'}"
    if not out.exists():
        command = [
            sys.executable,
            SHARED / "tools" / "make_clicks.py",
            split,
            out,
            *(["--rows", str(rows)] if rows else []),
        ]
        subprocess.run(command, check=True)
    return out


def job_file(model):
    return SHARED / "paddlerec" / "models" / "rank" / model / "config_bigdata.yaml"


def train(model, data, *settings, env=None):
    with tempfile.TemporaryDirectory() as scratch:
        return oarlock(
            "train", "-m", job_file(model), "-o", f"runner.train_data_dir={data}", *settings, cwd=scratch, env=env
        )


def beside_peers(model, data, workloads, settings=(), flags=()):
    """The peers report the better of two timings, and so does Oarlock: one before theirs and one after."""
    before = train(model, data, *settings)
    rates = {workload: peers(workload, "--data", data / "part-0", *flags) for workload in workloads}
    return max(before, train(model, data, *settings), key=lambda report: report["rows_per_second"]), rates


def headline(folder):
    test = f"runner.test_data_dir={clicks(folder, 'test')}"
    for model, workloads in (("xdeepfm", ["xdeepfm", "xdeepfm-folded"]), ("deepfm", ["deepfm"])):
        report, rates = beside_peers(model, clicks(folder, "train"), workloads, [test])
        for workload in workloads:
            print(f"{workload}: {compared(report['rows_per_second'], rates[workload])}")
        print(f"{model}: test AUC {report['metrics']['auc']:.4f}, waiting for input {report['input_wait_share']:.1%}")


def grid(folder):
    for batch, width, cin, deep in GRID:
        settings = [f"runner.train_batch_size={batch}", f"hyper_parameters.sparse_feature_dim={width}"]
        layers = {"layer_sizes_cin": [cin] * 3, "layer_sizes_dnn": [deep] * 2} if cin else {"fc_sizes": [deep] * 3}
        settings += [f"hyper_parameters.{key}={sizes}" for key, sizes in layers.items()]
        model, workload = ("xdeepfm", "xdeepfm-folded") if cin else ("deepfm", "deepfm")
        data = clicks(folder, "train", 20_000 if cin and batch < 64 else None)
        flags = ["--batch", batch, "--dim", width, "--cin", cin or 1, "--deep", deep]
        report, rates = beside_peers(model, data, [workload], settings, flags)
        sizes = f"batch {batch}, width {width}, CIN {cin}, MLP {deep}"
        print(f"{model} {sizes}: {compared(report['rows_per_second'], rates[workload])}")


def steady(folder):
    import oarlock as ok
    from oarlock.jobs.paddlerec import PaddleRecJob

    data, moments, peak = clicks(folder, "train", 5100 * 512), [], 0
    task = PaddleRecJob(job_file("xdeepfm")).task
    trainer = ok.Trainer(task.loss, ok.optim.Adam(), task.metrics, progress=False)
    trainer.on(ok.train.StepEnded, lambda _: moments.append(time.perf_counter()))
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.1):
            peak = max(peak, psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    trainer.fit(ok.data.SlotReader(data, ok.data.SlotSchema(), 512))
    done.set()
    first = moments[600] - moments[100]
    shares = [first / (moments[end] - moments[end - 500]) for end in range(1000, 5001, 500)]
    print(f"steps 100-600: {500 * 512 / first:,.0f} rows a second; later:", *(f"{share:.0%}" for share in shares))
    print(f"peak memory {peak / 1e6:.0f} MB")


def start(folder):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"OARLOCK_CACHE": cache, "NUMBA_CACHE_DIR": cache}
        for caches in ("empty", "full"):
            report = train("xdeepfm", clicks(folder, "train", 20_000), env=env)
            print(f"first step after {report['first_step_seconds']:.1f} s with {caches} caches")


def main():
    parts = {part.__name__: part for part in (headline, grid, steady, start)}
    parser = parser_of(__doc__, parts)
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data.resolve())


if __name__ == "__main__":
    main()
