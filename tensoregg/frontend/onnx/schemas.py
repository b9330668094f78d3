"""Each operator's inputs and attributes: from the `onnx` package, or else from our own entry."""

import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from tensoregg.errors import ModelError
from tensoregg.frontend.onnx.syntax import Node
from tensoregg.frontend.onnx.table import Floats, Ints, Operator, is_optional

_Kind = OpSchema.AttrType
_SINGLE = {_Kind.INT: int, _Kind.FLOAT: float, _Kind.STRING: str}
_REPEATED = {_Kind.INTS: int, _Kind.FLOATS: float, _Kind.STRINGS: str}


def plain_value(attribute: AttributeProto) -> Any:
    """An attribute as a number, a string or a tuple of these. Any other is its type's name."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(text.decode(errors="replace") for text in attribute.strings)
    return AttributeProto.AttributeType.Name(attribute.type).encode()


@dataclass(frozen=True, eq=False)
class Schema:
    """One version of an operator. Reading `OpSchema` for each node would be slow."""

    source: Any
    """The `OpSchema`, whose stubs lack the methods that give functions."""
    version: int
    kinds: Mapping[str, Any]
    """The type of each attribute."""
    defaults: Mapping[str, Any]
    required: tuple[str, ...]
    required_inputs: Mapping[int, str]
    input_counts: range
    output_counts: range

    @property
    def is_function(self) -> bool:
        return self.source.has_function or self.source.has_context_dependent_function

    def completed(self, node: Node, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The node's attributes with this version's defaults, if the node is well formed."""
        for side, names, counts in (
            ("inputs", node.inputs, self.input_counts),
            ("outputs", node.outputs, self.output_counts),
        ):
            if len(names) not in counts:
                bound = counts[0] if len(names) < counts[0] else counts[-1]
                word = "least" if len(names) < counts[0] else "most"
                raise ModelError(f"it has {len(names)} {side}, but must have at {word} {bound}")
        for index, name in self.required_inputs.items():
            if not node.inputs[index]:
                raise ModelError(f"its input {name!r} is missing")
        for name in self.required:
            if name not in attributes:
                raise ModelError(f"its attribute {name!r} is missing")
        for name, value in attributes.items():
            if not _is_of_kind(value, kind := self.kinds[name]):
                raise ModelError(f"its attribute {name!r} must be of type {kind.name}: {value!r}")
        return {**self.defaults, **attributes}


def _is_of_kind(value: Any, kind: Any) -> bool:
    if kind in _SINGLE:
        return isinstance(value, _SINGLE[kind])
    if kind in _REPEATED:
        return isinstance(value, tuple) and all(isinstance(x, _REPEATED[kind]) for x in value)
    return not isinstance(value, int | float | str | tuple)


@cache
def schema_of(kind: str, opset: int) -> Schema | None:
    """The version of a standard operator that is in force at `opset`, if any is."""
    try:
        domain, _, operator = kind.rpartition(".")
        source = onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # the latter for a name that is not text
        return None
    attributes, single = source.attributes, OpSchema.FormalParameterOption.Single
    return Schema(
        source,
        source.since_version,
        {name: attribute.type for name, attribute in attributes.items()},
        {k: plain_value(a.default_value) for k, a in attributes.items() if a.default_value.type},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        {i: formal.name for i, formal in enumerate(source.inputs) if formal.option == single},
        range(source.min_input, source.max_input + 1),
        range(source.min_output, source.max_output + 1),
    )


@cache
def signature_schema(entry: Operator) -> Schema:
    """For an operator that `onnx` does not know. The entry's own defaults fill in attributes."""
    inputs, attributes = entry.inputs, entry.attributes
    needed = [p for p in inputs if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    most = sys.maxsize if any(p.kind is p.VAR_POSITIONAL for p in inputs) else len(inputs) + 1
    return Schema(
        None,
        entry.since,
        {name: _attribute_type(entry.kinds[name]) for name in attributes},
        {},
        tuple(name for name, is_required in attributes.items() if is_required),
        {i: p.name for i, p in enumerate(needed) if not is_optional(p)},
        range(len(needed), most),
        range(1, sys.maxsize),
    )


def _attribute_type(annotation: Any) -> Any:
    if typing.get_origin(annotation) is typing.Literal:
        annotation = type(typing.get_args(annotation)[0])
    repeated = {Ints: _Kind.INTS, Floats: _Kind.FLOATS, tuple[str, ...]: _Kind.STRINGS}
    return ({plain: kind for kind, plain in _SINGLE.items()} | repeated)[annotation]
