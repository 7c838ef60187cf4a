"""The measured parts of gpu.py, which runs this once for each. It fails where a target is missed."""

import argparse
import itertools
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_peers
import numpy as np
import PIL.Image
import torch
from clicks import clicks, job_file, train
from common import SHARED, compared, oarlock

import oarlock as ok
from oarlock.data import images
from oarlock.jobs.paddlerec import PaddleRecJob

TARGETS = {"xdeepfm": 5, "deepfm": 2, "dlrm": 2, "mlp": 2, "resnet50": 0.9}
MOST_LOST = 0.002
HELD = 20


class Bench:
    def __init__(self, folder, precision, tiny):
        self.folder, self.tiny = folder, tiny
        self.engine = {"backend": "torch", "device": "cpu" if tiny else "cuda", "precision": precision}
        self.flags = [f"--{name}={value}" for name, value in self.engine.items()]

    def from_memory(self, trainer, batches, steps):
        first = trainer.fit(batches)  # Long enough to be fused.
        print(f"Oarlock compiled in {first.compile_seconds:.0f} s")
        return max(trainer.fit(batches * (1 if self.tiny else steps // HELD)).rows_per_second for _ in range(2))

    def held(self, batches):
        return [
            {name: np.array(x) for name, x in each.items()}
            for each in itertools.islice(batches, 2 if self.tiny else HELD)
        ]

    def click_settings(self):
        return [f"runner.{role}_batch_size=16" for role in ("train", "infer")] * self.tiny

    def click_speed(self, name):
        data = clicks(self.folder, "train", 64 if self.tiny else None)
        for copy in range(1, 1 if self.tiny else 10):
            shutil.copy(data / "part-0", data / f"copy-{copy}")
        job = PaddleRecJob(job_file(name), [f"runner.train_data_dir={data}", *self.click_settings()])
        batches = self.held(job.reader("train"))
        trainer = ok.Trainer(job.task.loss, job.optimizer, job.task.metrics, progress=False, **self.engine)
        files = train(name, data, *self.click_settings(), *self.flags)
        return batches, self.from_memory(trainer, batches, 4000), files["rows_per_second"]

    def mnist(self, *flags):
        size = ["--batch-size", 6000, "--num-epochs", 1] * self.tiny
        return oarlock("demo", "mnist", "--data-dir", SHARED / "data" / "mnist", *size, *self.flags, *flags)

    def mlp_speed(self, _):
        pixels, labels = ok.input("images", ("batch", 1, 28, 28), "uint8"), ok.input("labels", ("batch",), "int64")
        loss = ok.nn.cross_entropy(ok.models.mlp(pixels.astype("float32") / 256), labels).mean()
        trainer = ok.Trainer(loss, ok.optim.SGD(0.01, 0.9, weight_decay=1e-5), progress=False, **self.engine)
        batches = self.held(ok.data.ArrayBatches(ok.data.datasets.mnist("test", SHARED / "data" / "mnist"), 128))
        return batches, self.from_memory(trainer, batches, 10_000), self.mnist()["rows_per_second"]

    def resnet_speed(self, _):
        rows, side, files = (2, 32, 4) if self.tiny else (128, 224, 128 * 40)
        generator = np.random.default_rng(0)
        for number in range(files):
            (path := self.folder / str(number % 10) / f"{number}.jpg").parent.mkdir(exist_ok=True)
            blots = PIL.Image.fromarray(generator.integers(256, size=(24, 32, 3), dtype=np.uint8))
            blots.resize((side * 3 // 2, side * 8 // 7)).save(path)

        def sample(row, generator):
            crop = images.random_flip(images.random_crop(images.load(row["path"]), side, generator), generator)
            return {"images": crop, "labels": row["label"]}

        reader = ok.data.ImageFolder(self.folder, shuffle=True).map(sample, threads=12, seed=0).batch(rows).prefetch(4)
        pixels, labels = ok.input("images", ("batch", side, side, 3), "uint8"), ok.input("labels", ("batch",), "int64")
        logits = ok.models.resnet(pixels.transpose(0, 3, 1, 2).astype("float32") / 256)
        optimizer = ok.optim.SGD(1e-3, 0.9, weight_decay=1e-4)
        trainer = ok.Trainer(ok.nn.cross_entropy(logits, labels).mean(), optimizer, progress=False, **self.engine)
        batches = self.held(reader)
        return batches, self.from_memory(trainer, batches, 100), trainer.fit(reader).rows_per_second

    def speed(self, name):
        measure = {"mlp": self.mlp_speed, "resnet50": self.resnet_speed}.get(name, self.click_speed)
        batches, from_memory, from_files = measure(name)
        print(f"Oarlock: {from_memory:,.0f} a second from memory, {from_files:,.0f} from files")
        best = gpu_peers.best_rate(name, batches, self.engine["device"], self.engine["precision"], self.tiny)
        for source, rate in ("memory", from_memory), ("files", from_files):
            print(f"{name} from {source}: {compared(rate, {'PyTorch': best})}; the target is {TARGETS[name]}x")
        return from_memory >= TARGETS[name] * best

    def accuracy(self):
        data, test = (clicks(self.folder, split, 64 if self.tiny else None) for split in ("train", "test"))

        def measure(name, precision):
            if name == "mlp":
                return self.mnist(f"--precision={precision}")["metrics"]["accuracy"]
            settings = [f"runner.test_data_dir={test}", *self.click_settings(), *self.flags, f"--precision={precision}"]
            return train(name, data, *settings)["metrics"]["auc"]

        names = ["deepfm", "mlp", *["xdeepfm"] * (not self.tiny)]
        runs = list(itertools.product(names, ["float32", "bfloat16", *["float16"] * (not self.tiny)]))
        with ThreadPoolExecutor(1 if self.tiny else len(runs)) as pool:  # Nothing here is timed.
            found = dict(zip(runs, pool.map(measure, *zip(*runs, strict=True)), strict=True))
        changes = {(name, precision): value - found[name, "float32"] for (name, precision), value in found.items()}
        for run, change in changes.items():
            print(*run, f"{found[run]:.4f} ({change:+.4f})")
        return max(map(abs, changes.values())) <= MOST_LOST


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", *TARGETS])
    parser.add_argument("precision")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    print("CPU tensors" if options.tiny else torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.precision, options.tiny)
        is_met = bench.accuracy() if options.part == "accuracy" else bench.speed(options.part)
    sys.exit(0 if is_met or options.tiny else 1)


if __name__ == "__main__":
    main()
