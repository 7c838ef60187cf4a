"""What the keys of a PaddleRec job file mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock.errors import DataError, JobError, ModelFileError
from oarlock.graph import Array, Program, namespace
from oarlock.interop.paddlerec import WEIGHTS_FILE
from oarlock.jobs.paddlerec.catalogue import RECIPES, recognise
from oarlock.jobs.paddlerec.recipe import Role, full_key
from oarlock.jobs.settings import Settings
from oarlock.optim import Optimizer
from oarlock.train import folders
from oarlock.train.batches import Batches
from oarlock.train.saved_model import read_weights
from oarlock.train.tensors import check_tensors

_DEFAULT_SEED = 12345
_USUAL_BATCH_SIZE = 512
_DEFAULT_FOLDER = "model_output"
_OPTIMIZER = "hyper_parameters.optimizer.class"
_DEVICES = ("xpu", "npu")

_RUNNER_KEYS = """
    train_data_dir train_reader_path train_batch_size epochs seed model_init_path model_save_path
    test_data_dir infer_reader_path infer_batch_size infer_load_path infer_start_epoch infer_end_epoch
    use_gpu use_xpu use_npu
"""
_RATE = "hyper_parameters.optimizer.learning_rate"
_FOLLOWED_KEYS = (*(f"runner.{key}" for key in _RUNNER_KEYS.split()), _RATE)
# Scripts written for PaddleRec pass these with -o.
_IDLE_KEYS = (
    _OPTIMIZER,
    *(f"runner.{key}" for key in ("print_interval", "use_auc", "use_visual", "use_fleet", "num_workers")),
)


class PaddleRecJob:
    """A job file with its overrides. The model's keys are checked at once, and the others when they are needed."""

    def __init__(self, path: Path | None, overrides: Sequence[str] = (), model: str | None = None) -> None:
        self._settings = settings = Settings(path)
        model_keys = (full_key(key) for each in RECIPES.values() for key in each.keys)
        settings.override(overrides, [*_FOLLOWED_KEYS, *_IDLE_KEYS, *model_keys])
        self._recipe = recognise(settings, model)
        with namespace():  # An update finds the state by name, whatever this process has built before.
            self.task = self._recipe.build(settings)
        self.wants_gpu = settings.flag("runner.use_gpu", False)
        self._model_keys = settings.asked()

    @staticmethod
    def from_saved(saved: Mapping[str, Any]) -> PaddleRecJob:
        return PaddleRecJob(None, [f"{key}={text}" for key, text in saved["keys"].items()], saved["model"])

    def to_saved(self, seed: int | None = None) -> dict[str, Any]:
        """All that training needs but its paths."""
        keys = {
            _RATE: self._rate,
            "runner.seed": self.seed if seed is None else seed,
            "runner.train_batch_size": self._settings.whole("runner.train_batch_size", _USUAL_BATCH_SIZE),
        }
        name = next(name for name, recipe in RECIPES.items() if recipe is self._recipe)
        return {"model": name, "keys": self._model_keys | keys}

    @property
    def title(self) -> str:
        return f"PaddleRec's {self._recipe.title}"

    @property
    def _rate(self) -> float:
        return self._settings.positive(_RATE, 0.001)

    def batch_size(self, role: Role) -> int:
        return self._settings.whole(f"runner.{'train' if role == 'train' else 'infer'}_batch_size")

    def data_path(self, role: Role) -> Path:
        return self._settings.path.parent / self._settings.location(f"runner.{role}_data_dir")

    @property
    def epochs(self) -> int:
        return self._settings.whole("runner.epochs")

    @property
    def seed(self) -> int:
        return self._settings.whole("runner.seed", _DEFAULT_SEED, at_least=0)

    @property
    def optimizer(self) -> Optimizer:
        rule = self.task.optimizer
        return rule if isinstance(rule, Optimizer) else rule(self._rate)

    @property
    def save_path(self) -> Path:
        return self._settings.location("runner.model_save_path", _DEFAULT_FOLDER)

    @property
    def init_path(self) -> Path | None:
        key = "runner.model_init_path"
        return self._settings.location(key) if key in self._settings else None

    @property
    def evaluated_paths(self) -> list[Path]:
        """The saved models that the job asks to evaluate, one per epoch."""
        settings, last_key = self._settings, "runner.infer_end_epoch"
        folder = settings.location("runner.infer_load_path", _DEFAULT_FOLDER)
        first = settings.whole("runner.infer_start_epoch", 0, at_least=0)
        stop = settings.whole(last_key if last_key in settings else "runner.epochs", at_least=first + 1)
        paths = []
        for epoch in range(first, stop):
            if not folders.locate(path := folder / str(epoch)).is_dir():
                raise ModelFileError(
                    f"{path}: there is no model of epoch {epoch} to evaluate; train first, or set "
                    "runner.infer_load_path, runner.infer_start_epoch and runner.infer_end_epoch"
                )
            paths.append(path)
        return paths

    def reader(self, role: Role) -> Batches:
        settings, prefix = self._settings, "train" if role == "train" else "infer"
        reader_key, data_key = f"runner.{prefix}_reader_path", f"runner.{role}_data_dir"
        known = self._recipe.readers
        if (reader := settings.text(reader_key, known[0])) not in known:
            raise JobError(
                f"{settings.place(reader_key)}: there is no built-in reader {reader!r} for {self._recipe.title}, and "
                f"Python files are never run; if the data has the usual format, pass -o {reader_key}="
                f"{known[0 if role == 'train' else -1]}"
            )
        data, batch_size = settings.location(data_key), self.batch_size(role)
        try:
            return self.task.read(self.data_path(role), batch_size, role)
        except DataError as error:
            rule = "" if data.is_absolute() else ", and is relative to the job file"
            raise DataError(f"{error} ({data_key} names it{rule})") from None

    @property
    def has_test_data(self) -> bool:
        return "runner.test_data_dir" in self._settings

    def read_weights(self, path: Path) -> dict[str, Array]:
        """The model's weights from a folder that PaddleRec or Oarlock wrote, or from a `rec.pdparams` itself."""
        variables = Program(self.task.outputs).variables
        file = path if path.is_file() else path / WEIGHTS_FILE
        if file.is_file():
            if self._recipe.import_weights is None:
                raise ModelFileError(
                    f"{file}: PaddleRec's weights of {self._recipe.title} cannot be imported; train the job anew"
                )
            return self._recipe.import_weights(file, variables)
        if not any((folders.locate(each) / folders.MANIFEST).is_file() for each in folders.versions(path)):
            fault = f"holds neither {WEIGHTS_FILE} nor a model that Oarlock saved"
            raise ModelFileError(f"{path}: {fault if path.exists() else 'no such file or folder'}")
        weights = read_weights(path)
        check_tensors(weights, variables, path)
        return weights

    def remarks(self) -> list[str]:
        """What a user of PaddleRec should know before the job runs, a line each."""
        settings = self._settings
        scripts = sorted(file.name for file in settings.path.parent.glob("*.py"))
        ignored = f"; the Python files beside the job are not run: {', '.join(scripts)}" if scripts else ""
        lines = [f"Using the built-in {self._recipe.title}{ignored}."]
        lines += [
            f"runner.use_{device} is True, but Oarlock has no {device.upper()} back end; running on the CPU."
            for device in _DEVICES
            if settings.flag(f"runner.use_{device}", False)
        ]
        idle = [key for key in settings.unasked() if key not in _FOLLOWED_KEYS]
        if _OPTIMIZER in idle:  # In PaddleRec each model chooses its optimiser, whatever this key says.
            named, used = settings.text(_OPTIMIZER), self.optimizer.title
            idle.remove(_OPTIMIZER)
            idle += [] if named.lower() == used.lower() else [f"{_OPTIMIZER} ({used} is used, as in PaddleRec)"]
        if _RATE in settings and isinstance(self.task.optimizer, Optimizer):
            idle.append(f"{_RATE} ({self.optimizer.learning_rate} is used, as in PaddleRec)")
        if idle:
            lines.append(f"These keys have no effect: {', '.join(idle)}.")
        return lines
