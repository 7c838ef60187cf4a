"""Deals a step's kernels out to several streams while it is captured, so that its graph orders only what it must.

A small model's step is a hundred kernels that each use a sliver of the GPU. Most do not depend on one another.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_FIRST_UNCHECKED = "2.15"  # How Inductor launches is private. Raise this after reading `CachingAutotuner.run` anew.


@dataclass(frozen=True)
class _Launch:
    lane: int
    follows: list[int]
    """For each lane, the number of the last launch there that is done when this one is. Numbers start at 1."""
    done: torch.cuda.Event | None

    @property
    def number(self) -> int:
        return self.follows[self.lane]


@dataclass(eq=False)
class _Buffer:
    tensor: Tensor
    """Held, since PyTorch would hand freed memory out again while another stream still uses it."""
    written: list[_Launch] = field(default_factory=list)
    read: list[_Launch] = field(default_factory=list)


class Lanes(TorchDispatchMode):  # type: ignore[misc]
    """Once `room` bytes have been made, the rest runs on the calling stream: so large a step fills the GPU anyway."""

    def __init__(self, streams: Sequence[torch.cuda.Stream], room: int) -> None:
        super().__init__()
        self._streams, self._room = streams, room
        self._origin = torch.cuda.current_stream()
        self._last = [_Launch(lane, [0] * len(streams), None) for lane in range(len(streams))]
        self._launches = 0
        self._buffers: dict[int, _Buffer] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @contextmanager
    def dealing(self) -> Iterator[None]:
        try:
            with self:
                yield
        finally:
            self._join()

    @contextmanager
    def dealing_fused(self) -> Iterator[None]:
        """Triton's kernels do not pass through PyTorch's dispatcher, so they are met where Inductor launches them."""
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        if torch.__version__ >= _FIRST_UNCHECKED:  # A kernel that slipped past would race, so all stay in turn.
            yield
            return
        run, thread = CachingAutotuner.run, threading.current_thread()

        def run_in_lane(kernel: Any, *arguments: Any, stream: int, **options: Any) -> Any:
            if threading.current_thread() is not thread:
                return run(kernel, *arguments, stream=stream, **options)
            named = zip(kernel.triton_meta["signature"], arguments, strict=False)
            written = [x for name, x in named if not name.startswith("in_ptr") or name in kernel.mutated_arg_names]
            return self._launch(
                lambda lane: run(kernel, *arguments, stream=lane.cuda_stream, **options), arguments, written
            )

        with mock.patch.object(CachingAutotuner, "run", run_in_lane), self.dealing():
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # `reshape` and its like count as views, and yet may copy.
        if op.is_view and not op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            return op(*args, **kwargs)
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in op._schema.arguments if each.is_write]
        return self._launch(lambda _: op(*args, **kwargs), given, written)

    def _launch(self, launch: Callable[[torch.cuda.Stream], Any], used: Any, written: Any) -> Any:
        if self._room < 0:
            return launch(self._origin)
        changed, read = self._found(written, is_made=True), self._found(used, is_made=False)
        awaited = [each for buffer in read for each in buffer.written]
        awaited += [each for buffer in changed for each in buffer.read]
        lane, follows = self._lane_after(sorted(awaited, key=lambda each: -each.number))
        with torch.cuda.stream(stream := self._streams[lane]):
            result = launch(stream)
        follows[lane] = self._launches = self._launches + 1
        self._last[lane] = launched = _Launch(lane, follows, stream.record_event())
        for buffer in read:
            buffer.read.append(launched)
        for buffer in changed + [each for each in self._found(result, is_made=True) if each not in read]:
            buffer.written, buffer.read = [launched], []
        if self._room < 0:
            self._join()
        return result

    def _found(self, values: Any, *, is_made: bool) -> list[_Buffer]:
        tensors = {x.untyped_storage().data_ptr(): x for x in tree_leaves(values) if isinstance(x, Tensor)}
        for address in tensors.keys() - self._buffers.keys():
            self._buffers[address] = _Buffer(tensors[address])
            self._room -= tensors[address].untyped_storage().nbytes() * is_made
        return [self._buffers[address] for address in tensors]

    def _lane_after(self, awaited: list[_Launch]) -> tuple[int, list[int]]:
        """Picks a lane, and makes it wait. The best is one whose own work is awaited anyway, then the longest idle."""
        needed = [max(each) for each in zip([0] * len(self._last), *(x.follows for x in awaited), strict=True)]
        last = max(self._last, key=lambda x: x.number if x.number == needed[x.lane] else -x.number)
        stream, follows = self._streams[last.lane], list(last.follows)
        if not last.number:
            stream.wait_stream(self._origin)
        for each in awaited:
            if each.number > follows[each.lane]:
                stream.wait_event(each.done)
                follows = list(map(max, follows, each.follows))
        return last.lane, follows

    def _join(self) -> None:
        for each in self._last:
            if each.done:
                self._origin.wait_event(each.done)
        self._last, self._buffers = [], {}
