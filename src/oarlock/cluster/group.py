"""The exchange between the workers of a synchronous step, over torch.distributed."""

from __future__ import annotations

import ipaddress
import math
import os
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import reduce
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil
import ray
import torch
import torch.distributed as dist
from ray.experimental import internal_kv

from oarlock.cluster.actor import Halted
from oarlock.graph import Array

MOST_SHARING = 8
"""With more workers, reading everyone's gradients takes longer than an all-reduce."""
_ALIGNMENT = 64

Shapes: TypeAlias = list[tuple[int, ...]]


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
        self._meeting, self._rank, self._size = meeting, rank, size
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
        shapes = [_with_lengths(joined, each[:-1]) for each in lengths.astype(int).tolist()]
        own = np.empty(max(_edges(joined, each)[-1] for each in shapes), np.uint8)
        _write(own, joined)
        everyone = zip(self._gathered(own), shapes, strict=True)
        return [*sums, *map(np.concatenate, zip(*(_views(room, joined, each) for room, each in everyone), strict=True))]

    def _gathered(self, own: Array) -> Array:
        tensor = torch.from_numpy(own).to(self._device)
        with _among_peers():
            dist.all_gather_into_tensor(everyone := tensor.new_empty(self._size * len(own)), tensor)
        return everyone.cpu().numpy().reshape(self._size, -1)


class SharingGroup(Group):
    """For a few workers on one machine: each reads the others' gradients from shared memory, and only sizes are sent.

    A worker writes to two areas by turns, since another may still be reading its last step.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._areas: list[Array] = [np.empty((2, 0), np.uint8)] * self._size
        self._turn = 0
        self._file: Path | None = None

    def close(self) -> None:
        super().close()
        if self._file:
            _remove(self._file)

    def exchange(self, summed: Sequence[Array], joined: Sequence[Array]) -> list[Array]:
        arrays, self._turn = [*summed, *joined], 1 - self._turn
        needed, older = _edges(arrays, [x.shape for x in arrays])[-1], self._file
        if needed > self._areas[self._rank].shape[1]:
            self._file = self._path(self._rank, 2 * needed)
            self._file.touch(0o600, exist_ok=False)
            self._areas[self._rank] = np.asarray(np.memmap(self._file, np.uint8, "r+", shape=(2, 2 * needed)))
        _write(self._areas[self._rank][self._turn], arrays)
        headers = self._gathered(np.array([self._areas[self._rank].shape[1], *map(len, joined)])).tolist()
        if older:  # Everyone has opened it by now.
            _remove(older)
            self._file = None if self._file is older else self._file
        parts = []
        for rank, (width, *lengths) in enumerate(headers):
            if width != self._areas[rank].shape[1]:
                with _among_peers():
                    self._areas[rank] = np.asarray(np.memmap(self._path(rank, width), np.uint8, "r", shape=(2, width)))
            shapes = [*(x.shape for x in summed), *_with_lengths(joined, lengths)]
            parts.append(_views(self._areas[rank][self._turn], arrays, shapes))
        columns = list(zip(*parts, strict=True))
        return [*(reduce(np.add, each) for each in columns[: len(summed)]), *map(np.concatenate, columns[len(summed) :])]

    def _path(self, rank: int, width: int) -> Path:
        return Path(tempfile.gettempdir(), f"oarlock-{self._meeting}-{rank}-{width}")


def _remove(file: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is mapped.
        file.unlink()


def _unpacked(packed: Array, like: Sequence[Array]) -> list[Array]:
    edges = pairwise(accumulate((array.size for array in like), initial=0))
    return [packed[start:stop].reshape(array.shape) for (start, stop), array in zip(edges, like, strict=True)]


def _with_lengths(arrays: Sequence[Array], lengths: Sequence[int]) -> Shapes:
    return [(length, *array.shape[1:]) for length, array in zip(lengths, arrays, strict=True)]


def _edges(like: Sequence[Array], shapes: Shapes) -> list[int]:
    """Where arrays of those types and these shapes start among bytes, and then their end."""
    sizes = (array.itemsize * math.prod(shape) for array, shape in zip(like, shapes, strict=True))
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


def _views(room: Array, like: Sequence[Array], shapes: Shapes) -> list[Array]:
    places = zip(like, shapes, _edges(like, shapes), strict=False)
    return [np.ndarray(shape, array.dtype, room, start) for array, shape, start in places]


def _write(room: Array, arrays: Sequence[Array]) -> None:
    for view, array in zip(_views(room, arrays, [x.shape for x in arrays]), arrays, strict=True):
        view[...] = array


@contextmanager
def _among_peers() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TimeoutError, FileNotFoundError) as error:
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
