"""The syntax tree of an index expression. Each node knows its place, for error messages."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensoregg.errors import Error
from tensoregg.ir import Fn


@dataclass(frozen=True)
class Place:
    """The characters of `text` from `start` up to `stop`."""

    text: str
    start: int
    stop: int

    def __str__(self) -> str:
        return " ".join(self.text[self.start : self.stop].split())

    def error(self, kind: type[Error], complaint: str, remedy: str) -> Error:
        """An error that shows the statement, or this line of it, with the place underlined."""
        first = max(self.text.rfind(mark, 0, self.start) for mark in ";\n") + 1
        line = self.text[first:].replace(";", "\n").replace("\t", " ").partition("\n")[0]
        carets = "^" * max(min(self.stop, first + len(line)) - self.start, 1)
        indent = len(line) - len(line.lstrip())
        margin = " " * (self.start - first - indent)
        return kind(f"{complaint}\n    {line.strip()}\n    {margin}{carets}\n{remedy}")


@dataclass(frozen=True)
class Node:
    place: Place

    @property
    def children(self) -> "tuple[Node, ...]":
        return ()

    def walk(self) -> "Iterator[Node]":
        """This node and all below it, in reading order."""
        stack: list[Node] = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(node.children))


@dataclass(frozen=True)
class Number(Node):
    value: int | float


@dataclass(frozen=True)
class Variable(Node):
    """The position along an axis."""

    name: str


@dataclass(frozen=True)
class Extent(Node):
    """`K.val()`. With a dimension, a mistake: an `x.val(1)` that exists is read as a `Number`."""

    name: str
    dimension: int | None


@dataclass(frozen=True)
class Element(Node):
    """`x[i, j]`."""

    tensor: str
    indices: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.indices


@dataclass(frozen=True)
class Call(Node):
    """An operator such as `+`, or a function such as `exp`."""

    function: str
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(frozen=True)
class Cast(Node):
    """`operand` in a dtype, or in the dtype of another expression."""

    operand: Node
    to: np.dtype | Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(frozen=True)
class When(Node):
    """`then` where all the conditions hold, and `otherwise` elsewhere."""

    then: Node
    conditions: tuple[Node, ...]
    otherwise: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.then, *self.conditions, self.otherwise)


@dataclass(frozen=True)
class Range:
    """`axis in extent`."""

    axis: Variable
    extent: Node


@dataclass(frozen=True)
class Statement:
    """`target = value where ranges`, in which values that meet at one element combine by `fn`.

    A statement that `scatters` changes some elements of a tensor; any other defines them all.
    """

    target: Element
    fn: Fn | None
    scatters: bool
    value: Node
    ranges: tuple[Range, ...]

    def walk(self) -> Iterator[Node]:
        """Every node that the statement reads."""
        if self.scatters:
            yield from self.target.walk()
        yield from self.value.walk()


def operands_of(node: Node, operator: str) -> list[Node]:
    """The operands of a chain of one operator: a, b and c for `a * b * c`."""
    if isinstance(node, Call) and node.function == operator:
        return [leaf for operand in node.operands for leaf in operands_of(operand, operator)]
    return [node]
