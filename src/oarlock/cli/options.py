"""The options that commands share, and the parsing of their values."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from oarlock.errors import JobError
from oarlock.runtime.engine import BACKENDS, Engine

_MODEL_FIRST = ("predict", "evaluate", "importance")
_OVERRIDE_FLAGS = ("-o", "--opt")
_DATA_FLAGS = ("--data", "--test", "--validation")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}

JOB_FILE = Option("-m", "--job", metavar="JOB.yaml", help="A job file: Oarlock's or PaddleRec's.")
Overrides = Annotated[
    list[str] | None,
    Option(*_OVERRIDE_FLAGS, metavar="KEY=VALUE", help="Overrides a key of the job. Takes one pair or several."),
]
ModelName = Annotated[
    str | None, Option("--model", metavar="NAME", help="A model of the zoo, such as lr, deepfm or dcn_v2.")
]
JobModel = Annotated[
    str | None, Option("--model", metavar="NAME", help="With -m: PaddleRec's name for the model, such as xdeepfm.")
]
Json = Annotated[bool, Option("--json", help="Prints the result as one JSON object.")]
SaveEvery = Annotated[
    str, Option(metavar="INTERVAL", help="Between checkpoints: steps (5000) or a time (30s, 10m, 2h).")
]
Resume = Annotated[bool, Option("--resume", help="Continues from the last checkpoint, if there is one.")]
Saved = Annotated[Path, Argument(metavar="MODEL", help="A saved model's folder, or a folder of its versions.")]


def _engine(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="Hardware", **options)


@dataclass(frozen=True)
class TrainingEngine(Engine):
    """For `with_option_groups`."""

    backend: Annotated[
        str | None, _engine(metavar="NAME", help=f"One of: {', '.join(BACKENDS)}. By default cpu, or torch on a GPU.")
    ] = None
    threads: Annotated[
        int | None, _engine(min=1, metavar="N", help="Compute threads. By default, one per usable core.")
    ] = None
    device: Annotated[
        str | None, _engine(metavar="NAME", help="cpu (the default), cuda, or cuda:N for one GPU of several.")
    ] = None
    device_memory: Annotated[
        int | None, _engine(min=0, metavar="MB", help="Of the GPU, for weights. Beyond it, tables stay on the host.")
    ] = None
    precision: Annotated[
        str | None, _engine(metavar="TYPE", help="For large products: float32 (the default), bfloat16 or float16.")
    ] = None
    table_precision: Annotated[
        str | None, _engine(metavar="TYPE", help="For embedding tables: float32 (the default), bfloat16 or float16.")
    ] = None


@dataclass(frozen=True)
class ScoringEngine(TrainingEngine):
    """For commands that train no table."""

    table_precision: None = field(default=None, init=False)


def spread_overrides(arguments: Sequence[str]) -> list[str]:
    """`-o a=1 b=2`, as PaddleRec takes it, becomes `-o a=1 -o b=2`."""
    spread: list[str] = []
    for argument in arguments:
        if len(spread) > 1 and spread[-2] in _OVERRIDE_FLAGS and "=" in argument and not argument.startswith("-"):
            spread.append("-o")
        spread.append(argument)
    return spread


def refuse_several_paths(arguments: Sequence[str]) -> None:
    """The parser would keep only the last of a repeated option, and call an expanded glob's files unexpected."""
    fix = 'for several files, name their folder, or a glob in quotes, as "logs/*.csv"'
    if list(arguments[:1]) == ["job"]:  # The rest may be any program's command line.
        return
    names = [argument.partition("=")[0] for argument in arguments]
    for flag in _DATA_FLAGS:
        if names.count(flag) > 1:
            raise JobError(f"{flag} takes one path; {fix}")
    for before, first, second in zip(arguments, arguments[1:], arguments[2:], strict=False):
        is_data = before in _DATA_FLAGS or not (before.startswith("-") or before in _MODEL_FIRST)
        if is_data and os.path.isfile(first) and os.path.isfile(second):  # noqa: PTH113 (Path raises for long text)
            raise JobError(f"{first}, {second}: the data is one path; {fix}")


def parse_input_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        if not (match := re.fullmatch(r"([^=]+)=((?:[1-9]\d{0,8}(?:, *|$))*)", text)):
            hint = f"{text!r} is not a name and the sizes of one sample, such as data=1,28,28"
            raise typer.BadParameter(hint, param_hint="--input")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2])))
    return shapes


def parse_interval(text: str) -> timedelta | int:
    if match := re.fullmatch(r"(\d{1,9})|(\d{1,6}(?:\.\d+)?)([smh])", text):
        return int(match[1]) if match[1] else timedelta(seconds=float(match[2]) * _UNIT_SECONDS[match[3]])
    hint = f"{text!r} is neither a number of steps, such as 5000, nor a time, such as 30s, 10m or 2h"
    raise typer.BadParameter(hint, param_hint="--save-every")
