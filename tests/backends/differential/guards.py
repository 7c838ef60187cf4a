"""The cpu back end with every buffer against an inaccessible page, so that a stray read or write ends the process.

The kernels are the usual ones. Only their addresses for the arena's buffers and for scratch come from tables.
"""

import ctypes
import functools
import mmap
from collections import defaultdict
from dataclasses import replace
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from oarlock.backends.cpu import CpuBackend
from oarlock.backends.cpu.backend import CompiledProgram
from oarlock.backends.cpu.emit import step, team
from oarlock.backends.cpu.emit.code import Address
from oarlock.backends.cpu.emit.task import Task
from oarlock.backends.cpu.machine_code import compile_object
from oarlock.backends.cpu.placement import place_state
from oarlock.backends.cpu.preparation import prepare
from oarlock.backends.cpu.threads import team_for
from oarlock.backends.cpu.words import LINE, SEATS, THREADS
from oarlock.graph.sizes import resolve

SCRATCH_TABLE = LINE - 1  # A word of each seat that the product leaves unused.
POISON = 0xFF  # NaN as a float, and -1 as an id.
TASK_CYCLES = 500  # So that small kernels are shared among threads too.


@functools.cache
def _fenced_pages(pages, _number):
    """The memory, and the address of its pages between the two guards. They are reused, since mapping is slow."""
    memory = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + (pages + 1) * mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory, start + mmap.PAGESIZE


class Fences:
    """Deals out the memory of one call. Buffers lie against the guard on one `side`, "start" or "end"."""

    def __init__(self, side):
        self.side, self.dealt = side, defaultdict(int)

    def room(self, lengths):
        """The addresses of buffers that take turns in one place."""
        pages = 1 << (max(lengths) // mmap.PAGESIZE).bit_length() if max(lengths) else 0
        _, start = _fenced_pages(pages, self.dealt[pages])
        self.dealt[pages] += 1
        places = [start + (pages * mmap.PAGESIZE - length) * (self.side == "end") for length in lengths]
        ctypes.memset(min(places), POISON, max(lengths))
        return places


class _TabledStep(step._Step):
    """Finds the arena's buffers in a table that runs backward from the ports."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.entries = {buffer: -1 - number for number, buffer in enumerate(self.slots)}

    def _argument(self, code, argument):
        if argument in self.entries:
            return code.parameters[0].at(self.entries[argument]).load()
        return super()._argument(code, argument)


class GuardedBackend(CpuBackend):
    """Does each step twice, on one thread and on `threads`, against the guards on either side. The bits must agree."""

    def compile(self, program, state, *, timed=False):
        pieces = {}

        def scratch(task, length, dtype):
            task.scratch_bytes += 1  # Tells a kernel's pieces apart.
            entry = pieces.setdefault((task.scratch_bytes, length * np.dtype(dtype).itemsize), len(pieces))
            return Address(task.seat.at(SCRATCH_TABLE).load().to("pointer").at(entry).load().to("pointer"), dtype)

        with (
            mock.patch.object(step, "_Step", _TabledStep),
            mock.patch.object(Task, "scratch", scratch),
            mock.patch.object(team, "_TASK_CYCLES", TASK_CYCLES),
        ):
            prepared = prepare(program, place_state(program, state), self.target)
        image = compile_object(prepared.emitted.ir, self.target, for_jit=True)
        held = [*(state[name] for name in program.variables), *prepared.constants]
        run = CompiledProgram(prepared.convention, image, held, self.target, self.threads)
        teams = [team_for(self.target, threads) for threads in (1, self.threads)]
        run._step = _GuardedStep(run._step, program, prepared, held, [length for _, length in pieces], teams)
        return run


class _GuardedStep:
    def __init__(self, function, program, prepared, held, scratch_lengths, teams):
        self.function, self.scratch_lengths, self.teams = function, scratch_lengths, teams
        self.plan, self.held = replace(prepared.plan, ports=[*prepared.plan.ports, *prepared.emitted.constants]), held
        self.written = {("state", name) for name in program.updates} | {("output", name) for name in program.outputs}

    def __call__(self, ports, sizes, arena, _):
        given = dict(zip(self.plan.given_sizes, sizes, strict=False))
        blocks = self._blocks(ports, given)
        self.teams.reverse()  # So that each team meets each side.
        calls = zip(("start", "end"), self.teams, strict=True)
        found = [self._call(Fences(side), helpers, blocks, ports, given, sizes, arena) for side, helpers in calls]
        for (start, end, members), first, second in zip(blocks, *found, strict=True):
            names = [self.plan.ports[member].port for member in members]
            assert first == second, f"{names} depend on the number of threads, or on where buffers lie"
            if self.written.isdisjoint(names):
                assert first == ctypes.string_at(start, end - start), f"{names} were written to"
            else:
                ctypes.memmove(start, first, end - start)
        return 0

    def _blocks(self, ports, given):
        """The start, the end and the ports of each piece of memory. Interleaved tables share one."""
        passing, blocks = len(ports) - len(self.held), []
        for port, buffer in enumerate(self.plan.ports[:passing]):
            blocks.append((ports[port], ports[port] + resolve(buffer.bytes, given), [port]))
        shared = defaultdict(list)
        for port, array in enumerate(self.held, passing):
            shared[port if array.flags.c_contiguous else ("in", id(array.base))].append(port)
        for members in shared.values():
            starts, ends = zip(*(byte_bounds(self.held[port - passing]) for port in members), strict=True)
            blocks.append((min(starts), max(ends), members))
        return blocks

    def _call(self, fences, helpers, blocks, ports, given, sizes, arena):
        """The contents of each block afterwards."""
        slots = (fences.room([resolve(buffer.bytes, given) for buffer in slot]) for slot in self.plan.slots)
        inner = [address for slot in slots for address in slot]
        table, places = np.array([*reversed(inner), *[0] * len(ports)], np.int64), []
        for start, end, members in blocks:
            places += fences.room([end - start])
            if self.plan.ports[members[0]].port[0] != "output":
                ctypes.memmove(places[-1], start, end - start)
            for port in members:
                table[len(inner) + port] = places[-1] + ports[port] - start
        threads = helpers.words[THREADS]
        scratch = np.array([[fences.room([n])[0] for n in self.scratch_lengths] for _ in range(threads)], np.int64)
        helpers.words[SEATS + SCRATCH_TABLE :: LINE] = [row.ctypes.data for row in scratch]
        helpers.wake()
        status = self.function(
            ctypes.c_void_p(table.ctypes.data + 8 * len(inner)), sizes, arena, ctypes.c_void_p(helpers.address)
        )
        assert status == 0, f"the step failed with the status {status}"
        return [ctypes.string_at(place, end - start) for place, (start, end, _) in zip(places, blocks, strict=True)]
