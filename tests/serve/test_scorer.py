"""What requests get when they are scored together."""

import json

import numpy as np
import pytest

import oarlock as ok
from oarlock import nn
from oarlock.data import SlotSchema
from oarlock.features import Category, Label, Number
from oarlock.serve.messages import Request
from oarlock.serve.scorer import Scorer
from oarlock.train import SavedModel
from tests.features.rows import fitted, visits
from tests.serve.serving import ROW, clicks, random_model, scores, table_model


def ask(scorer, *requests):
    answers = scorer.answers([each if isinstance(each, Request) else Request(each) for each in requests])
    bodies = [json.loads(answer.body) for answer in answers]
    assert [answer.status for answer in answers] == [422 if "error" in body else 200 for body in bodies]
    return bodies if len(bodies) > 1 else bodies[0]


def scorer_of(outputs, schema=None, **options):
    return Scorer(random_model(outputs, schema), "0", **options)


def test_a_bad_row_fails_only_its_own_request_and_is_not_counted():
    scorer, good = Scorer(clicks(), "0"), [[ROW | {"price": place}] * place for place in range(1, 6)]
    bad = [[ROW, ROW | {"price": "much"}], [{"city": "Oslo"}], [7]]
    found = ask(scorer, good[0], bad[0], good[1], good[2], bad[1], [], good[3], bad[2], good[4])
    for rows, body in zip(good, [found[at] for at in (0, 2, 3, 6, 8)], strict=True):
        assert body["scores"] == pytest.approx(scores(clicks(), rows), abs=1e-6)
    assert [(found[at]["row"], found[at]["field"]) for at in (1, 4, 7)] == [(1, "price"), (0, "price"), (0, None)]
    assert found[5] == ask(scorer, []) == {"scores": []}
    assert scorer.census.used == scorer.census.values["city"] == 15


def test_absent_fields_can_be_taken_as_missing():
    found = ask(Scorer(clicks(), "0", absent_is_missing=True), [{"city": "Oslo"}])
    assert found["scores"] == pytest.approx(scores(clicks(), [dict.fromkeys(ROW) | {"city": "Oslo"}]))


def test_candidates_are_ranked_for_one_user():
    scorer, user = Scorer(clicks(), "0"), {"city": "Lima", "tags": ["red", "big"], "price": 1}
    candidates = [{"price": price} for price in (5, 500, 0.1, 30)] + [{}]
    expected = np.array(scores(clicks(), [user | each for each in candidates]))
    _, ranked, plain = ask(scorer, [ROW], Request(candidates, user, ranks=True, top=3), Request(candidates, user))
    assert ranked["order"] == np.argsort(-expected)[:3].tolist()
    assert ranked["scores"] == pytest.approx(expected[ranked["order"]])
    assert plain["scores"] == pytest.approx(expected)
    assert ask(scorer, Request([], user, ranks=True)) == {"order": [], "scores": []}


def test_several_labels_give_an_object_a_row_with_the_classes():
    encoder = fitted(visits(200), Number("price"), labels=[Label("click"), Label("city")])
    model, rows = table_model(encoder), [{"price": 3}, {"price": 300}]
    scorer, expected = Scorer(model, "0"), model.score({"price": [3, 300]})
    found = ask(scorer, rows)
    assert found["classes"] == {"score_city": encoder.targets[1].classes}
    for name, array in expected.items():
        np.testing.assert_allclose([each[name] for each in found["scores"]], array, rtol=1e-6)
    ranked = ask(scorer, Request(rows, ranks=True))
    assert ranked["scores"] == sorted(found["scores"], key=lambda each: -each["score_click"])
    assert "'score_click'" in ask(scorer, Request(rows, ranks=True, by="score_city"))["error"]


def test_large_integers_stay_apart_beside_other_requests_floats_and_nulls():
    keys = [2**24, 2**24 + 1, 2**53, 2**53 + 1]
    rows = {"key": keys, "click": [0, 1, 0, 1]}
    model = table_model(fitted(rows, Category("key", min_count=1), labels=["click"]))
    found = ask(Scorer(model, "0"), *([{"key": key}] for key in [*keys, 0.5, None, "x", True]))
    expected = model.score(rows)["score"]
    assert [each["scores"][0] for each in found[:4]] == pytest.approx(expected, abs=1e-7)
    assert len(set(expected.round(4))) == 4


def test_a_model_that_mixes_rows_gets_each_request_by_itself():
    x = ok.input("x", ("batch", 1))
    scorer = scorer_of({"centred": (x - x.mean(0))[:, 0]})
    assert not scorer.joins
    assert ask(scorer, [{"x": [1]}, {"x": [3]}], [{"x": [10]}]) == [{"scores": [-1, 1]}, {"scores": [0]}]


def test_one_requests_unusual_values_do_not_reach_another():
    x = ok.input("x", ("batch",))
    scorer = scorer_of({"capped": x / ok.maximum(x.max(), 1)})
    assert ask(scorer, [{"x": 0.5}], [{"x": 100}]) == [{"scores": [0.5]}, {"scores": [1]}]


def test_a_models_state_sees_only_the_requests():
    x, total = ok.input("x", ("batch",)), ok.Variable("total", (), nn.init.constant(0))
    model = SavedModel(ok.Program({"y": ok.accrue(x + total, total, x.sum())}), ok.Executor("reference"), None)
    assert ask(Scorer(model, "0"), [{"x": 1}], [{"x": 10}]) == [{"scores": [1]}, {"scores": [11]}]


def test_inputs_and_outputs_that_are_not_by_row():
    x, scale = ok.input("x", ("batch", "width")), ok.input("scale", ())
    scorer = scorer_of({"sums": x.sum(1) * scale, "total": x.sum()})
    found = ask(scorer, Request([{"x": [1, 2]}, {"x": [3, 4]}], {"scale": 2}), Request([{"x": [1]}], {"scale": 3}))
    assert found == [{"scores": [6, 14], "outputs": {"total": 10}}, {"scores": [3], "outputs": {"total": 1}}]
    assert '"shared"' in ask(scorer, [{"x": [1]}])["error"]
    assert ask(scorer, Request([{"x": [1]}, {"x": [1, 2]}], {"scale": 2}))["row"] == 1
    fixed = scorer_of({"twice": ok.input("x", (2,)) * 2})
    assert ask(fixed, Request([], {"x": [1, 2]})) == {"scores": [], "outputs": {"twice": [2, 4]}}


def test_ragged_inputs_and_outputs():
    nested, pairs = ok.ragged_input("nested", (), "int64", levels=2), ok.ragged_input("pairs", (2,))
    outputs = {**nested.map(lambda rows: rows + 1).outputs("more"), "steps": pairs.rows.sum(1), "sum": pairs.sum()}
    scorer = scorer_of(outputs)
    one, other = {"nested": [[1, 2], [], [2**53]], "pairs": []}, {"nested": [], "pairs": [[1, 2], [3, 4]]}
    assert scorer.joins
    assert ask(scorer, [one], [other, one]) == [
        {"scores": [first := {"more": [[2, 3], [], [2**53 + 1]], "steps": [], "sum": [0, 0]}]},
        {"scores": [{"more": [], "steps": [3, 7], "sum": [4, 6]}, first]},
    ]


def test_a_model_that_reads_only_the_steps():
    words = ok.ragged_input("words", (), "int64")
    rows = [{"words": [1, 2]}, {"words": []}]
    assert ask(scorer_of({"tags": words.rows * 2}), rows) == {"scores": [[2, 4], []]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1, 2, 3]}, "a list of 3 where 2 are wanted"),
        ({"x": 1}, "nested lists of the shape [2]"),
        ({"x": [[1], [2]]}, "nested too deeply"),
        ({"x": [1, None]}, "not a number"),
        ({"x": [1, "2"]}, "not a number"),
        ({"x": [1, 1e39]}, "float32 cannot hold"),
        ({"item": 1.5}, "int64 cannot hold"),
        ({"item": 2**63}, "int64 cannot hold"),
        ({"item": 77}, "the id 77 is outside a table of 5 rows"),
        ({"item": -1}, "the id -1 is outside"),
    ],
)
def test_a_bad_tensor_is_named(change, message):
    vectors = nn.Embedding(5, 2)(ok.input("item", ("batch",), "int64"))
    scorer, row = scorer_of({"y": (vectors * ok.input("x", ("batch", 2))).sum(1)}), {"item": 3.0, "x": [1, 2]}
    good, bad = ask(scorer, [row], [row, row | change])
    assert good == ask(scorer, [row | {"item": 3}])
    assert (bad["row"], bad["field"]) == (1, *change) and message in bad["error"] and ".py" not in bad["error"]


def test_a_score_that_is_nan_is_refused_and_an_infinite_one_is_null():
    scorer = scorer_of({"y": ok.log(ok.input("x", ("batch",)))})
    with np.errstate(all="ignore"):
        good, bad = ask(scorer, [{"x": 1}, {"x": 0}], [{"x": -1}])
    assert good == {"scores": [0, None]} and "y is NaN" in bad["error"]


@pytest.fixture
def slots():
    schema = SlotSchema(id_slots=("user", "100%s"), dense_slot="dense", dense_width=2, table_rows=2**60)
    return scorer_of({"ids": ok.input("ids", ("batch", 2), "int64"), "dense": ok.input("dense", ("batch", 2))}, schema)


def test_slots_are_read_as_slot_text_is(slots):
    rows = [{"user": 2**53 + 1, "100%s": None, "dense": [0.5, "1e3"], "click": "?"}, "dense:1 user:7 dense:2\r\n"]
    rows += [{"user": "8", "100%s": 9.0, "dense": [1, 2]}]
    expected = [([2**53 + 1, 0], [0.5, 1000]), ([7, 0], [1, 2]), ([8, 9], [1, 2])]
    assert [(each["ids"], each["dense"]) for each in ask(slots, rows * 50)["scores"]] == expected * 50


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"user": 2**60, "100%s": 1, "dense": [1, 2]}, "user"),
        ({"user": "1 100%s:2", "100%s": 1, "dense": [1, 2]}, "user"),
        ({"user": True, "100%s": 1, "dense": [1, 2]}, "user"),
        ({"user": 1, "dense": [1, 2]}, "100%s"),
        ({"user": 1, "100%s": 1, "dense": [1]}, "dense"),
        ({"user": 1, "100%s": 1, "dense": [1, None]}, "dense"),
        ({"user": 1, "100%s": 1, "dense": [1, 1e39]}, "dense"),
        ("user:x dense:1 dense:2", "user"),
        ("dense:1 dense:2\ndense:3 dense:4", None),
        ("", None),
    ],
)
def test_a_bad_slot_is_named(slots, row, field):
    good, bad = ask(slots, ["dense:1 dense:2"], ["dense:1 dense:2", row])
    assert len(good["scores"]) == 1 and (bad["row"], bad["field"]) == (1, field)
