"""Scoring beside ONNX Runtime on the same exported model, and `predict` on a file beside training on it.

    python benchmarks/inference.py [deepfm] [xdeepfm] [mlp] [resnet] [files] [exporter] [--seconds 0.3] [--data FOLDER]

deepfm, xdeepfm, mlp, resnet  the time of one call of `ok.load(...).predict`, and of ONNX Runtime's `run`
files                         rows a second of `oarlock predict` and `oarlock train`: slot text, CSV and Parquet
exporter                      ONNX Runtime on Oarlock's export, and on PyTorch's export of the same network

Each side has its best of one and two threads. The sides take turns, with a pause in which the other's threads stop
spinning, and a figure is the median call of the best turn. Weights are as initialised, and ids are Criteo's.
"""

import itertools
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from clicks import clicks, job_file
from common import SHARED, oarlock, parser_of

import oarlock as ok
from oarlock import models, nn, optim
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.train import saved_model

THREADS = (1, 2)
TURNS = 3
PAUSE = 0.15
DISTINCT_BATCHES = 64
IMAGES = {"mlp": (784,), "resnet": (3, 224, 224)}
BATCHES = {"deepfm": (1, 512), "xdeepfm": (1, 512), "mlp": (1, 512), "resnet": (1, 8)}


def session(path, threads):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    made = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return partial(made.run, [each.name for each in made.get_outputs()])


def race(runners, batches, seconds):
    """For each side, the seconds a call and the threads that were quickest."""
    best = {}
    for _, (side, by_threads), threads in itertools.product(range(TURNS), runners.items(), THREADS):
        run = by_threads[threads]
        time.sleep(PAUSE)
        for feeds in batches[:2]:
            run(feeds)
        moments, feeds = [time.perf_counter()], itertools.cycle(batches)
        while moments[-1] - moments[0] < seconds:
            run(next(feeds))
            moments.append(time.perf_counter())
        found = statistics.median(np.diff(moments)), threads
        best[side] = min(best.get(side, found), found)
    return best


def report(title, best):
    (first, _), (second, _) = best.values()
    sides = ", ".join(f"{side} {1e6 * each:,.1f} us (threads: {threads})" for side, (each, threads) in best.items())
    print(f"{title}: {second / first:.2f}x; {sides}")


def save(name, folder):
    """The saved model, and its export."""
    with ok.namespace():
        if name in IMAGES:
            logits = getattr(models, name)(ok.input("images", ("batch", *IMAGES[name])))
            outputs, schema = {"score": nn.softmax(logits)}, None
        else:
            task = PaddleRecJob(job_file(name)).task
            outputs, schema = task.outputs, task.schema
    scope, sample = ok.Scope(), None
    if name == "resnet":  # As initialised, its values would double with every block.
        sample = inputs(name, 2, None)[0]
        for weight in optim.select(outputs["score"], "*.bn3.weight"):
            scope[weight.name] = np.full(weight.shape, 0.2, np.float32)
    saved_model.save(folder / name, outputs, scope, schema)
    return folder / name, ok.export(folder / name, folder / f"{name}.onnx", data=sample).paths[0]


def inputs(name, rows, data):
    if name in IMAGES:
        return [{"images": np.random.default_rng(seed).random((rows, *IMAGES[name]), np.float32)} for seed in range(2)]
    reader = ok.data.SlotReader(clicks(data, "train"), ok.data.SlotSchema(), rows, labelled=False)
    return [
        {key: np.array(batch[key]) for key in ("ids", "dense")} for batch in itertools.islice(reader, DISTINCT_BATCHES)
    ]


def beside_onnx_runtime(name, folder, options):
    saved, exported = save(name, folder)
    runners = {
        "Oarlock": {threads: ok.load(saved, threads=threads).predict for threads in THREADS},
        "ONNX Runtime": {threads: session(exported, threads) for threads in THREADS},
    }
    for rows in BATCHES[name]:
        batches = inputs(name, rows, options.data)
        ours, theirs = (side[1](batches[0]) for side in runners.values())
        np.testing.assert_allclose(ours["score"], theirs[0], 0, 1e-5)
        report(f"{name} at batch {rows}", race(runners, batches, options.seconds))


def exporter(folder, options):
    import torch

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.models import torch_networks

    class Network(torch.nn.Module):
        def __init__(self, function, weights):
            super().__init__()
            self.function, self.weights = function, torch_networks.in_torch_layout(weights)

        def forward(self, images):
            return self.function(images, self.weights).softmax(1)

    for name in IMAGES:
        (saved, exported), path = save(name, folder), folder / "torch.onnx"
        whole = Network(getattr(torch_networks, name), saved_model.read_weights(saved))
        example = torch.zeros(1, *IMAGES[name])
        torch.onnx.export(whole, example, path, input_names=["images"], dynamic_axes={"images": [0]}, dynamo=False)
        files = {"Oarlock's export": exported, "PyTorch's": path}
        runners = {side: {threads: session(file, threads) for threads in THREADS} for side, file in files.items()}
        for rows in BATCHES[name]:
            report(f"{name} at batch {rows}", race(runners, inputs(name, rows, None), options.seconds))


def files(folder, options):
    """Neither rate counts starting up or compiling. A table's training reads and encodes its file once beforehand."""
    import pyarrow.csv
    import pyarrow.parquet
    from tables import read_clicks

    def compare(title, trained, *model_and_data):
        seconds = trained["seconds"] + trained.get("prepare_seconds", 0)
        scored = max(
            oarlock("predict", *model_and_data, "--out", folder / "scores.csv")["rows_per_second"] for _ in range(2)
        )
        line = f"{title}: predict {scored:,.0f} rows a second, {scored * seconds / trained['rows']:.2f}x training"
        print(line + f" ({scored / trained['rows_per_second']:.2f}x its steps alone)" * ("prepare_seconds" in trained))

    text = clicks(options.data, "train")
    for name in ("deepfm", "xdeepfm"):
        settings = [f"runner.train_data_dir={text}", f"runner.model_save_path={folder / 'job'}", "runner.epochs=1"]
        compare(
            f"slot text, {name}",
            oarlock("train", "-m", job_file(name), "-o", *settings, cwd=folder),
            folder / "job/0",
            text,
        )
    table = read_clicks(SHARED / "data" / "criteo" / "train.tsv.gz")
    for ending, write in {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}.items():
        write(table, path := folder / f"clicks.{ending}")
        learning = "--label", "c0", "--model", "deepfm", "--epochs", 1, "--validation", 0
        compare(
            f"{ending}, deepfm",
            oarlock("train", "--data", path, *learning, "--out", folder / ending),
            folder / ending,
            path,
        )


def main():
    parts = {name: partial(beside_onnx_runtime, name) for name in BATCHES} | {"files": files, "exporter": exporter}
    parser = parser_of(__doc__, parts)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    options = parser.parse_args()
    options.data = options.data.resolve()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
