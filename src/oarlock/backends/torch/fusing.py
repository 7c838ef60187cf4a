"""Joins a step's element-wise work, reductions and row updates into few kernels, through `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from oarlock.backends.torch.step import Step
from oarlock.graph.node import walk
from oarlock.graph.program import nested
from oarlock.graph.sizes import Bindings
from oarlock.graph.types import HALVES


def compile_graph(function: Callable[..., list[Tensor]], has_halves: bool) -> Callable[..., list[Tensor]]:
    # Without the option, a cast to 16 bits and back is dropped. With it, multiplies and adds are not joined.
    options = {"emulate_precision_casts": has_halves}
    options["allow_buffer_reuse"] = False  # Kernels that share a buffer could not run side by side.
    compiled: Callable[..., list[Tensor]] = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return compiled


def fused(step: Step, sizes: Bindings, feeds: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    """The step at these sizes, on these tensors. Its first call compiles it."""
    from torch.fx.experimental.proxy_tensor import make_fx  # Takes a second, which short runs should not pay.

    arrays = {key: x for key, x in step.constants.items() if x.ndim}
    state_end = len(feeds) + len(step.state)

    def flat(latch: Tensor, *tensors: Tensor) -> list[Tensor]:
        frame = step.frame(sizes, dict(zip(arrays, tensors[state_end:], strict=True)))
        return step(frame, tensors[: len(feeds)], tensors[len(feeds) : state_end], latch)

    # Tracing leaves a straight list of PyTorch's ops, so the compiler never meets this package's Python.
    tensors = [step.latch, *feeds, *step.state, *arrays.values()]
    graph = make_fx(lambda *given: flat(*given), tracing_mode="fake")(*tensors)
    has_halves = any(x.dtype in HALVES for node in nested(walk(step.work.results)) for x in node.outputs)
    return partial(compile_graph(graph.forward, has_halves), *tensors)
