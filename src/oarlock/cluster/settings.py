"""What a cluster is asked to be."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from oarlock.errors import ClusterError

MOST_PROCESSES = 4096


@dataclass(frozen=True)
class Settings:
    """How many processes a cluster has, where they run, and how they share the weights."""

    workers: int = 1
    _: KW_ONLY
    address: str | None = None
    """A Ray head's HOST:PORT, or `auto`. By default RAY_ADDRESS, and without that a Ray of its own on this machine."""
    min_workers: int | None = None
    """Goes on with as few as this while machines are missing, and grows again when one joins."""
    servers: int = 0
    """Parameter servers, among which the rows of each table are dealt out."""
    dense_on_servers: bool = False
    staleness: int | None = None
    """Makes training asynchronous: a gradient may miss the updates of this many of the steps just before it."""
    gpus: tuple[int, ...] = ()
    """This machine's GPUs to use, one for each worker."""
    gpu_each: bool = False
    """Each worker gets a GPU, also where the trainer's own device is the CPU."""
    skip_failing: bool = False
    """A training batch that cannot be done is left out, where otherwise it stops the job."""
    shared_memory: bool = True
    """A few workers on one machine read each other's gradients there, and do not send them."""
    patience: float = 300.0
    """Seconds to wait for machines, and for a worker that has fallen silent."""

    def __post_init__(self) -> None:
        limits = {"workers": (1, MOST_PROCESSES), "servers": (0, MOST_PROCESSES)}
        limits |= {} if self.min_workers is None else {"min_workers": (1, self.workers)}
        limits |= {} if self.staleness is None else {"staleness": (0, 1_000_000)}
        for name, (least, most) in limits.items():
            if type(number := getattr(self, name)) is not int or not least <= number <= most:
                raise ClusterError(f"{name} must be a whole number from {least} to {most:,}, not {number!r}")
        if self.all_on_servers and not self.servers:
            raise ClusterError("dense weights on servers and asynchronous training both need at least one server")
        if self.gpus and (len(set(self.gpus)) != self.workers or self.address):
            raise ClusterError("name one GPU of this machine for each worker; on a cluster, ask for a GPU each")
        if not 0 < self.patience <= 1e6:
            raise ClusterError(f"patience must be above 0 and at most a million seconds, not {self.patience!r}")

    @property
    def synchronous(self) -> bool:
        """Whether every worker steps from the same weights."""
        return self.staleness is None

    @property
    def all_on_servers(self) -> bool:
        """Whether the servers hold the dense weights as well as the tables."""
        return self.dense_on_servers or not self.synchronous
