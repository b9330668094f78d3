"""A model as plain immutable values, read once and imported once for each variant."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensoregg.frontend.onnx.coding import Coding

if TYPE_CHECKING:  # a saved model runs without importing onnx
    from tensoregg.frontend.onnx.tensors import Stored

STANDARD = ""
"""The domain of the standard operators."""


@dataclass(frozen=True)
class Reference:
    """An attribute in a function, whose value is that of the calling node's attribute `name`."""

    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    name: str
    domain: str
    operator: str
    overload: str
    opset: int | None
    """The version of its domain that the enclosing model or function imports."""
    inputs: tuple[str, ...]
    """An input that is left out has the empty name, and so has an output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, tuples of these, and `Stored`, `Body` and `Reference` values."""

    @property
    def kind(self) -> str:
        """Its operator, after its domain unless that is the standard's."""
        return f"{self.domain}.{self.operator}" if self.domain else str(self.operator)

    @property
    def callee(self) -> tuple[str, str, str]:
        """Its key in `Model.functions`."""
        return self.domain, self.operator, self.overload

    @property
    def subgraphs(self) -> list["Body"]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @property
    def reads(self) -> list[str]:
        """The tensors that it needs, those that its subgraphs take from outside included."""
        return [*filter(None, self.inputs), *(n for body in self.subgraphs for n in body.captured)]

    @property
    def label(self) -> str:
        """How a message points to it. Many exporters leave nodes unnamed."""
        if self.name or not self.outputs:
            return f"node {self.name!r}"
        return f"the node that makes {self.outputs[0]!r}"


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a subgraph or the nodes of a function, with each node after those it reads."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stored: Mapping[str, "Stored"]
    nodes: tuple[Node, ...]
    captured: tuple[str, ...]
    """The tensors that it takes from the graphs around it."""
    vectors: tuple[str, ...] = ()
    """The inputs that are declared with one axis, as some exporters declare a loop's index."""

    def every_node(self) -> Iterator[Node]:
        """Its nodes, and those of its subgraphs at any depth."""
        bodies = [self]
        for body in bodies:
            for node in body.nodes:
                bodies += node.subgraphs
                yield node


@dataclass(frozen=True, eq=False)
class Function:
    body: Body
    attributes: Mapping[str, Any]
    """The default of each attribute, or None."""


@dataclass(frozen=True)
class Declared:
    """An input of the model. An open dimension is its symbol's name, or "?"."""

    name: str
    dtype: np.dtype
    dimensions: tuple[int | str, ...] | None
    """None if even the rank is open."""

    @cached_property
    def fixed(self) -> tuple[tuple[int, int], ...]:
        """Each axis whose size is given, with that size."""
        return tuple((i, n) for i, n in enumerate(self.dimensions or ()) if isinstance(n, int))

    def __str__(self) -> str:
        extents = "..." if self.dimensions is None else ", ".join(map(str, self.dimensions))
        return f"{self.dtype}[{extents}]"


@dataclass(frozen=True, eq=False)
class Model:
    body: Body
    functions: Mapping[tuple[str, str, str], Function]
    inputs: Mapping[str, Declared]
    """Those that also name a stored tensor have it as their default."""
    coding: Coding = field(default_factory=Coding)

    def giving(self, outputs: Collection[str]) -> "Model":
        """With only these outputs, and the nodes that they need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.body.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
                nodes.append(node)
        kept = tuple(name for name in self.body.outputs if name in outputs)
        return replace(self, body=replace(self.body, outputs=kept, nodes=tuple(reversed(nodes))))
