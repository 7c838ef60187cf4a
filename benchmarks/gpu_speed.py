"""Training speed on a GPU, for gpu.py. It fails where a target is missed.

Compiling takes minutes, so every contestant has a process of its own, and all of them compile at once. They are then
timed one at a time, while the others sleep.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import active_children, get_context
from pathlib import Path

import gpu_peers
import numpy as np
import PIL.Image
import torch
from clicks import clicks, job_file
from common import SHARED, compared

import oarlock as ok
from oarlock.data import images
from oarlock.jobs.paddlerec import PaddleRecJob

TARGETS = {"xdeepfm": 5, "deepfm": 2, "dlrm": 2, "mlp": 2, "resnet50": 0.9}
HELD = 20
FROM_MEMORY, FROM_FILES, _BRIEFLY = "Oarlock from memory", "Oarlock from files", "for a profile"


def write_clicks(folder, tiny):
    data = clicks(folder, "train", 64 if tiny else None)
    for copy in range(1, 1 if tiny else 10):
        shutil.copy(data / "part-0", data / f"copy-{copy}")
    return data


def write_photos(folder, tiny):
    side, generator = 32 if tiny else 224, np.random.default_rng(0)
    for number in range(4 if tiny else 128 * 40):
        (path := folder / "photos" / str(number % 10) / f"{number}.jpg").parent.mkdir(exist_ok=True, parents=True)
        blots = PIL.Image.fromarray(generator.integers(256, size=(24, 32, 3), dtype=np.uint8))
        blots.resize((side * 3 // 2, side * 8 // 7)).save(path)
    return folder / "photos"


def click_job(name, data, tiny):
    job = PaddleRecJob(job_file(name), [f"runner.train_data_dir={data}", *["runner.train_batch_size=16"] * tiny])
    return job.reader("train"), lambda: (job.task.loss, job.optimizer, job.task.metrics)


def mnist_job(_, data, tiny):
    def model():
        pixels, labels = ok.input("images", ("batch", 1, 28, 28), "uint8"), ok.input("labels", ("batch",), "int64")
        loss = ok.nn.cross_entropy(ok.models.mlp(pixels.astype("float32") / 256), labels).mean()
        return loss, ok.optim.SGD(0.01, 0.9, weight_decay=1e-5)

    return ok.data.ArrayBatches(ok.data.datasets.mnist("test" if tiny else "train", data), 128, shuffle=True), model


def photo_job(_, data, tiny):
    rows, side = (2, 32) if tiny else (128, 224)

    def sample(row, generator):
        crop = images.random_flip(images.random_crop(images.load(row["path"]), side, generator), generator)
        return {"images": crop, "labels": row["label"]}

    def model():
        pixels, labels = ok.input("images", ("batch", side, side, 3), "uint8"), ok.input("labels", ("batch",), "int64")
        logits = ok.models.resnet(pixels.transpose(0, 3, 1, 2).astype("float32") / 256)
        return ok.nn.cross_entropy(logits, labels).mean(), ok.optim.SGD(1e-3, 0.9, weight_decay=1e-4)

    return ok.data.ImageFolder(data, shuffle=True).map(sample, threads=12, seed=0).batch(rows).prefetch(4), model


_runs = {}
"""In a contestant's process: functions that train for a while, and give the samples a second."""


def prepare(name, way, data, options):
    started = time.perf_counter()
    reader, model = {"mlp": mnist_job, "resnet50": photo_job}.get(name, click_job)(name, data, options.tiny)
    first = itertools.islice(reader, 2 if options.tiny else HELD)
    batches = [{key: np.array(x) for key, x in batch.items()} for batch in first]
    device, seconds = ("cpu", 0) if options.tiny else ("cuda", 0.5)
    if way is None:
        trainer = ok.Trainer(*model(), progress=False, backend="torch", device=device, precision=options.precision)
        trainer.fit(batches)  # Long enough to be fused.
        laps = 1 if options.tiny else {"resnet50": 1, "mlp": 400}.get(name, 100)
        _runs[FROM_MEMORY] = lambda: trainer.fit(batches * laps).rows_per_second
        _runs[FROM_FILES] = lambda: trainer.fit(reader).rows_per_second
        _runs[_BRIEFLY] = lambda: trainer.fit(batches)
    else:
        _runs[f"PyTorch, {', '.join(way)}"] = gpu_peers.prepared(name, way, batches, device, options.precision, seconds)
    return time.perf_counter() - started


def measure():
    return {label: max(run(), run()) for label, run in _runs.items() if label != _BRIEFLY}


def kernels():
    with torch.profiler.profile() as profile:
        _runs[_BRIEFLY]()
    return profile.key_averages().table("self_device_time_total", row_limit=300, max_name_column_width=130)


def report(name, rates):
    theirs = [rate for label, rate in rates.items() if label not in (FROM_MEMORY, FROM_FILES)]
    if FROM_MEMORY not in rates or not theirs:
        return False
    for label in FROM_MEMORY, FROM_FILES:
        print(f"{name}, {label}: {compared(rates[label], {'PyTorch': max(theirs)})}; the target is {TARGETS[name]}x")
    return rates[FROM_MEMORY] >= TARGETS[name] * max(theirs)


def contest(options, folder):
    writers = {"mlp": lambda *_: SHARED / "data" / "mnist", "resnet50": write_photos}
    sources = {name: writers.get(name, write_clicks) for name in options.models}
    data = {write: write(folder, options.tiny) for write in set(sources.values())}
    entries = [(name, way) for name in sources for way in [None, *gpu_peers.ways(name, options.tiny) * options.peers]]
    pools = {entry: ProcessPoolExecutor(1, get_context("spawn")) for entry in entries}
    ready = {entry: pool.submit(prepare, *entry, data[sources[entry[0]]], options) for entry, pool in pools.items()}
    is_whole = not wait(ready.values(), options.patience).not_done
    print("Every contestant has compiled" if is_whole else "Some are still compiling, which may slow the others")
    rates = {name: {} for name in sources}
    for (name, way), pool in pools.items():
        try:
            seconds = ready[name, way].result(0)
            for label, rate in pool.submit(measure).result().items():
                print(f"{name}, {label}: {rate:,.0f} a second, after {seconds:.0f} s of compiling")
                rates[name][label] = rate
            if options.profile and way is None:
                (options.profile / f"{name}.txt").write_text(pool.submit(kernels).result(), encoding="utf-8")
        except Exception as error:  # The others' figures are still wanted.
            print(f"{name}, {way or 'Oarlock'} failed: {error!r} {error.__cause__ or ''}")
            is_whole = False
    for child in active_children():
        child.kill()
    return all([is_whole, *(report(name, found) for name, found in rates.items())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=lambda names: names.split(","), default=list(TARGETS))
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--patience", type=float, help="seconds to wait for the compiling")
    parser.add_argument("--profile", type=Path, help="a folder for the time of each of Oarlock's kernels")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    print("CPU tensors" if options.tiny else torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if contest(options, Path(folder)) or options.tiny else 1)


if __name__ == "__main__":
    main()
