"""The values of a graph's symbols for one call, and the errors for sizes that it cannot take."""

from collections.abc import Sequence

from tensoregg.errors import ShapeError
from tensoregg.ir import ops
from tensoregg.ir.dims import Sizes, Symbol, as_symbol, substitute, symbols_in
from tensoregg.ir.graph import Graph
from tensoregg.ir.term import Term
from tensoregg.ir.types import Shape


def bind(graph: Graph, shapes: Sequence[Shape]) -> dict[Symbol, int]:
    """The values of `graph.symbols` for inputs of these shapes, checked against all it requires."""
    sizes: dict[Symbol, int] = {}
    for x, shape in zip(graph.inputs, shapes, strict=True):
        if len(shape) != x.ndim:
            raise ShapeError(f"input {_name(x)} is {x.type}, but got the shape {tuple(shape)}")
        for expected, actual in zip(x.shape, shape, strict=True):
            if (symbol := as_symbol(expected)) is not None:
                sizes.setdefault(symbol, actual)
    for x, shape in zip(graph.inputs, shapes, strict=True):
        for axis, (expected, actual) in enumerate(zip(x.shape, shape, strict=True)):
            if substitute(expected, sizes) != actual:
                raise ShapeError(
                    f"input {_name(x)} is {x.type}, but got the shape {tuple(shape)}: axis {axis} "
                    f"must be {substitute(expected, sizes)}{_where(graph, expected, sizes)}"
                )
    check(graph, sizes)
    return sizes


def check(graph: Graph, sizes: Sizes) -> None:
    """Raises if `sizes` leave a range or break a requirement. Those of other symbols must wait."""
    for symbol, value in sizes.items():
        low, high = (substitute(end, sizes) for end in symbol.parts)
        if value < low or value > high:
            bound = f"at least {low}" if value < low else f"at most {high}"
            raise ShapeError(f"{symbol} must be {bound}{_where(graph, symbol.atom, sizes)}")
    for condition, cause in graph.requirements.items():
        is_settled = all(symbol in sizes for symbol in symbols_in([condition.difference]))
        if is_settled and not condition.given(sizes):
            where = _where(graph, condition.difference, sizes)
            raise ShapeError(f"{cause} needs {condition}{where}")


def _where(graph: Graph, size: int, sizes: Sizes) -> str:
    """The value of each symbol in `size`, and what gave it."""
    facts = [f"{s} is {sizes[s]} ({_origin(graph, s)})" for s in symbols_in([size]) if s in sizes]
    return f", where {' and '.join(facts)}" if facts else ""


def _origin(graph: Graph, symbol: Symbol) -> str:
    for x in graph.inputs:
        if symbol.atom in x.shape:
            return f"axis {x.shape.index(symbol.atom)} of input {_name(x)}"
    return "which the data decides"


def _name(x: Term) -> str:
    assert isinstance(x.op, ops.Input)
    return repr(x.op.name)
