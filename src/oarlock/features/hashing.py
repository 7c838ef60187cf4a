"""Native loops from the text of keys to their hashes. Importing this module imports Numba.

A hash is FNV-1a of a key's UTF-8, finished as in SplitMix64, and 0 for no key. Saved models rely on these very bits.
Text is *plain* if `as_keys` would surely leave it as it is, so that it can be hashed where it lies.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oarlock.jit import entry_point, helper

Hashes = NDArray[np.uint64]
Bytes = NDArray[np.uint8]

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX_ONE, _MIX_TWO = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_NONE, _ONE, _EIGHT, _BYTE = map(np.uint64, (0, 1, 8, 255))
_SPACE, _POINT, _ZERO, _NINE, _CAPITAL_T, _CAPITAL_F, _SMALL_E = b" .09TFe"
_FIRST_WIDE = 128
_BLOCK_KEYS = 256
_LARGE_STRING = pa.large_string()


def hash_keys(keys: pa.Array) -> Hashes:
    hash_into(hashes := np.empty(len(keys), np.uint64), keys)
    return hashes


def hash_into(hashes: Hashes, text: pa.Array, if_plain: bool = False) -> bool:
    """Tells whether it did."""
    if not (count := len(text)):
        return True
    _, offsets, contents = text.buffers()
    width = np.int64 if text.type.id == _LARGE_STRING.id else np.int32
    ends = np.frombuffer(_frozen(offsets), width, text.offset + count + 1)[text.offset :]
    if not _hash_text(hashes, ends, np.frombuffer(_frozen(contents or b""), np.uint8), if_plain):
        return False
    if text.null_count:  # A null may have bytes.
        valid = np.unpackbits(np.frombuffer(text.buffers()[0], np.uint8)[text.offset // 8 :], None, count + 7, "little")
        hashes *= valid[text.offset % 8 :][:count]
    return True


def _frozen(buffer: Any) -> memoryview:
    """Numba would compile once for writable arrays and again for others."""
    return memoryview(buffer).toreadonly()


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


@helper
def _may_change(first: Any, last: Any, length: Any, any_point: Any) -> Any:
    """Of ASCII text: whether it could have spaces around it, be True or False, or be a number that ends in .0"""
    spaced = (first <= _SPACE) | (last <= _SPACE)
    truth = ((first == _CAPITAL_T) & (length == 4)) | ((first == _CAPITAL_F) & (length == 5))
    return spaced | (truth & (last | _SPACE == _SMALL_E)) | (any_point & (first <= _NINE) & (last == _ZERO))


@helper
def _is_plain(ends: NDArray[Any], text: Bytes) -> bool:
    own = text[ends[0] : ends[-1]]
    least, most, points, capitals = np.uint8(255), np.uint8(0), False, False
    for place in range(len(own)):
        least, most = min(least, own[place]), max(most, own[place])
        points |= own[place] == _POINT
        capitals |= (own[place] == _CAPITAL_T) | (own[place] == _CAPITAL_F)
    if most >= _FIRST_WIDE:
        return False
    if least <= _SPACE or points or capitals:
        for key in range(len(ends) - 1):
            start, stop = ends[key], ends[key + 1]
            if start < stop and _may_change(text[np.uint64(start)], text[np.uint64(stop - 1)], stop - start, points):
                return False
    return True


@helper
def _word(text: Bytes, at: Any) -> Any:
    """The eight bytes from `at` on, or as many as there are, in one load."""
    start, word = min(at, np.uint64(len(text) - 8)), _NONE
    for place in range(8):
        word |= np.uint64(text[start + np.uint64(place)]) << np.uint64(8 * place)
    return word >> ((at - start) * _EIGHT & np.uint64(63))


@entry_point
def _hash_text(hashes: Hashes, ends: NDArray[Any], text: Bytes, if_plain: bool) -> bool:
    """A block of keys goes abreast in vectors, since the end of a loop over one key's bytes is hard to predict."""
    if if_plain and not _is_plain(ends, text):
        return False
    words = np.empty(_BLOCK_KEYS, np.uint64)
    for first in range(0, len(hashes), _BLOCK_KEYS):
        bits, starts, stops = hashes[first : first + _BLOCK_KEYS], ends[first:], ends[first + 1 :]
        longest = 0
        for key in range(len(bits)):
            bits[key], longest = _FNV_START, max(longest, stops[key] - starts[key])
        done, twice_the_mean = 0, 2 * (ends[first + len(bits)] - ends[first]) // len(bits)
        while done < min(longest, twice_the_mean) and len(text) >= 8:
            for key in range(len(bits)):
                words[key] = _word(text, np.uint64(starts[key] + done))
            for key in range(len(bits)):
                own, word, left = bits[key], words[key], stops[key] - starts[key] - done
                for place in range(8):
                    own, word = _step(own, word & _BYTE) if place < left else own, word >> _EIGHT
                bits[key] = own
            done += 8
        for key in range(len(bits) if done < longest else 0):
            for at in range(starts[key] + done, stops[key]):
                bits[key] = _step(bits[key], text[np.uint64(at)])
        for key in range(len(bits)):
            bits[key] = _finished(bits[key], stops[key] - starts[key])
    return True


@entry_point
def hash_joined(hashes: Hashes, joined: bytes) -> bool:
    """Fills a matrix from its keys with a NUL between each two. Tells whether they were plain, and that many."""
    text, flat, key, start = np.frombuffer(joined, np.uint8), hashes.reshape(-1), 0, 0
    bits, point, doubt = _FNV_START, False, False
    for at in range(len(text) + 1):
        byte = text[np.uint64(at)] if at < len(text) else np.uint8(0)
        if byte:
            bits, point, doubt = _step(bits, byte), point | bool(byte == _POINT), doubt | bool(byte >= _FIRST_WIDE)
            continue
        if doubt or key == len(flat) or (start < at and _may_change(text[start], text[at - 1], at - start, point)):
            return False
        flat[key] = _finished(bits, at - start)
        key, start, bits, point = key + 1, at + 1, _FNV_START, False
    return True
