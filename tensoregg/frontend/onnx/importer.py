"""A model's nodes turned into terms, one after another."""

import zlib
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensoregg.errors import DTypeError, Error, ModelError, UnsupportedError
from tensoregg.frontend.onnx.folding import Knowledge
from tensoregg.frontend.onnx.functions import standard_function
from tensoregg.frontend.onnx.limits import NESTING, STEPS
from tensoregg.frontend.onnx.support import entry_for, refusal_of, schema_for
from tensoregg.frontend.onnx.syntax import Body, Function, Model, Node, Reference
from tensoregg.frontend.onnx.table import Value
from tensoregg.frontend.onnx.tensors import Stored, check_size
from tensoregg.frontend.onnx.tiny import MEASURING, MOVING, Tiny, values_of
from tensoregg.ir import Graph, Shape, Term, build
from tensoregg.ir.scopes import Scope


def import_model(
    model: Model, shapes: Mapping[str, Shape], knowledge: Knowledge | None = None
) -> Graph:
    """The graph of the model, with one input for each of `shapes`, in their order.

    Where an input's value is needed and `knowledge` has no call, that is an `UndecidedError`.
    """
    inputs, knowledge = {}, knowledge or Knowledge()
    for name, shape in shapes.items():
        check_size(shape, model.inputs[name].dtype, f"the input {name!r}")
        inputs[name] = build.placeholder(name, model.inputs[name].dtype, shape)
    outputs = []
    with knowledge.about(tuple(inputs.values())):
        values = _Scope(model, knowledge, knowledge.scope, {}, {}).run(model.body, inputs)
    for name, value in zip(model.body.outputs, values, strict=True):
        if isinstance(value, Tiny):
            raise UnsupportedError(f"the output {name!r} is {value.type}. Cast it to a wider type.")
        if not isinstance(value, Term):
            raise UnsupportedError(f"the output {name!r} is not a tensor")
        outputs.append(value)
    return knowledge.graph(tuple(outputs))


@dataclass(frozen=True)
class _Scope:
    """What the nodes of one graph, subgraph or function call can see."""

    model: Model
    knowledge: Knowledge
    flow: Scope
    """The program, or the body of a loop or a branch."""
    values: MutableMapping[str, Value | Stored]
    attributes: Mapping[str, Any]
    """Those of the node that called the enclosing function."""
    depth: int = 0
    steps: int = 1
    """How many times the enclosing loops run it."""

    def run(self, body: Body, arguments: Mapping[str, Value]) -> list[Value]:
        self.values.update(body.stored)
        self.values.update(arguments)
        for node in body.nodes:
            try:
                self._import(node)
            except Error as error:
                raise type(error)(f"{error}\n{self._whereabouts(node, body)}") from None
            except (ArithmeticError, LookupError, ValueError) as error:
                # Operators count on Python for the rarer misfits, such as lists of unequal length.
                cause = f"a node's attributes and inputs do not fit together ({error})"
                raise ModelError(f"{cause}\n{self._whereabouts(node, body)}") from error
        return [self._value(name) for name in body.outputs]

    def _import(self, node: Node) -> None:
        inputs = [self._value(name) for name in node.inputs]
        attributes, tiny = (
            self._attributes(node),
            next((x for x in inputs if isinstance(x, Tiny)), None),
        )
        if tiny and node.kind in MOVING | MEASURING:
            results = self._on_values(node, tiny, inputs, attributes)
        else:
            results = self._results(node, inputs, attributes)
        if any(node.outputs[len(results) :]):
            raise UnsupportedError(f"only the first {len(results)} of its outputs can be computed")
        for name, value in zip(node.outputs, results, strict=False):
            if name and isinstance(value, Term):
                check_size(value.shape, value.dtype, repr(name))
                value = self.knowledge.folded(value)
            self.values[name] = value

    def _on_values(
        self, node: Node, tiny: Tiny, inputs: list[Value], attributes: dict[str, Any]
    ) -> list[Value]:
        """The outputs of a node that only moves or counts the elements of a tiny type."""
        data = inputs if node.kind == "Concat" else inputs[:1]
        same = [x for x in data if isinstance(x, Tiny) and x.format == tiny.format]
        if len(same) < len(data):
            raise DTypeError(f"only its data may be {tiny.format.name}, and then all of them")
        results = self._results(node, [*(x.term for x in same), *inputs[len(data) :]], attributes)
        is_moved = node.kind in MOVING
        return [Tiny(y, tiny.format) if is_moved and isinstance(y, Term) else y for y in results]

    def _results(self, node: Node, inputs: list[Value], attributes: dict[str, Any]) -> list[Value]:
        if function := self.model.functions.get(node.callee):
            return self._call(function, inputs, attributes)
        assert node.opset is not None
        if reason := refusal_of(node.kind, node.opset):  # within a standard function
            raise UnsupportedError(reason)
        schema = schema_for(node.kind, node.opset)
        attributes = schema.completed(node, attributes)
        if entry := entry_for(node.kind, node.opset):
            stream = zlib.crc32(repr(node.outputs).encode())
            return entry(
                inputs,
                attributes,
                _Context(
                    node.opset,
                    len(node.outputs),
                    stream,
                    self.knowledge,
                    self.flow,
                ),
            )
        return self._call(standard_function(schema, node, inputs, attributes), inputs, attributes)

    def _value(self, name: str) -> Value:
        value = self.values[name] if name else None
        return value.value if isinstance(value, Stored) else value

    def _attributes(self, node: Node) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for name, value in node.attributes.items():
            if isinstance(value, Reference):
                value = self.attributes.get(value.name)
            if isinstance(value, Stored):
                attributes[name] = value.value
            elif isinstance(value, Body):
                attributes[name] = _Subgraph(self, value)
            elif value is not None:
                attributes[name] = value
        return attributes

    def _call(
        self, function: Function, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> list[Value]:
        names = function.body.inputs
        if len(inputs) > len(names):
            raise ModelError(f"it has {len(inputs)} inputs, but its function takes {len(names)}")
        scope = self.nested(values={}, attributes={**function.attributes, **attributes})
        return scope.run(
            function.body, dict.fromkeys(names) | dict(zip(names, inputs, strict=False))
        )

    def nested(self, **changes: Any) -> "_Scope":
        NESTING.check(self.depth + 1, "nested functions and subgraphs")
        return replace(self, depth=self.depth + 1, **changes)

    def _whereabouts(self, node: Node, body: Body) -> str:
        """The lines that place an error: the node, its inputs, and the model's inputs behind it."""
        lines = [f"    in {node.label} ({node.operator})"]
        if inputs := [self._described(name) for name in node.inputs if name]:
            lines.append(f"    whose inputs are {', '.join(inputs)}")
        if body is self.model.body:
            behind = set(node.reads)
            for earlier in reversed(body.nodes):
                if not behind.isdisjoint(earlier.outputs):
                    behind.update(earlier.reads)
            fed = [name for name in body.inputs if isinstance(self.values[name], Term)]
            if origins := [self._described(name) for name in fed if name in behind]:
                lines.append(f"    which come from the model's input {' and '.join(origins)}")
        return "\n".join(lines)

    def _described(self, name: str) -> str:
        value = self.values[name]
        if isinstance(value, Stored):
            return repr(name) if value.data is None else f"{name!r}: {value.value.type}"
        return f"{name!r}: {value.type}" if isinstance(value, Term | Tiny) else repr(name)


@dataclass(frozen=True)
class _Subgraph:
    """It sees the tensors of the scope that its node is in."""

    outer: _Scope
    body: Body

    def __call__(
        self, *arguments: Value, scope: Scope | None = None, steps: int = 1
    ) -> list[Value]:
        outer, names, flow = self.outer, self._names, scope or self.outer.flow
        STEPS.check(outer.steps * steps, "steps of an unrolled loop")
        if len(arguments) != len(names):
            raise ModelError(f"its subgraph takes {len(names)} inputs, not {len(arguments)}")
        values = ChainMap[str, Value | Stored]({}, outer.values)
        inner = outer.nested(values=values, flow=flow, steps=outer.steps * steps)
        with outer.knowledge.within(flow):
            outputs = inner.run(self.body, dict(zip(names, arguments, strict=True)))
        if tiny := next((y for y in outputs if isinstance(y, Tiny)), None):
            raise UnsupportedError(f"its subgraph gives {tiny.type}. Cast that to a wider type.")
        return outputs

    @property
    def captured(self) -> list[Term]:
        values = (self.outer.values[name] for name in self.body.captured)
        return [values_of(value) for value in values if isinstance(value, Term | Tiny)]

    def takes_vector(self, position: int) -> bool:
        return any(name in self.body.vectors for name in self._names[position : position + 1])

    @property
    def _names(self) -> list[str]:
        return [name for name in self.body.inputs if name not in self.body.stored]


@dataclass(frozen=True, slots=True)
class _Context:
    opset: int
    outputs: int
    stream: int
    knowledge: Knowledge
    scope: Scope

    def within(self, scope: Scope) -> "_Context":
        return replace(self, scope=scope)

    def is_settled(self, term: Term) -> bool:
        return self.knowledge.is_settled(term)

    def known(self, term: Term) -> np.ndarray:
        return self.knowledge.value(term)

    def extents(self, term: Term) -> tuple[int, ...]:
        return self.knowledge.extents(term)

    def count(self, term: Term, most: int) -> int:
        return self.knowledge.count(term, most, self.scope)

    def expects(self, condition: bool) -> bool:
        return self.knowledge.expects(condition)

    def presumes(self, holds: Term) -> bool:
        return self.knowledge.presumes(holds)
