"""A model's signature and variants, and its nodes, from which further variants are imported."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import ModelError
from tensoregg.format.fields import expect, integer, reading, texts, typed
from tensoregg.frontend.onnx.coding import Coding
from tensoregg.frontend.onnx.signature import Signature
from tensoregg.frontend.onnx.syntax import Body, Declared, Function, Model, Node, Reference
from tensoregg.frontend.onnx.variants import Guard, Imported, Specialiser
from tensoregg.ir import TensorType
from tensoregg.ir.dtypes import named
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.variants import Variant, Variants


@dataclass(frozen=True)
class SavedModel:
    signature: Signature
    outputs: tuple[str, ...]
    specialiser: Specialiser[Compiled]
    variants: Variants[Guard, Compiled]

    def write(self, writer: Writer) -> dict[str, Any]:
        """The nodes are left out if the one variant answers every call."""
        signature, variants = self.signature, self.variants.table
        is_open = any(
            x.name not in signature.required
            or x.dimensions is None
            or any(isinstance(extent, str) for extent in x.dimensions)
            for x in signature.inputs.values()
        )
        is_open = is_open or len(variants) != 1 or bool(variants[0].guard.settings)
        is_open = is_open or bool(variants[0].program.graph.sizes)
        return {
            "kind": "model",
            **signature_row(signature),
            "outputs": self.outputs,
            "variants": [self._variant_row(variant, writer) for variant in variants],
            "onnx": _model_row(self.specialiser.model(), writer) if is_open else None,
        }

    def _variant_row(self, variant: Variant[Guard, Compiled], writer: Writer) -> dict[str, Any]:
        assumptions = [
            {"term": writer.terms([x])[0], "value": writer.tensor(value)}
            for x, value in variant.guard.settings.items()
        ]
        return {"program": writer.program(variant.program), "assumptions": assumptions}

    @classmethod
    def read(cls, reader: Reader) -> "SavedModel":
        with reading(reader.name):
            source = reader.source
            signature, outputs = signature_of(source), source["outputs"]
            saved = [_variant(row, len(texts(outputs)), reader) for row in source["variants"]]
            model = cache(partial(_model, source["onnx"], signature, len(outputs), reader))
        specialiser = Specialiser(model, signature, reader.build)
        # Version 1 also assumed values that data decides. Such a variant is imported again.
        kept = [x for x in saved if x.settings.keys() <= {*x.graph.inputs}]
        variants = Variants(Variant(*specialiser.variant(imported)) for imported in kept)
        return cls(signature, tuple(outputs), specialiser, variants)


def signature_row(signature: Signature) -> dict[str, Any]:
    return {
        "inputs": list(map(_declared_row, signature.inputs.values())),
        "required": signature.required,
        "coding": _coding_row(signature.coding),
    }


def signature_of(row: Any) -> Signature:
    inputs, required = _declared_inputs(row["inputs"]), texts(row["required"])
    expect({*required} <= inputs.keys(), "it requires an input that it lacks")
    return Signature(required, inputs, {}, _coding(row.get("coding")))


def _variant(row: Any, outputs: int, reader: Reader) -> Imported:
    graph, facts = reader.program(row["program"]), {}
    expect(len(graph.outputs) == outputs, "a variant has the wrong number of outputs")
    for assumption in row["assumptions"]:
        (term,), value = reader.terms([assumption["term"]]), reader.tensor(assumption["value"])
        expect(term.type == TensorType.of(value), "an assumption does not fit")
        facts[term] = value
    return Imported(graph, facts)


def _coding_row(coding: Coding) -> dict[str, Any] | None:
    names = "words", "inputs", "outputs", "maps", "is_random"
    return None if coding.is_plain else {name: getattr(coding, name) for name in names}


def _coding(row: Any) -> Coding:
    if row is None:
        return Coding()
    maps = {
        name: tuple(key if type(key) is str else typed(key, int) for key in keys)
        for name, keys in typed(row["maps"], dict).items()
    }
    words, inputs, outputs = (texts(row[name]) for name in ("words", "inputs", "outputs"))
    return Coding(words, inputs, outputs, maps, typed(row["is_random"], bool))


def _declared_row(x: Declared) -> dict[str, Any]:
    return {"name": x.name, "dtype": x.dtype.name, "dimensions": x.dimensions}


def _declared_inputs(rows: Any) -> dict[str, Declared]:
    inputs = {}
    for row in rows:
        name, dimensions = typed(row["name"], str), row["dimensions"]
        if dimensions is not None:
            dimensions = tuple(n if type(n) is str else integer(n) for n in typed(dimensions, list))
        inputs[name] = Declared(name, named(row["dtype"]), dimensions)
    return inputs


def _model_row(model: Model, writer: Writer) -> dict[str, Any]:
    functions = [
        {
            "name": name,
            "graph": _body_row(function.body, writer),
            "attributes": _attribute_rows(function.attributes, writer),
        }
        for name, function in model.functions.items()
    ]
    return {"graph": _body_row(model.body, writer), "functions": functions}


def _body_row(body: Body, writer: Writer) -> dict[str, Any]:
    nodes = [
        {
            "name": node.name,
            "operator": node.callee,
            "opset": node.opset,
            "inputs": node.inputs,
            "outputs": node.outputs,
            "attributes": _attribute_rows(node.attributes, writer),
        }
        for node in body.nodes
    ]
    tensors = [_attribute_row(tensor, writer)[1] for tensor in body.stored.values()]
    names = {"inputs": body.inputs, "outputs": body.outputs, "vectors": body.vectors}
    return names | {"tensors": tensors, "nodes": nodes}


def _attribute_rows(attributes: Mapping[str, Any], writer: Writer) -> dict[str, Any]:
    return {name: _attribute_row(value, writer) for name, value in attributes.items()}


def _attribute_row(value: Any, writer: Writer) -> Any:
    match value:
        case None | int() | str():
            return value
        case float():
            return "float", repr(value)
        case bytes():
            return "unread", value.decode()
        case tuple():
            return "list", [_attribute_row(item, writer) for item in value]
        case Reference(name):
            return "reference", name
        case Body():
            return "graph", _body_row(value, writer)
    number = None if value.data is None else writer.constant(value.term.op)
    return "tensor", {"name": value.name, "element_type": value.element_type, "tensor": number}


def _model(row: Any, signature: Signature, outputs: int, reader: Reader) -> Model:
    """Called only when a call needs a new variant, since the checks import onnx."""
    from tensoregg.frontend.onnx.reader import check_model

    with reading(reader.name):
        expect(row is not None, "it has no variant for this call, and no nodes to make one of")
        functions = {}
        for function in row["functions"]:
            domain, name, overload = texts(function["name"])
            functions[domain, name, overload] = Function(
                _body(function["graph"], reader), _attributes(function["attributes"], reader)
            )
        body = _body(row["graph"], reader)
        expect(len(body.outputs) == outputs, "its nodes have the wrong number of outputs")
        expect(body.inputs == tuple(signature.inputs), "its nodes have other inputs")
        check_model(body, functions)
        return Model(body, functions, signature.inputs, signature.coding)


def _body(row: Any, reader: Reader) -> Body:
    from tensoregg.frontend.onnx.reader import body_of

    nodes = []
    for node in row["nodes"]:
        domain, operator, overload = texts(node["operator"])
        opset = None if node["opset"] is None else integer(node["opset"])
        inputs, outputs = texts(node["inputs"]), texts(node["outputs"])
        name, attributes = typed(node["name"], str), _attributes(node["attributes"], reader)
        nodes.append(Node(name, domain, operator, overload, opset, inputs, outputs, attributes))
    stored = [_attribute(["tensor", tensor], reader) for tensor in row["tensors"]]
    body = body_of(texts(row["inputs"]), texts(row["outputs"]), stored, nodes)
    return replace(body, vectors=texts(row.get("vectors", [])))


def _attributes(rows: Any, reader: Reader) -> dict[str, Any]:
    return {name: _attribute(row, reader) for name, row in typed(rows, dict).items()}


def _attribute(row: Any, reader: Reader) -> Any:
    from tensoregg.frontend.onnx.tensors import Stored, held_as

    match row:
        case None | int() | str():
            return row
        case ["float", str(text)]:
            return float(text)
        case ["unread", str(kind)]:
            return kind.encode()
        case ["list", list(items)]:
            return tuple(_attribute(item, reader) for item in items)
        case ["reference", str(name)]:
            return Reference(name)
        case ["graph", body]:
            return _body(body, reader)
        case ["tensor", {"name": str(name), "element_type": int(kind), "tensor": number}]:
            data = None if number is None else reader.tensor(number)
            expect(data is None or data.dtype == held_as(kind), f"{name!r} has two dtypes")
            return Stored(name, kind, data)
    raise ModelError(f"{row!r:.40} is no attribute")
