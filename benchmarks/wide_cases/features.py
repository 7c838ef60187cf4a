"""Fitting and encoding features, from a table in memory."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from oarlock.data.tables import open_table
from oarlock.features import Category, Cross, Label, Multi, Number
from oarlock.features.declared import Spec
from oarlock.features.fitting import fit
from oarlock.features.streaming import TableBatches
from wide_cases.harness import OURS, case
from wide_cases.readers import drain
from wide_cases.samples import KEYS, NUMBERS, keys, lists, log

SIZES = 300, 20_000
CATEGORIES = [Category(name, min_count=3) for name in KEYS]
BUCKETED = [Number(name, scale="standard", log_buckets=False) for name in NUMBERS]
SHARES = np.linspace(0, 1, 33)[1:-1]


def fitted(table, features):
    return fit(open_table(table), Spec(tuple(features), (Label("click"),)))


def encoding(table, features):
    encoder = fitted(table, features)
    return lambda: drain(TableBatches(encoder, table, labelled=False))


def common_in_arrow(column):
    counts = pc.value_counts(column)
    return counts.field("values").filter(pc.greater_equal(counts.field("counts"), 3))


def common_in_polars(column):
    return column.value_counts().filter(pl.col("count") >= 3)[column.name]


def present(table, name):
    return table[name].drop_null().to_numpy()


@case(*SIZES)
def fit_categories(folder, rows):
    """Oarlock also brings keys to one spelling, keeps to a memory limit, sorts them by count, and fits the label."""
    frame = pl.from_arrow(table := log(rows))
    yield {
        OURS: lambda: fitted(table, CATEGORIES),
        "PyArrow": lambda: [common_in_arrow(table[name]) for name in KEYS],
        "Polars": lambda: [common_in_polars(frame[name]) for name in KEYS],
    }


@case(*SIZES)
def fit_numbers(folder, rows):
    """Oarlock also fits the label, and takes a sample of a large table."""
    table = log(rows)
    matrix = pl.from_arrow(table).select(NUMBERS).to_numpy()
    buckets = QuantileTransformer(n_quantiles=33, subsample=1 << 17)
    yield {
        OURS: lambda: fitted(table, BUCKETED),
        "NumPy": lambda: [((x := present(table, name)).mean(), x.std(), np.quantile(x, SHARES)) for name in NUMBERS],
        "scikit-learn": lambda: (StandardScaler().fit(matrix), buckets.fit(matrix)),
    }


@case(*SIZES)
def encode_categories(folder, rows):
    """Oarlock also brings keys to one spelling, and counts the unseen ones."""
    frame = pl.from_arrow(table := log(rows))
    known = {name: common_in_arrow(table[name]) for name in KEYS}
    casts = [pl.col(name).cast(pl.Enum(known[name].to_pylist()), strict=False).to_physical() for name in KEYS]
    yield {
        OURS: encoding(table, CATEGORIES),
        "PyArrow": lambda: np.column_stack([pc.index_in(table[name], known[name]).fill_null(-1) for name in KEYS]),
        "Polars": lambda: frame.select(each.cast(pl.Int64).fill_null(-1) for each in casts).to_numpy(order="c"),
    }


@case(*SIZES)
def encode_numbers(folder, rows):
    """Oarlock also opens the table, refuses what is not finite, and counts the missing values."""
    table = log(rows)
    edges = [np.quantile(present(table, name), SHARES) for name in NUMBERS]

    def numpy():
        columns = [table[name].to_numpy().astype(np.float64) for name in NUMBERS]
        buckets = [np.where(np.isnan(x), 0, each.searchsorted(x) + 1) for each, x in zip(edges, columns, strict=True)]
        return np.column_stack(buckets), np.nan_to_num((np.column_stack(columns) - 3) / 2).clip(-10, 10).astype("f")

    yield {OURS: encoding(table, BUCKETED), "NumPy": numpy}


@case(*SIZES)
def encode_hashed(folder, rows):
    """Oarlock also brings keys to one spelling."""
    frame = pl.from_arrow(table := log(rows))
    hashed = [Category(name, hash_buckets=50_000) for name in KEYS]
    ids = [pl.col(KEYS).hash() % 50_000, pl.struct(KEYS[:2]).hash().alias("both") % 100_000]
    yield {
        OURS: encoding(table, [*hashed, Cross("both", of=tuple(KEYS[:2]))]),
        "Polars": lambda: frame.select(ids).to_numpy(order="c"),
    }


@case(*SIZES)
def encode_lists(folder, rows):
    """Oarlock also trims keys and brings them to one spelling, and keeps each list's last 50."""
    random = np.random.default_rng(0)
    tags = lists(random, keys(random, 9 * rows), rows)
    table = pa.table({"tags": pc.binary_join(tags, "|"), "click": random.integers(0, 2, rows)})
    known = common_in_arrow(tags.flatten())

    def arrow():
        split = pc.split_pattern(table["tags"].chunk(0), "|")
        return split.offsets, pc.index_in(split.flatten(), known).fill_null(-1).to_numpy().astype(np.int64)

    yield {OURS: encoding(table, [Multi("tags", min_count=3)]), "PyArrow": arrow}
