import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import oarlock as ok
from oarlock.data import ArrayBatches, datasets
from tests.interop.old_files import params_bytes
from tests.models import torch_networks

DENSE = ("fullyconnected0", "fullyconnected1")
LENET_SHAPES = [(20, 1, 5, 5), (50, 20, 5, 5), (500, 800), (10, 500)]
LENET_NAMES = ("convolution0", "convolution1", *DENSE)
STN_NAMES = ("convolution0", "convolution1", "convolution2", "convolution3", *DENSE)
MXNET_LAYERS = {
    "mlp": {"fc1": (128, 784), "fc2": (64, 128), "fc3": (10, 64)},
    "lenet": dict(zip(LENET_NAMES, LENET_SHAPES, strict=True)),
    "lenet-stn": dict(zip(STN_NAMES, [(30, 1, 5, 5), (60, 30, 3, 3), *LENET_SHAPES], strict=True), stn_loc=(6, 60)),
}
ORACLES = {
    "mlp": torch_networks.mlp,
    "lenet": lambda x, w: torch_networks.lenet(x, w, LENET_NAMES),
    "lenet-stn": lambda x, w: torch_networks.lenet_stn(x, w, STN_NAMES),
}
DEMO = "demo", "mnist", "--threads", 1


def write_mnist(folder, split, images, labels):
    folder.mkdir(exist_ok=True)
    for name, array in (("images-idx3", images.reshape(-1, 28, 28)), ("labels-idx1", labels)):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{split}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


@pytest.fixture(autouse=True)
def noise(tmp_path):
    """Random images in mnist/, which the demo reads by default."""
    generator = np.random.default_rng(0)
    rows = {"images": generator.integers(256, size=(300, 1, 28, 28)), "labels": generator.integers(10, size=300)}
    for split in ("train", "t10k"):
        write_mnist(tmp_path / "mnist", split, **rows)
    return rows


def write_mxnet_epoch(path, network):
    """In the layout of MXNet 0.7. Returns the weights for PyTorch."""
    generator, arrays = np.random.default_rng(1), {}
    for layer, shape in MXNET_LAYERS[network].items():
        arrays[f"{layer}_weight"] = np.float32(generator.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        arrays[f"{layer}_bias"] = np.float32(generator.normal(0, 0.3, shape[0]))
    Path(path).write_bytes(params_bytes(arrays, None))
    return {".".join(name.rsplit("_", 1)): torch.tensor(array, requires_grad=True) for name, array in arrays.items()}


def torch_loss(network, weights, rows):
    return F.cross_entropy(ORACLES[network](torch.tensor(rows["images"]) / 256, weights), torch.tensor(rows["labels"]))


def test_the_default_run_reaches_the_notebooks_accuracy(oarlock, shared):
    result = oarlock.json(*DEMO, "--data-dir", shared / "data/mnist", "--model-prefix", "out/digits")
    assert result["rows"] == 10 * 468 * 128
    assert result["metrics"]["accuracy"] >= 0.972
    test = datasets.mnist("test", shared / "data/mnist")
    digits = ok.load("out/digits-0010").predict({"images": test["images"]})["digit"]
    assert np.mean(digits == test["labels"]) == pytest.approx(result["metrics"]["accuracy"], abs=2e-4)


@pytest.mark.parametrize("network", ["lenet", "lenet-stn"])
def test_the_convolutional_networks_learn(oarlock, shared, network):
    for split, prefix in (("train", "train"), ("test", "t10k")):
        rows = datasets.mnist(split, shared / "data/mnist")
        write_mnist(Path("mnist"), prefix, rows["images"][:2560], rows["labels"][:2560])
    assert oarlock.json(*DEMO, "--network", network, "--num-epochs", 2)["metrics"]["accuracy"] > 0.85


def test_a_resumed_run_equals_an_unbroken_one(oarlock):
    run = *DEMO, "--num-epochs", 3, "--lr-factor", 0.5, "--num-examples", 300, "--model-prefix", "whole"
    whole = oarlock.json(*run)
    resumed = oarlock.json(*run, "--load-epoch", 1, "--save-model-prefix", "resumed")
    assert (whole["rows"], resumed["rows"]) == (3 * 256, 2 * 256)
    assert resumed["metrics"] == whole["metrics"] != oarlock.json(*run[:-2], "--seed", 1)["metrics"]
    assert sorted(path.name for path in Path().glob("resumed*")) == ["resumed-0002", "resumed-0003"]
    assert "cannot resume with --network lenet" in oarlock.error(*run, "--load-epoch", 1, "--network", "lenet")


@pytest.mark.parametrize("network", MXNET_LAYERS)
def test_mxnets_checkpoints_load(oarlock, noise, network):
    weights = write_mxnet_epoch("old-0-0010.params", network)
    result = oarlock.json(*DEMO, "--network", network, "--model-prefix", "old", "--load-epoch", 10)
    assert result["rows"] == 0
    assert result["metrics"]["loss"] == pytest.approx(torch_loss(network, weights, noise).item(), abs=1e-5)


def test_training_goes_on_from_mxnets_checkpoint_with_its_schedule(oarlock, noise):
    weights = write_mxnet_epoch("old-0001.params", "mlp")
    schedule = "--batch-size", 64, "--num-examples", 300, "--lr", 0.05, "--lr-factor", 0.5, "--lr-factor-epoch", 0.75
    oarlock.run(*DEMO, *schedule, "--model-prefix", "old", "--load-epoch", 1, "--num-epochs", 2)

    groups = [{"params": [x], "weight_decay": 1e-5 * name.endswith("weight")} for name, x in weights.items()]
    optimizer = torch.optim.SGD(groups, momentum=0.9)
    batches = ArrayBatches(noise, 64, shuffle=True, drop_last=True, epoch=1)
    for batch, halvings in zip(batches, [1, 1, 2, 2], strict=True):  # Updates 5 to 8, halving after every three.
        for group in optimizer.param_groups:
            group["lr"] = 0.05 / 2**halvings
        optimizer.zero_grad()
        torch_loss("mlp", weights, batch).backward()
        optimizer.step()
    for name, trained in torch_networks.in_torch_layout(ok.load("old-0002").executor.scope).items():
        np.testing.assert_allclose(trained, weights[name].detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpus 0;1", "--gpus must be a list of numbers"),
        ("--gpus 0 --device cpu", "disagree"),
        ("--gpus 0,0", "one GPU of this machine for each worker"),
        ("--kv-store dist_sync --servers 0", "need at least one server"),
        ("--kv-store disk", "--kv-store must be one of local, device"),
        ("--network vgg", "--network must be one of mlp, lenet, lenet-stn"),
        ("--lr nan", "--lr must be above 0"),
        ("--batch-size 0", "--batch-size must be above 0"),
        ("--batch-size 301", "leaves no batch of 301 rows"),
        ("--lr-factor 2", "at most 1"),
        ("--load-epoch 1", "needs --model-prefix"),
        ("--load-epoch 1 --model-prefix lost", "there is no lost-0001 or lost-0-0001.params or lost-0001.params"),
        ("--data-dir nowhere", "nowhere: has no t10k-images"),
    ],
)
def test_a_mistake_gets_one_message(oarlock, options, message):
    assert message in oarlock.error(*DEMO, *options.split())


def test_options_before_the_demos_name_are_not_ignored(oarlock):
    assert "options go after" in oarlock.run("demo", "--seed", 1, "mnist", status=2).err
