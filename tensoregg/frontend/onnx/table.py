"""The table of operators, and how a node's inputs and attributes reach an entry's function.

An entry is a function whose signature is its whole declaration:

    @operator("Squeeze")
    def squeeze(x: Term, axes: Ints | None = None) -> Term: ...

Inputs are passed by position and attributes by name, so `axes` here serves both the opsets in
which it is an input and those in which it is an attribute. An attribute that the function does not
name is refused, and one that the node leaves out has the default of the node's opset. A name
outside the standard domain starts with its own, as in "com.microsoft.Gelu". Where `onnx` has no
schema for it, the signature is the schema, and its defaults count.

annotation                      receives
Term, Tensors, Value            a tensor, a sequence, or either or an empty optional
Coded                           a tensor, which may be of a `Tiny` type
int, float, bool, Ints, Floats  an attribute, or an input whose value is needed at import
Extents                         the same as Ints, but each may be a symbolic size
Literal[...]                    an attribute with one of these values; any other is refused
Subgraph                        an attribute that is a graph
Unpack[...]                     as `**` keywords, the attributes that a TypedDict lists
Context                         the importer, as the parameter `node`
"""

import inspect
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from tensoregg.errors import DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.limits import FIRST_OPSET
from tensoregg.frontend.onnx.tiny import Coded, Tiny
from tensoregg.ir import Term
from tensoregg.ir.dtypes import is_integer
from tensoregg.ir.scopes import Scope

Ints: TypeAlias = tuple[int, ...]
Extents: TypeAlias = Annotated[Ints, "symbolic"]
Floats: TypeAlias = tuple[float, ...]
Tensors: TypeAlias = tuple[Term, ...]
Value: TypeAlias = Term | Tiny | Tensors | None
Flag: TypeAlias = Literal[0, 1]

KNOWN_KINDS = (int, float, bool, Ints, Floats)

_Function = TypeVar("_Function", bound=Callable[..., Value | list[Any]])


class Subgraph(Protocol):
    def __call__(
        self, *arguments: Value, scope: Scope | None = None, steps: int = 1
    ) -> list[Value]:
        """Its outputs, in the scope of a body or else the node's. It is imported `steps` times."""

    @property
    def captured(self) -> list[Term]:
        """What it takes from the graphs around it."""

    def takes_vector(self, position: int) -> bool:
        """Whether an input is declared with one axis."""


class Context(Protocol):
    """What an operator may ask of the importer."""

    @property
    def opset(self) -> int: ...

    @property
    def outputs(self) -> int:
        """How many outputs the node has."""

    @property
    def scope(self) -> Scope:
        """Where its loops and checks go."""

    @property
    def stream(self) -> int:
        """A number that tells this node's random draws from the others'."""

    def presumes(self, holds: Term) -> bool:
        """Whether to build only for data of which a bool is true, as it is of usual data."""

    def within(self, scope: Scope) -> "Context":
        """The same node, in the body of a loop."""

    def is_settled(self, term: Term) -> bool:
        """Whether sizes and settings alone decide `term`, so that calls repeat its value."""

    def known(self, term: Term) -> np.ndarray:
        """The value of `term`. If an input decides it, the program is specialised to it."""

    def extents(self, term: Term) -> Ints:
        """The integers of `term` as sizes. One that data decides is a new symbol."""

    def count(self, term: Term, most: int) -> int:
        """An int64 scalar that always lies in [0, most], as a size."""

    def expects(self, condition: bool) -> bool:
        """Whether to build only for sizes that meet a condition, as usual ones do."""


@dataclass(frozen=True)
class Operator:
    """An entry of the table. Its function returns one output, or a list of them."""

    name: str
    since: int
    function: Callable[..., Value | list[Any]]
    note: str
    """What users should know of it, for the manual."""
    unofficial: bool = False
    """Whether ONNX Runtime has it in the standard domain, in opsets where the standard does not."""

    @cached_property
    def kinds(self) -> dict[str, Any]:
        """The annotation of each parameter, less any `| None`."""
        kinds: dict[str, Any] = {}
        for name, p in self._parameters.items():
            if p.kind is p.VAR_KEYWORD:
                kinds |= typing.get_args(p.annotation)[0].__annotations__
            else:
                kinds[name] = _required(p.annotation)
        return kinds

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        literals = {k: v for k, v in self.kinds.items() if typing.get_origin(v) is Literal}
        return {name: typing.get_args(kind) for name, kind in literals.items()}

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        """The parameters that take inputs. The last may take any number."""
        return [p for p in self._parameters.values() if p.kind < p.KEYWORD_ONLY]

    @cached_property
    def attributes(self) -> dict[str, bool]:
        """The names that are not those of inputs, and whether each lacks a default."""
        named = {name: p for name, p in self._parameters.items() if p.default is p.empty}
        others = self.kinds.keys() - {"node", *(p.name for p in self.inputs)}
        return {name: name in named for name in sorted(others)}

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def __call__(
        self, inputs: Sequence[Value], attributes: dict[str, Any], node: Context
    ) -> list[Value]:
        for name, choices in self.choices.items():
            if name in attributes and attributes[name] not in choices:
                raise UnsupportedError(
                    f"{name}={attributes[name]!r} is not supported. "
                    f"It may be {', '.join(map(repr, choices))}."
                )
        last = len(self.inputs) - 1
        arguments = [self._taken(self.inputs[min(i, last)], x, node) for i, x in enumerate(inputs)]
        extra = {"node": node} if "node" in self.kinds else {}
        result = self.function(*arguments, **attributes, **extra)
        return result if isinstance(result, list) else [result]

    def _taken(self, parameter: inspect.Parameter, value: Value, node: Context) -> Any:
        name, kind = parameter.name, self.kinds[parameter.name]
        if kind is Term and isinstance(value, Term):
            return value
        if kind in (Coded, Coded | None) and isinstance(value, Term | Tiny):
            return value
        if isinstance(value, Tiny):
            raise UnsupportedError(f"`{name}` cannot be {value.type}. Cast or dequantize it first.")
        if value is None and parameter.default is not parameter.empty:
            return parameter.default
        if value is None and is_optional(parameter):
            return None
        if kind == Value or (kind == Tensors and isinstance(value, tuple)):
            return value
        if kind == Tensors or not isinstance(value, Term):
            raise DTypeError(f"`{name}` must be a {'sequence' if kind == Tensors else 'tensor'}")
        if kind in (Ints, Extents) and not is_integer(value.dtype):
            raise DTypeError(f"`{name}` must hold integers, but is {value.type}")
        if kind == Extents:
            return node.extents(value)
        if kind in (Ints, Floats):
            return tuple(node.known(value).reshape(-1).tolist())
        if value.size != 1:
            raise ShapeError(f"`{name}` must be one number, but is {value.type}")
        return kind(node.known(value).item())


def is_optional(parameter: inspect.Parameter) -> bool:
    return NoneType in typing.get_args(parameter.annotation)


def _required(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (UnionType, typing.Union):
        members = [member for member in typing.get_args(annotation) if member is not NoneType]
        if len(members) == 1:
            return members[0]
    return annotation


OPERATORS: dict[str, list[Operator]] = defaultdict(list)
"""The entries for each name, which `operators` fills when it is imported."""


def operator(
    *names: str, since: int = FIRST_OPSET, note: str = "", unofficial: bool = False
) -> Callable[[_Function], _Function]:
    """Enter a function as the meaning of operators, from opset `since` until a later entry's."""

    def enter(function: _Function) -> _Function:
        for name in names:
            OPERATORS[name].append(Operator(name, since, function, note, unofficial))
        return function

    return enter
