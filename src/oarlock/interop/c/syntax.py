"""Writes C. Names that users chose only ever become string literals or plain identifiers."""

from __future__ import annotations

import math
import re
import string
import textwrap
from collections.abc import Iterable, Mapping
from importlib import resources

_PLAIN = frozenset(f"{string.ascii_letters}{string.digits} _.,:;-+=|#()[]<>'".encode())
"""Without what could end a literal or a comment, or start a trigraph."""
_PLACEHOLDER = re.compile(r"\b(model|MODEL)(?=_|\.[a-z])")


class Sources:
    """The files in `sources`, whose names that start with `model` or `MODEL` are given another prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.capitals = prefix, prefix.upper()

    def text(self, name: str, **pieces: object) -> str:
        source = resources.files(__package__).joinpath("sources", name).read_text(encoding="utf-8")
        renamed = _PLACEHOLDER.sub(lambda found: self.prefix if found[0] == "model" else self.capitals, source)
        return string.Template(renamed).substitute(pieces)

    def numbering(self, kind: str, notes: Mapping[str, str]) -> str:
        """An enum of the names in `notes`, which ends with their number: MODEL_INPUT_IDS, MODEL_INPUTS."""
        lines: dict[str, str] = {}
        for name, note in notes.items():
            word = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_") or str(len(lines))
            while word in lines:
                word += f"_{len(lines)}"
            lines[word] = f"    {self.capitals}_{kind}_{word}, {comment(note)}"
        return "\n".join(["enum {", *lines.values(), f"    {self.capitals}_{kind}S", "};"])


def quoted(text: str) -> str:
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded) + '"'


def comment(text: str) -> str:
    return f"/* {quoted(text)[1:-1]} */"


def exact(number: float) -> str:
    return number.hex() if math.isfinite(number) else repr(number).replace("inf", "HUGE_VAL").replace("nan", "NAN")


def braced(*items: object) -> str:
    return "{" + ", ".join(map(str, items or [0])) + "}"


def table(declaration: str, items: Iterable[object], spare: str = "0") -> str:
    """A constant array. `spare` goes last, since C has no empty arrays."""
    entries = [*map(str, items), spare]
    if all(" " not in entry for entry in entries):
        entries = textwrap.wrap(", ".join(entries), 110, break_long_words=False, break_on_hyphens=False)
    else:
        entries = [f"{entry}," for entry in entries]
    return "\n".join([f"{declaration}[] = {{", *(f"    {entry}" for entry in entries), "};"])


def defines(**values: object) -> str:
    return "\n".join(f"#define {name} {value}" for name, value in values.items())
