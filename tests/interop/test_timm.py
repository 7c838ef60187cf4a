import json
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image

import oarlock as ok
from oarlock import inspection, models
from oarlock.errors import ModelFileError
from oarlock.interop import load_pretrained
from tests.models import torch_networks

SMALL = "timm/resnet18.a1_in1k"
PALACE = 698


def published_weights(name):
    return load_file(hf_hub_download(name, "model.safetensors"))


def write_folder(folder, weights, **changes):
    preparation = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0.5, 0.5, 0], "std": [0.5, 0.5, 1]}
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": preparation}
    (preparation if changes.keys() <= preparation.keys() else config).update(changes)
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", [SMALL, "timm/resnet50.a1_in1k"])
def test_logits_agree_with_pytorch(name):
    network = load_pretrained(name)
    crops = np.concatenate([network.crops(load_sample_image(file)) for file in ("china.jpg", "flower.jpg")])
    logits = ok.Executor(scope=ok.Scope(network.weights), threads=1).run(network.logits, {"images": crops})
    expected = torch_networks.resnet(torch.tensor(crops), published_weights(name))
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert PALACE in np.argsort(-logits[0])[:5]


def test_a_folder_gives_weights_names_and_preparation(tmp_path):
    theirs, names = published_weights(SMALL), [f"kind {number}" for number in range(1000)]
    network = load_pretrained(write_folder(tmp_path, theirs, label_names=names))
    assert network.class_names == names
    assert (network.short_side, network.crop_size) == (40, 32)
    crops = network.crops(np.full((50, 70, 3), (255, 0, 51), np.uint8), ten=True)
    np.testing.assert_allclose(crops, np.broadcast_to(np.reshape([1, -1, 0.2], (3, 1, 1)), (10, 3, 32, 32)), 1e-6)

    five, scope = models.resnet(network.images, 18, classes=5), ok.Scope()
    assert inspection.load_weights(five, scope, network.weights, fresh="fc") == ["fc.weight", "fc.bias"]
    np.testing.assert_array_equal(scope["conv1.weight"], theirs["conv1.weight"].permute(2, 3, 1, 0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "resnet50d"}, "its architecture is 'resnet50d', and Oarlock has resnet18"),
        ({"model_args": {"act_layer": "gelu"}}, "change the network"),
        ({"num_classes": 0}, "num_classes must be 1 or more"),
        ({"pretrained_cfg": {}}, "it has no 'input_size'"),
        ({"crop_pct": 0}, "not the configuration"),
        ({"input_size": [3, 10**6, 10**6]}, "at most 4,096"),
        ({"std": [0, 1, 1]}, "std holds a 0"),
        ({}, "the weights are of another model: they lack"),
    ],
)
def test_a_wrong_configuration_is_refused(tmp_path, changes, message):
    with pytest.raises(ModelFileError, match=message):
        load_pretrained(write_folder(tmp_path, {"fc.bias": torch.zeros(1000)}, **changes))


def test_unusable_weights_are_refused(tmp_path):
    with pytest.raises(ModelFileError, match="save it as float32"):
        load_pretrained(write_folder(tmp_path, {"fc.bias": torch.zeros(1000, dtype=torch.float8_e5m2)}))
    with pytest.raises(ModelFileError, match="holds a NaN"):
        load_pretrained(write_folder(tmp_path, {"fc.bias": torch.full((1000,), torch.nan)}))
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelFileError, match=r"model\.safetensors: cannot be read"):
        load_pretrained(tmp_path)


def test_a_source_that_cannot_be_had_is_explained(tmp_path, monkeypatch):
    def unreachable(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(ModelFileError, match="neither a folder nor a model's name"):
        load_pretrained(tmp_path / "absent")
    with pytest.raises(ModelFileError, match=r"check the name and the connection.*no route"):
        load_pretrained(SMALL)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ok.errors.OarlockError, match=r"pip install .*\[vision\]"):
        load_pretrained(SMALL)
