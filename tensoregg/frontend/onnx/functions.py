"""Standard operators that have no entry in the table, as the functions that define them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import onnx
from onnx import helper

from tensoregg.errors import ModelError
from tensoregg.frontend.onnx.files import ExternalData
from tensoregg.frontend.onnx.reader import read_function
from tensoregg.frontend.onnx.schemas import Schema
from tensoregg.frontend.onnx.syntax import STANDARD, Function, Node
from tensoregg.frontend.onnx.table import Value
from tensoregg.ir import Term
from tensoregg.ir.dims import is_static


def standard_function(
    schema: Schema, node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Function:
    """The definition of the node's operator, with only the outputs that the node asks for."""
    function = _definition(schema, node, inputs, attributes)
    pairs = zip(function.body.outputs, node.outputs, strict=False)
    outputs = tuple(formal if actual else "" for formal, actual in pairs)
    return replace(function, body=replace(function.body, outputs=outputs))


def _definition(
    schema: Schema, node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Function:
    assert node.opset is not None
    source = schema.source
    if source.has_function:
        version = _version(source.function_opset_versions, node.opset)
        return _parsed(source.get_function_with_opset_version(version), version)
    version = _version(source.context_dependent_function_opset_versions, node.opset)
    call = helper.make_node(node.operator, node.inputs, node.outputs)
    call.attribute.extend(
        helper.make_attribute(name, value, attr_type=schema.kinds[name].value)
        for name, value in attributes.items()
    )
    types = [_type_of(value).SerializeToString() for value in inputs]
    try:
        encoded = source.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        encoded = b""
    if not (function := _parsed(encoded, version)).body.nodes:
        raise ModelError("the standard does not define it for these inputs and attributes")
    return function


def _version(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: Value) -> onnx.TypeProto:
    if not isinstance(value, Term):
        return onnx.TypeProto()
    # To write an open size as a number would fix it, and each shape would be compiled anew.
    shape = [extent if is_static((extent,)) else None for extent in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


@lru_cache
def _parsed(encoded: bytes, opset: int) -> Function:
    proto = onnx.FunctionProto.FromString(encoded)
    return read_function(proto, {STANDARD: opset}, ExternalData(None))
