"""When each node can run, in a program where data decides some sizes.

Nothing links a term to the one that computes a size in its shape. So extraction could find a way
to a size that needs that very size, as by merging two products into one.
"""

from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.ir import postorder
from tensoregg.ir.dims import symbols_in


def segments(egraph: EGraph) -> dict[Id, int]:
    """For each node, how many of the graph's `sizes` must be known before it is computed."""
    known_after = {symbol: i + 1 for i, (symbol, _) in enumerate(egraph.graph.sizes)}
    found = dict.fromkeys(egraph.nodes, 0)
    for node, enode in egraph.nodes.items() if known_after else ():
        terms = postorder([enode.term]) if enode.term.is_constant else [enode.term]
        symbols = symbols_in(size for term in terms for size in term.op.dims)
        own = (known_after.get(symbol, 0) for symbol in symbols)
        found[node] = max([0, *own, *(found[operand] for operand in enode.operands)])
    return found
