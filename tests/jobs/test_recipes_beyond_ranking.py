"""PaddleRec's sequence, multi-task and retrieval jobs, on their sample data."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import oarlock as ok
from oarlock.errors import JobError
from oarlock.graph import ops
from oarlock.graph.ops.markers import in_mode
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.running import evaluate_job, train_job
from oarlock.runtime import Engine
from oarlock.train.measures import Measures
from oarlock.train.saved_model import read_weights
from tests.models import torch_beyond_ranking as peers
from tests.models.test_beyond_ranking import without_idle_biases
from tests.models.torch_zoo import affine, mlp, numbered
from tests.nn.oracle import assert_matches_torch

_CENSUS = ["auc_income", "auc_marital"]
JOBS = {
    "rank/din": ("item_emb_size=3 cat_emb_size=2", ["auc", "logloss"]),
    "rank/dien": ("item_emb_size=3 cat_emb_size=2", ["auc", "logloss"]),
    "rank/bst": (
        "item_emb_size=2 cat_emb_size=1 position_emb_size=1 d_model=4 n_head=2 d_key=2 d_value=2 "
        "d_inner_hid=5 fc_sizes=[6]",
        ["auc", "logloss"],
    ),
    "multitask/share_bottom": ("", _CENSUS),
    "multitask/mmoe": ("", _CENSUS),
    "multitask/ple": ("level_number=2", _CENSUS),
    "multitask/esmm": ("sparse_feature_dim=2 ctr_fc_sizes=[5] cvr_fc_sizes=[4,3]", ["auc_ctr", "auc_ctcvr"]),
    "recall/ncf": ("", ["auc", "logloss", "hit_rate@10", "ndcg@10"]),
    "recall/mind": ("embedding_dim=2 hidden_size=2 capsual.max_k=2", ["recall@20", "ndcg@20", "hit_rate@20"]),
}


@pytest.fixture
def load(shared, tmp_path, monkeypatch):
    """A job with narrow layers, which keep the tests quick."""
    monkeypatch.chdir(tmp_path)

    def load(folder, *overrides):
        narrow = [f"hyper_parameters.{pair}" for pair in JOBS[folder][0].split()]
        return PaddleRecJob(shared / "paddlerec" / "models" / folder / "config.yaml", [*narrow, *overrides])

    return load


@pytest.mark.parametrize("folder", JOBS)
def test_a_job_trains_and_its_saved_model_evaluates_the_same(load, folder):
    job = load(folder, "runner.epochs=1", "runner.infer_start_epoch=0", "runner.infer_end_epoch=1")
    engine = Engine("reference" if folder.startswith("multitask") else "cpu", 1)
    trained, _ = train_job(job, engine)
    ((_, evaluated),) = evaluate_job(job, engine)
    assert list(trained.metrics) == JOBS[folder][1] and math.isfinite(trained.metrics[JOBS[folder][1][1]])
    assert evaluated.metrics == pytest.approx(trained.metrics, nan_ok=True)


@pytest.mark.parametrize("folder", JOBS)
def test_a_saved_model_has_all_that_rebuilds_its_job(load, folder):
    rebuilt = PaddleRecJob.from_saved((job := load(folder)).to_saved())
    assert rebuilt.task.loss.key == job.task.loss.key
    assert vars(rebuilt.optimizer) == vars(job.optimizer)


def test_an_update_takes_its_rate_even_where_the_recipe_has_one_of_its_own(load):
    job, engine = load("rank/din", "runner.epochs=1"), Engine("reference")
    train_job(job, engine)
    updated = ok.update(job.save_path, job.data_path("train"), learning_rate=1e-30, again=True, engine=engine)
    before, after = read_weights(job.save_path / "0"), read_weights(updated.path)
    for name in before:
        np.testing.assert_allclose(after[name], before[name], atol=1e-20)


def looked_up(t, tables, ids):
    return torch.cat([t[f"{table}.weight"][t[name]] for table, name in zip(tables, ids, strict=True)], -1)


def each_history(t, *names):
    return looked_up(t, names, [f"{name}.rows" for name in names]).split(t[f"{names[0]}.offsets"].diff().tolist())


def din(t):
    kinds, interests = ("item", "category"), []
    queries = looked_up(t, [f"attention_{kind}" for kind in kinds], kinds)
    for steps, query in zip(each_history(t, "item_history", "category_history"), queries, strict=True):
        weights = peers.activation_unit(t, "attention", steps, query.expand_as(steps))[:, 0]
        interests.append((weights / len(query) ** 0.5).softmax(0) @ steps)
    return interest_loss(t, affine(t, "interest", torch.stack(interests)))


def dien(t):
    """Each history's negatives are the steps of the batch in reverse, as the test draws them."""
    kinds, lists, interests, auxiliary = ("item", "category"), ("item_history", "category_history"), [], 0
    padded = (name for name in t if name.endswith(("item.weight", "category.weight", "history.weight")))
    t = t | {name: functional.pad(t[name][1:], (0, 0, 1, 0)) for name in padded if name != "bias_of_item.weight"}
    queries = looked_up(t, [f"attention_{kind}" for kind in kinds], kinds)
    drawn = looked_up(t, [f"negative_{name}" for name in lists], [f"{name}.rows" for name in lists]).flip(0)
    negatives = drawn.split(t["item_history.offsets"].diff().tolist())
    for steps, query, others in zip(each_history(t, *lists), queries, negatives, strict=True):
        weights = peers.activation_unit(t, "attention", steps, query.expand_as(steps)) / len(query) ** 0.5
        interests.append(peers.gru(t, ["evolution.cell_0"], (weights.softmax(0) * steps)[None])[0, -1])
        states = peers.gru(t, ["extractor.cell_0", "extractor.cell_1"], steps[None])
        auxiliary += peers.next_item_losses(states, steps[None], others[None]).sum()
    return interest_loss(t, torch.stack(interests)) + auxiliary / len(queries)


def interest_loss(t, interests):
    x = torch.cat([interests, looked_up(t, *[("item", "category")] * 2)], 1)
    for place, layer in enumerate(numbered(t, "deep.linear")):
        x = affine(t, layer, x.sigmoid() if place else x)
    return functional.binary_cross_entropy_with_logits(
        (x + t["bias_of_item.weight"][t["item"]])[:, 0], t["label"].double()
    )


def log_loss(scores, labels):
    return -(labels * (scores + 1e-4).log() + (1 - labels) * (1 - scores + 1e-4).log()).mean(0).sum()


def bst(t):
    names, logits = ("target", "target_cate", "target_position"), []
    parts = each_history(t, "history", "cate", "position"), looked_up(t, names, names), t["userid.weight"][t["userid"]]
    for steps, target, user in zip(*parts, strict=True):
        x = torch.cat([steps, target[None]])
        x = x + peers.self_attention(t, "attention", x[None], 2, scale=1)[0]
        x = x + peers.leaky_mlp(t, "feed_forward", x)
        logits.append(peers.leaky_mlp(t, "deep", torch.cat([user[None], x])).sum())
    return log_loss(torch.stack(logits).sigmoid(), t["label"])


def census(bottom):
    return lambda t: log_loss(
        peers.networks(t, "towers", bottom(t, t["dense"].double())).softmax(2)[..., 1].T, t["labels"]
    )


def esmm(t):
    x = (t["id_vectors.weight"][t["ids"]] * (t["ids"] > 0)[..., None]).sum(2).flatten(1)
    return log_loss(
        torch.stack([mlp(t, name, x).softmax(1)[:, 1] for name in ("ctr", "cvr")], 1).cumprod(1), t["labels"]
    )


PEERS = {
    "rank/din": din,
    "rank/dien": dien,
    "rank/bst": bst,
    "multitask/share_bottom": census(lambda t, x: affine(t, "bottom", x).relu()),
    "multitask/mmoe": census(peers.gated),
    "multitask/ple": census(peers.extracted),
    "multitask/esmm": esmm,
}


@pytest.mark.parametrize("folder", PEERS)
def test_losses_and_gradients_match_pytorch(load, folder, monkeypatch):
    if folder == "rank/dien":
        monkeypatch.setattr(ops, "random_bits", lambda shape: -1 - ok.arange(*shape))
    job = load(folder, "runner.train_batch_size=7")
    batch = {name: np.array(array) for name, array in next(iter(job.reader("train"))).items()}
    if "dense" in batch:
        batch["dense"] = np.log1p(batch["dense"]) / 10
    batch |= {name: batch[name].astype(int) for name in batch.keys() & {"label", "labels"}}
    loss = job.task.loss
    if folder == "rank/dien":
        (loss,) = in_mode([loss], training=True)
        batch["category_history.rows"][1] = batch["item"][0] = 0
    assert_matches_torch("reference", without_idle_biases(loss), PEERS[folder], batch, 1e-3, spread=0.3)


def test_mind_finds_items_as_pytorch_does(load):
    job, executor = load("recall/mind", "runner.infer_batch_size=5"), ok.Executor("cpu", threads=1)
    executor.scope["items.weight"] = np.random.default_rng(0).normal(size=(367983, 2)).astype("float32")
    executor.scope["deep.bias"] = np.ones(2, "float32")
    found = executor.run(job.task.outputs["scores"], batch := next(iter(job.reader("test"))))
    t = {name: torch.tensor(executor.scope[name]) for name in ok.Program(job.task.outputs).variables}
    t |= {name: torch.tensor(array) for name, array in batch.items()}
    for ids, scores in zip(t["history.rows"].split(t["history.offsets"].diff().tolist()), found, strict=True):
        steps = t["items.weight"][ids][None] @ t["capsules.weight"]
        capsules = peers.routed(steps, (ids > 0)[None], t["capsules.routing_logits"], normalize_steps=True)
        expected = (affine(t, "deep", capsules[0]).relu() @ t["items.weight"][1:].T).amax(0).topk(20).values
        np.testing.assert_allclose(scores, expected, 1e-4)


def measured(task, feeds):
    measures = Measures(task.test_metrics)
    return measures.pool([(1, ok.Executor("reference").run(measures.outputs, feeds))])


def test_minds_measures(load):
    task, wanted = load("recall/mind").task, np.zeros((2, 20), int)
    wanted[0, :4], wanted[1, 0] = [2, 5, 98, 99], 99
    found = measured(task, {task.outputs["items"]: np.tile(np.arange(1, 21), (2, 1)), "wanted": wanted})
    ndcg = (1 / math.log2(3) + 1 / math.log2(6)) / (1 + 1 / math.log2(3))
    assert found == pytest.approx({"recall@20": 0.25, "ndcg@20": ndcg / 2, "hit_rate@20": 0.5})


def test_ncfs_measures(load):
    task, labels = load("recall/ncf").task, np.zeros(300)
    labels[[2, 110]] = 1  # Third of its hundred, and eleventh. The last hundred has no positive.
    found = measured(task, {task.outputs["score"]: np.linspace(0.9, 0.1, 300), "label": labels})
    assert (found["hit_rate@10"], found["ndcg@10"]) == pytest.approx((1 / 3, 1 / 6))


@pytest.mark.parametrize(
    ("folder", "pair", "message"),
    [
        ("rank/bst", "d_model=7", "d_model must equal"),
        ("rank/bst", "postprocess_cmd=dan", "only d and a"),
        ("rank/bst", "dropout_rate=1", "from 0 up to 1"),
        ("multitask/mmoe", "gate_num=3", "gate_num must be 2"),
        ("multitask/esmm", "num_field=22", "num_field must be 23"),
        ("recall/ncf", "mode=GMF", "one of NCF_NeuMF"),
        ("recall/mind", "hidden_size=3", "hidden_size must equal embedding_dim"),
    ],
)
def test_a_wrong_key_is_named(load, folder, pair, message):
    with pytest.raises(JobError, match=f"-o hyper_parameters.{pair}: .*{message}"):
        load(folder, f"hyper_parameters.{pair}")
