"""Which terms are evaluated once, at compile time."""

from tensoregg.ir import ops
from tensoregg.ir.graph import Graph
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Folding

# A constant term is folded unless that blows it up: unless it is both larger than this...
SMALL_BYTES = 1 << 20
# ...and this many times larger than the data that it is made from.
MAX_GROWTH = 64


def folded_terms(graph: Graph) -> set[Term]:
    """The terms of `graph` whose values a compiled program holds as data, if it reads them.

    Scalars, broadcasts and large iotas stay terms: code makes them for less than it costs to load.
    So does a constant with a symbolic axis, which only repeats its elements along it.
    """
    folded: set[Term] = set()
    source_bytes: dict[Term, int] = {}
    for term in graph.terms:
        if not term.is_known:
            continue
        source = sum(source_bytes[arg] for arg in term.args)
        match term.traits.folding:
            case Folding.ALWAYS:
                folds = True
            case Folding.NEVER:
                folds = False
            case Folding.WITH_OPERAND:
                folds = term.args[0] in folded or isinstance(term.args[0].op, ops.Windows)
            case Folding.UNLESS_LARGE:
                folds = term.type.nbytes <= max(SMALL_BYTES, MAX_GROWTH * source)
        if folds:
            folded.add(term)
        source_bytes[term] = term.type.nbytes if folds else min(source, term.type.nbytes)
    return folded
