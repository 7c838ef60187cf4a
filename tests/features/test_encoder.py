from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.preprocessing import StandardScaler

from oarlock.errors import DataError, JobError
from oarlock.features import Category, Cross, History, Label, Multi, Number, Time
from oarlock.features.fitting import held_out
from oarlock.features.hashing import hash_keys
from oarlock.features.kernels import FIRST_KEY, MISSING, UNKNOWN, place_buckets
from oarlock.features.streaming import TableBatches
from oarlock.features.vocabulary import KeyCounter
from tests.features.rows import feeds_of, fitted, local_ids, reference_hash, visits

# Saved models depend on these. They must never change.
FROZEN = {
    "a": (0x02C0BDBF481420F8, 738),
    "7": (0x7AEDDDB772826587, 625),
    "007": (0x131BB580AF1D2C2F, 497),
    "68fd1e64": (0x9465C23110261B59, 659),
    "9007199254740993": (0x11B79D06BE3C8629, 115),
    "東京": (0xE9088BDD85D61035, 199),
}


def test_hashes_are_frozen():
    hashes = hash_keys(pa.array(["skipped", None, *FROZEN])[1:])
    assert hashes.tolist() == [0, *(bits for bits, _ in FROZEN.values())] == [0, *map(reference_hash, FROZEN)]
    data = {"key": [None, *FROZEN]}
    rows = local_ids(fitted(data, Category("key", hash_buckets=1000)), data, "key")
    assert rows == [MISSING, *(row for _, row in FROZEN.values())]


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl", "memory"])
@pytest.mark.parametrize("buckets", [0, 1_000_003])
def test_large_integers_are_distinct_keys_in_every_format(tmp_path, ending, buckets):
    keys = [2**24, 2**24 + 1, None, 2**53, 2**53 + 1]
    data = table = pa.table({"key": keys, "other": [1] * 5})
    if ending != "memory":
        data = tmp_path / f"keys.{ending}"
        if ending == "jsonl":
            data.write_text("".join(f'{{"key": {key or "null"}, "other": 1}}\n' for key in keys), encoding="utf-8")
        else:
            {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}[ending](table, data)
    encoder = fitted({"key": [key and str(key) for key in keys]}, Category("key", min_count=1, hash_buckets=buckets))
    hashed = [FIRST_KEY + reference_hash(str(key)) % 1_000_003 if key else MISSING for key in keys]
    assert local_ids(encoder, data, "key") == (hashed if buckets else [2, 3, MISSING, 4, 5])


@pytest.mark.parametrize(("fallback", "row"), [("unknown", UNKNOWN), ("missing", MISSING)])
def test_rare_and_unseen_values_take_the_fallback_and_are_counted(fallback, row):
    encoder = fitted({"c": [*"bbbaac"]}, Category("c", min_count=2, fallback=fallback))
    rows = {"c": ["a", "b", "c", "z", None]}
    assert local_ids(encoder, rows, "c") == [3, 2, row, row, MISSING]
    list(batches := TableBatches(encoder, rows))
    assert (batches.census.unseen_rates, batches.census.missing_rates) == ({"c": 0.5}, {"c": 0.2})


def test_validation_rows_are_not_fitted():
    apart = held_out(np.arange(1000), 0.1)
    assert abs(apart.sum() - 100) <= 1
    assert all(abs(apart[start::10].sum() - 10) <= 3 for start in range(10))
    data = {"c": np.where(apart, "held", "kept"), "x": np.where(apart, 1e6, np.arange(1000.0))}
    encoder = fitted(data, Category("c"), Number("x"), validation_share=0.1)
    assert encoder.vocabularies["c"].keys.to_pylist() == ["kept"]
    assert encoder.numbers["x"].mean == pytest.approx(data["x"][~apart].mean())


@pytest.mark.parametrize("memory", [1 << 30, 1 << 16])
def test_counting_is_exact_or_keeps_the_common_keys(memory):
    keys = pa.array(np.random.default_rng(0).zipf(1.15, 200_000)).cast(pa.string())
    counter, truth = KeyCounter(5, memory), Counter(keys.to_pylist())
    for start in range(0, len(keys), 7001):
        counter.add((part := keys[start : start + 7001]).take, hash_keys(part))
    found = counter.vocabulary(10**6).keys.to_pylist()
    assert counter.exact == (memory > 1 << 20)
    assert counter._table.nbytes <= memory
    assert len(set(found)) == len(found)
    assert {key for key in truth if truth[key] >= (5 if counter.exact else 200)} <= set(found)
    assert min(truth[key] for key in found) >= 5
    assert counter.vocabulary(3).keys.to_pylist() == ["1", "2", "3"]


@pytest.mark.parametrize("edges", range(10))
def test_buckets_match_numpy(edges):
    numbers, cuts = np.arange(-1, 11, 0.5), np.arange(float(edges))
    found = np.empty((len(numbers) + 1, 1), np.int64)
    place_buckets(np.append(numbers, np.nan)[None], np.append(5, cuts), np.array([[0, 0, 0, 1, edges]]), found)
    assert found[:, 0].tolist() == [*(cuts.searchsorted(numbers, "right") + 1), 0]


def test_numbers_are_scaled_and_bucketed():
    random = np.random.default_rng(0)
    even, skewed = random.normal(5, 2, 4000), random.lognormal(3, 1.5, 4000)
    even[:40] = np.nan
    data = {"even": even, "skewed": skewed, "sparse": np.where(even > 7, even, 0)}
    encoder = fitted(data, Number("even", quantiles=4), Number("skewed"), Number("sparse", quantiles=5, scale="none"))
    dense = feeds_of(encoder, data)["dense"]
    expected = np.nan_to_num(StandardScaler().fit_transform(np.stack([even, np.log1p(skewed)], 1)))
    np.testing.assert_allclose(dense, np.column_stack([expected, data["sparse"]]), atol=1e-5)
    assert np.bincount(local_ids(encoder, data, "even.quantile")).tolist() == [40, 990, 990, 990, 990]
    assert np.ptp(np.bincount(local_ids(encoder, data, "sparse.quantile"))[2:]) <= 2
    buckets, large = np.array(local_ids(encoder, data, "skewed.log")), skewed > 5
    pairs = set(zip(buckets[large], np.floor(np.log(skewed[large]) ** 2), strict=True))
    assert len(pairs) == len(dict(pairs)) == len({level for _, level in pairs})
    wild = feeds_of(encoder, {"even": [1e300], "skewed": [-1e300], "sparse": [1e300]})["dense"]
    assert np.isfinite(wild).all()


def test_a_sample_of_many_rows_gives_the_quantiles_however_it_is_chunked(tmp_path):
    table = pa.table({"x": np.arange(300_000.0)})
    pyarrow.parquet.write_table(table, tmp_path / "x.parquet", row_group_size=9999)
    one, other = (fitted(data, Number("x", quantiles=4), memory=1 << 20) for data in (table, tmp_path / "x.parquet"))
    assert one.numbers == other.numbers
    np.testing.assert_allclose(one.numbers["x"].quantile_edges, [75_000, 150_000, 225_000], atol=5000)


def test_times_match_datetime():
    seconds = np.random.default_rng(0).integers(-(10**10), 2 * 10**10, 200)
    moments = [datetime(1970, 1, 1) + timedelta(seconds=each) for each in seconds.tolist()]
    moments += [datetime(year, 3, 1) - timedelta(hours=back) for year in (1900, 2000, 2024) for back in (0, 1)]
    data = {"t": [*(each.isoformat() for each in moments), None]}
    encoder = fitted(data, Time("t", parts=("hour", "weekday", "day", "month")))
    expected = {"hour": lambda t: t.hour + 1, "weekday": datetime.isoweekday, "day": lambda t: t.day}
    for part, of in (expected | {"month": lambda t: t.month}).items():
        assert local_ids(encoder, data, f"t.{part}") == [*map(of, moments), MISSING]


def test_a_history_shares_the_candidates_rows_and_keeps_its_end():
    data = {"item": ["a", "a", "b"], "seen": ["c|b|z|a", "", "c|a"]}
    encoder = fitted(data, Category("item", min_count=2), History("seen", of="item", max_length=3))
    (item,), (seen,) = encoder.layout.ids, encoder.layout.lists
    assert (seen.first_row, seen.rows, seen.history_of) == (item.first_row, item.rows, "item")
    for rows in data, {**data, "seen": [["c", "b", "z", "a"], None, ["c", None, "a"]]}:
        feeds = feeds_of(encoder, rows)
        assert feeds["seen.rows"].tolist() == [3, UNKNOWN, 2, UNKNOWN, 2]
        assert feeds["seen.offsets"].tolist() == [0, 3, 3, 5]


def test_crosses_tell_pairs_apart_unless_they_must_hash():
    data = visits(500)
    features = Category("city"), Number("price", quantiles=4), Cross("both", of=("city", "price"))
    encoder = fitted(data, *features, Cross("few", of=("city", "price.log"), hash_buckets=7))
    city, price, both, few = (local_ids(encoder, data, name) for name in ("city", "price.quantile", "both", "few"))
    assert len(set(zip(city, price, both, strict=True))) == len(set(both)) == len(set(zip(city, price, strict=True)))
    assert set(few) == set(range(7))


@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        (["no", "Yes", "YES"], "binary", [0, 1, 1]),
        (["+1", "-1", "1.0"], "binary", [1, 0, 1]),
        ([True, True, False], "binary", [1, 1, 0]),
        (["TRUE", "0", "no"], "binary", [1, 0, 0]),
        ([2, 2, 1], "binary", [1, 1, 0]),
        (["low", "high", "low"], "binary", [0, 1, 0]),
        ([1, -1, 0], "multiclass", [2, 0, 1]),
        (["10", "9", "2"], "multiclass", [2, 1, 0]),
        ([0.5, 3, 1], "regression", [0.5, 3, 1]),
    ],
)
def test_labels(values, task, expected):
    encoder = fitted(data := {"x": [1, 2, 3], "y": values}, Number("x"), labels="y")
    assert (encoder.targets[0].task, feeds_of(encoder, data)["label"][:, 0].tolist()) == (task, expected)


def test_the_positive_class_can_be_named():
    encoder = fitted(data := {"x": [1, 2], "y": ["yes", "no"]}, Number("x"), labels=[Label("y", positive="No")])
    assert feeds_of(encoder, data)["label"][:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("stray", ["-1", "2", "maybe", None])
def test_a_stray_label_is_a_dirty_value_and_not_a_third_class(stray):
    encoder = fitted(data := {"x": list(range(201)), "y": ["0", "1"] * 100 + [stray]}, Number("x"), labels="y")
    with pytest.raises(DataError, match=rf"row 201, column 'y': {stray!r} is not a valid label"):
        feeds_of(encoder, data)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: [Number("x", scale="big")], "scale must be one of"),
        (lambda: [Category("x", min_count=0)], "min_count must be"),
        (lambda: [Number("x"), Category("x")], "declared 2 times"),
        (lambda: [Number("x"), History("h", of="x")], "x must be a category"),
        (lambda: [Number("x"), Multi("m"), Cross("c", of=("x", "m"))], "m cannot be crossed"),
        (lambda: [Number("y")], "a label cannot also be a feature"),
    ],
)
def test_wrong_declarations_are_named(declare, message):
    with pytest.raises(JobError, match=message):
        fitted({"x": [1], "y": [1]}, *declare(), labels="y")
