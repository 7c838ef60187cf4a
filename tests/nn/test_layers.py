import numpy as np
import pytest
import torch
from torch.nn import functional

import oarlock as ok
from oarlock import nn
from oarlock.errors import GraphError
from tests.nn.oracle import assert_matches_torch, pairwise_dot_products, perceptron, textbook_cin

X = ok.input("x", ("batch", 4, 3), "float64")
IDS = ok.input("ids", ("batch", 2), "int64")
FEEDS = {"x": np.random.default_rng(1).normal(size=(7, 4, 3)), "ids": np.array([[0, 2], [2, 2], [4, 1]])}

LAYERS = {
    "linear": (nn.Linear(5, name="a")(X), lambda t: functional.linear(t["x"], t["a.weight"].T, t["a.bias"])),
    "linear_without_bias": (nn.Linear(1, bias=False, name="a")(X), lambda t: t["x"] @ t["a.weight"]),
    "mlp": (nn.MLP([6, 5, 2], name="a")(X), lambda t: perceptron(t, t["x"], "a", 3)),
    "embedding": (
        nn.Embedding(5, 3, dtype="float64", name="a")(IDS),
        lambda t: functional.embedding(t["ids"], t["a.weight"]),
    ),
    "padded_embedding": (
        nn.Embedding(5, 3, padding_id=2, dtype="float64", name="a")(IDS),
        lambda t: functional.embedding(t["ids"], t["a.weight"]) * (t["ids"] != 2)[..., None],
    ),
    "factorization_machine": (nn.factorization_machine(X), lambda t: pairwise_dot_products(t["x"])),
}


@pytest.mark.parametrize(("value", "function"), LAYERS.values(), ids=LAYERS)
def test_layers_match_pytorch(backend, value, function):
    assert_matches_torch(backend, value, function, FEEDS)


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5])
def test_the_folded_cin_equals_the_textbook_form(backend, depth):
    value = nn.CIN([5, 2, 6, 3, 7][:depth], name="cin")(X)
    assert_matches_torch(backend, value, lambda t: textbook_cin(t, t["x"], depth), FEEDS)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_cin_with_an_activation_equals_the_textbook_form(backend, depth):
    value = nn.CIN([5, 2, 6][:depth], ok.tanh, name="cin")(X)
    assert_matches_torch(backend, value, lambda t: textbook_cin(t, t["x"], depth, torch.tanh), FEEDS)


@pytest.mark.parametrize("fields", [7, 21])
def test_the_cin_as_a_quartic_equals_the_textbook_form(backend, fields):
    x = ok.input("x", ("batch", fields, 2), "float64")
    value, feeds = nn.CIN([70, 4, 5], name="cin")(x), {"x": np.random.default_rng(1).normal(size=(5, fields, 2))}
    assert "segment_sum" in str(ok.Program({"y": value}, training=True))
    assert_matches_torch(backend, value, lambda t: textbook_cin(t, t["x"], 3), feeds)


def test_small_batches_train_the_cin_folded_and_score_it_as_a_quartic():
    value = nn.CIN([30, 4, 5], usual_batch=1)(ok.input("x", ("batch", 10, 2)))
    modes = ["segment_sum" in str(ok.Program({"y": value}, training=each)) for each in (True, False)]
    assert modes == [False, True]


def test_a_cin_of_one_field_and_one_unit(backend):
    value = nn.CIN([1, 1, 1], name="cin")(X[:, :1, :1])
    assert_matches_torch(backend, value, lambda t: textbook_cin(t, t["x"][:, :1, :1], 3), FEEDS)


def test_calling_a_layer_again_shares_its_weights():
    with ok.namespace("tower"):
        shared, other = nn.Linear(3, bias=False), nn.MLP([2])
    names = sorted(parameter.name for parameter in ok.parameters(other(shared(shared(X)))))
    assert names == ["tower.linear_0.weight", "tower.mlp_0.linear_0.bias", "tower.mlp_0.linear_0.weight"]


def test_l2_applies_to_weights_and_not_to_biases():
    for parameter in ok.parameters(nn.MLP([2, 2], l2=0.5)(X), nn.CIN([2], l2=0.5)(X)):
        assert parameter.l2 == (0 if parameter.name.endswith("bias") else 0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(2)(IDS), "wants floats"),
        (lambda: nn.Linear(2)(X.T), "axis -1 has a fixed size"),
        (lambda: list(map(nn.Linear(2), [X, X[..., :2]])), r"its weight is float64\[3, 2\], but this input needs"),
        (lambda: nn.Embedding(5, 2)(X), "integer ids"),
        (lambda: nn.Embedding(5, 2, padding_id=5), "padding_id must be from 0 to 4"),
        (lambda: nn.Embedding(5, 2, padding_id=-1), "padding_id must be from 0 to 4"),
        (lambda: nn.CIN([]), "at least one layer"),
        (lambda: nn.CIN([2])(X[0]), r"wants \(batch, fields, width\)"),
        (lambda: nn.factorization_machine(X[..., None]), r"wants \(batch, fields, width\)"),
    ],
)
def test_a_misused_layer_says_why(build, message):
    with pytest.raises(GraphError, match=message):
        build()


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation", "reach"),
    [
        (nn.init.constant(3), 3, 0, 0),
        (nn.init.uniform(1, 3), 2, 3**-0.5, 1),
        (nn.init.normal(2, 1), 1, 2, 12),
        (nn.init.truncated_normal(2, 1), 1, 2 * 0.8796, 4),
        (nn.init.fan_in_normal(10), 0, 0.5, 3),
        (nn.init.fan_in_uniform(4), 0, 12**-0.5, 0.5),
    ],
)
def test_initializers_draw_from_their_distributions(initializer, mean, deviation, reach):
    drawn = ok.Parameter("weight", (20, 20, 700), initializer).first_contents(0)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.015)
    assert np.abs(drawn - mean).max() <= reach
