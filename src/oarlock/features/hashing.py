"""Native loops from the text of keys to their hashes. Importing this module imports Numba.

A hash is FNV-1a of a key's UTF-8, finished as in SplitMix64, and 0 for no key. Saved models rely on these very bits.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.data.byte_ops import byte_at, int32_at, word_at
from oarlock.data.tables.value_kernels import addresses_of, is_valid, may_be_respelled
from oarlock.jit import entry_point, helper

Hashes = NDArray[np.uint64]

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX_ONE, _MIX_TWO = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_NONE, _ONE, _EIGHT, _BYTE = map(np.uint64, (0, 1, 8, 255))
_BLOCK_KEYS = 256
_IS_LARGE = {pa.string().id: False, pa.large_string().id: True}


def hash_keys(keys: pa.Array, out: Hashes | None = None) -> Hashes:
    """Of text, where an empty value is no key."""
    hashes, large = np.empty(len(keys), np.uint64) if out is None else out, _IS_LARGE[keys.type.id]
    _hash_text(*addresses_of(keys), large, hashes)
    return hashes


@helper
def _mixed(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_ONE
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_TWO
    return bits ^ (bits >> np.uint64(31))


@entry_point
def mixed(numbers: Hashes) -> Hashes:
    out = np.empty_like(numbers)
    for place in range(len(numbers)):
        out[place] = _mixed(numbers[place])
    return out


@entry_point
def hash_numbers(numbers: NDArray[np.float64]) -> Hashes:
    out = np.empty(len(numbers), np.uint64)
    for place in range(len(numbers)):
        out[place] = _mixed(np.float64(np.pi if np.isnan(numbers[place]) else numbers[place]).view(np.uint64) + _ONE)
    return out


@helper
def _step(bits: Any, byte: Any) -> Any:
    return (bits ^ np.uint64(byte)) * _FNV_PRIME


@helper
def _finished(bits: Any, length: Any) -> Any:
    return max(_mixed(bits), _ONE) if length else _NONE


@entry_point
def _hash_text(offsets: int, data: int, readable: int, valid: int, skipped: int, large: bool, hashes: Hashes) -> None:
    """A block of keys goes abreast in vectors, since the end of a loop over one key's bytes is hard to predict."""
    starts, lengths = np.empty(_BLOCK_KEYS + 1, np.int64), np.empty(_BLOCK_KEYS, np.int32)
    words = np.empty(_BLOCK_KEYS, np.uint64)
    for first in range(0, len(hashes), _BLOCK_KEYS):
        bits, longest = hashes[first : first + _BLOCK_KEYS], 0
        for key in range(len(bits) + 1):
            at = offsets + 4 * (first + key)
            starts[key] = data + (word_at(at + 4 * (skipped + first + key)) if large else int32_at(at))
        for key in range(len(bits)):
            bits[key], lengths[key] = _FNV_START, starts[key + 1] - starts[key]
            longest = max(longest, lengths[key])
        for key in range(len(bits) if valid else 0):
            lengths[key] *= is_valid(valid, skipped + first + key)
        done, twice_the_mean = 0, 2 * (starts[len(bits)] - starts[0]) // len(bits)
        while done < min(longest, twice_the_mean) and starts[len(bits) - 1] + done + 8 <= readable:
            for key in range(len(bits)):
                words[key] = word_at(starts[key] + done)
            for key in range(len(bits)):
                own, word, left = bits[key], words[key], lengths[key] - done
                for place in range(8):
                    own, word = _step(own, word & _BYTE) if place < left else own, word >> _EIGHT
                bits[key] = own
            done += 8
        for key in range(len(bits) if done < longest else 0):
            for at in range(starts[key] + done, starts[key] + lengths[key]):
                bits[key] = _step(bits[key], byte_at(at))
        for key in range(len(bits)):
            bits[key] = _finished(bits[key], lengths[key])


@entry_point
def hash_joined(hashes: Hashes, joined: bytes) -> bool:
    """Fills (features, rows) from rows of NFC keys with NULs between. Tells whether they fitted, and were canonical."""
    feature, row, bits = 0, 0, _FNV_START
    start: Any = np.int64(np.frombuffer(joined, np.uint8).ctypes.data)
    end = start + len(joined)
    for at in range(start, end + 1):
        byte = byte_at(at) if at < end else 0
        if byte:
            bits = _step(bits, byte)
        elif row == hashes.shape[1] or (start < at and may_be_respelled(start, at)):
            return False
        else:
            hashes[feature, row], start, bits = _finished(bits, at - start), at + 1, _FNV_START
            feature, row = (feature + 1, row) if feature + 1 < len(hashes) else (0, row + 1)
    return True
