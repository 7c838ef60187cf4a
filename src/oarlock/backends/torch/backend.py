"""Places a program's state, and makes its run."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends import Resident, Run
from oarlock.backends.torch.devices import Device, explaining_memory
from oarlock.backends.torch.host_tables import HostTables, lookups, without_tables
from oarlock.backends.torch.running import DeviceRun
from oarlock.backends.torch.step import Step, Work
from oarlock.backends.torch.tensors import DeviceArray
from oarlock.graph import Program

_STATE_SHARE = 0.6  # Of the free memory. The rest is left for a step's own values.


class TorchBackend:
    def __init__(self, device: Device, threads: int | None = None, memory_mb: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.threads: int = torch.get_num_threads()
        self.device = device
        self.home = str(device.place)
        self.host_tables: set[str] = set()
        self._memory_mb = memory_mb

    def compile(self, program: Program, state: dict[str, Any], *, timed: bool = False) -> Run:
        whole = Work.of(program)
        tables = {name: state[name] for name in self._left_on_host(whole, state)}
        work = without_tables(whole, tables) if tables else whole
        with explaining_memory():
            for name in work.variables:
                if not isinstance(state[name], DeviceArray):
                    state[name] = DeviceArray(state[name], self.device.place)
            step = Step(work, {name: state[name].tensor for name in work.variables}, self.device.place)
        run = DeviceRun(step, self.device, timed=timed)
        return HostTables(whole, work, run, tables) if tables else run

    def _left_on_host(self, work: Work, state: dict[str, Any]) -> list[str]:
        """The largest tables, until the rest fits. One that an earlier program left there stays."""
        waiting = {name: array.nbytes for name, array in state.items() if not isinstance(array, Resident)}
        if self._memory_mb is None:
            excess = sum(waiting.values()) - _STATE_SHARE * self.device.free_bytes()
        else:
            excess = sum(array.nbytes for array in state.values()) - self._memory_mb * 10**6
        if excess <= 0 and not self.host_tables:
            return []
        left = []
        for name in sorted(lookups(work).keys() & waiting, key=lambda n: (n not in self.host_tables, -waiting[n], n)):
            if excess > 0 or name in self.host_tables:
                left.append(name)
                excess -= waiting[name]
        self.host_tables.update(left)
        return left
