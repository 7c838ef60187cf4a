"""The behaviour, multi-task and retrieval models' part of zoo.py."""

import csv
import gzip
import itertools
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import SHARED, oarlock

import oarlock as ok
from oarlock.data import SlotSchema
from oarlock.features import Fields, IdField, Layout, ListField
from oarlock.models import RETRIEVERS, ZOO, slot_layout

BEHAVIOUR = "din", "dien", "bst"
MULTITASK = "shared_bottom", "mmoe", "ple", "esmm"
HISTORY, USERS, ITEMS = 20, 22_363, 12_101


@cache
def sequences():
    """Each user's items in Amazon Beauty, oldest first, counted from 0."""
    with gzip.open(SHARED / "data" / "amazon-sequences" / "Beauty.txt.gz", "rt", encoding="utf-8") as file:
        return [[int(item) - 1 for item in line.split()[1:]] for line in file]


def events(part):
    """(user, history, item). A user's last item is for testing, and the one before it for validation."""
    places = {"train": slice(1, -2), "validation": slice(-2, -1), "test": slice(-1, None)}[part]
    return [
        (user, items[:place][-HISTORY:], items[place])
        for user, items in enumerate(sequences())
        for place in range(len(items))[places]
    ]


def event_batches(name, size, count=50):
    generator, rows, batches = np.random.default_rng(0), events("train"), []
    item = IdField("item", 0, ITEMS, "item")
    if name.startswith("ncf"):
        layout = Layout((item, IdField("user", ITEMS, USERS)))
    else:
        layout = Layout((item,), (), (ListField("history", 0, ITEMS, max_length=HISTORY, history_of="item"),))
    for chosen in generator.permutation(len(rows))[: size * count].reshape(count, size):
        users, histories, items = zip(*(rows[each] for each in chosen), strict=True)
        batch = {"ids": np.column_stack([items, ITEMS + np.array(users)])[:, : len(layout.ids)].copy()}
        if layout.lists:
            batch |= {
                "history.rows": np.concatenate(histories),
                "history.offsets": np.cumsum([0, *map(len, histories)]),
            }
        batches.append(batch | {"labels": generator.integers(2, size=(size, 1)).astype("float32")})
    return layout, batches


def program_and_batches(name, size, click_batches):
    if name in MULTITASK:
        layout, batches = slot_layout(SlotSchema().table_rows), click_batches()
        for batch in batches:
            batch["labels"] = np.column_stack([batch["label"], batch["label"] * (batch["ids"][:, 0] % 2 == 0)])
    else:
        layout, batches = event_batches(name, size)
    if name in RETRIEVERS:
        loss = RETRIEVERS[name](Fields(layout)).losses.mean()
    else:
        labels = ok.input("labels", ("batch", batches[0]["labels"].shape[1]))
        logits = ZOO[name](fields := Fields(layout), labels.shape[1])
        loss = sum(map(ok.mean, fields.losses), ok.nn.binary_cross_entropy_with_logits(logits, labels).mean())
    return ok.Program({"loss": loss}, ok.optim.Adam().updates(loss)), loss, layout, batches


def steps(name, size, click_batches):
    """PyTorch's batches are padded and indexed beforehand, so its time leaves that out."""
    import torch
    from torch.nn import functional

    from tests.models import torch_beyond_ranking as peers

    program, loss, layout, batches = program_and_batches(name, size, click_batches)
    w = {each.name: torch.tensor(each.first_contents(0), requires_grad=True) for each in ok.parameters(loss)}
    table, dense = [w["id_vectors.weight"]], [weight for key, weight in w.items() if key != "id_vectors.weight"]
    optimizers = torch.optim.SparseAdam(table), torch.optim.Adam(dense, fused=True)
    tensors = ({key: torch.tensor(array) for key, array in batch.items()} for batch in batches)
    inputs = itertools.cycle([peers.Inputs(batch, layout, sparse=True, training=True) for batch in tensors])

    def log_loss(w, x):
        if name == "esmm":
            return functional.binary_cross_entropy(peers.funnel(w, x), x.batch["labels"])
        if name == "dien":
            logits, auxiliary = peers.dien_and_auxiliary(w, x)
            return functional.binary_cross_entropy_with_logits(logits, x.batch["labels"]) + 0.03 * auxiliary.mean()
        return functional.binary_cross_entropy_with_logits(peers.MODELS[name](w, x), x.batch["labels"])

    losses = {
        "ncf_retrieval": peers.ncf_losses,
        "two_tower": partial(peers.two_tower, counts=torch.zeros(ITEMS)),
        "mind": partial(peers.mind, counts=torch.zeros(ITEMS), start=torch.randn(HISTORY, 4)),
    }.get(name, log_loss)

    def theirs(_):
        losses(w, next(inputs)).mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return ok.Executor().compile(program), theirs, batches


def write_rows(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_data(folder):
    """Beauty as chosen items and as clicks, with a uniform negative for each. Census-income with two labels."""
    generator = np.random.default_rng(0)
    for part in ("train", "validation", "test"):
        rows = [(user, "|".join(map(str, history)), item) for user, history, item in events(part)]
        write_rows(folder / f"chosen-{part}.csv", ["user", "history", "item"], rows)
        clicks = [(history, *pair) for _, history, item in rows for pair in ((item, 1), (generator.integers(ITEMS), 0))]
        write_rows(folder / f"clicks-{part}.csv", ["history", "item", "click"], clicks)
    with gzip.open(SHARED / "data" / "census-income" / "census-income.test.gz", "rt", encoding="utf-8") as file:
        people = list(csv.reader(file, skipinitialspace=True))
    # As in the MMoE paper, education and marital status are not features. ESMM's labels must be a funnel.
    kept, rows = [place for place in range(41) if place not in (4, 7)], []
    for person in people:
        rich, married = person[41].startswith("5"), person[7] != "Never married"
        rows.append([*(person[place] for place in kept), int(married), int(rich), int(married and rich)])
    header = [*(f"x{place}" for place in kept), "married", "rich", "both"]
    write_rows(folder / "census-train.csv", header, (row for place, row in enumerate(rows) if place % 5))
    write_rows(folder / "census-test.csv", header, rows[::5])


def scores(names):
    """`oarlock train --data` with its defaults, each family after its baseline."""

    def train(title, model, data, *options):
        start, files = time.perf_counter(), ["--data", f"{data}-train.csv", "--test", f"{data}-test.csv"]
        files += ["--validation", f"{data}-validation.csv"] if data != "census" else []
        metrics = oarlock("train", *files, "--model", model, "--out", "model", *options, cwd=folder)["metrics"]
        shown = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items() if "logloss" not in name)
        print(f"{title:<14}{shown}, {time.perf_counter() - start:.0f} s")

    def census(title, model, *labels):
        roles = [("--label" if name in labels else "--ignore", name) for name in ("married", "rich", "both")]
        train(title, model, "census", *itertools.chain(*roles))

    history = (
        "-o",
        "features.history.kind=history",
        "features.history.of=item",
        f"features.history.max_length={HISTORY}",
    )
    if not set(names) & set(NAMES):
        return
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        if chosen := [name for name in names if name in (*BEHAVIOUR, "ncf")]:
            for title, model in {"mean pooling": "dnn", **{name: name for name in chosen}}.items():
                train(
                    title,
                    model,
                    "clicks",
                    "--label",
                    "click",
                    *history,
                    "features.item.kind=category",
                    "features.item.min_count=1",
                )
        if chosen := [name for name in names if name in MULTITASK]:
            for label in ("married", "rich", "both"):
                census(f"lr, {label}", "lr", label)
            for name in chosen:
                census(name, name, "married", "both" if name == "esmm" else "rich")
        if chosen := [name for name in names if name in RETRIEVERS]:
            popular = dict(Counter(item for *_, item in events("train")).most_common(20))
            print(f"popularity    recall@20 {np.mean([item in popular for *_, item in events('test')]):.4f}")
            for name in chosen:
                train(name, name, "chosen", "--label", "item", "--ignore", "user", *history)


JOBS = {
    "din": ("rank/din", "train_data", "train_data"),
    "dien": ("rank/dien", "train_data", "train_data"),
    "bst": ("rank/bst", "train_data", "train_data"),
    "shared_bottom": ("multitask/share_bottom", "train", "test"),
    **{name: (f"multitask/{name}", "train", "test") for name in ("mmoe", "ple", "esmm")},
    "ncf": ("recall/ncf", "train", "test"),
    "mind": ("recall/mind", "train", "valid"),
}


def jobs(names):
    """The full-size jobs save up to 100 models, some of 300 MB, so they run for one epoch."""
    for folder, train, test in (JOBS[name] for name in names if name in JOBS):
        keys = f"train_data_dir=data/{train} test_data_dir=data/{test} epochs=1 infer_start_epoch=0 infer_end_epoch=1"
        for job, pairs in (("config.yaml", []), ("config_bigdata.yaml", keys.split())):
            arguments = [
                "-m",
                SHARED / "paddlerec" / "models" / folder / job,
                *(f"--opt=runner.{pair}" for pair in pairs),
            ]
            with tempfile.TemporaryDirectory() as scratch:
                for command in ("train", "evaluate"):
                    report = oarlock(command, *arguments, cwd=scratch)
            print(f"{folder}/{job}: {report['rows']} rows, {report['metrics']}")


NAMES = [*BEHAVIOUR, *MULTITASK, "ncf", *RETRIEVERS]
