"""The exchange between the workers of a synchronous step, over torch.distributed."""

from __future__ import annotations

import ipaddress
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import psutil
import ray
import torch
import torch.distributed as dist
from ray.experimental import internal_kv

from oarlock.backends.packing import Packing
from oarlock.cluster.actor import Halted
from oarlock.graph import Array


class _RayStore(dist.Store):  # type: ignore[misc]
    """Workers find each other through Ray's own store. PyTorch's would listen on every interface, without a token."""

    def __init__(self, meeting: str, patience: float) -> None:
        super().__init__()
        self._prefix, self._patience = f"oarlock/{meeting}/", patience

    def set(self, key: str, value: Any) -> None:
        internal_kv._internal_kv_put(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + self._patience
        while (value := internal_kv._internal_kv_get(self._prefix + key)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("a worker did not come to the meeting")
            time.sleep(0.005)
        return bytes(value)

    def wait(self, keys: Sequence[str], *_: object) -> None:
        for key in keys:
            self.get(key)


class Group:
    """One all-reduce for everything dense, and one all-gather for the rows of tables."""

    def __init__(self, meeting: str, rank: int, size: int, on_gpu: bool, patience: float) -> None:
        self._rank, self._size = rank, size
        self._device = "cuda" if on_gpu else "cpu"
        self._store = _RayStore(meeting, patience)
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, _interface_of(ray.util.get_node_ip_address()))  # type: ignore[no-untyped-call]
        with _among_peers():
            backend, timeout = "nccl" if on_gpu else "gloo", timedelta(seconds=patience)
            dist.init_process_group(backend, store=self._store, rank=rank, world_size=size, timeout=timeout)

    def close(self) -> None:
        """Closing the connections is what tells the other workers of a failure here."""
        if dist.is_initialized():
            dist.destroy_process_group()

    def exchange(self, summed: Sequence[Array], joined: Sequence[Array]) -> list[Array]:
        """The sums over all workers, and then the concatenations. Every worker gets the same bits."""
        lengths = np.zeros((self._size, len(joined) + 1), np.float32)  # Never empty, or nobody would wait.
        lengths[self._rank, :-1] = list(map(len, joined))
        dtype = np.result_type(np.float32, *(array.dtype for array in summed))
        packed = np.concatenate([array.ravel() for array in (*summed, lengths)], dtype=dtype)
        with _among_peers():
            dist.all_reduce(tensor := torch.from_numpy(packed).to(self._device))
        *sums, lengths = _unpacked(tensor.cpu().numpy(), [*summed, lengths])
        if not lengths.any():
            return [*sums, *joined]
        packings = [Packing.like(joined, each[:-1]) for each in lengths.astype(int).tolist()]
        packings[self._rank].fill(own := np.empty(max(each.length for each in packings), np.uint8), joined)
        everyone = map(Packing.arrays, packings, self._gathered(own))
        return [*sums, *map(np.concatenate, zip(*everyone, strict=True))]

    def _gathered(self, own: Array) -> Array:
        tensor = torch.from_numpy(own).to(self._device)
        everyone = tensor.new_empty(self._size, len(own))
        with _among_peers():
            dist.all_gather(list(everyone), tensor)
        return np.asarray(everyone.cpu())


def _unpacked(packed: Array, like: Sequence[Array]) -> list[Array]:
    edges = pairwise(accumulate((array.size for array in like), initial=0))
    return [packed[start:stop].reshape(array.shape) for (start, stop), array in zip(edges, like, strict=True)]


@contextmanager
def _among_peers() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TimeoutError) as error:
        raise Halted(f"lost touch with a worker: {error}") from None


def _interface_of(address: str) -> str:
    """The one that has the address, or else that lies in its network, as loopback does for 127.0.0.2."""
    own = [(name, each) for name, all_ in psutil.net_if_addrs().items() for each in all_]
    networks = (
        name
        for name, each in own
        if each.family == socket.AF_INET
        and ipaddress.ip_address(address) in ipaddress.ip_network(f"{each.address}/{each.netmask or 32}", strict=False)
    )
    return next((name for name, each in own if each.address == address), None) or next(networks, "")
