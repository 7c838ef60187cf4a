"""The systems and processors that a library can be made for."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from oarlock.backends.cpu.target import Target, arm_target, host_target, x86_levels, x86_target
from oarlock.errors import ExportError

_X86_SYSTEMS = {"linux": "unknown-linux-gnu", "windows": "pc-windows-msvc", "macos": "apple-macosx11.0"}
_X86_SUFFIXES = {"sse4": "", "avx2": "-avx2", "avx512": "-avx512"}
_SYSTEM_TESTS = {
    "linux": "defined(__linux__)",
    "android": "defined(__linux__)",
    "windows": "defined(_WIN32)",
    "macos": "defined(__APPLE__)",
}
_THIS_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


@dataclass(frozen=True)
class Platform:
    name: str
    target: Target

    @property
    def x86_level(self) -> int:
        """As the x86-64 ABI numbers them, and 0 for ARM."""
        return int(self.target.cpu[-1]) if self.target.is_x86 else 0

    @property
    def compiler_test(self) -> str:
        """The preprocessor's test for a C compiler whose objects link with the model's."""
        arm = "defined(__arm__)" if self.target.is_arm32 else "defined(__aarch64__)"
        processor = "(defined(__x86_64__) || defined(_M_X64))" if self.target.is_x86 else arm
        return f"{processor} && {_SYSTEM_TESTS[self.name.partition('-')[0]]}"

    @property
    def cpu_fault(self) -> str:
        """What loading says on a processor that is too old."""
        needs = {0: "NEON", 2: "SSE4.2", 3: "AVX2", 4: "AVX-512"}[self.x86_level]
        plain = self.name.rpartition("-")[0]
        fix = f"; export it with --target {plain}" if self.x86_level > 2 else ""
        return f"the model was exported for {self.name}, and this processor lacks {needs}{fix}"

    @property
    def runs_here(self) -> bool:
        host = _host()
        return self.target.triple == host.target.triple and self.x86_level <= host.x86_level


TARGETS = {
    **{
        f"{system}-x86_64{suffix}": x86_target(f"x86_64-{triple}", level)
        for system, triple in _X86_SYSTEMS.items()
        for level, suffix in _X86_SUFFIXES.items()
    },
    "linux-arm64": arm_target("aarch64-unknown-linux-gnu"),
    "linux-armv7": arm_target("armv7-unknown-linux-gnueabihf"),
    "macos-arm64": arm_target("arm64-apple-macosx11.0"),
    "android-arm64-v8a": arm_target("aarch64-unknown-linux-android21"),
    "android-armeabi-v7a": arm_target("armv7-unknown-linux-androideabi21"),
    "android-x86_64": x86_target("x86_64-unknown-linux-android21", "sse4"),
}


def find_platform(name: str | None) -> Platform:
    """A name without a system is for Linux."""
    if name is None or name == "host":
        return _host()
    usual = name.lower().replace("x86-64", "x86_64").replace("aarch64", "arm64")
    for known in (usual, f"linux-{usual}"):
        if known in TARGETS:
            return Platform(known, TARGETS[known])
    raise ExportError(f"there is no target {name!r}; choose from host, {', '.join(sorted(TARGETS))}")


def _host() -> Platform:
    """The widest level that this machine has, rather than all its features, so that loading can check for it."""
    host = host_target()
    processor = f"x86_64{_X86_SUFFIXES[['sse4', *x86_levels(host)][-1]]}" if host.is_x86 else "arm64"
    return find_platform(f"{_THIS_SYSTEM}-{processor}")
