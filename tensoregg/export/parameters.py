"""The parameters of an exported function: its open sizes, its inputs and its outputs."""

import re
from dataclasses import dataclass

from tensoregg.export.interface import Interface
from tensoregg.ir import Graph, TensorType, ops
from tensoregg.ir.dtypes import storage

_ELEMENTS = {"float32": "float", "float64": "double"}
_LONGEST_IDENTIFIER = 48


@dataclass(frozen=True)
class Parameter:
    identifier: str
    name: str
    type: TensorType
    is_input: bool

    @property
    def element(self) -> str:
        return element(self.type)

    @property
    def is_by_value(self) -> bool:
        return self.is_input and not self.type.shape

    @property
    def is_lent(self) -> bool:
        """An output of an open shape lies in the instance's memory."""
        return not self.is_input and not self.type.is_static

    @property
    def declaration(self) -> str:
        if self.is_by_value:
            return f"{self.element} {self.identifier}"
        if self.is_lent:
            shape = f"int64_t shape_of_{self.identifier}[{self.type.ndim}]"
            return f"const {self.element} **{self.identifier}, {shape}"
        return f"{'const ' if self.is_input else ''}{self.element} *{self.identifier}"


def arrays_of(interface: Interface, graph: Graph) -> list[Parameter]:
    named = [(x.op.name, x.type, True) for x in graph.inputs if isinstance(x.op, ops.Input)]
    named += [
        (n, y.type, False) for (n, _), y in zip(interface.outputs, graph.outputs, strict=False)
    ]
    names = identifiers([("in" if is_input else "out", name) for name, _, is_input in named])
    return [Parameter(identifier, *row) for identifier, row in zip(names, named, strict=True)]


def identifiers(names: list[tuple[str, str]]) -> list[str]:
    """Distinct ones, each for a prefix and a user's name."""
    found: dict[str, None] = {}
    for prefix, name in names:
        identifier = "_".join([prefix, *re.findall(r"[A-Za-z0-9]+", name)])[:_LONGEST_IDENTIFIER]
        while identifier in found:
            identifier += f"_{len(found)}"
        found[identifier] = None
    return list(found)


def element(tensor_type: TensorType) -> str:
    name = storage(tensor_type.dtype).name
    return _ELEMENTS.get(name, f"{name}_t")
