"""The JSON files of a saved model. A checksum shows that one is whole, and not that Oarlock wrote it."""

import json
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, cast

from safetensors import SafetensorError

from oarlock.errors import ModelFileError

T = TypeVar("T")

MAX_DOCUMENT_BYTES = 256 << 20
_FAULTS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    SafetensorError,
)


def read_document(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ValueError("it is not a regular file")
    if (size := path.stat().st_size) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it has {size:,} bytes, which is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    return json.loads(read_document(path))


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Turns a failure to read `path`, or to make sense of its contents, into an error that names it."""
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, ModelFileError) and str(error).startswith(str(path.parent)):
            raise
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else getattr(error, "strerror", None)
        raise ModelFileError(f"{path}: may be truncated or damaged: {cause or error!s:.300}") from error


def typed(kind: type[T], saved: Any) -> T:
    """What JSON gave, as a dataclass or another annotated type. Raises TypeError if any part is of another type."""
    return cast(T, _typed(kind, saved, "it"))


def _typed(hint: Any, saved: Any, name: str) -> Any:
    origin, choices = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        for choice in choices:
            try:
                return _typed(choice, saved, name)
            except TypeError:
                continue
    elif origin in (list, tuple, Sequence) and isinstance(saved, list | tuple):
        return (tuple if origin is tuple else list)(_typed(choices[0], item, name) for item in saved)
    elif origin in (dict, Mapping) and isinstance(saved, dict):
        return {_typed(str, key, name): _typed(choices[1], item, key) for key, item in saved.items()}
    elif isinstance(hint, type) and is_dataclass(hint) and isinstance(saved, dict):
        return hint(**{key: _typed(_field_types(hint)[key], item, key) for key, item in saved.items()})
    elif hint is Any or (origin is Literal and saved in choices) or _is_plain(saved, hint):
        return saved
    raise TypeError(f"{name} cannot be {saved!a:.40}")


def _is_plain(saved: Any, hint: Any) -> bool:
    if type(saved) is int:
        return hint is int or (hint is float and abs(saved) < 2**63)
    if type(saved) is str:
        return hint is str and saved.encode(errors="replace").decode() == saved
    return type(saved) is hint and (hint is not float or math.isfinite(saved))


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}
