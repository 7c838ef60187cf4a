"""The weights file: a header, and then arrays that the compiled code reads where they lie.

The header has a mark, the fingerprint of the code that the arrays are for, and at its end the CRC-32 of all the rest.
"""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np

from oarlock.backends.cpu.placement import ALIGNMENT
from oarlock.graph import Array

MAGIC = "OARLOCK1"
HEADER_BYTES = ALIGNMENT
_CHECKSUM_BYTES = 4


class WeightsFile:
    def __init__(self) -> None:
        self.bytes = HEADER_BYTES
        self._arrays: list[Array] = []

    def add(self, array: Array) -> int:
        """Where it will start."""
        self._arrays.append(array)
        start, self.bytes = self.bytes, self.bytes + array.nbytes + _padding(array)
        return start

    def write(self, path: Path, fingerprint: str) -> None:
        checksum = 0
        with path.open("wb") as file:
            file.write(f"{MAGIC}{fingerprint}".encode().ljust(HEADER_BYTES, b"\0"))
            for array in self._arrays:
                for part in (np.ravel(array).view(np.uint8).data, bytes(_padding(array))):
                    file.write(part)
                    checksum = zlib.crc32(part, checksum)
            file.seek(HEADER_BYTES - _CHECKSUM_BYTES)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))


def _padding(array: Array) -> int:
    return -array.nbytes % ALIGNMENT
