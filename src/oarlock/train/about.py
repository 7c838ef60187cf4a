"""What a saved model tells of its origin. People pass models on, so it names no folder, host or account."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePath

from oarlock.data.documents import read_json
from oarlock.train import folders
from oarlock.train.display import say
from oarlock.train.report import json_metrics
from oarlock.version import VERSION

METRIC_TITLES = {
    "before_update": "Before the update",
    "recent_training": "Last training steps",
    "validation": "Validation rows",
    "test": "Test data",
}
"""The rows that metrics can be of, and what people are told of them."""
_MOST_TRAININGS = 1000
_FILE_NAME = re.compile(r"[\w*=+-]+(\.\w+)+")


@dataclass(frozen=True)
class Training:
    """The first training, or one update."""

    data: str
    """As `source_name` gives it."""
    rows: int | None
    """Of one epoch. This and `epochs` are None where a resumed run cannot tell."""
    epochs: int | None
    metrics: Mapping[str, Mapping[str, float | None]]
    """By the rows that they are of, as in METRIC_TITLES."""
    ended: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))

    def __post_init__(self) -> None:
        object.__setattr__(self, "metrics", {rows: json_metrics(each) for rows, each in self.metrics.items() if each})


@dataclass(frozen=True)
class About:
    model: str = ""
    trainings: tuple[Training, ...] = ()
    notes: tuple[str, ...] = ()

    def then(self, training: Training) -> About:
        """Of very many, the first and the latest are kept."""
        earlier = (*self.trainings[:1], *self.trainings[1:][2 - _MOST_TRAININGS :])
        return replace(self, trainings=(*earlier, training))

    def write(self, path: Path) -> None:
        folders.write_json({"oarlock": VERSION, **asdict(self)}, path)

    def amend(self, folder: Path) -> None:
        """Replaces the record of a model that is saved already, since test metrics come after the save."""
        folders.write_by_product(folder / folders.ABOUT, self.write)

    @staticmethod
    def read(version: Path) -> About:
        """Nothing depends on the record, so its owner may edit or delete it."""
        path = folders.locate(version) / folders.ABOUT
        try:
            saved = read_json(path)
            trainings = [
                Training(
                    str(each["data"]), _count(each["rows"]), _count(each["epochs"]), each["metrics"], str(each["ended"])
                )
                for each in saved["trainings"]
            ]
            return About(str(saved["model"]), tuple(trainings), tuple(map(str, saved["notes"])))
        except FileNotFoundError:
            return About()
        except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            say(f"{path} is damaged, so what the model was trained on is not known.")
            return About()


def source_name(source: object) -> str:
    """A path's last part; a URL's scheme, and its last part if that is plainly a file's name."""
    if not isinstance(source, str | os.PathLike):
        return "(in memory)"
    if "://" not in (text := str(os.fspath(source))):
        return PurePath(text).name or "(a folder)"
    scheme = re.match(r"[a-zA-Z0-9+]*", text)
    address, *query = re.split(r"[?#]", text.rpartition("://")[2], maxsplit=1)
    name = address.partition("/")[2].rpartition("/")[2]
    plain = _FILE_NAME.fullmatch(name) and "@" not in "".join(query)  # A password may hold any of / ? and #.
    return f"{scheme and scheme[0]}://...{'/' + name if plain else ''}"


def _count(saved: int | None) -> int | None:
    return None if saved is None else int(saved)
