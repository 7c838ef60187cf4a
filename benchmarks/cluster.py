"""Training on Ray, in a network namespace that has only loopback. Needs Linux and iproute2.

    python benchmarks/cluster.py [speed] [phases] [accuracy] [kills] [table] [--data FOLDER]

speed     one and two one-core workers on xDeepFM, and two on DeepFM beside PyTorch's DDP
phases    bytes and time of a step by phase and by way of exchanging, and what follows for more workers
accuracy  test AUC after an epoch of DeepFM, for each way of training
kills     a worker, a table shard and the driver, each killed at a random step, ten times over
table     the memory of a worker beside a table of 100 million rows
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from clicks import clicks, job_file

sys.path.append(str(Path(__file__).parents[1]))
from tests.cluster.isolation import is_isolated, isolated, listeners, packets_without_a_route

import oarlock as ok
from oarlock import nn, optim
from oarlock.cluster import Cluster
from oarlock.cluster.session import connected
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.runtime import Engine

ONE_CORE = Engine(threads=1)
BATCH = 512


def job_trainer(model, *settings):
    job = PaddleRecJob(job_file(model), settings)
    trainer = job.task.trainer(job.optimizer, ok.Scope(seed=job.seed), ONE_CORE)
    trainer.progress = False
    return trainer


def reader(path, batch=BATCH, rows=1_000_001):
    return ok.data.SlotReader(path, ok.data.SlotSchema(table_rows=rows), batch)


def best_rate(model, batches):
    """The better of two epochs, reading and parsing included."""
    trainer = job_trainer(model)
    return max(trainer.fit(batches).rows_per_second for _ in range(2))


def speed(folder):
    short, whole = clicks(folder, "train", 51_200), clicks(folder, "train")
    rates = {}
    with connected(None, 2, ()):
        for workers in (1, 2):
            with Cluster(workers):
                rates[workers] = best_rate("xdeepfm", reader(short))
                if workers == 2:
                    doubled, deepfm = best_rate("xdeepfm", reader(short, 2 * BATCH)), best_rate("deepfm", reader(whole))
    print(f"xDeepFM: one worker {rates[1]:,.0f} rows a second, two {rates[2]:,.0f}: {rates[2] / rates[1]:.2f}x")
    print(f"xDeepFM, two workers with {BATCH} rows each: {doubled:,.0f}: {doubled / rates[1]:.2f}x")
    print(f"xDeepFM, one process with one thread and no Ray: {best_rate('xdeepfm', reader(short)):,.0f}")
    with tempfile.TemporaryDirectory() as scratch:
        peers = [subprocess.Popen(role("ddp", whole, rank, scratch), stdout=subprocess.PIPE) for rank in range(2)]
        peer = min(float(each.communicate()[0]) for each in peers)
    print(f"DeepFM: two workers {deepfm:,.0f} rows a second, PyTorch DDP {peer:,.0f}: {deepfm / peer:.2f}x")


def ddp(data, rank, scratch):
    """One of two ranks of DeepFM, from memory, with one table, sparse gradients and fused Adam."""
    import torch
    from torch.nn import Embedding, Linear, Parameter, ReLU, Sequential

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    os.environ["GLOO_SOCKET_IFNAME"], rank = "lo", int(rank)
    torch.distributed.init_process_group("gloo", init_method=f"file://{scratch}/store", rank=rank, world_size=2)

    class DeepFM(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.numbers = Embedding(1_000_001, 10, sparse=True), Parameter(torch.full((13, 10), 0.03))
            torch.nn.init.normal_(self.table.weight, std=0.03)
            self.deep = Sequential(*(x for n in (351, 400, 400) for x in (Linear(n, 400), ReLU())), Linear(400, 1))

        def forward(self, ids, dense):
            x = torch.cat([self.table(ids), dense[..., None] * self.numbers], 1)
            vectors = x[..., 1:]
            pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1)
            return x[..., 0].sum(1) + pairs + self.deep(vectors.flatten(1))[:, 0]

    model = DeepFM()
    dense_optimizer = torch.optim.Adam([model.numbers, *model.deep.parameters()], fused=True)
    optimizers = dense_optimizer, torch.optim.SparseAdam(list(model.table.parameters()))
    wrapped = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    shares = [{name: torch.from_numpy(x[rank::2].copy()) for name, x in b.items()} for b in islice(reader(data), 140)]
    rates = []
    for _ in range(3):
        started = time.perf_counter()
        for share in shares:
            logits = wrapped(share["ids"], share["dense"])
            torch.nn.functional.binary_cross_entropy_with_logits(logits, share["label"]).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        rates.append(len(shares) * BATCH / (time.perf_counter() - started))
    print(max(rates))


def phases(folder):
    ways = {"shared memory": {}, "Gloo": {}, "tables on a server": {"servers": 1}}
    with connected(None, 3, ()):
        for way, settings in ways.items():
            with Cluster(2, **settings, shared_memory=way != "Gloo") as cluster:
                for model, rows in (("xdeepfm", 25_600), ("deepfm", 102_400)):
                    trainer, batches = job_trainer(model), reader(clicks(folder, "train", rows), 2 * BATCH)
                    trainer.fit(batches)
                    before, report = cluster.seconds, trainer.fit(batches)
                    steps = rows / (2 * BATCH)
                    spent = {name: (x - before.get(name, 0)) / steps * 1e3 for name, x in cluster.seconds.items()}
                    times = ", ".join(f"{name} {x:.2f}" for name, x in spent.items())
                    print(f"{model}, {way}: {report.seconds / steps * 1e3:.2f} ms a step ({times})")


PARTS = [speed, phases]


def role(name, *arguments):
    return [sys.executable, __file__, "--role", name, *map(str, arguments)]


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    parser.add_argument("--role", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not is_isolated():
        os.execvp("unshare", isolated(sys.executable, *sys.argv))
    sys.stdout.reconfigure(line_buffering=True)
    if options.role:
        name, *arguments = options.role
        globals()[name](*arguments)
        return
    for name in options.parts:
        parts[name](options.data.resolve())
    assert not packets_without_a_route(), "something tried to reach beyond this machine"


if __name__ == "__main__":
    main()
