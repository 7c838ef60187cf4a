"""A program and its weights as an ONNX model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from oarlock.graph import Program
from oarlock.graph.node import size_finders
from oarlock.graph.sizes import shifted_symbol
from oarlock.interop.onnx.builder import Builder, Call, Graph, Port
from oarlock.interop.onnx.elementwise import elementwise
from oarlock.interop.onnx.files import write_model
from oarlock.interop.onnx.idioms import idiom
from oarlock.interop.onnx.indexing import indexing
from oarlock.interop.onnx.layout import Held
from oarlock.interop.onnx.loops import loop
from oarlock.interop.onnx.primitives import in_float32, primitive
from oarlock.interop.onnx.recurrent import recurrent
from oarlock.interop.onnx.translation import Translation
from oarlock.interop.onnx.windows import windows
from oarlock.passes import simplify
from oarlock.runtime import Scope
from oarlock.runtime.feeds import conform

PORTS = "oarlock.ports"
"""The key of the metadata that gives the type of each of the model's own inputs and outputs."""
_RULES = (in_float32, idiom, windows, indexing, elementwise, recurrent, loop, primitive)


def outer_dtype(dtype: str) -> str:
    """Few callers can pass bfloat16, so it enters and leaves as float32."""
    return "float32" if dtype == "bfloat16" else dtype


def write_program(program: Program, scope: Scope, path: Path, metadata: Mapping[str, str]) -> None:
    b = Builder()
    inputs = {name: Port(b.tensor(name, outer_dtype(x.dtype)), x.shape) for name, x in program.inputs.items()}
    outputs = {
        name: Port(b.tensor(f"{name}_output" if name in inputs else name, outer_dtype(x.dtype)), x.shape)
        for name, x in program.outputs.items()
    }
    given = {x.key: Held.of(b.cast(inputs[name].tensor, x.dtype), x.shape) for name, x in program.inputs.items()}
    for name, x in program.variables.items():
        given[x.key] = Held.of(b.tensor(name, x.dtype, conform(name, scope.provide(x), x.type)), x.shape)
    for held in given.values():
        tensor = held.tensor
        for axis, size in enumerate(held.shape):
            if (found := shifted_symbol(size)) and found[0].name not in b.symbols:
                length = b.length(tensor, axis) if tensor.array is None else b.constant([tensor.array.shape[axis]])
                b.symbols[found[0].name] = b("Sub", length, found[1]) if found[1] else length

    t, results = Translation(b, _RULES, given), simplify([*program.outputs.values(), *size_finders(program.nodes)])
    t.translate(results)
    tensors = [b.cast(t.tensor(x), port.tensor.dtype) for x, port in zip(results, outputs.values(), strict=False)]
    if program.requirements:  # ONNX would cut such a slice short.
        faults = b("Less", b.shape(list(program.requirements)), 0)
        zero = b.zero_unless(faults, "an input is too short for the slices and windows that the model takes")
        tensors = [b.after(zero, tensor) for tensor in tensors]
    b.calls += [Call("Identity", [x], [port.tensor], {}) for x, port in zip(tensors, outputs.values(), strict=True)]
    ports = {
        role: {name: {"dtype": x.dtype, "shape": list(map(str, x.shape))} for name, x in values.items()}
        for role, values in (("inputs", program.inputs), ("outputs", program.outputs))
    }
    graph = Graph(list(inputs.values()), list(outputs.values()), b.calls)
    write_model(graph, b, path, {PORTS: json.dumps(ports), **metadata})
