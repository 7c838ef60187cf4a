"""Programs to and from JSON. Loading rebuilds every node through its type rule, so a loaded program is checked."""

from __future__ import annotations

import base64
import json
import typing
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from oarlock.errors import ModelFileError
from oarlock.graph.body import Body
from oarlock.graph.node import Node, Op, walk
from oarlock.graph.ops.loops import Course
from oarlock.graph.ops.sources import Constant, State, Variable, constant
from oarlock.graph.program import Program
from oarlock.graph.sizes import Formula, Size, Symbol, from_terms
from oarlock.graph.types import MAX_ELEMENTS, Type
from oarlock.graph.value import Value

FORMAT_VERSION = 1
MAX_NESTING = 64


def to_json(program: Program) -> str:
    """The program's structure. The contents of its variables live in a Scope."""
    updated = [program.variables[name] for name in program.updates]
    graph = _encode_graph([*program.results, *updated])
    return json.dumps({"format": FORMAT_VERSION, "outputs": list(program.outputs), **graph}, separators=(",", ":"))


def from_json(text: str | bytes) -> Program:
    """The program that `to_json` wrote, type-checked anew. A damaged document raises `ModelFileError`."""
    try:
        document = json.loads(text)
        if document["format"] != FORMAT_VERSION:
            raise ValueError(f"it has format {document['format']!r}, and this Oarlock reads {FORMAT_VERSION}; upgrade")
        names = _decode(document["outputs"], tuple[str, ...], 0)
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
        options = {name: _encode(option) for name, option in node.op.options.items()}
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
        # An option that a file lacks was added since, with a default that keeps the op's meaning.
        hints = _option_types(kind)
        op = kind(**{name: _decode(entry[name], hint, depth) for name, hint in hints.items() if name in entry})
        if isinstance(op, State):
            values.append(Variable(op.name, op.type.shape, dtype=op.type.dtype))
        else:
            values += Node(op, map(numbered, entry["inputs"]), location="").outputs
    return list(map(numbered, graph["results"]))


@cache
def _option_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {name: hints[name] for name in kind.__dataclass_fields__}


def _encode(option: Any) -> Any:
    match option:
        case tuple():
            return list(map(_encode, option))
        case Formula():
            return [[scale, *([s.name, _encode(s.bound)] for s in factors)] for factors, scale in option.terms]
        case Type():
            return {"shape": _encode(option.shape), "dtype": option.dtype}
        case Body():
            return {"takes": _encode(option.takes), **_encode_graph(option.results)}
        case Course():
            return {name: _encode(each) for name, each in vars(option).items()}
        case np.ndarray():
            data = base64.b64encode(
                option.view(f"u{option.itemsize}").astype(f"<u{option.itemsize}").tobytes()
            ).decode()
            return {"shape": option.shape, "dtype": option.dtype.name, "base64": data}
    return option


def _decode(data: Any, hint: Any, depth: int) -> Any:
    """Options reach generated code, so each must be exactly of its declared type."""
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if type(None) in (choices := typing.get_args(hint)):
        return None if data is None else _decode(data, choices[0], depth)
    if typing.get_origin(hint) is tuple:
        return tuple(_decode(item, choices[0], depth) for item in _exactly(data, list))
    if hint == Size and isinstance(data, list):
        return from_terms(
            (
                tuple(Symbol(_exactly(name, str), _decode_bound(bound, depth + 1)) for name, bound in factors),
                _decode(scale, int, depth),
            )
            for scale, *factors in data
        )
    if hint is Type:
        return Type(_decode(data["shape"], tuple[Size, ...], depth), _exactly(data["dtype"], str))
    if hint is Course:
        return Course(**{name: _decode(data[name], each, depth) for name, each in _option_types(Course).items()})
    if hint is Body:
        return Body(_decode(data["takes"], tuple[Type, ...], depth), tuple(_decode_graph(data, depth + 1)))
    if hint in (int, Size) and abs(_exactly(data, int)) > MAX_ELEMENTS:
        raise ValueError(f"the number {data} is too large")
    return _exactly(data, int if hint == Size else hint)


def _decode_bound(data: Any, depth: int) -> Any:
    return None if data is None else _decode(data, Size, depth)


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
