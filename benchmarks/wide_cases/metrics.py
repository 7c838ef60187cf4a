"""Every metric, from arrays: its part in the graph, and its tally. Each is first checked against its peers."""

import itertools
from functools import partial

import numpy as np
import polars as pl
import sklearn.calibration
import sklearn.metrics as sk
import torch
from rapidfuzz.distance import Levenshtein

import oarlock as ok
from oarlock import metrics
from wide_cases.harness import OURS, THREADS, case

CLASSES, LIST = 47, 25


def computed(metric, feeds):
    outputs = {f"input_{place}": value for place, value in enumerate(metric.inputs)}
    function = ok.Executor(threads=THREADS).compile(program := ok.Program(outputs))

    def compute():
        arrays, tally = function(feeds), metric.tally()
        tally.add(*(arrays[name] for name in program.outputs))
        return tally.result()

    return compute


def tallied(metric, *arrays):
    """For a metric that has no part in the graph."""

    def compute():
        (tally := metric.tally()).add(*arrays)
        return tally.result()

    return compute


def agreeing(sides):
    for name, side in sides.items():
        np.testing.assert_allclose(float(side()), sides[OURS](), 1e-4, err_msg=name)
    return sides


def register(name, sides, *sizes, unit="rows"):
    def checked(folder, size):
        yield agreeing(sides(size)) if size == sizes[0] else sides(size)

    checked.__doc__ = getattr(sides, "func", sides).__doc__
    case(*sizes, unit=unit, name=name)(checked)


def clicks(rows):
    random = np.random.default_rng(0)
    scores = random.random(rows, np.float32)
    return scores, (random.random(rows) < scores / 2).astype(np.float32), random.integers(0, rows // LIST, rows)


def classified(rows):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, CLASSES), np.float32), random.integers(0, CLASSES, rows)


X, Y = ok.input("x", ("batch",)), ok.input("y", ("batch",))
LOGITS, LABELS = ok.input("logits", ("batch", CLASSES)), ok.input("labels", ("batch",), "int64")


def binary(ours, theirs, rows):
    scores, labels, _ = clicks(rows)
    return {OURS: lambda: ours(scores, labels)} | {name: partial(peer, labels, scores) for name, peer in theirs.items()}


def delong(labels, scores):
    """The variance of the AUC."""
    positive, negative = np.sort(scores[labels == 1]), np.sort(scores[labels == 0])
    shares = (
        (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / (2 * len(others))
        for own, others in ((positive, negative), (negative, positive))
    )
    return sum(each.var(ddof=1) / len(each) for each in shares)


def torch_log_loss(labels, scores):
    return torch.nn.functional.binary_cross_entropy(torch.from_numpy(scores), torch.from_numpy(labels))


for name, (ours, theirs) in {
    "auc": (metrics.auc, {"scikit-learn": sk.roc_auc_score}),
    "pr_auc": (metrics.pr_auc, {"scikit-learn": sk.average_precision_score}),
    "log_loss": (metrics.log_loss, {"scikit-learn": sk.log_loss, "PyTorch": torch_log_loss}),
    "calibration": (metrics.calibration, {"NumPy": lambda y, p: p.sum(dtype="d") / y.sum(dtype="d")}),
    "roc_curve": (
        lambda p, y: metrics.roc_curve(p, y)[1].mean(),
        {"scikit-learn": lambda y, p: sk.roc_curve(y, p, drop_intermediate=False)[1].mean()},
    ),
    "calibration_curve": (
        lambda p, y: metrics.calibration_curve(p, y)[3].observed,
        {
            "scikit-learn": lambda y, p: sklearn.calibration.calibration_curve(y, p, n_bins=10, strategy="quantile")[0][
                3
            ]
        },
    ),
    "estimate_auc": (lambda p, y: np.square(metrics.estimate_auc(p, y).errors).sum(), {"NumPy": delong}),
}.items():
    register(name, partial(binary, ours, theirs), 500, 50_000)


def errors(metric, peer, power, rows):
    x, y, _ = clicks(rows)
    return {
        OURS: computed(metric(X, Y), {"x": x, "y": y}),
        "scikit-learn": lambda: peer(y, x),
        "NumPy": lambda: power(x.astype(np.float64) - y),
    }


for metric, peer, power in (
    (metrics.MAE, sk.mean_absolute_error, lambda gaps: np.abs(gaps).mean()),
    (metrics.RMSE, sk.root_mean_squared_error, lambda gaps: np.square(gaps).mean() ** 0.5),
):
    register(metric.name, partial(errors, metric, peer, power), 500, 50_000)


def perplexity(rows):
    losses = clicks(rows)[0]
    return {OURS: tallied(metrics.Perplexity(X), losses), "NumPy": lambda: np.exp(losses.mean(dtype=np.float64))}


def accuracy(rows):
    logits, labels = classified(rows)
    return {
        OURS: tallied(metrics.Accuracy(LOGITS, LABELS), logits, labels),
        "NumPy": lambda: (logits.argmax(1) == labels).mean(),
    }


def top_5_accuracy(rows):
    logits, labels = classified(rows)
    x, y = torch.from_numpy(logits), torch.from_numpy(labels)
    return {
        OURS: tallied(metrics.Accuracy(LOGITS, LABELS, top_k=5), logits, labels),
        "PyTorch": lambda: (x.topk(5).indices == y[:, None]).sum() / rows,
    }


def f1(rows):
    logits, labels = classified(rows)
    return {
        OURS: tallied(metrics.F1(LOGITS, LABELS, average="macro"), logits, labels),
        "scikit-learn": lambda: sk.f1_score(labels, logits.argmax(1), average="macro"),
    }


def cross_entropy(rows):
    logits, labels = classified(rows)
    chances = torch.from_numpy(logits).softmax(1).numpy()
    return {
        OURS: computed(metrics.CrossEntropy(LOGITS, LABELS), {"logits": chances, "labels": labels}),
        "NumPy": lambda: -np.log(chances[np.arange(rows), labels].clip(1e-7)).mean(dtype=np.float64),
    }


def group_auc(rows):
    scores, labels, groups = clicks(rows)
    frame = pl.DataFrame({"score": scores, "label": labels.astype(np.float64), "group": groups})
    positives, size = pl.col("positives"), pl.col("len")
    sums = (pl.col("score").rank() * pl.col("label")).sum().alias("ranks"), pl.sum("label").alias("positives"), pl.len()
    auc = (pl.col("ranks") - positives * (positives + 1) / 2) / (positives * (size - positives))
    query = frame.lazy().group_by("group").agg(*sums).filter(positives > 0, positives < size)
    return {
        OURS: lambda: metrics.group_auc(scores, labels, groups),
        "Polars": lambda: query.select((auc * size).sum() / size.sum()).collect().item(),
    }


def pair_ratio(rows):
    scores, labels, groups = clicks(rows)
    frame = pl.DataFrame({"score": scores, "label": labels, "group": groups}).lazy()
    gap = pl.col("score") - pl.col("score_right")
    query = frame.filter(label=1).join(frame.filter(label=0), "group").select((gap > 0).sum() / (gap < 0).sum())
    return {
        OURS: tallied(metrics.PairRatio(X, Y, LABELS), scores, labels, groups),
        "Polars": lambda: query.collect().item(),
    }


def ranked(metric, peer, rows):
    """The peer's lists all have one length, and Oarlock's need not."""
    random = np.random.default_rng(0)
    scores, grades = random.random((rows // LIST, LIST), np.float32), random.integers(0, 2, (rows // LIST, LIST))
    grades[:, 0] = 1
    both = ok.ragged_input("lists", (2,))
    feeds = {
        "lists.rows": np.stack([scores, grades], -1, dtype=np.float32).reshape(-1, 2),
        "lists.offsets": np.arange(0, scores.size + 1, LIST),
    }
    return {
        OURS: computed(metric(*(both.with_rows(both.rows[:, each]) for each in (0, 1)), 10), feeds),
        "NumPy": lambda: peer(np.take_along_axis(grades, (-scores).argsort(kind="stable")[:, :10], 1), grades).mean(),
    }


DISCOUNTS = 1 / np.log2(np.arange(2, 12))
for name, metric, peer in (
    (
        "ndcg",
        metrics.NDCG,
        lambda top, grades: (2.0**top - 1) @ DISCOUNTS / ((2.0 ** np.sort(grades)[:, :-11:-1] - 1) @ DISCOUNTS),
    ),
    ("recall_at_k", metrics.RecallAtK, lambda top, grades: (top > 0).sum(1) / (grades > 0).sum(1)),
    ("mrr", metrics.MRR, lambda top, _: ((top > 0) / np.arange(1, 11)).max(1)),
):
    register(name, partial(ranked, metric, peer), 500, 20_000)


def sentences(rows, labels):
    """Two versions of each, which agree on most steps."""
    random = np.random.default_rng(0)
    offsets = np.append(0, random.integers(1, 40, rows).cumsum())
    true = random.integers(0, labels, offsets[-1])
    return np.where(random.random(len(true)) < 0.2, random.integers(0, labels, len(true)), true), true, offsets


TAGS = ok.ragged_input("tags", (2,), "int64")
FOUND, TRUE = (TAGS.with_rows(TAGS.rows[:, each]) for each in (0, 1))


def edit_distance(rows):
    found, true, offsets = sentences(rows, 5000)

    def rapidfuzz():
        a, b = found.tolist(), true.tolist()
        spans = itertools.pairwise(offsets.tolist())
        return sum(Levenshtein.distance(a[start:end], b[start:end]) for start, end in spans) / len(b)

    return {OURS: tallied(metrics.EditDistance(FOUND, TRUE), found, offsets, true, offsets), "RapidFuzz": rapidfuzz}


def chunk_f1(rows):
    found, true, offsets = sentences(rows, 9)

    def chunks(labels):
        kind = np.where(labels == 8, -1, labels // 2)
        breaks = np.append((labels % 2 == 0) | (kind != np.roll(kind, 1)), True)
        breaks[offsets] = True
        edges = np.flatnonzero(breaks)
        return ((edges[:-1] * 64 + np.diff(edges)) * 4 + kind[edges[:-1]])[kind[edges[:-1]] >= 0]

    def numpy():
        a, b = chunks(found), chunks(true)
        return 2 * len(np.intersect1d(a, b, assume_unique=True)) / (len(a) + len(b))

    feeds = {"tags.rows": np.column_stack([found, true]), "tags.offsets": offsets}
    return {OURS: computed(metrics.ChunkF1(FOUND, TRUE, 4), feeds), "NumPy": numpy}


def detection_map(images):
    """NumPy's is the usual loop over each class's detections."""
    random = np.random.default_rng(0)
    corners = random.random((images, 6, 2), np.float32)
    true_boxes, true_classes = np.concatenate([corners, corners + 0.2], 2), random.integers(0, 5, (images, 6))
    boxes = np.tile(true_boxes, (1, 5, 1)) + random.normal(0, 0.03, (images, 30, 4)).astype(np.float32)
    scores, classes = random.random((images, 30)), np.tile(true_classes, 5)

    def area(boxes):
        return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)

    def average_precision(kind):
        claimed, right, (owners, slots) = set(), [], np.nonzero(classes == kind)
        for place in np.argsort(-scores[owners, slots]):
            box, others = boxes[owners[place], slots[place]], true_boxes[owners[place]]
            shared = area(np.hstack([np.maximum(box, others)[:, :2], np.minimum(box, others)[:, 2:]]))
            overlaps = shared / (area(box) + area(others) - shared) * (true_classes[owners[place]] == kind)
            claim = (owners[place], overlaps.argmax()) if overlaps.max() >= 0.5 else None
            right.append(claim is not None and claim not in claimed)
            claimed.add(claim)
        return (np.cumsum(right) / np.arange(1, len(right) + 1))[right].sum() / (true_classes == kind).sum()

    arrays = boxes, scores, classes, true_boxes, true_classes
    values = (ok.input(f"input_{place}", x.shape, x.dtype.name) for place, x in enumerate(arrays))
    return {
        OURS: tallied(metrics.DetectionMAP(*values, method="integral"), *arrays),
        "NumPy": lambda: np.mean([average_precision(kind) for kind in np.unique(true_classes)]),
    }


for sides in (perplexity, accuracy, top_5_accuracy, f1, cross_entropy, group_auc, pair_ratio):
    register(sides.__name__, sides, 500, 20_000)
for sides in (edit_distance, chunk_f1):
    register(sides.__name__, sides, 30, 500, unit="sentences")
register("detection_map", detection_map, 5, 50, unit="images")
