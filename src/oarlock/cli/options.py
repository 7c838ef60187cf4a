"""The options that commands share, and the parsing of their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import typer
from typer import Option

from oarlock.runtime.engine import BACKENDS, Engine

_OVERRIDE_FLAGS = ("-o", "--opt")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}

JOB_FILE = Option("-m", "--job", metavar="JOB.yaml", help="A job file: Oarlock's or PaddleRec's.")
Overrides = Annotated[
    list[str] | None,
    Option(*_OVERRIDE_FLAGS, metavar="KEY=VALUE", help="Overrides a key of the job. Takes one pair or several."),
]
ModelName = Annotated[
    str | None, Option("--model", metavar="NAME", help="A model of the zoo, such as lr, deepfm or dcn_v2.")
]
Threads = Annotated[
    int | None, Option("--threads", min=1, metavar="N", help="Compute threads. By default, one per usable core.")
]
Backend = Annotated[
    str | None, Option("--backend", metavar="NAME", help=f"One of: {', '.join(BACKENDS)}. By default, by --device.")
]
Json = Annotated[bool, Option("--json", help="Prints the result as one JSON object.")]


@dataclass(frozen=True)
class ChosenEngine(Engine):
    """For `with_option_groups`."""

    backend: Backend = None
    threads: Threads = None
    device: Annotated[
        str | None,
        Option("--device", metavar="NAME", help="cpu (the default), cuda, or cuda:N for one GPU of several."),
    ] = None
    device_memory: Annotated[
        int | None, Option(min=0, metavar="MB", help="Of the GPU, for weights. Beyond it, tables stay on the host.")
    ] = None
    precision: Annotated[
        str | None,
        Option("--precision", metavar="TYPE", help="For large products: float32 (the default), bfloat16 or float16."),
    ] = None
    table_precision: Annotated[
        str | None,
        Option("--table-precision", metavar="TYPE", help="For embedding tables in training. The same choices."),
    ] = None


def spread_overrides(arguments: Sequence[str]) -> list[str]:
    """`-o a=1 b=2`, as PaddleRec takes it, becomes `-o a=1 -o b=2`."""
    spread: list[str] = []
    for argument in arguments:
        if len(spread) > 1 and spread[-2] in _OVERRIDE_FLAGS and "=" in argument and not argument.startswith("-"):
            spread.append("-o")
        spread.append(argument)
    return spread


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
