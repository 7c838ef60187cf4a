"""Pretrained ResNets in timm's format, `config.json` and `model.safetensors`, from Hugging Face or a folder."""

from __future__ import annotations

import json
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.data import images as transforms
from oarlock.data.files import unreadable
from oarlock.errors import ModelFileError, OarlockError
from oarlock.extras import install_command
from oarlock.graph import Array, Program, Value, ops
from oarlock.graph.naming import namespace
from oarlock.interop.weights import kernel_axes
from oarlock.models import resnet
from oarlock.train.named_weights import as_weight
from oarlock.train.tensors import check_tensors, read_tensors

_DEPTHS = {f"resnet{depth}": depth for depth in (18, 34, 50, 101, 152)}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MAX_SIDE = 4096
_MAX_CONFIG_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class Pretrained:
    """A network from the input `images` to `logits`, its weights, and how its training prepared photographs."""

    images: Value
    logits: Value
    short_side: int
    crop_size: int
    mean: Array
    std: Array
    """With `mean`, one for each channel, in pixels from 0 to 255."""
    class_names: list[str] | None = field(repr=False)
    """Where the configuration lists them."""
    weights: dict[str, Array] = field(default_factory=dict, repr=False)
    """By name and in Oarlock's layouts, for a Scope or for `inspection.load_weights`."""

    def crops(self, photograph: transforms.Image, *, ten: bool = False) -> Array:
        """A batch for `images`: the centre, or with `ten` also the corners and the mirror image of each."""
        resized, size = transforms.resize_short(photograph, self.short_side), self.crop_size
        stack = transforms.ten_crop(resized, size) if ten else transforms.center_crop(resized, size)[None]
        return transforms.normalize(stack, self.mean, self.std)


def load_pretrained(source: str | os.PathLike[str]) -> Pretrained:
    """`source` is a folder, or else a name such as "timm/resnet50.a1_in1k", which is downloaded once."""
    network = _described(_file(source, "config.json"))
    path = _file(source, "model.safetensors")
    for name, tensor in read_tensors(path).items():
        if not name.endswith(".num_batches_tracked"):
            network.weights[name] = as_weight(path, name, tensor.transpose(kernel_axes(tensor.ndim)))
    check_tensors(network.weights, Program({"logits": network.logits}).variables, path)
    return network


def _file(source: str | os.PathLike[str], name: str) -> Path:
    if (folder := Path(source).expanduser()).is_dir():
        return folder / name
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        raise ModelFileError(f"{source}: is neither a folder nor a model's name, such as timm/resnet50.a1_in1k")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise OarlockError(f"downloading a model needs huggingface_hub; run: {install_command('vision')}") from error
    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:  # The client lets its HTTP library's errors through, and that library varies.
        raise ModelFileError(
            f"{source}: is no folder, and its {name} cannot be had from Hugging Face; check the name and the "
            f"connection, or give a folder that holds config.json and model.safetensors. {error}"
        ) from error


def _described(path: Path) -> Pretrained:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_CONFIG_BYTES:,} bytes")
        return _built(json.loads(path.read_bytes()))
    except OSError as error:
        raise unreadable(path, error, ModelFileError) from error
    except (KeyError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{path}: not the configuration of one of timm's plain ResNets: {fault}") from error


def _built(config: Any) -> Pretrained:
    if (architecture := config["architecture"]) not in _DEPTHS:
        raise ValueError(f"its architecture is {architecture!r:.60}, and Oarlock has {', '.join(_DEPTHS)}")
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise ValueError("its model_args or global_pool change the network")
    preparation, classes, names = config["pretrained_cfg"], config["num_classes"], config.get("label_names")
    if not isinstance(classes, int) or classes < 1:
        raise ValueError(f"num_classes must be 1 or more, not {classes!r:.60}")
    channels, height, width = preparation["input_size"]
    short_side = math.floor(height / preparation["crop_pct"])
    if not isinstance(height, int) or not 0 < width == height <= short_side <= _MAX_SIDE:
        raise ValueError(f"input_size and crop_pct must give a square crop of a side of at most {_MAX_SIDE:,}")
    mean, std = (255 * np.asarray_chkfinite(preparation[key], np.float32).reshape(channels) for key in ("mean", "std"))
    if not std.all():
        raise ValueError("its std holds a 0")
    images = ops.input("images", ("batch", channels, height, height))
    with namespace(absolute=True):
        logits = resnet(images, _DEPTHS[architecture], classes)
    listed = [*map(str, names)] if isinstance(names, list) and len(names) == classes else None
    return Pretrained(images, logits, short_side, height, mean, std, listed)
