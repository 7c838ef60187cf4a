"""Training on Ray, in a network namespace that has only loopback. Needs Linux and iproute2.

    python benchmarks/cluster.py [speed] [phases] [scale] [accuracy] [kills] [resumes] [table] [--data FOLDER]

speed     one and two one-core workers on xDeepFM, and two on DeepFM beside PyTorch's DDP
phases    the time of a step of two workers, by phase and by way of exchanging
scale     the bytes and CPU times that grow with the workers, and the rates that follow from them
accuracy  test AUC after an epoch of DeepFM, for each way of training
kills     a worker or a table shard killed at a random step, ten times over for each way of training
resumes   the driver killed at a random step, and the run resumed, ten times over
table     the memory of a worker beside a table of 100 million rows
"""

import argparse
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from subprocess import PIPE

import numpy as np
import psutil
from clicks import clicks, job_file
from common import parser_of

sys.path.append(str(Path(__file__).parents[1]))
import oarlock as ok
from oarlock import nn, optim
from oarlock.cluster import Cluster
from oarlock.cluster.session import connected
from oarlock.cluster.shares import Divider, batch_size_of, deferred
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.passes.cut import SHARE, cut
from oarlock.runtime import Engine
from tests.cluster.isolation import is_isolated, isolated, packets_without_a_route

ONE_CORE = Engine(threads=1)
BATCH = 512
COUNTED_ROWS = 200 * BATCH
MOST_RECOVERY_SECONDS = 60
LINK_BYTES_PER_SECOND, HOP_SECONDS = 1.25e9, 50e-6  # Assumed: 10 Gbit/s.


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
        peers = [subprocess.Popen(role("ddp", whole, rank, scratch), stdout=PIPE) for rank in range(2)]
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


def scale(folder):
    def seconds(work, *arguments):
        return min(timeit.repeat(partial(work, *arguments), timer=time.process_time, number=1, repeat=7))

    data = clicks(folder, "train", 102_400)
    places, parse = deferred(reader(data))
    located = list(places)
    for model in ("xdeepfm", "deepfm"):
        job = PaddleRecJob(job_file(model))
        loss, executor = job.task.loss, ok.Executor(threads=1)
        size = batch_size_of(program := ok.Program({"loss": loss}))
        step = cut({"loss": loss}, partial(job.optimizer.updates, loss, None), size)
        update, compute = executor.compile(step.update), executor.compile(step.compute)
        sent = [compute(parse(batch) | {SHARE: 1 / 8}) for batch in located[:8]]
        dense, rows = (sum(sent[0][name].nbytes for name in names) for names in (step.summed, step.listed))
        of_eight = sent[0] | {name: np.concatenate([each[name] for each in sent]) for name in step.listed}
        fixed = seconds(lambda compute=compute: compute(parse(located[0]) | {SHARE: 1.0})) + seconds(update, sent[0])
        updating = max(seconds(update, of_eight) - seconds(update, sent[0]), 0) / 7
        divided = partial(Divider(program, located=True).divided, 1, located[0], size, 1)
        dealing = seconds(list, places) / len(located) + seconds(lambda divided=divided: pickle.dumps(list(divided())))
        print(f"{model}: {dense / 1e6:.2f} MB dense, {rows / 1e6:.2f} MB of rows, {fixed * 1e3:.1f} ms alone")
        print(f"  for each further worker: {updating * 1e3:.2f} ms of update, {dealing * 1e3:.2f} ms at the driver")
        for count in (8, 64, 512):
            reducing = 2 * (count - 1) * (HOP_SECONDS + dense / count / LINK_BYTES_PER_SECOND)
            gathering = (count - 1) * (HOP_SECONDS + rows / LINK_BYTES_PER_SECOND)
            parts = fixed, reducing, gathering, (count - 1) * updating
            total = max(sum(parts), count * dealing)
            terms = " + ".join(f"{part * 1e3:.1f}" for part in parts)
            print(f"  {count} workers: {terms} ms, {count * BATCH / total:,.0f} rows a second, {fixed / total:.0%}")


def accuracy(folder):
    train, test = reader(clicks(folder, "train")), reader(clicks(folder, "test"))

    def outcome():
        brief, whole = job_trainer("deepfm"), job_trainer("deepfm")
        brief.fit(list(islice(train, 5)))
        return brief.scope, whole.fit(train, validation=test).metrics["auc"]

    weights, auc = outcome()
    print(f"one process: test AUC {auc:.4f}")
    layouts = [{"workers": 2}, {"workers": 3, "shared_memory": False}, {"workers": 2, "servers": 1}]
    layouts += [{"workers": 3, "servers": 3}, {"workers": 2, "servers": 2, "dense_on_servers": True}]
    with connected(None, 6, ()):
        for settings in [*layouts, {"workers": 2, "servers": 2, "staleness": 2}]:
            with Cluster(**settings):
                found, found_auc = outcome()
            gap = max(np.abs(found[name] - weights[name]).max() for name in weights)
            print(f"{settings}: weights within {gap:.1e} after five steps, test AUC {found_auc:.4f}")


def counting_job(data):
    """A small DeepFM, and a weight for each row to which each use of that row adds 1. A last slot numbers the rows."""
    schema = ok.data.SlotSchema(id_slots=(*map(str, range(1, 27)), "row"))
    with ok.namespace():
        ids, dense = ok.input("ids", ("batch", 27), "int64"), ok.input("dense", ("batch", 13))
        label = ok.input("label", ("batch",))
        x = nn.Embedding(100_003, 4, weight_init=nn.init.normal(0.01), name="table")(ids[:, :26] % 100_003)
        pairs = 0.5 * (x.sum(1) ** 2 - (x**2).sum(1)).sum(1)
        logits = pairs + nn.MLP([32, 1], name="deep")(ok.concat([x.flatten(1), dense], 1))[:, 0]
    uses = ok.Parameter("uses", (COUNTED_ROWS,), nn.init.constant(0))
    objectives = [
        ok.train.Objective(optim.Adam(0.003), ["table", "deep"]),
        ok.train.Objective(optim.SGD(BATCH), "uses", -uses[ids[:, 26]].mean()),
    ]
    loss, auc = nn.binary_cross_entropy_with_logits(logits, label).mean(), ok.metrics.AUC(nn.sigmoid(logits), label)
    trainer = ok.Trainer(loss, objectives, [auc], threads=1, progress=False)
    return trainer, *(ok.data.SlotReader(Path(data, split), schema, BATCH) for split in ("train", "test"))


def counted_run(data, checkpoints, victim=None, seed=0):
    """Kills the process `victim()` at some moment.

    Gives the AUC, whether each row was used once, the number of recoveries, and the longest wait for a new step.
    """
    trainer, train, test = counting_job(data)
    generator, notices, moments = np.random.default_rng(seed), [], []
    if victim:
        step = generator.integers(1, COUNTED_ROWS // BATCH - 40)
        timer = threading.Timer(generator.uniform(0, 0.03), os.kill, (victim(), signal.SIGKILL))
        trainer.on(ok.train.StepEnded, lambda event: event.step == step and timer.start())
    trainer.on(ok.train.Notice, lambda event: notices.append(event.text))
    trainer.on(ok.train.StepEnded, lambda _: moments.append(time.monotonic()))
    auc = trainer.fit(train, validation=test, checkpoints=ok.train.Checkpoints(checkpoints, 25, True)).metrics["auc"]
    once, wait = bool((abs(trainer.scope["uses"] - 1) < 1e-3).all()), np.diff([*moments, time.monotonic()]).max()
    assert wait <= MOST_RECOVERY_SECONDS, f"training stood still for {wait:.0f} s"
    return auc, once, sum("Recovering" in text for text in notices), wait


def driver(data, checkpoints, address, seed, fate):
    with Cluster(2, servers=1 + (fate == "dies"), address=address):
        print(json.dumps(counted_run(data, checkpoints, os.getpid if fate == "dies" else None, int(seed))))


@contextmanager
def trials(folder):
    """On a running Ray: the data, a maker of empty folders, and a function that sums up runs beside an unbroken one."""

    def tell(title, outcomes):
        aucs, once, recoveries, waits = zip(*outcomes, strict=True)
        print(
            f"{title}: {len(aucs)} runs finished after {sum(recoveries)} recoveries, {sum(once)} used each row once, "
            f"AUC within {max(abs(each - unbroken) for each in aucs):.1e} of {unbroken:.4f}, "
            f"never more than {max(waits):.1f} s without a new step"
        )

    with tempfile.TemporaryDirectory() as scratch, connected(None, 4, ()):
        for split in ("train", "test"):
            with (clicks(folder, split) / "part-0").open(encoding="ascii") as lines:
                numbered = (f"{line.rstrip()} row:{row}\n" for row, line in enumerate(islice(lines, COUNTED_ROWS)))
                Path(scratch, split).write_text("".join(numbered), encoding="ascii")
        fresh = partial(tempfile.mkdtemp, dir=scratch)
        unbroken = counted_run(scratch, fresh())[0]
        yield scratch, fresh, tell


def kills(folder):
    with trials(folder) as (scratch, fresh, tell):
        import ray

        layouts = {" with shards": {"servers": 2}, ", asynchronous": {"servers": 2, "staleness": 2}}
        for title, settings in (layouts | {"": {}, " through Gloo": {"shared_memory": False}}).items():
            with Cluster(2, **settings) as cluster:
                (crew := cluster.crew(ONE_CORE)).muster()
                for kind, actors in (("shard", crew.servers), ("worker", crew.workers))[not crew.servers :]:
                    runs = []
                    for seed in range(10):
                        process = ray.get(actors[seed % 2].identify.remote()).process
                        runs.append(counted_run(scratch, fresh(), lambda process=process: process, seed))
                    tell(f"a {kind} killed{title}", runs)


def resumes(folder):
    with trials(folder) as (scratch, fresh, tell):
        import ray

        runs = []
        for seed in range(10):
            command = role("driver", scratch, fresh(), ray.get_runtime_context().gcs_address, seed)
            assert subprocess.run([*command, "dies"], capture_output=True).returncode == -signal.SIGKILL
            runs.append(json.loads(subprocess.run([*command, "lives"], stdout=PIPE, check=True).stdout))
        tell("the driver killed, and resumed with one shard for two", runs)


def table(folder):
    """Through the command line, with the sample's ids spread over the whole table."""
    peaks = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        with (clicks(folder, "train", 51_200) / "part-0").open(encoding="ascii") as lines:
            spread = re.sub(r"(?<= )(\d+):(\d+)", lambda id_: f"{id_[1]}:{int(id_[2]) * 99_991 % 10**8}", lines.read())
        Path(scratch, "data").write_text(spread, encoding="ascii")
        sizes = "hyper_parameters.sparse_feature_number=100000000", "hyper_parameters.sparse_feature_dim=2"
        places = f"runner.train_data_dir={scratch}/data", f"runner.test_data_dir={scratch}/data"
        command = "-m", "oarlock", "train", "-m", job_file("deepfm"), "-o", *sizes, *places, "--json"
        with psutil.Popen([sys.executable, *command, "--workers=2", "--servers=2"], cwd=scratch, stdout=PIPE) as run:
            while run.poll() is None:
                with suppress(psutil.Error):
                    memory = run.memory_info()
                    peaks |= Counter({"driver, without mapped files": memory.rss - memory.shared})
                    for child in run.children(recursive=True):
                        if kind := re.match(r"ray::(Worker|Server)", child.name()):
                            peaks |= Counter({kind[1].lower(): child.memory_info().rss})
                time.sleep(0.1)
            report = json.loads(run.stdout.read())
    print(f"{report['rows']:,} rows; most memory of a", ", ".join(f"{k} {x / 1e6:,.0f} MB" for k, x in peaks.items()))


def role(name, *arguments):
    return [sys.executable, __file__, "--role", name, *map(str, arguments)]


def main():
    parts = {part.__name__: part for part in (speed, phases, scale, accuracy, kills, resumes, table)}
    parser = parser_of(__doc__, parts)
    parser.add_argument("--data", type=Path, default=Path("clicks"), help="where the generated slot text is kept")
    parser.add_argument("--role", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not is_isolated():
        os.execvp("unshare", isolated(sys.executable, *sys.argv))
    if options.role:
        name, *arguments = options.role
        globals()[name](*arguments)
        return
    for name in options.parts:
        parts[name](options.data.resolve())
    assert not packets_without_a_route(), "something tried to reach beyond this machine"


if __name__ == "__main__":
    main()
