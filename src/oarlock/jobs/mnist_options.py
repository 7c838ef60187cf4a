"""The options of MXNet's MNIST script, with its defaults."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oarlock.errors import JobError
from oarlock.runtime import Engine

NETWORKS = ("mlp", "lenet", "lenet-stn")
_ONE_MACHINE_STORES = ("local", "device", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")
_SERVER_STORES: dict[str, dict[str, Any]] = {
    "dist": {"dense_on_servers": True},
    "dist_sync": {"dense_on_servers": True},
    "dist_async": {"staleness": 1},
}


@dataclass(frozen=True, kw_only=True)
class MnistOptions:
    network: str = "mlp"
    data_dir: Path | None = None
    """By default `mnist/` if that exists, and otherwise a download that is kept."""
    gpus: str | None = None
    num_examples: int = 60_000
    """As in MXNet, this only sets the length of the schedule's epoch."""
    batch_size: int = 128
    lr: float = 0.1
    model_prefix: str | None = None
    save_model_prefix: str | None = None
    num_epochs: int = 10
    load_epoch: int | None = None
    kv_store: str = "local"
    lr_factor: float = 1.0
    lr_factor_epoch: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.network not in NETWORKS:
            raise JobError(f"--network must be one of {', '.join(NETWORKS)}, not {self.network!r}")
        if self.gpus is not None and not re.fullmatch(r" *[0-9]{1,2}( *, *[0-9]{1,2})* *", self.gpus):
            raise JobError(f"--gpus must be a list of numbers, such as 0,1,2,3, not {self.gpus!r}")
        if self.kv_store not in (stores := (*_ONE_MACHINE_STORES, *_SERVER_STORES)):
            raise JobError(f"--kv-store must be one of {', '.join(stores)}, not {self.kv_store!r}")
        for name in ("num_examples", "batch_size", "num_epochs", "lr", "lr_factor_epoch"):
            if not 0 < (number := getattr(self, name)) <= 1e9:
                raise JobError(f"--{name.replace('_', '-')} must be above 0 and at most 1e9, not {number}")
        if not 0 < self.lr_factor <= 1:
            raise JobError(f"--lr-factor must be above 0 and at most 1, not {self.lr_factor}")
        if self.load_epoch is not None and not self.model_prefix:
            raise JobError("--load-epoch needs --model-prefix, which says where the epochs were saved")

    def placed(self, engine: Engine) -> Engine:
        """`engine`, on the GPU that --gpus names. Of several it takes the last, which shows that they are all there."""
        if self.gpus is None:
            return engine
        if engine.device not in (None, "cuda", device := f"cuda:{max(self.gpu_numbers)}"):
            raise JobError(f"--gpus {self.gpus} and --device {engine.device} disagree; give one of them")
        return replace(engine, device=device)

    @property
    def gpu_numbers(self) -> tuple[int, ...]:
        return tuple(map(int, self.gpus.split(","))) if self.gpus else ()

    @property
    def cluster(self) -> dict[str, Any]:
        """The options of the `Cluster` that these call for, if any."""
        served = _SERVER_STORES.get(self.kv_store)
        options = {"workers": 2, "servers": 1, **served} if served else {}
        if len(gpus := self.gpu_numbers) > (0 if served else 1):
            options |= {"workers": len(gpus), "gpus": gpus}
        return options

    @property
    def steps_between_decays(self) -> int:
        return max(math.floor(self.num_examples // self.batch_size * self.lr_factor_epoch), 1)
