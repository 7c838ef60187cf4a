"""JSON objects encode as the same rows do in a table, whatever rows they come with."""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ok
from oarlock.errors import DataError
from oarlock.features import Category, Cross, Fields, History, Multi, Number, Time
from oarlock.features.records import FieldError, RecordReader
from oarlock.features.streaming import TableBatches
from oarlock.train import SavedModel
from tests.features.rows import feeds_of, fitted, visits

EVERY_OPTION = (
    *(Number(f"price_{scale}", column="price", scale=scale) for scale in ("auto", "standard", "log", "none", "omit")),
    Number("bare", column="price", quantiles=0, log_buckets=False),
    *(Number(f"vector_{place}", column="vector", place=place) for place in (0, 2)),
    Category("city", min_count=1),
    Category("hashed", column="city", hash_buckets=1_000_003),
    Category("item_id", min_count=1, max_size=12, fallback="missing"),
    Category("twin", column="city", shares="item_id"),
    Multi("tags", min_count=1, max_length=2),
    Multi("hashed_tags", column="tags", hash_buckets=1_000_003, separator="e"),
    History("item_history", of="item_id", max_length=3),
    Time("when", parts=("hour", "weekday", "day", "month")),
    Time("day_first", column="when", day_first=True),
    Cross("both", of=("city", "when.weekday")),
    Cross("folded", of=("city", "price_auto", "item_id"), hash_buckets=50),
)


def rows_of(count, seed=0):
    rows = visits(count, seed).to_pylist()
    return [row | {"vector": [place / 3, 1.5, -place][: place % 4]} for place, row in enumerate(rows)]


def as_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@cache
def encoder():
    return fitted(as_columns(rows_of(300)), *EVERY_OPTION)


def encoded(rows, fitted_encoder=None):
    fitted_encoder = fitted_encoder or encoder()
    return fitted_encoder.coder.feeds(RecordReader(fitted_encoder).read(rows))


def test_every_feature_option_encodes_as_in_training(tmp_path):
    rows = [*rows_of(200, seed=1), dict.fromkeys(rows_of(1)[0]), rows_of(1)[0] | {"city": "Rome", "tags": "x||red"}]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    (expected,) = batches = TableBatches(encoder(), path, labelled=False)
    feeds, tally = encoded(rows)
    assert feeds.keys() == expected.keys() - {"row"}
    for name, array in feeds.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
    assert encoder().coder.census(tally, len(rows)) == batches.census
    assert batches.census.unseen["city"] == 1


KEYS = [None, "", " Oslo ", "\vOslo", "Lima\x1f", 7, 7.0, "7.0", "007", True, "True", 1, 0.5, 1e-7, "e\u0301", "é"]
KEYS += [2**24 + 1, 2**53, 2**53 + 1, 2**64 - 1, -(2**63), float(2**53), ["Pune"], [], ["a", "b"]]
ODD_VALUES = {
    "city": KEYS,
    "tags": [*KEYS, "sale|new|red", " | ", ["sale", None, "", "a|b"], [7, 2**53 + 1]],
    "price": [None, 3, 2**53 + 1, 2.5, True, "2.5", "2,5", "1,234", "1.234", "1.234,5", " 7 ", "NA", "x", "inf", [4]],
    "vector": [None, [], 5, "5", [1, None, 2.5], ["1", "2", "3,5"]],
    "when": [
        *(None, "", "2024-03-01", "2024-03-01T10:00:00+02:00", "2024-03-01 10:00", "1 March 2024", "soon", True),
        *("01/02/2024", "25/03/2024", "03/03/2024", 1709287200, 1709287200.5, "1709287200000", 20240301),
    ],
}


@cache
def alone(text):
    """What the trainer makes of a table of this one row, or None if it refuses it."""
    try:
        return feeds_of(encoder(), as_columns([json.loads(text)]), labelled=False)
    except DataError:
        return None


def assert_each_is_read_as_if_alone(rows):
    expected = [alone(json.dumps(row)) for row in rows]
    if None in expected:
        with pytest.raises(FieldError) as refusal:
            encoded(rows)
        assert expected[refusal.value.row] is None
        return
    for name, array in encoded(rows)[0].items():
        if name.endswith(".offsets"):
            assert np.diff(array).tolist() == [each[name][1] for each in expected]
        else:
            np.testing.assert_array_equal(array, np.concatenate([each[name] for each in expected]))


@pytest.mark.parametrize("name", ODD_VALUES)
def test_an_odd_value_is_read_as_in_a_table_of_its_own(name):
    rows = [rows_of(1)[0] | {name: value} for value in ODD_VALUES[name]]
    for row in rows:
        assert_each_is_read_as_if_alone([row])
    assert_each_is_read_as_if_alone([row for row in rows if alone(json.dumps(row))])


@settings(max_examples=150)
@given(st.data(), st.sampled_from(list(ODD_VALUES)))
def test_no_row_changes_how_another_is_read(data, name):
    values = data.draw(st.lists(st.sampled_from(ODD_VALUES[name]), min_size=2, max_size=3))
    assert_each_is_read_as_if_alone([rows_of(1)[0] | {name: value} for value in values])


@cache
def encoder_without_times():
    kept = (each for each in EVERY_OPTION if not isinstance(each, Time) and each.name != "both")
    return fitted(as_columns(rows_of(300)), *kept)


@settings(max_examples=150)
@given(st.data(), st.sampled_from(list(ODD_VALUES)))
def test_a_few_rows_as_columns_are_read_as_their_table_is_or_left_to_it(data, name):
    values = data.draw(st.lists(st.sampled_from(ODD_VALUES[name]), min_size=1, max_size=3))
    columns = as_columns([rows_of(1)[0] | {name: value} for value in values])
    own = encoder() if name == "when" else encoder_without_times()
    if (stacked := RecordReader(own).read_columns(columns)) is not None:
        np.testing.assert_equal(
            own.coder.feeds(stacked)[0] | {"row": np.arange(len(values))}, dict(feeds_of(own, columns))
        )


def test_plain_lists_need_no_table():
    reader, columns = RecordReader(encoder_without_times()), as_columns(rows_of(5))
    assert reader.read_columns(columns).rows == 5
    assert reader.read_columns(columns | {"other": [1]}) is None


def test_unnamed_columns_without_their_label_are_left_to_a_table():
    own = fitted({"c0": [0, 1], "c1": [2, 3], "c2": [4, 5]}, Number("c1"), labels=["c0"])
    assert RecordReader(own).read_columns({"c0": [2], "c1": [4]}) is None


def test_the_training_data_settles_a_decimal_mark_that_the_value_does_not_show():
    commas = fitted({"x": ["1,5", "2,5"]}, Number("x", scale="none"))
    rows = [{"x": text} for text in ("1,234", "1.234", "1.5", "1,5")]
    assert encoded(rows, commas)[0]["dense"][:, 0].tolist() == pytest.approx([1.234, 1234, 1.5, 1.5])


def test_a_shared_list_is_the_same_as_its_copies():
    row = rows_of(1)[0] | {"item_history": ["001", None, "002", "003", "004"]}
    shared, copied = encoded([row] * 3), encoded(json.loads(json.dumps([row] * 3)))
    np.testing.assert_equal(shared, copied)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, r"rows\[1\], field 'price': 'cheap' is not a finite number; send a JSON number"),
        ({"price": float("inf")}, "field 'price': inf is not a finite number"),
        ({"price": 10**400}, "field 'price': 1000.* is not a finite number"),
        ({"city": "\ud800"}, "field 'city': .* has half of a character"),
        ({"city": {"name": "Oslo"}}, "field 'city': is an object, where one value is wanted"),
        ({"city": 1e19}, "field 'city': .* may have lost digits; send it as a JSON integer"),
        ({"tags": ["a", ["b", "c"]]}, "field 'tags': is a list"),
        ({"when": "01/02/2024"}, "field 'when': '01/02/2024' may have its day or its month first; write it as"),
    ],
)
def test_a_bad_value_is_named(change, message):
    with pytest.raises(FieldError, match=message):
        encoded([rows_of(1)[0], rows_of(1)[0] | change])


def test_absent_fields_are_named():
    row = rows_of(1)[0]
    row["prices"], _ = row.pop("price"), row.pop("tags")
    with pytest.raises(FieldError, match="field 'price': is missing, and so is 'tags'; is 'prices' meant"):
        encoded([row])


@pytest.mark.parametrize("count", [1, 2500])
def test_a_model_scores_a_list_of_rows_as_it_does_their_columns(count):
    rows = rows_of(count)
    encoder = fitted(as_columns(rows_of(50)), *EVERY_OPTION)
    fields = Fields(encoder.layout)
    model = SavedModel(ok.Program({"score": ok.models.ZOO["lr"](fields)}), ok.Executor("reference"), encoder)
    for name, variable in model.program.variables.items():
        model.executor.scope[name] = np.random.default_rng(0).normal(size=variable.shape).astype(np.float32)
    for same in as_columns(rows), pa.Table.from_pylist(rows):
        np.testing.assert_allclose(model.score(rows)["score"], model.score(same)["score"], 1e-5, 1e-5)
    with pytest.raises(FieldError, match=rf"rows\[{count}\].*is missing"):
        model.score([*rows, {}])
    with pytest.raises(DataError, match="header is for files"):
        model.score(rows, header=True)
