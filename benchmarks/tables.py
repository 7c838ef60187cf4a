"""From a raw table to a model: accuracy, speed and memory.

    python benchmarks/tables.py [accuracy] [speed] [waiting] [sparse] [memory] [defaults] [creep] [--scale 0.1]

Needs the `bench` extra and the reference data. `memory` and `defaults` need 13 GB of disk, and `sparse` 10 GB
of memory.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from common import SHARED, finished, oarlock, parser_of

import oarlock as ok
from oarlock import nn, optim
from oarlock.features import Fields, IdField, Layout
from oarlock.features.fitting import fit
from oarlock.features.shuffling import PieceBatches
from oarlock.jobs.tables import Reading, TableJob
from oarlock.jobs.tables.recipe import Recipe, make_trainer
from oarlock.jobs.tables.tasks import build_task
from oarlock.runtime import Engine

CRITEO = SHARED / "data" / "criteo"
COLUMNS = [f"c{place}" for place in range(40)]
UNNAMED = ("--no-header", "--label", "c0")
TABS = pyarrow.csv.ParseOptions(delimiter="\t")
NAMES = pyarrow.csv.ReadOptions(column_names=COLUMNS)
TEXT = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(COLUMNS[14:], pa.string()))


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def read_clicks(path):
    return pyarrow.csv.read_csv(path, NAMES, TABS, TEXT)


def write_clicks(path, rows):
    """Criteo's rows over and over. In each copy, 80% of the ids that the sample has once are new, so that distinct
    ids keep coming as in a real log. Eight bytes are overwritten in place for each, which is quick.
    """
    table = read_clicks(CRITEO / "train.tsv.gz")
    text = np.frombuffer(gzip.decompress((CRITEO / "train.tsv.gz").read_bytes()), np.uint8).copy()
    ends = np.flatnonzero((text == ord("\t")) | (text == ord("\n"))).reshape(len(table), len(COLUMNS))
    random, starts = np.random.default_rng(0), []
    for place in range(14, len(COLUMNS)):
        codes = table[place].combine_chunks().dictionary_encode().indices.to_numpy()
        lone = (np.bincount(codes)[codes] == 1) & (ends[:, place] - ends[:, place - 1] == 9)
        starts.append(ends[lone & (random.random(len(codes)) < 0.8), place] - 8)
    starts = np.sort(np.concatenate(starts))
    words = np.ndarray(len(text) - 7, np.uint64, text, strides=(1,))
    with path.open("wb") as file:
        for done in range(0, rows, len(table)):
            file.write(text[: ends[min(rows - done, len(table)) - 1, -1] + 1])
            words[starts] = np.frombuffer(random.bytes(4 * len(starts)).hex().encode(), np.uint64)
    return path


def lightgbm_score(train, test, label, regression):
    """Its defaults, stopped early on a tenth of the training rows."""
    import lightgbm
    from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

    both, columns, categories = pa.concat_tables([train, test]).combine_chunks(), [], []
    for name in both.column_names:
        column = both[name].chunk(0)
        if text := column.type == pa.string():
            column = column.dictionary_encode().indices
        if name == label:
            y = column.to_numpy()
        else:
            categories += [len(columns)] * text
            columns.append(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    x, place = np.array(columns).T, np.arange(len(both))
    tested = place >= len(train)
    held = ~tested & (place % 10 == 0)
    fitting = lightgbm.Dataset(x[~tested & ~held], y[~tested & ~held], categorical_feature=categories)
    model = lightgbm.train(
        {"objective": "regression" if regression else "binary", "verbose": -1},
        fitting,
        2000,
        [fitting.create_valid(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    guesses = model.predict(x[tested])
    if regression:
        return {"rmse": root_mean_squared_error(y[tested], guesses)}
    return {"auc": roc_auc_score(y[tested], guesses), "logloss": log_loss(y[tested], guesses)}


def every_fifth_apart(source, header, folder):
    lines = gzip.decompress(source.read_bytes()).splitlines(keepends=True)
    head, rows = lines[:header], lines[header:]
    paths = folder / f"{source.parent.name}-train.csv", folder / f"{source.parent.name}-test.csv"
    for path, tested in zip(paths, (False, True), strict=True):
        path.write_bytes(b"".join(head + [row for place, row in enumerate(rows) if (place % 5 == 4) == tested]))
    return paths


def accuracy(folder, scale):
    """The defaults beside LightGBM's, timed from the command's start to its end, with an empty cache."""
    census = every_fifth_apart(SHARED / "data/census-income/census-income.test.gz", False, folder)
    housing = every_fifth_apart(SHARED / "data/california-housing/housing.csv.gz", True, folder)
    census_names = pyarrow.csv.ReadOptions(column_names=[f"c{place}" for place in range(42)])
    for name, (train, test), label, read in (
        ("Criteo", (CRITEO / "train.tsv.gz", CRITEO / "test.tsv.gz"), "c0", read_clicks),
        ("Census income", census, "c41", lambda path: pyarrow.csv.read_csv(path, census_names)),
        ("California housing", housing, "median_house_value", pyarrow.csv.read_csv),
    ):
        regression = label == "median_house_value"
        options = ["--data", train, "--test", test, "--label", label, "--header" if regression else "--no-header"]
        ours, seconds = timed(lambda: oarlock("train", *options, "--out", folder / "model"))  # noqa: B023
        theirs, their_seconds = timed(lambda: lightgbm_score(read(train), read(test), label, regression))  # noqa: B023
        both = ", ".join(f"{key} {ours['metrics'][key]:.6g} (LightGBM {score:.6g})" for key, score in theirs.items())
        print(f"{name}: {both}, in {seconds:.1f} s (LightGBM {their_seconds:.1f} s)")


def vowpal_wabbit_rates(table, folder):
    """Rows a second from its own text format, and then from its cache."""
    import vowpalwabbit

    cells = [pc.if_else(pc.equal(table["c0"], 1), "1 |", "-1 |")]
    for place, name in enumerate(COLUMNS[1:], 1):
        values = pc.round(pc.log1p(pc.abs(table[name])), 3).cast(pa.string()) if place < 14 else table[name]
        cells.append(pc.binary_join_element_wise(name, values, ":" if place < 14 else "="))
    lines = pc.binary_join_element_wise(*cells, " ", null_handling="skip")
    plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(pa.table([lines], ["line"]), folder / "clicks.vw", plain)
    options = ["--quiet", "--loss_function=logistic", "-b22", f"--cache_file={folder / 'clicks.cache'}"]

    def train():
        vowpalwabbit.Workspace(arg_list=[*options, f"--data={folder / 'clicks.vw'}"]).finish()

    return len(table) / timed(train)[1], len(table) / timed(train)[1]


def speed(folder, scale):
    """Fitting features on raw TSV, and logistic regression from the cache."""
    path = write_clicks(folder / "clicks.tsv", rows := int(2_000_000 * scale))
    job = TableJob(path, "c0", reading=Reading(header=False))
    fit(sample := job.open(write_clicks(folder / "few.tsv", 1000)), job.spec(sample))  # Loads the kernels.
    bare = timed(lambda: sum(map(len, pyarrow.csv.open_csv(path, NAMES, TABS, TEXT))))[1]
    table, threaded = timed(lambda: read_clicks(path))
    fitting = timed(lambda: fit(raw := job.open(path), job.spec(raw), validation_share=0.1))[1]
    command = ["train", "--data", path, *UNNAMED, "--model", "lr", "--epochs", 2, "--out", folder / "model"]
    first, again = oarlock(*command), oarlock(*command)
    from_text, from_cache = vowpal_wabbit_rates(table, folder)
    for what, rate in {
        "PyArrow's bare read, streaming": rows / bare,
        "PyArrow's bare read, whole file on all cores": rows / threaded,
        "Inferring and fitting features": rows / fitting,
        "Inferring, fitting, encoding and writing the cache": rows / first["prepare_seconds"],
        "Logistic regression from the cache": again["rows_per_second"],
        "Vowpal Wabbit from its text, writing its cache": from_text,
        "Vowpal Wabbit from its cache": from_cache,
    }.items():
        print(f"{what}: {rate:,.0f} rows a second")


def waiting(folder, scale):
    """DeepFM's share of time waiting for input, with a column of lists."""
    table = read_clicks(write_clicks(folder / "clicks.tsv", int(500_000 * scale))).combine_chunks()
    random = np.random.default_rng(0)
    offsets = np.append(0, random.integers(0, 20, len(table)).cumsum())
    tags = pa.ListArray.from_arrays(offsets, pa.array(random.zipf(1.3, offsets[-1])).cast(pa.string()))
    pyarrow.parquet.write_table(table.append_column("tags", tags), folder / "tagged.parquet")
    pyarrow.csv.write_csv(table.append_column("tags", pc.binary_join(tags, "|")), folder / "tagged.csv")
    for name in ("tagged.csv", "tagged.parquet"):
        options = ["--label", "c0", "--model", "deepfm", "--epochs", 1, "--out", folder / "model"]
        run = oarlock("train", "--data", folder / name, *options)
        print(
            f"DeepFM from {name}: {run['input_wait_share']:.1%} of {run['seconds']:.1f} s waiting for input, "
            f"after {run['prepare_seconds']:.1f} s of fitting and encoding"
        )


def sparse(folder, scale):
    """A step's time as its table grows, with clipping, decay and averaging on. Ids are uniform: the worst case."""
    seconds = {}
    for rows in (1_000_000, max(int(50_000_000 * scale), 1_000_001)):
        fields = Fields(Layout(tuple(IdField(f"c{place}", 0, rows) for place in range(26))))
        with ok.namespace():
            logits = ok.models.ZOO["deepfm"](fields, width=8)[:, 0]
        loss = nn.binary_cross_entropy_with_logits(logits, ok.input("label", ("batch",))).mean()
        adam = optim.Adam(weight_decay=1e-6, clip_norm=1.0, catch_up=True, average=optim.ExponentialAverage())
        trainer, random = ok.Trainer(loss, adam, progress=False), np.random.default_rng(0)
        batches = [
            {"ids": random.integers(0, rows, (512, 26)), "label": random.integers(0, 2, 512).astype(np.float32)}
            for _ in range(500)
        ]
        trainer.fit(batches[:100])
        seconds[rows] = trainer.fit(batches[100:]).seconds / 400
        print(f"{rows:,} rows: {seconds[rows] * 1e3:.2f} ms a step, {seconds[rows] / seconds[1_000_000]:.2f}x")
        del trainer


def with_peak_memory(*arguments):
    run = finished("-m", "oarlock", *arguments, "--json")
    return json.loads(run.output), run.peak


def memory(folder, scale):
    """25 million rows, a file ten times the memory limit, through logistic regression."""
    oarlock(
        "train", "--data", write_clicks(folder / "few.tsv", 1000), *UNNAMED, "--epochs", 1, "--out", folder / "model"
    )
    path = write_clicks(folder / "clicks.tsv", int(25_000_000 * scale))
    options = ["--model", "lr", "--epochs", 1, "--memory", 600, "--out", folder / "model"]
    (run, peak), seconds = timed(lambda: with_peak_memory("train", "--data", path, *UNNAMED, *options))
    print(
        f"{run['data']['rows_used']:,} rows, {path.stat().st_size / 1e6:,.0f} MB: at most {peak / 1e6:,.0f} MB of "
        f"memory under a limit of 600, in {seconds:.0f} s ({run['prepare_seconds']:.0f} s to fit and encode)"
    )


def defaults(folder, scale):
    """20 million rows through one epoch of the default model, with the default limit."""
    path = write_clicks(folder / "clicks.tsv", int(20_000_000 * scale))
    command = ["train", "--data", path, *UNNAMED, "--epochs", 1, "--out", folder / "model"]
    (run, peak), seconds = timed(lambda: with_peak_memory(*command))
    print(f"{run['data']['rows_used']:,} rows: at most {peak / 1e6:,.0f} MB of memory, in {seconds:.0f} s")


def creep(folder, scale):
    """Memory after each of 20 epochs, validating and saving each time."""
    path = write_clicks(folder / "clicks.tsv", int(100_000 * scale))
    job, sizes = TableJob(path, "c0", reading=Reading(header=False), model="deepfm"), []
    with job.preparation().done(0) as data:
        recipe = Recipe.of(job, data.training.rows, True)
        trainer = make_trainer(job, recipe, build_task(job, data.encoder), data.encoder, Engine(), progress=False)
        trainer.on(ok.train.EpochEnded, lambda _: trainer.save(folder / "model"))
        trainer.on(ok.train.EpochEnded, lambda _: sizes.append(psutil.Process().memory_info().rss / 1e6))
        trainer.fit(PieceBatches(data.training, recipe.batch_size, 0), 20, PieceBatches(data.validation, 1024))
    print(f"{sizes[1]:,.0f} MB after epoch 2 and {sizes[19]:,.0f} MB after epoch 20: {sizes[19] / sizes[1] - 1:+.1%}")


PARTS = {part.__name__: part for part in (accuracy, speed, waiting, sparse, memory, defaults, creep)}

if __name__ == "__main__":
    parser = parser_of(__doc__, PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the generated sizes")
    parser.add_argument("--folder", help="for the temporary files")
    given = parser.parse_args()
    if len(given.parts) == 1:
        with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
            os.environ["OARLOCK_CACHE"] = str(Path(scratch, "cache"))
            PARTS[given.parts[0]](Path(scratch), given.scale)
    else:  # Each in a process of its own, so that one part's memory is not counted in the next.
        for name in given.parts:
            rest = ["--scale", str(given.scale), *(["--folder", given.folder] if given.folder else [])]
            subprocess.run([sys.executable, __file__, name, *rest], check=True)
