"""MXNet's MNIST example: its networks, its optimiser and its numbered epochs."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from oarlock import models, nn, optim
from oarlock.data import ArrayBatches, datasets
from oarlock.data.locks import claimed
from oarlock.errors import JobError, ModelFileError
from oarlock.graph import Program, Value, ops
from oarlock.interop import load_mxnet_weights
from oarlock.jobs.mnist_options import NETWORKS, MnistOptions
from oarlock.metrics import Accuracy
from oarlock.runtime import Engine
from oarlock.train import EpochEnded, Report, Trainer, folders, saved_model
from oarlock.train.about import About, Training
from oarlock.train.display import say
from oarlock.train.tensors import check_tensors, read_tensors, write_tensors
from oarlock.train.workers import current_workers

_BUILDERS = dict(zip(NETWORKS, (models.mlp, models.lenet, models.lenet_stn), strict=True))
_USUAL_FOLDER = Path("mnist")
_TEST_BATCH_SIZE = 500
_OPTIMIZER = "sgd"

# MXNet numbers the layers that its script leaves unnamed.
_DENSE_NAMES = {"fc1": "fullyconnected0", "fc2": "fullyconnected1"}
_MXNET_NAMES = {
    "mlp": {},
    "lenet": {"conv1": "convolution0", "conv2": "convolution1", **_DENSE_NAMES},
    "lenet-stn": {
        "stn_conv1": "convolution0",
        "stn_conv2": "convolution1",
        "conv1": "convolution2",
        "conv2": "convolution3",
        **_DENSE_NAMES,
    },
}


def train_mnist(options: MnistOptions, engine: Engine) -> Report:
    """Trains until `num_epochs` are done, counting the loaded ones. The metrics are of the test images."""
    if options.cluster and not current_workers():
        raise JobError("several GPUs and the dist stores need workers; train inside `with Cluster(**options.cluster):`")
    trainer, model = _trainer(options, options.placed(engine))
    done, prefix = options.load_epoch or 0, options.save_model_prefix or options.model_prefix
    if options.load_epoch is not None:
        _load_epoch(trainer, model, options)

    folder = options.data_dir or (_USUAL_FOLDER if _USUAL_FOLDER.is_dir() else None)
    test = ArrayBatches(datasets.mnist("test", folder), _TEST_BATCH_SIZE)
    if done >= options.num_epochs:
        say(f"--num-epochs is {options.num_epochs}, so there is nothing left to train.")
        return Report(0, 0.0, 0.0, 0.0, None, trainer.evaluate(test))

    def save_epoch(event: EpochEnded) -> None:
        metrics = {"recent_training": event.recent, "test": event.validation or {}}
        training = Training("MNIST", len(rows["labels"]), epoch := done + event.epoch + 1, metrics)
        _save_epoch(trainer, model, _epoch_path(prefix, epoch), About(options.network, (training,)))

    if prefix:
        folders.check_destination(_epoch_path(prefix, done + 1))
        trainer.on(EpochEnded, save_epoch)
    rows = datasets.mnist("train", folder)
    batches = ArrayBatches(rows, options.batch_size, shuffle=True, seed=options.seed, drop_last=True, epoch=done)
    trainer.scope[f"{_OPTIMIZER}/steps"] = np.int64(done * len(batches))  # The schedule goes on from there.
    with claimed(Path(f"{prefix}-epochs").expanduser(), ModelFileError) if prefix else nullcontext():
        return trainer.fit(batches, options.num_epochs - done, validation=test)


def _trainer(options: MnistOptions, engine: Engine) -> tuple[Trainer, Program]:
    """Also the model that is saved, which takes raw pixels."""
    images, labels = ops.input("images", ("batch", 1, 28, 28), "uint8"), ops.input("labels", ("batch",), "int64")
    logits = _BUILDERS[options.network](images.astype("float32") / 256)
    loss = optim.configure(nn.cross_entropy(logits, labels).mean(), "*.bias", decay_scale=0)
    rate = optim.schedules.step_decay(options.lr, options.steps_between_decays, options.lr_factor, minimum=1e-8)
    trainer = Trainer(
        loss,
        optim.SGD(rate, momentum=0.9, weight_decay=1e-5, name=_OPTIMIZER),
        [Accuracy(logits, labels), Accuracy(logits, labels, top_k=5)],
        seed=options.seed,
        **engine.options,
    )
    outputs: dict[str, Value] = {"digit": logits.argmax(-1), "probabilities": nn.softmax(logits)}
    return trainer, Program(outputs)


def _epoch_path(prefix: str | None, epoch: int | None) -> Path:
    return Path(f"{prefix}-{epoch:04d}").expanduser()


def _save_epoch(trainer: Trainer, model: Program, path: Path, about: About) -> None:
    """A saved model, with the momentum beside it so that a resumed run equals an unbroken one."""
    momentum = partial(write_tensors, trainer.scope, trainer.step_program.variables.keys() - model.variables.keys())
    writers = saved_model.model_writers(model, trainer.scope, None)
    folders.write_folder(path, {**writers, folders.OPTIMIZER: momentum, folders.ABOUT: about.write})
    say(f"Saved the model: {path}")


def _load_epoch(trainer: Trainer, model: Program, options: MnistOptions) -> None:
    ours = _epoch_path(options.model_prefix, options.load_epoch)
    ranked = _epoch_path(f"{options.model_prefix}-0", options.load_epoch)  # MXNet's script adds the worker's rank.
    places = [folders.locate(ours), Path(f"{ranked}.params"), Path(f"{ours}.params")]
    if (path := next((place for place in places if place.exists()), None)) is None:
        raise ModelFileError(f"there is no {' or '.join(map(str, places))}; check --model-prefix and --load-epoch")
    try:
        if path.is_dir():
            files = folders.verified_files(path)
            state = read_tensors(files[folders.WEIGHTS])
            check_tensors(state, model.variables, path)
            trainer.scope.update(state | (read_tensors(files[folders.OPTIMIZER]) if folders.OPTIMIZER in files else {}))
        else:
            load_mxnet_weights(path, model, trainer.scope, names=_MXNET_NAMES[options.network])
    except ModelFileError as error:
        raise ModelFileError(f"cannot resume with --network {options.network}: {error}") from None
    say(f"Resuming from {path}. Progress counts epochs from there.")
