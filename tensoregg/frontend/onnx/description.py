"""What a model says of itself, in the words of ONNX Runtime's interface."""

from dataclasses import dataclass

import onnx


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    """As in "tensor(float)"."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Description:
    inputs: tuple[Argument, ...]
    defaults: tuple[Argument, ...]
    """The inputs that a call may leave out."""
    outputs: tuple[Argument, ...]
    metadata: Metadata


def describe(model: onnx.ModelProto) -> Description:
    graph, stored = model.graph, {tensor.name for tensor in model.graph.initializer}
    properties = {entry.key: entry.value for entry in model.metadata_props}
    texts = model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string
    return Description(
        tuple(_argument(value) for value in graph.input if value.name not in stored),
        tuple(_argument(value) for value in graph.input if value.name in stored),
        tuple(map(_argument, graph.output)),
        Metadata(*texts, model.model_version, properties),
    )


def _argument(value: onnx.ValueInfoProto) -> Argument:
    shape: list[int | str | None] = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in value.type.tensor_type.shape.dim
    ]
    return Argument(value.name, _spelled(value.type), shape)


def _spelled(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelled(kind.sequence_type.elem_type)})"
        case "map_type":
            return f"map({_element(kind.map_type.key_type)},{_spelled(kind.map_type.value_type)})"
    return f"tensor({_element(kind.tensor_type.elem_type)})"


def _element(number: int) -> str:
    return onnx.TensorProto.DataType.Name(number).lower()
