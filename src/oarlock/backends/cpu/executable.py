"""A compiled program with all that running it needs, and the cache of those."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache

import llvmlite
import numpy as np

from oarlock import errors
from oarlock.backends.cpu.placement import ALIGNMENT, aligned_copy
from oarlock.caching import Shelf, source_version
from oarlock.graph import Array, Signature
from oarlock.graph.serialization import decode, encode

EXECUTABLES = Shelf("program", 1 << 30)
_LARGEST_CONSTANTS = 256 << 20
_LENGTH_BYTES = 8
_SOURCES = ("graph", "passes", "backends/cpu", "runtime", "train")
"""All that lies between a program, or a saved model's files, and its code."""


@dataclass(frozen=True)
class Failure:
    """The name of a class in `oarlock.errors`, and its message."""

    kind: str
    message: str

    def error(self) -> Exception:
        error: Exception = getattr(errors, self.kind)(self.message)
        return error


@dataclass(frozen=True)
class Convention:
    """How a step is called. Its ports are the inputs, the outputs, the variables and then the constants."""

    signature: Signature
    sizes: tuple[str, ...]
    """The entries of `sizes`: first the signature's symbols, then those that the step works out."""
    failures: dict[str, Failure]
    """By status, in digits. Any other status but 0 is that of an id out of range."""
    timers: dict[str, tuple[int, ...]]
    """In a timed step, by layer, the entries of `sizes` to which clock ticks are added."""


@dataclass(frozen=True)
class Executable:
    convention: Convention
    image: bytes
    constants: list[Array]
    """Only their bytes count."""


def is_cached(key: str) -> bool:
    return _version() is not None and f"{_version()} {key}" in EXECUTABLES


def cached(key: str) -> Executable | None:
    if _version() is None or not (stored := EXECUTABLES.read(f"{_version()} {key}")):
        return None
    end = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES], "little")
    convention, places = json.loads(bytes(stored[_LENGTH_BYTES:end]))
    block = aligned_copy(np.frombuffer(stored[end:], np.uint8))
    image, *constants = (block[start:stop] for start, stop in places)
    return Executable(decode(convention, Convention), image.tobytes(), constants)


def keep(key: str, executable: Executable) -> None:
    """`key` must cover the program, the target, and how the variables lie in memory."""
    # The source is looked at again, since the planner may have been imported after an edit.
    if sum(array.nbytes for array in executable.constants) > _LARGEST_CONSTANTS or not source_version(*_SOURCES):
        return
    block, places = bytearray(), []
    for part in (executable.image, *(array.tobytes() for array in executable.constants)):
        block += bytes(-len(block) % ALIGNMENT)
        places.append((len(block), len(block) + len(part)))
        block += part
    header = json.dumps([encode(executable.convention), places]).encode()
    EXECUTABLES.write(f"{_version()} {key}", len(header).to_bytes(_LENGTH_BYTES, "little") + header + block)


@cache
def _version() -> str | None:
    source = source_version(*_SOURCES)
    return source and f"{source} {llvmlite.__version__} {np.__version__}"
