"""Choosing the cheapest program in an e-graph.

`placement` states the task as a `problem`, with what fuses built into its costs. `greedy` solves
it quickly, `exchange` restores the sharing that greed missed, and `refinement` improves the answer
piece by piece with the `exact` solver.
"""

from dataclasses import dataclass

from tensoregg.egraph.cost import Prices
from tensoregg.egraph.egraph import EGraph, Id, Rewrite
from tensoregg.egraph.extraction.exchange import exchange
from tensoregg.egraph.extraction.greedy import greedy
from tensoregg.egraph.extraction.placement import Placement
from tensoregg.egraph.extraction.refinement import refine
from tensoregg.egraph.provenance import rewrites_behind
from tensoregg.ir import Graph


@dataclass(frozen=True)
class Extraction:
    graph: Graph
    cost: float
    nodes: frozenset[Id] = frozenset()
    """The nodes that it is made of, reshapes aside."""
    rewrites: tuple[Rewrite, ...] = ()
    """Those that led to it."""

    @classmethod
    def unchanged(cls, egraph: EGraph, start: "Extraction") -> "Extraction":
        """The program that `egraph` began as."""
        nodes = frozenset(node for node, enode in egraph.nodes.items() if enode.origin is None)
        return cls(start.graph, start.cost, nodes)


def extract(egraph: EGraph, best: Extraction, prices: Prices, work: int) -> Extraction:
    """The cheapest of `best` and the programs found, each priced whole."""
    placement = Placement(egraph, prices)
    first = greedy(placement.problem)
    assert first is not None, "the program as written is a solution"
    quick = exchange(placement.problem, first)
    refined = refine(placement.problem, quick, work)
    selections = [quick] if refined is quick else [quick, refined]
    found = {placement.graph(selection): selection for selection in selections}
    cheaper = [
        graph for graph in found if graph != best.graph and prices.program(graph) < best.cost
    ]
    if not cheaper or (graph := prices.fastest([best.graph, *cheaper])) is best.graph:
        return best
    links = list(placement.links(found[graph]))
    nodes = frozenset(node for _, node in links)
    return Extraction(graph, prices.program(graph), nodes, tuple(rewrites_behind(egraph, links)))
