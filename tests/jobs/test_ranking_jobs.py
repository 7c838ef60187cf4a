"""PaddleRec's ranking jobs, beside PyTorch versions of the networks that its source describes."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import oarlock as ok
from oarlock.errors import DataError, JobError, ModelFileError
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.jobs.running import evaluate_job, train_job
from oarlock.runtime import Engine
from tests.models.torch_zoo import affine, dcn_v2, mlp, numbered, pairs, relu_layers, second_order
from tests.nn.oracle import assert_matches_torch

_NARROW, _DEEP = "sparse_feature_dim=2", "fc_sizes=[6,5]"
SMALL = {
    "logistic_regression": [],
    "fm": [_NARROW],
    "ffm": ["sparse_feature_dim=1"],
    "dnn": [_NARROW, _DEEP],
    "wide_deep": [_NARROW, _DEEP],
    "gatenet": [_NARROW, _DEEP],
    "dcn": [_NARROW, _DEEP],
    "dcn_v2": [_NARROW, _DEEP, "low_rank=3"],
    "dlrm": [_NARROW, "bot_layer_sizes=[9,2]", "top_layer_sizes=[9,2]"],
    "autoint": ["embedding_dim=2", _DEEP, "attn_layer_sizes=[8,6]"],
    "deepfefm": [_NARROW, _DEEP],
    "difm": [_NARROW, "dense_layers_size=[9,2]", "fen_layers_size=[5,27]", "att_factor_dim=3", "att_head_num=2"],
}


@pytest.fixture
def job(shared, tmp_path, monkeypatch):
    def make(name, *sizes, file="config.yaml", runner=()):
        overrides = [*(f"hyper_parameters.{pair}" for pair in sizes), *(f"runner.{pair}" for pair in runner)]
        return PaddleRecJob(shared / "paddlerec" / "models" / "rank" / name / file, overrides)

    monkeypatch.chdir(tmp_path)
    return make


@pytest.mark.parametrize("name", SMALL)
def test_the_job_files_are_taken_as_they_are(job, name):
    for file in ("config.yaml", "config_bigdata.yaml"):
        made = job(name, file=file)
        assert made.remarks()[0].lower().replace(" ", "_").replace("-", "_").replace("&_", "").endswith(f"in_{name}.")
        assert made.task.outputs["score"].ndim == 1


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"ffm"}))  # Its table is too large to save in a test.
def test_a_job_trains_and_its_saved_weights_score_the_same(job, name):
    made = job(
        name, *SMALL[name], runner=["train_batch_size=50", "epochs=1", "infer_start_epoch=0", "infer_end_epoch=1"]
    )
    trained, tested = train_job(made, Engine("reference"))
    ((_, evaluated),) = evaluate_job(made, Engine("reference"))
    assert tested and evaluated.rows == trained.rows == 80 + 20 * (name in ("logistic_regression", "autoint"))
    assert evaluated.metrics == trained.metrics and np.isfinite(evaluated.metrics["logloss"])


def looked_up(t, table="id_vectors", padded=False):
    return t[f"{table}.weight"][t["ids"]] * ((t["ids"] != 0)[..., None] if padded else 1)


def flat(t, padded=False):
    return torch.cat([looked_up(t, padded=padded).flatten(1), t["dense"]], 1)


def fresh_norm(t, name, x, eps=1e-5):
    return x / (1 + eps) ** 0.5 * t[f"{name}.weight"] + t[f"{name}.bias"]


def normalised(t, name, x):
    for layer in numbered(t, f"{name}.linear"):
        x = fresh_norm(t, layer.replace("linear", "norm"), affine(t, layer, x).relu())
    return x


def attended(t, name, x, after=lambda x: x):
    *inputs, residual = (after(x @ t[f"{name}.{role}"]) for role in ("query", "key", "value", "residual"))
    heads = zip(*(each.chunk(2, 2) for each in inputs), strict=True)
    return torch.cat([functional.scaled_dot_product_attention(*head) for head in heads], 2) + residual


def logistic_regression(t):
    return (looked_up(t, "id_scalars", True)[..., 0] * t["values"]).sum(1, keepdim=True) + t["bias"]


def wide_deep(t):
    return affine(t, "wide", t["dense"]) + mlp(t, "deep", flat(t))


def dcn(t):
    x = x0 = flat(t, True)
    for _ in range(2):
        x = x0 * (x * t["cross.weight"]).sum(1, keepdim=True) + t["cross.bias"] + x
    return affine(t, "head", torch.cat([relu_layers(t, "deep", x0), x], 1))


def stacked_mixture(t):
    class Rows:
        flat = torch.cat([looked_up(t, padded=True).flatten(1), affine(t, "numbers", (t["dense"] + 1).log())], 1)

    return dcn_v2(t, Rows, stacked=True)


def dlrm(t):
    numbers = normalised(t, "bottom", t["dense"])
    x, (i, j) = torch.cat([looked_up(t), numbers[:, None]], 1), pairs(27)
    return normalised(t, "deep", torch.cat([numbers, (x @ x.mT)[:, i, j]], 1))


def autoint(t):
    x = first = looked_up(t) * t["values"][..., None]
    for place in range(2):
        x = attended(t, f"attention_{place}", x, torch.relu).relu()
        x = functional.layer_norm(x, x.shape[2:], t[f"norm_{place}.weight"], t[f"norm_{place}.bias"], 1e-8)
    deep = affine(t, "deep.linear_1", affine(t, "deep.linear_0", first.flatten(1)))
    wide = (looked_up(t, "id_scalars") * t["values"][..., None]).sum(1)
    return (
        affine(t, "head", x.flatten(1)) + wide + affine(t, "deep.head", fresh_norm(t, "deep.norm_1", deep, 1e-3).relu())
    )


def deepfefm(t):
    numbers, ids, (i, j) = t["dense"].clamp(0, 1), looked_up(t, padded=True), pairs(39)
    x = torch.cat([ids, t["id_vectors.weight"][(numbers.float() * 1e5 + 1e6 + 2).long()]], 1)
    dots = torch.einsum("bpi,pij,bpj->bp", x[:, i], t["pairs.weight"] + t["pairs.weight"].mT, x[:, j])
    terms = numbers * t["number_scalars"]
    shallow = looked_up(t, "id_scalars", True).sum(1) + torch.cat([terms, dots], 1).sum(1, keepdim=True)
    return shallow + mlp(t, "deep", torch.cat([ids.flatten(1), terms, dots], 1))


def difm(t):
    numbers = normalised(t, "bottom", t["dense"])
    x = torch.cat([numbers[:, None], looked_up(t)], 1)
    terms = torch.cat([affine(t, "wide", t["dense"]), looked_up(t, "id_scalars")[..., 0]], 1)
    m = normalised(t, "vector_factors", attended(t, "attention", x).flatten(1))
    m = (m + normalised(t, "bit_factors", x.flatten(1))).softmax(1)
    return (
        (terms * m).sum(1, keepdim=True) + second_order(x * m[..., None]) + t["bias"] + normalised(t, "head", numbers)
    )


NETWORKS = {each.__name__: each for each in (logistic_regression, wide_deep, dcn, dlrm, autoint, deepfefm, difm)} | {
    "dnn": lambda t: mlp(t, "deep", flat(t)),
    "dcn_v2": stacked_mixture,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_network_is_paddlerecs(job, name):
    def score(t):
        logits = NETWORKS[name](t)
        return logits.softmax(1)[:, 1] if name in ("dnn", "dlrm") else logits[:, 0].sigmoid()

    task = (made := job(name, *SMALL[name], runner=["train_batch_size=8"])).task
    batch = {
        key: x.astype(np.float64) if x.dtype.kind == "f" else x.copy()
        for key, x in next(iter(made.reader("train"))).items()
    }
    batch["ids"][0, 0] = 0
    # Away from the corners of clipping, where gradients are a matter of convention.
    batch |= {
        key: batch[key] * 0.9 + 2**-7 if key == "dense" else np.tanh(batch[key])
        for key in {"dense", "values"} & set(batch)
    }
    assert_matches_torch("reference", task.outputs["score"], score, batch, 1e-3, spread=0.2)


def first_loss(made, weights):
    """The loss on the first batch, the log loss of each of its rows, and the batch."""
    batch, task = next(iter(made.reader("train"))), made.task
    loss, score = ok.Executor("reference", scope=ok.Scope(weights)).run([task.loss, task.outputs["score"]], batch)
    return loss, -np.log(np.where(batch["label"], score, 1 - score) + 1e-4), batch


def test_logistic_regression_sums_its_loss_and_penalises_each_used_row_once(job):
    loss, log_losses, batch = first_loss(
        job("logistic_regression", "reg=0.5"), {"id_scalars.weight": np.full((1086461, 1), -0.1)}
    )
    assert loss == pytest.approx(log_losses.sum() + 0.05 * len(set(batch["ids"].ravel()) - {0}), rel=1e-5)


def test_dcn_adds_the_squares_of_its_crossed_inputs(job):
    weights = {"id_vectors.weight": np.zeros((1000001, 2)), "cross.weight": np.full(65, 2.0)}
    loss, log_losses, batch = first_loss(job("dcn", *SMALL["dcn"], "cross_num=1"), weights)
    assert loss == pytest.approx(log_losses.mean() + 4 * (batch["dense"] ** 2).sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "parameter", "deviation"),
    [
        ("dnn", "id_vectors.weight", 3**-0.5),
        ("dnn", "deep.linear_1.weight", 512**-0.5),
        ("dnn", "deep.linear_1.bias", 0),
        ("fm", "number_vectors", 0),
        ("dcn_v2", "cross_1.down", (2 / (256 * 1564)) ** 0.5),
        ("dcn_v2", "numbers.weight", (2 / 533) ** 0.5),
        ("gatenet", "gate_1.weight", 256**-0.5),
        ("difm", "attention.key", 0.88),  # Of a normal cut at two deviations.
        ("autoint", "id_scalars.weight", 0.001),
    ],
)
def test_weights_start_as_in_paddlerec(job, name, parameter, deviation):
    variable = ok.Program(job(name).task.outputs).variables[parameter]
    assert variable.first_contents(0).std() == pytest.approx(deviation, rel=0.03)


@pytest.mark.parametrize(
    ("name", "pair", "message"),
    [
        ("dlrm", "bot_layer_sizes=[8]", "bot_layer_sizes must end in 16, which is sparse_feature_dim, and ends in 8"),
        ("dlrm", "num_field=20", "num_field must be the 26 id slots"),
        ("difm", "fen_layers_size=[26]", "must end in 27"),
        ("deepfefm", "sparse_feature_number=1000001", "must be above 1100002"),
        ("logistic_regression", "reg=-1", "must be a number, 0 or more"),
    ],
)
def test_sizes_that_do_not_fit_are_named(job, name, pair, message):
    with pytest.raises(JobError, match=message):
        job(name, pair)


def test_weights_that_are_not_mapped_are_refused_by_name(job, shared):
    with pytest.raises(ModelFileError, match="PaddleRec's weights of FM cannot be imported"):
        job("fm").read_weights(shared / "paddlerec" / "golden" / "deepfm" / "start")


LINES = {
    "autoint": "1 3 4 0.5 2",
    "logistic_regression": "feat_idx:3 feat_value:0.5 x:y feat_idx:4 feat_value:2 label:1",
}


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4", "9999999", "9999999"),
        ("0.5", "nan", "not finite"),
        ("0.5", "0,5", "expected a number"),
        ("1", "2", "0 or 1"),
        (" ", "", "expected"),
    ],
)
def test_ids_with_values_are_read_and_a_bad_line_is_named(job, tmp_path, name, old, new, message):
    reader = partial(job(name, "num_field=2", runner=[f"train_data_dir={tmp_path / 'rows'}"]).reader, "train")
    (tmp_path / "rows").write_bytes(f"\ufeff{LINES[name]}\r\n\r\n".encode())
    (batch,) = reader()
    assert {key: x.tolist() for key, x in batch.items()} == {"label": [1], "ids": [[3, 4]], "values": [[0.5, 2]]}
    (tmp_path / "rows").write_bytes(f"{LINES[name]}\n{LINES[name].replace(old, new, 1)}".encode())
    with pytest.raises(DataError, match=f"rows, line 2: .*{message}"):
        list(reader())


def test_deepfefm_finds_the_same_rows_for_numbers_on_every_back_end(job):
    rows = ok.find("id_vectors:1", job("deepfefm", *SMALL["deepfefm"]).task.outputs["score"])
    feeds = {"dense": np.random.default_rng(0).random((2000, 13), np.float32)}
    assert np.array_equal(*(ok.Executor(backend, threads=1).run(rows, feeds) for backend in ("cpu", "reference")))
