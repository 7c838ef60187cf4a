"""What `sources/text.c` must know of Unicode, taken from the libraries that tables are read with."""

from __future__ import annotations

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa

from oarlock.data.tables.arrays import flags, matches, trimmed
from oarlock.data.tables.keys import COMBINING

FACTS = {"IS_MARK": 0, "ORDER": 1, "PART": 2, "COMPOSITE": 3}
MOST_PARTS = 4
"""Of a character's canonical decomposition."""
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


@cache
def _characters() -> list[str]:
    """All but private use and ideographs without a decomposition."""
    return [chr(code) for code in (*range(1, 0xD800), *range(0xF900, 0x30000), *range(0xE0000, 0xE1000))]


@cache
def spaces() -> list[int]:
    return [ord(_characters()[place]) for place in np.flatnonzero(flags(trimmed(pa.array(_characters())).is_null()))]


@cache
def unicode_facts() -> dict[int, int]:
    """By a key that packs the kind of fact, a character, and a second character or a place."""

    def key(fact: str, first: str, second: int = 0) -> int:
        return FACTS[fact] << 48 | ord(first) << 24 | second

    characters = _characters()
    facts = {key("IS_MARK", characters[place]): 1 for place in np.flatnonzero(matches(pa.array(characters), COMBINING))}
    for each in characters:
        if order := unicodedata.combining(each):
            facts[key("ORDER", each)] = order
        if ord(each) not in _HANGUL_SYLLABLES and (parts := unicodedata.normalize("NFD", each)) != each:
            facts |= {key("PART", each, place): ord(part) for place, part in enumerate(parts)}
            if unicodedata.normalize("NFC", each) == each:
                first, second = (int(code, 16) for code in unicodedata.decomposition(each).split())
                facts[key("COMPOSITE", chr(first), second)] = ord(each)
    return facts
