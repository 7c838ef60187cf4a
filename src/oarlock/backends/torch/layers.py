"""Names each layer's work for profilers, and times it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from oarlock.backends.torch.devices import Device


class Layers:
    """Timing waits for the device at the end of every layer."""

    def __init__(self, device: Device, *, timed: bool) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._device = device
        self._timed = timed

    @contextmanager
    def watching(self) -> Iterator[Callable[[str], None]]:
        """Gives a function to call with the layer of each piece of work, before it starts."""
        current: str | None = None

        def enter(layer: str) -> None:
            nonlocal current
            if layer != current:
                current = layer
                spans.close()
                spans.enter_context(self._span(layer))

        with ExitStack() as spans:
            yield enter

    @contextmanager
    def _span(self, layer: str) -> Iterator[None]:
        started = time.perf_counter()
        with self._device.layer_range(layer or "(other)"):
            yield
        if self._timed:
            self._device.synchronize()
            self.seconds[layer] += time.perf_counter() - started
