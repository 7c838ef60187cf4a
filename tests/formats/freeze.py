"""Makes the frozen folders of one format version: `python -m tests.formats.freeze tests/formats/version-2`.

Run it once, when a new version of a format is made. The folders of earlier versions are never made again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import oarlock as ok
from oarlock import nn, optim
from oarlock.data import ArrayBatches, SlotReader
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.running import train_job
from oarlock.jobs.tables import train_table
from oarlock.jobs.tables.job_file import read_job
from oarlock.runtime import Engine
from oarlock.train import folders
from tests.formats.sources import write_rows, write_slot_job, write_table_job

REFERENCE = Engine(backend="reference")
MODELS = (
    "deepfm/model",
    "deepfm/checkpoints/step-10",
    "table/model",
    "table/checkpoints/step-12",
    "table/float16",
    "table/int8",
    "images/checkpoints/step-4",
    "words/checkpoints/step-4",
)


def images():
    """A loss, its outputs, and batches. They use no random numbers, whose streams NumPy may change."""
    pixels, labels = ok.input("pixels", ("batch", 1, 6, 6)), ok.input("labels", ("batch",), "int64")
    maps = nn.relu(nn.BatchNorm()(nn.Conv2d(3, 3)(pixels)))
    logits = nn.Linear(2)(nn.max_pool(maps, 2).reshape(pixels.shape[0], 12))
    rows = {
        "pixels": np.float32(np.arange(12 * 36) ** 2 % 17 / 8 - 1).reshape(12, 1, 6, 6),
        "labels": np.arange(12) % 2,
    }
    return nn.cross_entropy(logits, labels).mean(), {"logits": logits}, ArrayBatches(rows, 4)


def words():
    tokens, labels = ok.ragged_input("words", (), "int64"), ok.input("labels", ("batch",), "int64")
    logits = nn.Linear(2)(nn.GRU(3)(tokens.map(nn.Embedding(7, 3)))[1][0])
    batches = [{"words": [[first, 2, 5], [], [6], [4, first]], "labels": [0, 1, 1, first % 2]} for first in range(3)]
    return nn.cross_entropy(logits, labels).mean(), {"logits": logits}, batches


NETWORKS = {"images": images, "words": words}


def fit_network(name, checkpoints):
    """Two epochs of three steps, from the newest checkpoint if there is one."""
    with ok.namespace():
        loss, outputs, batches = NETWORKS[name]()
    trainer = ok.Trainer(loss, optim.SGD(0.1, momentum=0.9), outputs=outputs, progress=False, **REFERENCE.options)
    report = trainer.fit(batches, 2, checkpoints=ok.Checkpoints(checkpoints, 4, resume=True))
    return report, checkpoints / "step-6"


def fit_slots(folder, out):
    job = PaddleRecJob(folder / "config.yaml", [f"runner.model_save_path={out}"])
    return train_job(job, REFERENCE, save_every=5, resume=True)[0], out / "1"


def update(kind, root, out):
    data, options = ("test", {}) if kind == "deepfm" else ("later.csv", {"validation": 0, "epochs": 1})
    return ok.update(root / kind / "model", root / kind / data, out, engine=REFERENCE, progress=False, **options).path


def scores(path, kind, root, **options):
    """Of a model of this kind, on the rows that go with it."""
    model = ok.load(path, threads=1, **options)
    if kind == "table":
        outputs = model.score(root / kind / "test.csv")
    elif kind == "deepfm":
        outputs = model.predict(next(iter(SlotReader(root / kind / "test", model.schema, 100))))
    else:
        with ok.namespace():
            outputs = model.predict(next(iter(NETWORKS[kind]()[2])))
    return {name: array.astype(str).astype(float).tolist() for name, array in outputs.items()}


def freeze(root, scratch):
    root.mkdir()
    write_slot_job(root / "deepfm")
    ended = {"deepfm": fit_slots(root / "deepfm", scratch / "deepfm")[1]}
    shutil.copytree(ended["deepfm"], root / "deepfm/model", ignore=shutil.ignore_patterns(folders.REPORT))
    shutil.copytree(scratch / "deepfm/checkpoints/step-10", root / "deepfm/checkpoints/step-10")

    job, model = read_job(write_table_job(root / "table")), root / "table/model"
    train_table(job, model, engine=REFERENCE, checkpoints_at=str(root / "table/checkpoints"))
    (model / folders.REPORT).unlink()
    write_rows(root / "table/later.csv", 40, seed=3, items=12)
    for storage in ("float16", "int8"):
        ok.shrink(model, root / "table" / storage, storage)

    for name in NETWORKS:
        ended[name] = fit_network(name, scratch / name)[1]
        shutil.copytree(scratch / name / "step-4", root / name / "checkpoints/step-4")

    updated = {kind: update(kind, root, scratch / f"updated-{kind}") for kind in ("deepfm", "table")}
    paths = {name: root / name for name in MODELS} | {f"{kind}/resumed": path for kind, path in ended.items()}
    paths |= {f"{kind}/updated": path for kind, path in updated.items()}
    found = {name: scores(path, name.partition("/")[0], root, backend="reference") for name, path in paths.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(outputs)}" for name, outputs in found.items())
    (root / "scores.json").write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())


if __name__ == "__main__":
    # The checkpoints are always to count as another version's, which may build its layers from other ops.
    with tempfile.TemporaryDirectory() as folder, patch("oarlock.train.checkpoints.VERSION", "frozen"):
        freeze(Path(sys.argv[1]), Path(folder))
