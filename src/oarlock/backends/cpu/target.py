"""The machine that code is made for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from oarlock.errors import OarlockError


@dataclass(frozen=True)
class Target:
    """`features` is LLVM's list, such as "+avx2,+fma". Vector widths and tile sizes follow from it alone."""

    triple: str
    cpu: str
    features: str

    def __post_init__(self) -> None:
        if not self.triple.startswith(("x86_64", "aarch64", "arm64", "armv7")):
            raise OarlockError(f"the cpu back end supports x86-64, ARM64 and ARMv7, not {self.triple}; use 'reference'")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm32(self) -> bool:
        return self.triple.startswith("armv7")

    @property
    def has_masks(self) -> bool:
        """Whether loading or storing part of a vector is as quick as the whole."""
        return self.has("avx512f")

    @property
    def multiplies_bfloat16(self) -> bool:
        return self.has("avx512bf16")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_arm32 or (self.is_x86 and not self.has("avx512f")) else 32

    @property
    def block_bytes(self) -> int:
        """How much of a packed operand stays in the second-level cache of the usual core of this kind."""
        return (448 if self.has("avx512f") else 192) << 10

    def lanes(self, dtype: str = "float32") -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize


_X86_LEVELS = {
    "sse4": ("x86-64-v2", "+sse4.2"),
    "avx2": ("x86-64-v3", "+avx,+avx2,+fma"),
    "avx512": ("x86-64-v4", "+avx,+avx2,+fma,+avx512f"),
}


def x86_target(triple: str, level: str) -> Target:
    return Target(triple, *_X86_LEVELS[level])


def arm_target(triple: str) -> Target:
    """Plain NEON, on any core. LLVM does not report an ARM host's bfloat16, and takes SVE for granted from a core's
    name even where the system has turned it off."""
    return Target(triple, "generic", "+neon")


def x86_levels(target: Target) -> list[str]:
    """Those that `target` can run, from the narrowest."""
    return [name for name, (_, needs) in _X86_LEVELS.items() if all(target.has(f[1:]) for f in needs.split(","))]


@cache
def _detected() -> Target:
    triple = llvm.get_process_triple()
    if triple.startswith("armv7"):  # Its code calls the C compiler's helpers, which only a linker can supply.
        raise OarlockError("the cpu back end needs a 64-bit Python; use 'reference', or export a C library elsewhere")
    if not triple.startswith("x86_64"):
        return arm_target(triple)
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def host_target() -> Target:
    """This machine, held to the instructions that OARLOCK_ISA names, if it is set."""
    host, level = _detected(), os.environ.get("OARLOCK_ISA")
    if not level:
        return host
    if level not in (usable := x86_levels(host)):
        raise OarlockError(f"OARLOCK_ISA is {level!r}, but this machine offers {', '.join(usable) or 'no choice'}")
    return x86_target(host.triple, level)
