"""Requests and answers, whatever the model is."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from oarlock.data.tables.chunk import listed
from oarlock.serve.limits import Limits

_KEYS = {False: frozenset(["rows", "shared"]), True: frozenset(["rows", "shared", "top", "by"])}
_EXAMPLE = '{"rows": [{"name": "value"}]}'
_FIXES = {
    "depth": "nest it less",
    "infinity": "write a smaller number",
    "UTF-8": "send UTF-8",
    "surrogate": "send UTF-8",
}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = ()


class Refusal(Exception):
    def __init__(self, status: int, message: str, *headers: tuple[bytes, bytes], **details: object) -> None:
        super().__init__(message)
        self.answer = Answer(status, orjson.dumps({"error": message, **details}), headers)


def overloaded(cause: str) -> Refusal:
    return Refusal(503, f"the server is overloaded: {cause}; try again shortly", (b"retry-after", b"1"))


def too_large(what: str, limits: Limits) -> Refusal:
    limit = f"{limits.body_bytes:,} bytes"
    return Refusal(413, f"{what} is over the limit of {limit}; send fewer rows, or serve with --max-body-mb")


@dataclass(slots=True)
class Request:
    rows: list[Any]
    shared: dict[str, Any] | None = None
    size: int = 0
    """In bytes, as `Limits` counts them."""
    ranks: bool = False
    top: int | None = None
    by: str | None = None


def parse(body: bytes, ranks: bool, limits: Limits) -> Request:
    try:
        given = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        fix = next((fix for word, fix in _FIXES.items() if word in error.msg), f"send {_EXAMPLE}, with null for NaN")
        raise Refusal(400, f"the body cannot be read as JSON: {error}; {fix}") from None
    if type(given) is not dict or type(rows := given.get("rows")) is not list:
        raise Refusal(422, f'the body must be an object with a list of "rows", as in {_EXAMPLE}', field="rows")
    if len(rows) > limits.rows:
        fix = "send fewer, or serve with --max-rows"
        raise Refusal(413, f"there are {len(rows):,} rows, and the limit is {limits.rows:,}; {fix}")
    request = Request(rows, None, len(body), ranks)
    if len(given) > 1:
        _read_options(given, request, limits)
    return request


def _read_options(given: dict[str, Any], request: Request, limits: Limits) -> None:
    if unknown := sorted(given.keys() - (known := _KEYS[request.ranks])):
        raise Refusal(422, f"the body has {listed(unknown)}, and may have only {listed(sorted(known))}")
    request.shared, request.top, request.by = shared, top, by = given.get("shared"), given.get("top"), given.get("by")
    if top is not None and (type(top) is not int or top < 1):
        raise Refusal(422, '"top" must be a whole number, 1 or more', field="top")
    if by is not None and type(by) is not str:
        raise Refusal(422, '"by" must be the name of an output', field="by")
    if shared is None:
        return
    if type(shared) is not dict:
        raise Refusal(422, '"shared" must be an object with the fields that all rows have in common', field="shared")
    try:
        request.size += len(orjson.dumps(shared)) * max(len(request.rows) - 1, 0)
    except orjson.JSONEncodeError:
        raise Refusal(422, '"shared" is nested too deeply', field="shared") from None
    if request.size > limits.body_bytes:
        raise too_large('the body, with "shared" counted for each row,', limits)
