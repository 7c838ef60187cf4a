"""A built graph as an ONNX file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from oarlock.graph import Array
from oarlock.interop.onnx.builder import Builder, Call, Graph, Port, Tensor, element_type
from oarlock.version import VERSION

OPSET = 20
_MOST_INSIDE = 2**31 - 2**26
"""Bytes of weights. A protocol buffer holds 2 GB in all."""
_ALIGNMENT = 1 << 16
"""Of a weight in the data file, so that any system can map it."""


def write_model(graph: Graph, names: Builder, path: Path, metadata: Mapping[str, str]) -> None:
    graph = _tidied(graph, names, keep_names=True)
    fixed = {x.name: x.array for x in _reads(graph) if x.array is not None}
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        _graph_proto(graph, "model", names),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="oarlock",
        producer_version=VERSION,
    )
    helper.set_model_props(model, dict(metadata))
    if sum(array.nbytes for array in fixed.values()) > _MOST_INSIDE:
        large = {name: fixed.pop(name) for name in list(fixed) if fixed[name].nbytes >= _ALIGNMENT}
        model.graph.initializer.extend(_written_outside(large, _data_file(path)))
    for name, array in fixed.items():
        kind = element_type(array.dtype.name)  # Appending a finished tensor would copy it twice more.
        model.graph.initializer.add(name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes())
    path.write_bytes(model.SerializeToString())


def as_source(path: Path) -> Path | bytes:
    """For ONNX's libraries, which open a name as UTF-8 whatever the locale. Only a path leads them to a data file."""
    return path if str(path).isascii() or _data_file(path).exists() else path.read_bytes()


def _data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _written_outside(arrays: Mapping[str, Array], path: Path) -> Iterator[onnx.TensorProto]:
    with path.open("wb") as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype.name))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
            yield tensor


def _bodies(call: Call) -> dict[str, Graph]:
    return {name: each for name, each in call.attributes.items() if isinstance(each, Graph)}


def _reads(graph: Graph) -> Iterator[Tensor]:
    for call in graph.calls:
        yield from call.inputs
        for body in _bodies(call).values():
            yield from _reads(body)


def _tidied(graph: Graph, names: Builder, *, keep_names: bool = False) -> Graph:
    """Without the calls that nothing needs, with biases inside their products, and with a call for each output."""
    outputs, calls = graph.outputs, list(graph.calls)
    if not keep_names:  # A body may not hand on an outer tensor as it is, nor one of its own twice.
        outputs = [replace(port, tensor=names.tensor("next", port.tensor.dtype)) for port in outputs]
        calls += [
            Call("Identity", [old.tensor], [new.tensor], {}) for old, new in zip(graph.outputs, outputs, strict=True)
        ]
    uses, needed = Counter(port.tensor.name for port in outputs), []
    for call in reversed(calls):
        if any(x.name in uses for x in call.outputs):
            bodies = {name: _tidied(body, names) for name, body in _bodies(call).items()}
            needed.append(call := replace(call, attributes=call.attributes | bodies))
            uses.update(x.name for x in _reads(Graph([], [], [call])))
    made: dict[str, Call] = {}
    for call in reversed(needed):
        source = made.get(call.inputs[0].name) if uses[call.inputs[0].name] == 1 else None
        if source and (merged := _merged(source, call, names)):
            del made[source.outputs[0].name]
            call = merged
        made[call.outputs[0].name] = call
    return Graph(graph.inputs, outputs, list(made.values()))


def _merged(source: Call, call: Call, names: Builder) -> Call | None:
    """One call for two, where only the second reads the first."""
    if call.operator == "Identity" and len(source.outputs) == 1:
        return replace(source, outputs=call.outputs)
    if call.operator != "Add" or len(source.inputs) != 2 or source.outputs[0].dtype != "float32":
        return None
    weight, bias = source.inputs[1].array, call.inputs[1].array
    if weight is None or bias is None:
        return None
    if source.operator == "MatMul" and weight.ndim == 2 and bias.shape == weight.shape[1:]:
        return Call("Gemm", [*source.inputs, call.inputs[1]], call.outputs, {})
    if source.operator == "Conv" and bias.shape == (len(weight), *[1] * (weight.ndim - 2)):
        return replace(
            source, inputs=[*source.inputs, names.reshape(call.inputs[1], [len(weight)])], outputs=call.outputs
        )
    return None


def _graph_proto(graph: Graph, title: str, names: Builder) -> onnx.GraphProto:
    def described(port: Port) -> onnx.ValueInfoProto:
        name, kind = port.tensor.name, element_type(port.tensor.dtype)
        if port.shape is None:
            return helper.make_tensor_sequence_value_info(name, kind, None)
        # Runtimes share memory among tensors whose sizes have the same name, so what varies by step has none.
        sizes = [size if isinstance(size, int) else str(size) if title == "model" else None for size in port.shape]
        return helper.make_tensor_value_info(name, kind, sizes)

    nodes = []
    for call in graph.calls:
        name = names.tensor(call.label, "").name if call.label else call.outputs[0].name
        bodies = {key: _graph_proto(body, f"{name}_body", names) for key, body in _bodies(call).items()}
        inputs, outputs = ([x.name for x in part] for part in (call.inputs, call.outputs))
        nodes.append(helper.make_node(call.operator, inputs, outputs, name, **(call.attributes | bodies)))
    return helper.make_graph(nodes, title, list(map(described, graph.inputs)), list(map(described, graph.outputs)))
