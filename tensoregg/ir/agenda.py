"""The order in which a graph makes its checks and reads its sizes, before it gives its outputs."""

from dataclasses import replace
from typing import NamedTuple

from tensoregg.ir import build, ops
from tensoregg.ir.dims import MAX_EXTENT, Condition, Symbol, symbols_in
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.graph import Graph
from tensoregg.ir.ops.checks import MAX_VALUES, literal
from tensoregg.ir.term import Term, apply


class Item(NamedTuple):
    term: Term
    symbol: Symbol | None = None
    """The size that the term gives. With none, it is computed for its failure alone."""


def agenda(graph: Graph) -> list[Item]:
    """The sizes in their order, and each check as soon as the sizes that it uses are known."""
    needed = sizes_needed(graph) if graph.sizes and graph.checks else {}
    checks = [(needed.get(term, 0), Item(term)) for term in graph.checks]
    sizes = [(i, Item(term, symbol)) for i, (symbol, term) in enumerate(graph.sizes)]
    return [item for _, item in sorted([*checks, *sizes], key=lambda entry: entry[0])]


def guarded(body: Graph) -> Graph:
    """The body with a check for each requirement and range, which no caller can test for it.

    Its own checks of sizes alone go first, since they say more and are safe to make.
    """
    first = tests_of_sizes(body) if body.requirements else []
    required = (_required(*pair) for pair in body.requirements.items())
    checks = tuple(dict.fromkeys([*first, *required, *body.checks]))
    return with_ranges_checked(replace(body, checks=checks))


def with_ranges_checked(graph: Graph) -> Graph:
    return replace(graph, checks=(*graph.checks, *(_in_range(*pair) for pair in graph.sizes)))


def tests_of_sizes(graph: Graph) -> list[Term]:
    """The checks that read no memory, and so are safe to make whatever the sizes are."""
    of_data: set[Term] = set()
    for term in graph.terms:
        is_opaque = term.op.varies and not isinstance(term.op, ops.Check)
        if is_opaque or isinstance(term.op, ops.Input) or term.ndim or of_data & {*term.args}:
            of_data.add(term)
    return [term for term in graph.checks if term not in of_data]


def _required(condition: Condition, cause: str) -> Term:
    symbols = symbols_in([condition.difference])[:MAX_VALUES]
    values = " and ".join(f"{literal(symbol.name)} is {{}}" for symbol in symbols)
    message = literal(f"in a loop or a branch, {cause} needs {condition}")
    check = ops.Check("IndexError", f"{message}, where {values}" if values else message)
    return Term(check, build.truth(condition), *(build.size(symbol.atom) for symbol in symbols))


def _in_range(symbol: Symbol, value: Term) -> Term:
    low, high = map(build.size, symbol.parts)
    holds = apply(Fn.LE, low, value) & apply(Fn.LE, value, high)
    message = "a size or a position is {}, but must be at least {}"
    if symbol.high == MAX_EXTENT:
        return Term(ops.Check("IndexError", f"{message} and less than 2**56"), holds, value, low)
    return Term(ops.Check("IndexError", f"{message} and at most {{}}"), holds, value, low, high)


def sizes_needed(graph: Graph) -> dict[Term, int]:
    """For each term, how many of the graph's sizes must be read before it."""
    rank = {symbol: i + 1 for i, (symbol, _) in enumerate(graph.sizes)}
    needed: dict[Term, int] = {}
    for term in graph.terms:
        own = (rank.get(symbol, 0) for symbol in symbols_in(term.op.dims))
        needed[term] = max((0, *own, *(needed[arg] for arg in term.args)))
    return needed
