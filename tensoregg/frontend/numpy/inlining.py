"""A compiled program, called by a function that is being traced, becomes part of that function."""

from collections.abc import Sequence

from tensoregg.errors import ShapeError
from tensoregg.frontend.numpy.recording import current, fail_unless
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.ir import Graph, Term
from tensoregg.ir.dims import Symbol, as_symbol, substitute, symbols_in
from tensoregg.ir.ops.checks import literal


def takes(graph: Graph, arguments: Sequence[Term]) -> bool:
    """Whether their sizes suit the graph. The trace guards what it took to say so."""
    if [x.ndim for x in graph.inputs] != [x.ndim for x in arguments]:
        return False
    sizes = _sizes(graph, arguments)
    settled = (c for c in graph.requirements if {*symbols_in([c.difference])} <= sizes.keys())
    return (
        all(substitute(n, sizes) == m for n, m in _extents(graph, arguments))
        and all(s.given(sizes).low <= n <= s.given(sizes).high for s, n in sizes.items())
        and all(condition.given(sizes) for condition in settled)
    )


def inlined(graph: Graph, arguments: Sequence[Term]) -> list[Traced]:
    """The outputs of a graph that `takes` these arguments."""
    trace, sizes = current().sizes, _sizes(graph, arguments)
    for symbol, term in graph.sizes:
        (value,) = trace.scope.inlined(Graph(graph.inputs, (term,)), arguments, sizes)
        low, high = symbol.given(sizes).parts
        sizes[symbol] = low + trace.of_data(value - low if low else value, high - low, symbol.hint)
    for condition, cause in graph.conditions:
        if not {*symbols_in([condition.difference])} <= {*graph.symbols}:
            fail_unless(condition.given(sizes), ShapeError, literal(f"{cause} needs {condition}"))
    rest = Graph(graph.inputs, graph.outputs, checks=graph.checks)
    return list(map(Traced.array, trace.scope.inlined(rest, arguments, sizes)))


def _extents(graph: Graph, arguments: Sequence[Term]) -> list[tuple[int, int]]:
    pairs = zip(graph.inputs, arguments, strict=True)
    return [extents for x, y in pairs for extents in zip(x.shape, y.shape, strict=True)]


def _sizes(graph: Graph, arguments: Sequence[Term]) -> dict[Symbol, int]:
    extents = reversed(_extents(graph, arguments))
    return {symbol: m for n, m in extents if (symbol := as_symbol(n)) is not None}
