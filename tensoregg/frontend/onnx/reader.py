"""Protobuf messages turned into a `Model`, with whatever is malformed refused by name."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from tensoregg.errors import ModelError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.coding import RANDOM_KEY
from tensoregg.frontend.onnx.files import ExternalData, ModelFile, Source, opened
from tensoregg.frontend.onnx.operators import RANDOM
from tensoregg.frontend.onnx.schemas import plain_value
from tensoregg.frontend.onnx.support import check_support
from tensoregg.frontend.onnx.syntax import (
    STANDARD,
    Body,
    Declared,
    Function,
    Model,
    Node,
    Reference,
)
from tensoregg.frontend.onnx.tensors import Stored, dtype_of, read_sparse_tensor, read_tensor
from tensoregg.frontend.onnx.text import without_text
from tensoregg.ir.dtypes import INT64

_LOOPS = ("Loop", "Scan", "SequenceMap")


def read_model(source: Source) -> Model:
    return model_of(opened(source))


def model_of(file: ModelFile, external: ExternalData | None = None) -> Model:
    """The model, checked as far as it can be without the shapes of its inputs."""
    proto, path, weights = file
    if not proto.graph.output:
        raise ModelError(
            f"{path or 'the ModelProto'} is not an ONNX model, or is truncated: "
            "it holds no graph with an output. Export or download it again."
        )
    if not proto.opset_import:
        raise ModelError(
            f"{path or 'the model'} imports no opset, so it is truncated or incomplete. "
            "Export or download it again."
        )
    reader = _Reader(_opsets(proto.opset_import), external or ExternalData(path))
    body = reader.graph(proto.graph, weights)
    functions = {
        (_domain(f.domain), f.name, f.overload): read_function(f, reader.opsets, reader.external)
        for f in proto.functions
    }
    body, coding = without_text(body, [x.name for x in proto.graph.input if _is_text(x)])
    check_model(body, functions)
    for value in proto.graph.output:
        if value.type.WhichOneof("value") and value.name not in (*coding.maps, *coding.outputs):
            _require_tensor(value, "output")
    inputs = {value.name: _declared(value) for value in proto.graph.input}
    if _draws(body, functions.values()):
        inputs[RANDOM_KEY] = Declared(RANDOM_KEY, INT64, (2,))
        body, coding = replace(body, inputs=tuple(inputs)), replace(coding, is_random=True)
    return Model(body, functions, inputs, coding)


def _draws(body: Body, functions: Iterable[Function]) -> bool:
    """Whether the model draws at random. A node has one stream, so it may run only once a call."""
    loops = [g for node in body.every_node() if node.operator in _LOOPS for g in node.subgraphs]
    for repeated in (*loops, *(function.body for function in functions)):
        for node in repeated.every_node():
            if node.kind in RANDOM:
                raise UnsupportedError(
                    f"{node.label} is a {node.kind} within a loop or a function. "
                    "Draw the numbers outside, or inline the function with onnx.inliner."
                )
    return any(node.kind in RANDOM for node in body.every_node())


def check_model(body: Body, functions: Mapping[tuple[str, str, str], Function]) -> None:
    _require_closed(body, "the model")
    for (_, name, _), function in functions.items():
        _require_closed(function.body, f"the function {name!r}")
    check_support(body, functions)


def read_function(
    proto: onnx.FunctionProto, opsets: Mapping[str, int], external: ExternalData
) -> Function:
    """The function, in `opsets` where it imports none of its own."""
    reader = _Reader({**opsets, **_opsets(proto.opset_import)}, external)
    body = body_of(proto.input, proto.output, [], list(map(reader.node, proto.node)))
    defaults = {attribute.name: reader.attribute(attribute) for attribute in proto.attribute_proto}
    return Function(body, dict.fromkeys(proto.attribute) | defaults)


@dataclass(frozen=True)
class _Reader:
    opsets: Mapping[str, int]
    external: ExternalData

    def graph(
        self, proto: onnx.GraphProto, weights: Sequence[np.ndarray | None] | None = None
    ) -> Body:
        stored = [
            read_tensor(tensor, self.external, weights[index] if weights else None)
            for index, tensor in enumerate(proto.initializer)
        ]
        stored += (read_sparse_tensor(tensor, self.external) for tensor in proto.sparse_initializer)
        inputs, outputs = ([value.name for value in side] for side in (proto.input, proto.output))
        body = body_of(inputs, outputs, stored, list(map(self.node, proto.node)))
        vectors = (x.name for x in proto.input if len(x.type.tensor_type.shape.dim) == 1)
        return replace(body, vectors=tuple(vectors))

    def node(self, proto: onnx.NodeProto) -> Node:
        domain = _domain(proto.domain)
        return Node(
            proto.name,
            domain,
            proto.op_type,
            proto.overload,
            self.opsets.get(domain),
            tuple(proto.input),
            tuple(proto.output),
            {attribute.name: self.attribute(attribute) for attribute in proto.attribute},
        )

    def attribute(self, proto: AttributeProto) -> Any:
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        match proto.type:
            case AttributeProto.TENSOR:
                return read_tensor(proto.t, self.external)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(proto.sparse_tensor, self.external)
            case AttributeProto.GRAPH:
                return self.graph(proto.g)
        return plain_value(proto)


def body_of(
    inputs: Iterable[str], outputs: Iterable[str], stored: list[Stored], nodes: list[Node]
) -> Body:
    inputs, outputs = tuple(inputs), tuple(outputs)
    tensors = {tensor.name: tensor for tensor in stored}
    makers: dict[str, int] = dict.fromkeys([*inputs, *tensors], -1)
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if makers.setdefault(name, index) != index:
                raise ModelError(
                    f"the tensor {name!r} is defined twice, the second time by {node.label}. "
                    "Give each tensor a name of its own."
                )
    reads = [node.reads for node in nodes]
    captured = dict.fromkeys(n for names in [*reads, outputs] for n in names if n not in makers)
    needs = {i: [makers.get(name, -1) for name in names] for i, names in enumerate(reads)}
    if any(maker >= index for index, earlier in needs.items() for maker in earlier):
        nodes = _sorted(nodes, needs)
    return Body(inputs, outputs, tensors, tuple(nodes), tuple(captured))


def _sorted(nodes: list[Node], needs: Mapping[int, list[int]]) -> list[Node]:
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order() if i >= 0]
    except graphlib.CycleError as error:
        cycle = [f"{nodes[i].label} ({nodes[i].operator})" for i in error.args[1]]
        shown = cycle if len(cycle) < 8 else [*cycle[:4], "...", *cycle[-2:]]
        raise ModelError(
            f"the graph has a cycle: {' feeds '.join(shown)}. Write it as a Loop or a Scan."
        ) from None


def _require_closed(body: Body, owner: str) -> None:
    for name in body.captured:
        readers = (node for node in body.every_node() if name in node.inputs)
        user = next((f"{node.label} ({node.operator})" for node in readers), "an output")
        raise ModelError(
            f"the tensor {name!r} is missing: {user} needs it, but no input, initializer or node "
            f"of {owner} defines it. Export the model again."
        )


def _declared(value: onnx.ValueInfoProto) -> Declared:
    dtype = INT64 if _is_text(value) else _require_tensor(value, "input")
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return Declared(value.name, dtype, None)
    # Several exporters write -1 for a dimension that is open.
    dimensions = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value != -1 else d.dim_param or "?"
        for d in tensor.shape.dim
    )
    declared = Declared(value.name, dtype, dimensions)
    if any(isinstance(extent, int) and extent < 0 for extent in dimensions):
        raise ShapeError(
            f"the input {value.name!r} has a negative dimension: it is declared as {declared}. "
            "Give the dimension a size or a name."
        )
    return declared


def _is_text(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == onnx.TensorProto.STRING


def _require_tensor(value: onnx.ValueInfoProto, role: str) -> np.dtype:
    what, kind = f"the {role} {value.name!r}", value.type.WhichOneof("value")
    if kind is None:
        raise ModelError(f"{what} has no type. Declare its element type.")
    if kind != "tensor_type":
        raise UnsupportedError(
            f"{what} has a {kind.replace('_', ' ')}, but a program takes and gives only tensors"
        )
    return dtype_of(value.type.tensor_type.elem_type, what)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Of a domain that is imported twice, the standard takes the highest version."""
    return {_domain(x.domain): x.version for x in sorted(imports, key=lambda x: x.version)}


def _domain(name: str) -> str:
    return STANDARD if name == "ai.onnx" else name
