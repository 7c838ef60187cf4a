"""A mock GPU, on which the back end's own CUDA code runs with CPU tensors.

Its graphs are as strict as CUDA's: a replay repeats the recorded ops on the recorded tensors and numbers, and no
Python. Recording refuses whatever would wait on the host, have a shape that depends on data, or copy from the host.
A replay also runs the latest op first, as far as the streams and events allow, which shows up a missing wait.
"""

import contextlib
import functools
import graphlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oarlock.backends.torch import devices, fusing, running

_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Event:
    def __init__(self, after):
        self.after = after

    def synchronize(self):
        pass


class Stream:
    """`after` holds the numbers of the recorded ops that its next one follows."""

    cuda_stream = 0

    def __init__(self, device=None):
        self.after = frozenset()

    def record_event(self):
        return Event(self.after)

    def wait_event(self, event):
        self.after |= event.after

    wait_stream = wait_event


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.follows, self.replays = [], {}, 0

    def waves(self):
        """The ops in groups, each of which may run at once."""
        (sorter := graphlib.TopologicalSorter(self.follows)).prepare()
        while ready := sorter.get_ready():
            yield ready
            sorter.done(*ready)

    @functools.cached_property
    def order(self):
        (sorter := graphlib.TopologicalSorter(self.follows)).prepare()
        ready, order = [], []
        while ready := sorted([*ready, *sorter.get_ready()]):
            sorter.done(number := ready.pop())
            order.append(self.calls[number])
        return order

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.index.Tensor:  # Its shape depends on data only with a mask.
            assert all(x is None or x.dtype == torch.int64 for x in args[1])
        else:
            assert not _WAITING.intersection(op.tags) and "lift_fresh" not in str(op), f"{op} cannot be captured"
        result = op(*args, **kwargs or {})
        if not op.is_view:
            stream = torch.cuda.current_stream()
            self.follows[len(self.calls)], stream.after = stream.after, frozenset([len(self.calls)])
            self.calls.append((op, args, kwargs or {}, result))
        return result

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def pool(self):
        return 0, 1

    def replay(self):
        self.replays += 1
        for op, args, kwargs, result in self.order:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if old is not None and old is not new and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class MockGpu(devices.Cuda):
    """PyTorch's CUDA calls are replaced by mocks that hold their callers to the real signatures."""

    usual_stage = "captured"

    def __init__(self, monkeypatch):
        self.graphs, self.free = [], 1 << 40

        def replace(owner, name, **behaviour):
            monkeypatch.setattr(owner, name, stand_in := mock.create_autospec(getattr(owner, name), **behaviour))
            return stand_in

        def new_graph():
            self.graphs.append(Graph())
            return self.graphs[-1]

        @contextlib.contextmanager
        def on_stream(stream):
            streams.append(stream)
            try:
                yield
            finally:
                streams.pop()

        @contextlib.contextmanager
        def capturing(graph, pool, stream, **_):
            for each in [stream, *self._lanes]:
                each.after = frozenset()
            with on_stream(stream), graph:
                yield
            assert stream.after >= graph.follows.keys() - set().union(*graph.follows.values()), "a stream is unjoined"

        streams = [Stream()]
        monkeypatch.setattr(torch.cuda, "Stream", Stream)
        monkeypatch.setattr(torch.cuda, "stream", on_stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: streams[-1])
        replace(torch.cuda, "graph", side_effect=capturing)
        replace(torch.cuda, "mem_get_info", side_effect=lambda _: (self.free, 1 << 40))
        for name in ("memory_reserved", "memory_allocated", "synchronize"):
            replace(torch.cuda, name, return_value=0)
        replace(torch.cuda, "device", side_effect=lambda _: contextlib.nullcontext())
        self.pushes, self.pops = (replace(torch.cuda.nvtx, name) for name in ("range_push", "range_pop"))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
        super().__init__(0)
        self.place = torch.device("cpu")

    staging = devices.Device.staging


def redirect(monkeypatch, name, stage=None):
    """Puts the torch back end on the device `name`. With a `stage`, programs reach that at their first call."""
    device = MockGpu(monkeypatch) if name == "mock" else devices.open_device(name)
    monkeypatch.setattr(devices, "open_device", lambda _: device)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if stage:
        monkeypatch.setenv("OARLOCK_GPU_STEP", stage)
        monkeypatch.setattr(running, "CAPTURE_AFTER", 1)
        monkeypatch.setattr(running, "FUSE_AFTER", 1)
    return device


def trace_only(monkeypatch):
    """Fusing goes through all of `torch.compile` but its code generator, which takes many seconds."""
    options = {"fullgraph": True, "dynamic": False, "backend": "aot_eager"}
    monkeypatch.setattr(fusing, "compile_graph", lambda function, _: torch.compile(function, **options))
