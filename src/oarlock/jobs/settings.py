"""A job file's entries and their overrides, as typed values."""

from __future__ import annotations

import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

import yaml

from oarlock.errors import JobError
from oarlock.jobs.entries import Entry, read_entries

T = TypeVar("T")

MAX_REPEATS = 1024


class Settings:
    """Remembers which keys were asked for. A getter without a default requires its key."""

    def __init__(self, path: Path | None) -> None:
        """Without a file, there are only overrides."""
        self.path = path.expanduser() if path else Path("the job")
        self._entries = dict(read_entries(self.path)) if path else {}
        self._asked: set[str] = set()

    def override(self, pairs: Sequence[str], known: Collection[str]) -> None:
        """Applies KEY=VALUE pairs. A key must be in the file or `known`, and an empty value unsets it."""
        for pair in pairs:
            key, equals, text = (part.strip() for part in pair.partition("="))
            if not equals:
                raise JobError(f"-o {pair}: expected KEY=VALUE, such as runner.epochs=2")
            if key not in (keys := [*self._entries, *known]):
                raise JobError(f"-o {pair}: there is no key {key}{_suggestion(key, keys)}")
            self._entries[key] = Entry(text or None, f"-o {pair}")

    def refuse_unknown(self, key: str, known: Sequence[str]) -> NoReturn:
        raise JobError(f"{self.place(key)}: there is no key {key}{_suggestion(key, known)}")

    def __contains__(self, key: str) -> bool:
        return key in self._entries and self._entries[key].text is not None

    def asked(self) -> dict[str, str]:
        return {key: entry.text for key, entry in self._entries.items() if key in self._asked and entry.text}

    def unasked(self) -> list[str]:
        return [key for key in self._entries if key not in self._asked and key in self]

    def place(self, key: str) -> str:
        """Where the key was set, to start a message."""
        return self._entries[key].place if key in self._entries else str(self.path)

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, default, "text", str)

    def location(self, key: str, default: str | None = None) -> Path:
        wanted = "a path (in double quotes a backslash starts an escape: use single quotes or forward slashes)"
        return Path(os.path.expanduser(self._get(key, default, wanted, _printable)))  # noqa: PTH111  Never raises.

    def whole(self, key: str, default: int | None = None, at_least: int = 1) -> int:
        return self._get(key, default, f"a whole number, {at_least} or more", lambda text: _whole(text, at_least))

    def repeats(self, key: str, default: int | None = None) -> int:
        """A count of layers or experts, each of which takes time to build."""
        if (count := self.whole(key, default)) > MAX_REPEATS:
            raise JobError(f"{self.place(key)}: {key} is {count:,}, and the limit is {MAX_REPEATS:,}")
        return count

    def positive(self, key: str, default: float | None = None) -> float:
        return self._get(key, default, "a number above 0", _positive)

    def amount(self, key: str, default: float | None = None) -> float:
        return self._get(key, default, "a number, 0 or more", lambda text: float(text) and _positive(text))

    def share(self, key: str, default: float | None = None) -> float:
        return self._get(key, default, "a number from 0 up to 1", _share)

    def flag(self, key: str, default: bool | None = None) -> bool:
        return self._get(key, default, "True or False", lambda text: yaml.SafeLoader.bool_values[text.lower()])

    def sizes(self, key: str, at_least: int = 0) -> list[int]:
        """A list of at least so many layer widths."""

        def convert(text: str) -> list[int]:
            items = text.removeprefix("[").removesuffix("]").strip()
            sizes = [_whole(item, 1) for item in items.removesuffix(",").split(",")] if items else []
            if len(sizes) < at_least:
                raise ValueError
            return sizes

        return self._get(key, None, "a list of whole numbers above 0, such as [400, 400]", convert)

    def _get(self, key: str, default: T | None, wanted: str, convert: Callable[[str], T]) -> T:
        self._asked.add(key)
        entry = self._entries.get(key)
        if entry is None or entry.text is None:
            if default is None:
                near = difflib.get_close_matches(key, self.unasked(), 1, cutoff=0.93)
                hint = f" ({self.place(near[0])} has {near[0]})" if near else ""
                raise JobError(f"{self.place(key)}: {key} is not set{hint}; add it, or pass -o {key}=VALUE")
            return default
        try:
            return convert(entry.text)
        except (ValueError, KeyError):
            raise JobError(f"{entry.place}: {key} must be {wanted}, not {entry.text!r}") from None


def is_table_job(path: Path) -> bool:
    """Whether a job file is Oarlock's own, rather than PaddleRec's."""
    sections = {key.partition(".")[0] for key in Settings(path).unasked()}
    return "runner" not in sections and not sections.isdisjoint(("data", "labels", "features", "training"))


def _suggestion(key: str, keys: Sequence[str]) -> str:
    """Compares last parts first, since a shared section makes any two keys look alike."""
    by_ending = {each.rpartition(".")[2]: each for each in keys}
    endings = difflib.get_close_matches(key.rpartition(".")[2], by_ending, 1)
    if endings:
        return f"; did you mean {by_ending[endings[0]]}?"
    sections = sorted({each.partition(".")[0] for each in keys if "." in each})
    return f"; a key is SECTION.NAME as in the job file, with the sections {', '.join(sections)}"


def _printable(text: str) -> str:
    if re.search(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udc7f\udd00-\udfff]", text):
        raise ValueError
    return text


def _whole(text: str, at_least: int) -> int:
    if not at_least <= (number := int(text)) < 2**63:
        raise ValueError
    return number


def _share(text: str) -> float:
    if not 0 <= (number := float(text)) < 1:
        raise ValueError
    return number


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError
    return number
