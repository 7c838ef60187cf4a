"""Programs to and from JSON. Loading rebuilds every node through its type rule, so a loaded program is checked."""

from __future__ import annotations

import base64
import json
import typing
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oarlock.errors import ModelFileError
from oarlock.graph.body import Body
from oarlock.graph.node import Node, Op, walk
from oarlock.graph.ops.sources import Constant, State, Variable, constant
from oarlock.graph.program import Program
from oarlock.graph.sizes import Formula, Size, Symbol, from_terms
from oarlock.graph.types import MAX_ELEMENTS, Type
from oarlock.graph.value import Value

FORMAT_VERSION = 1
MAX_NESTING = 64
_texts: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


def to_json(program: Program) -> str:
    """The program's structure. The contents of its variables live in a Scope."""
    if program not in _texts:  # Each checkpoint of a run asks again.
        graph = _encode_graph([*program.results, *(program.variables[name] for name in program.updates)])
        document = {"format": FORMAT_VERSION, "outputs": list(program.outputs), **graph}
        _texts[program] = json.dumps(document, separators=(",", ":"))
    return _texts[program]


def from_json(text: str | bytes) -> Program:
    """The program that `to_json` wrote, type-checked anew. A damaged document raises `ModelFileError`."""
    try:
        document = json.loads(text)
        if document["format"] != FORMAT_VERSION:
            raise ValueError(f"it has format {document['format']!r}, and this Oarlock reads {FORMAT_VERSION}; upgrade")
        names = decode(document["outputs"], tuple[str, ...])
        values = _decode_graph(document, 0)
        outputs = dict(zip(names, values[: len(names)], strict=True))
        middle = (len(names) + len(values)) // 2
        updated = [_exactly(value, Variable) for value in values[middle:]]
        return Program(outputs, dict(zip(updated, values[len(names) : middle], strict=True)))
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ModelFileError(f"not a valid program: {cause}") from None


def _encode_graph(results: Sequence[Value]) -> dict[str, Any]:
    nodes = walk(results)
    numbers = {value.key: number for number, value in enumerate(x for node in nodes for x in node.outputs)}

    def encode_node(node: Node) -> dict[str, Any]:
        options = {name: encode(option) for name, option in node.op.options.items()}
        return {"op": node.op.kind, "inputs": [numbers[value.key] for value in node.inputs], **options}

    return {"nodes": list(map(encode_node, nodes)), "results": [numbers[value.key] for value in results]}


def _decode_graph(graph: dict[str, Any], depth: int) -> list[Value]:
    values: list[Value] = []

    def numbered(number: int) -> Value:
        if _exactly(number, int) not in range(len(values)):
            raise ValueError(f"there is no value {number} before its use")
        return values[number]

    for entry in graph["nodes"]:
        kind = Op.by_name[entry["op"]]
        if kind is Constant:
            values.append(_decode_constant(entry["array"]))
            continue
        op = decode(entry, kind, depth)
        if isinstance(op, State):
            values.append(Variable(op.name, op.type.shape, dtype=op.type.dtype))
        else:
            values += Node(op, map(numbered, entry["inputs"]), location="").outputs
    return list(map(numbered, graph["results"]))


def encode(option: Any) -> Any:
    """An op's option, or a dataclass of such, in JSON's types."""
    match option:
        case int() | str():
            return option
        case tuple():
            return list(map(encode, option))
        case Formula():
            return [[scale, *([s.name, encode(s.bound)] for s in factors)] for factors, scale in option.terms]
        case Body():
            return {"takes": encode(option.takes), **_encode_graph(option.results)}
        case dict():
            return {name: encode(each) for name, each in option.items()}
        case np.ndarray():
            data = base64.b64encode(
                option.view(f"u{option.itemsize}").astype(f"<u{option.itemsize}").tobytes()
            ).decode()
            return {"shape": option.shape, "dtype": option.dtype.name, "base64": data}
    return encode(vars(option)) if is_dataclass(option) else option


def decode(data: Any, hint: Any, depth: int = 0) -> Any:
    """What `encode` was given. Options reach generated code, so each must be exactly of its declared type."""
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    return _decoder(hint)(data, depth)


@cache
def _decoder(hint: Any) -> Callable[[Any, int], Any]:
    origin, choices = typing.get_origin(hint), typing.get_args(hint)
    if hint == Size:
        return _decode_size
    if hint is int:
        return lambda data, _: _decode_number(data)
    if hint is Body:
        return lambda data, depth: Body(
            decode(data["takes"], tuple[Type, ...], depth + 1), tuple(_decode_graph(data, depth + 1))
        )
    if is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        parts = {each.name: _decoder(hints[each.name]) for each in fields(hint)}
        # An option that a file lacks was added since, with a default that keeps the op's meaning.
        return lambda data, depth: hint(  # type: ignore[operator]
            **{name: part(data[name], depth) for name, part in parts.items() if name in data}
        )
    if not choices:
        return lambda data, _: _exactly(data, hint)
    part = _decoder(choices[origin is dict])
    if origin is dict:
        return lambda data, depth: {name: part(item, depth) for name, item in _exactly(data, dict).items()}
    if origin is tuple:
        return lambda data, depth: tuple([part(item, depth) for item in _exactly(data, list)])
    return lambda data, depth: None if data is None else part(data, depth)


def _decode_size(data: Any, depth: int) -> Size:
    if not isinstance(data, list):
        return _decode_number(data)

    def symbol(name: str, bound: Any) -> Symbol:
        return Symbol(_exactly(name, str), None if bound is None else decode(bound, Size, depth + 1))

    return from_terms((tuple(symbol(*each) for each in factors), _decode_number(scale)) for scale, *factors in data)


def _decode_number(data: Any) -> int:
    if abs(number := _exactly(data, int)) > MAX_ELEMENTS:
        raise ValueError(f"the number {data} is too large")
    return int(number)


def _decode_constant(data: dict[str, Any]) -> Value:
    dtype = Type((), data["dtype"]).dtype
    size = np.dtype(dtype).itemsize
    bits = np.frombuffer(base64.b64decode(data["base64"]), f"<u{size}").astype(f"u{size}").reshape(data["shape"])
    return constant(bits if dtype == "bool" else bits.view(dtype), dtype)


def _exactly(data: Any, kind: type) -> Any:
    if type(data) is not kind:
        raise TypeError(f"{str(data)[:40]} is not of type {kind.__name__}")
    if isinstance(data, str) and not data.isascii():
        data.encode()  # JSON can spell half of a character.
    return data
