from dataclasses import replace

import numpy as np
import pytest
import torch

import oarlock as ok
from oarlock import nn
from oarlock.errors import GraphError, OarlockError
from oarlock.features import Fields, IdField, Layout, ListField, NumberField
from oarlock.graph.node import rewrite
from oarlock.graph.ops.markers import in_mode
from oarlock.models import RETRIEVERS, ZOO
from tests.models import torch_beyond_ranking as peers
from tests.models.test_zoo import rows
from tests.nn.oracle import assert_matches_torch

IDS = IdField("user", 0, 5), IdField("item", 5, 30, "item"), IdField("shop", 35, 3)
LISTS = ListField("tags", 38, 4), ListField("seen", 5, 30, max_length=4, history_of="item")
MIXED = Layout(IDS, (NumberField("age"),), LISTS)
KEYS = Layout(IDS, (), LISTS)
FEATURED = Layout((*IDS[:2], replace(IDS[2], side="item")), MIXED.numbers, LISTS)

_TASKS = {"width": 3, "tower": (4,)}
SIZES = {
    "din": {"width": 3, "attention": (5, 4), "deep": (6, 4)},
    "dien": {"width": 3, "deep": (6, 4)},
    "bst": {"width": 4, "deep": (6,), "length": 2, "blocks": 2},  # Shorter than the longest history.
    "shared_bottom": _TASKS | {"bottom": (6, 5)},
    "mmoe": _TASKS | {"expert": (6, 5)},
    "ple": _TASKS | {"expert": (6, 5), "own": 2, "levels": 3},
    "esmm": _TASKS,
    "ncf": {"factors": 8, "width": 3, "deep": (5, 4)},
    "ncf_retrieval": {"factors": 8, "width": 3, "deep": (5, 4)},
    "two_tower": {"width": 3, "tower": (9, 4)},
    "mind": {"width": 3, "deep": (5,), "interests": 3},
}


IDLE = "attention.rest.linear_1.bias", "attention_0.rest.linear_1.bias", "key.bias"


def layout_for(name):
    return KEYS if name.startswith("ncf") else MIXED


def retriever(name, layout=None, **options):
    fields = Fields(layout or layout_for(name), table_init=nn.init.normal(0.5))
    return RETRIEVERS[name](fields, **SIZES[name] | options)


def tensors(arrays):
    return {name: torch.tensor(np.asarray(array)) for name, array in arrays.items()}


def without_idle_biases(value):
    """A softmax ignores these, so their gradients are rounding alone."""
    idle = [each for each in ok.parameters(value) if each.name.endswith(IDLE)]
    return rewrite([value], replacing={each.key: ok.full(each.shape, 0) for each in idle})[0]


def routing_start():
    """As a scope with the default seed draws it."""
    return torch.tensor(ok.Executor("reference").run(nn.InterestCapsules(3, 3, 4, name="capsules").start)).double()


@pytest.mark.parametrize("name", peers.MODELS)
def test_outputs_and_gradients_match_pytorch(backend, name):
    layout = layout_for(name)
    logits = ZOO[name](Fields(layout), 3, **SIZES[name])
    assert logits.shape[1:] == (3,)
    logits = without_idle_biases(logits)
    assert_matches_torch(
        backend, logits, lambda t: peers.MODELS[name](t, peers.Inputs(t, layout)), rows(layout, 19), 3e-4
    )


def test_din_without_a_softmax_is_the_papers():
    logits = ZOO["din"](Fields(MIXED), softmax=False, **SIZES["din"])
    assert_matches_torch(
        "reference", logits, lambda t: peers.din(t, peers.Inputs(t, MIXED), False), rows(MIXED, 9), 3e-4
    )


def test_diens_auxiliary_loss_matches_pytorch(backend, monkeypatch):
    monkeypatch.setattr(nn, "uniform_ids", lambda count, shape: ok.input("drawn", shape, "int64"))
    logits = ZOO["dien"](fields := Fields(MIXED), auxiliary=0.5, **SIZES["dien"])
    (losses,), batch = fields.losses, rows(MIXED, 19)
    assert not ok.Executor(backend).run([losses, logits], batch)[0].any(), "it counts in training only"
    batch["drawn"] = np.random.default_rng(0).integers(30, size=len(batch["seen.rows"]))

    def peer(t):
        logits, auxiliary = peers.dien_and_auxiliary(t, peers.Inputs(t, MIXED), t["drawn"])
        return logits[:, 0] + 0.5 * auxiliary

    assert_matches_torch(backend, in_mode([logits[:, 0] + losses], training=True)[0], peer, batch, 3e-4)


@pytest.mark.parametrize(
    ("name", "layout", "negatives"),
    [
        ("two_tower", FEATURED, "in_batch"),
        ("two_tower", MIXED, 7),
        ("mind", MIXED, "in_batch"),
        ("mind", MIXED, 7),
        ("ncf_retrieval", KEYS, 7),
    ],
)
def test_retrieval_losses_and_gradients_match_pytorch(backend, monkeypatch, name, layout, negatives):
    generator = np.random.default_rng(3)
    drawn, counts = (
        generator.integers(30, size=(19, 7) if name == "ncf_retrieval" else 7),
        generator.integers(50, size=30),
    )
    monkeypatch.setattr(nn, "uniform_ids", lambda count, shape: ok.input("drawn", shape, "int64"))
    losses, batch = retriever(name, layout, negatives=negatives).losses, rows(layout, 19) | {"drawn": drawn}
    items = batch["ids"][:, 1] - 5
    assert len(set(items)) < len(items) and np.isin(items, drawn).any(), "there are accidental hits of both kinds"
    if negatives == "in_batch":
        ok.Program({"losses": losses}).variables["item_counts"].initializer = nn.init.constant(counts)
    options = {"counts": torch.tensor(counts)} if negatives == "in_batch" else {"drawn": torch.tensor(drawn)}
    peer = {"two_tower": peers.two_tower, "mind": peers.mind, "ncf_retrieval": peers.ncf_losses}[name]
    options |= {"start": routing_start()} if name == "mind" else {}
    assert_matches_torch(backend, losses, lambda t: peer(t, peers.Inputs(t, layout), **options), batch, 5e-4)


def test_items_are_counted_in_training_only():
    loss, batch, executor = retriever("two_tower").losses.mean(), rows(MIXED, 19), ok.Executor("reference")
    for _ in range(2):
        executor.run(ok.Program({}, ok.optim.SGD(0.1).updates(loss)), batch)
        executor.run(loss, batch)
    assert executor.scope["item_counts"].tolist() == (2 * np.bincount(batch["ids"][:, 1] - 5, minlength=30)).tolist()


@pytest.mark.parametrize("name", RETRIEVERS)
def test_a_saved_model_finds_the_best_of_all_items(name, tmp_path):
    model, layout = retriever(name), layout_for(name)
    trainer = ok.Trainer(model.losses.mean(), ok.optim.Adam(0.01), backend="reference", progress=False)
    trainer.fit([batch := rows(layout, 9)], 2)
    trainer.save(tmp_path / "model", model.top(4, first_item=2))
    found = ok.load(tmp_path / "model", threads=1).predict(batch)

    w = tensors({name: trainer.scope[name] for name in ok.Program({"scores": model.scores}).variables})
    x = peers.Inputs(tensors(batch | {"dense": np.float32(batch.get("dense", 0))}), layout)
    every = w["id_vectors.weight"][5:35]
    if name == "two_tower":
        scores = peers.user_tower(w, x) @ peers.tower(w, "item", every).T
    elif name == "mind":
        scores = (peers.interests(w, x, w["capsules.routing_logits"]) @ every.T).amax(1)
    else:
        users = peers.summed(w, x, peers.of_user)
        scores = peers.neumf(w, users[:, None], every.expand(9, -1, -1), 8)[..., 0]
    best = scores[:, 2:].topk(4)
    np.testing.assert_allclose(found["scores"], best.values, 1e-4, 1e-5)
    np.testing.assert_array_equal(found["items"], best.indices + 2)


def test_items_with_features_are_found_once_they_are_indexed(backend):
    model, batch, executor = retriever("two_tower", FEATURED), rows(FEATURED, 9), ok.Executor(backend)
    items = batch["ids"][:, 1] - 5
    batch["ids"][:, 2] = 35 + items % 3
    with pytest.raises(OarlockError, match="no item has been indexed"):
        executor.run(model.scores, batch)
    executor.run(model.index, batch)
    scores = executor.run(model.scores, batch)
    w = tensors({each.name: executor.scope[each.name] for each in ok.parameters(model.losses)})
    x = peers.Inputs(tensors(batch | {"dense": np.float32(batch["dense"])}), FEATURED)
    np.testing.assert_allclose(scores[:, items], peers.user_tower(w, x) @ peers.item_tower(w, x).T, 1e-4, 1e-4)
    assert np.isneginf(np.delete(scores, items, 1)).all()


@pytest.mark.parametrize("name", SIZES)
def test_a_row_scores_the_same_alone_and_with_any_room_for_lists(name):
    def scores(layout, batch):
        if name in RETRIEVERS:
            return executor.run(nn.sigmoid(retriever(name, layout).scores), batch)
        return executor.run(
            nn.sigmoid(ZOO[name](Fields(layout, table_init=nn.init.normal(0.3)), 2, **SIZES[name])), batch
        )

    executor, layout = ok.Executor(threads=1), layout_for(name)
    together = scores(layout, batch := rows(layout, 37))
    assert np.isfinite(together).all() and together.std(0).max() > 0
    if name != "mind":  # Its routing logits have a row for each place.
        layout = replace(layout, lists=tuple(replace(field, max_length=500) for field in LISTS))
    for row in (0, 17, 36):  # The first has an empty history.
        alone = {key: batch[key][row : row + 1] for key in batch.keys() & {"ids", "dense"}}
        for field in LISTS:
            alone[field.name] = [
                np.split(batch[f"{field.name}.rows"], batch[f"{field.name}.offsets"][1:])[row].tolist()
            ]
        np.testing.assert_allclose(scores(layout, alone)[0], together[row], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", SIZES)
def test_tables_take_sparse_steps(name):
    losses = retriever(name).losses if name in RETRIEVERS else ZOO[name](Fields(layout_for(name)), **SIZES[name])
    program = ok.Program({}, ok.optim.Adam().updates(losses.mean()))
    assert program.updates["id_vectors.weight"].node.op.kind == "put"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ZOO["din"](Fields(Layout(IDS))), "din wants a behaviour sequence"),
        (lambda: ZOO["dien"](Fields(MIXED), auxiliary=-1), "as auxiliary a number"),
        (lambda: ZOO["ncf"](Fields(MIXED)), r"leave out the numbers \(age\)"),
        (lambda: ZOO["ncf"](Fields(KEYS), factors=0, width=0), "ncf wants factors"),
        (lambda: ZOO["mmoe"](Fields(MIXED), experts=0), "a whole number of at least 1"),
        (lambda: retriever("two_tower", Layout(IDS[:1])), "cannot tell which field holds the item"),
        (lambda: retriever("two_tower", Layout(IDS[1:2])), "a field that describes the user"),
        (lambda: retriever("two_tower", FEATURED, negatives=5), "leave out shop"),
        (lambda: retriever("two_tower", negatives="all"), "in_batch"),
        (lambda: retriever("mind", FEATURED), "leave out shop"),
        (lambda: retriever("mind").top(31), "at least 31 items"),
        (lambda: retriever("mind").top(29, first_item=2), "only 28"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(GraphError, match=message):
        build()
